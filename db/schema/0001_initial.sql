-- Words in braces stand for what MariaDB, MySQL and SQLite spell differently; see migrate.go.
-- MySQL commits each statement by itself, so every one must be safe to run again.

CREATE TABLE IF NOT EXISTS projects (
    id          VARCHAR(64)  NOT NULL PRIMARY KEY,
    name        VARCHAR(255) NOT NULL UNIQUE,
    description TEXT         NOT NULL,
    enabled     BOOLEAN      NOT NULL
) {options};

CREATE TABLE IF NOT EXISTS users (
    id                 VARCHAR(64)  NOT NULL PRIMARY KEY,
    name               VARCHAR(255) NOT NULL UNIQUE,
    password_hash      VARCHAR(255) NOT NULL,
    default_project_id VARCHAR(64)  NOT NULL,
    email              VARCHAR(255) NOT NULL,
    description        TEXT         NOT NULL,
    enabled            BOOLEAN      NOT NULL
) {options};

CREATE TABLE IF NOT EXISTS role_grants (
    user_id    VARCHAR(64) NOT NULL,
    project_id VARCHAR(64) NOT NULL,
    role       VARCHAR(64) NOT NULL,
    PRIMARY KEY (user_id, project_id, role)
) {options};

CREATE TABLE IF NOT EXISTS tokens (
    digest     VARCHAR(64) NOT NULL PRIMARY KEY,
    user_id    VARCHAR(64) NOT NULL,
    project_id VARCHAR(64) NOT NULL,
    issued_at  {time}      NOT NULL,
    expires_at {time}      NOT NULL
) {options};
CREATE INDEX {if_new} tokens_by_expiry ON tokens (expires_at);

CREATE TABLE IF NOT EXISTS images (
    ordinal          {serial},
    id               VARCHAR(36)  NOT NULL UNIQUE,
    name             VARCHAR(255) NOT NULL,
    project_id       VARCHAR(64)  NOT NULL,
    visibility       VARCHAR(16)  NOT NULL,
    status           VARCHAR(16)  NOT NULL,
    protected        BOOLEAN      NOT NULL,
    container_format VARCHAR(16)  NOT NULL,
    disk_format      VARCHAR(16)  NOT NULL,
    min_ram_mib      BIGINT       NOT NULL,
    min_disk_gib     BIGINT       NOT NULL,
    size             BIGINT       NOT NULL,
    virtual_size     BIGINT       NOT NULL,
    sha256           VARCHAR(64)  NOT NULL,
    md5              VARCHAR(32)  NOT NULL,
    grant_key        VARCHAR(64)  NOT NULL,
    properties       {json},
    tags             {json},
    created_at       {time}       NOT NULL,
    updated_at       {time}       NOT NULL
) {options};

CREATE TABLE IF NOT EXISTS flavors (
    ordinal       {serial},
    id            VARCHAR(255) NOT NULL UNIQUE,
    name          VARCHAR(255) NOT NULL UNIQUE,
    description   MEDIUMTEXT,
    vcpus         BIGINT       NOT NULL,
    ram_mib       BIGINT       NOT NULL,
    root_gib      BIGINT       NOT NULL,
    ephemeral_gib BIGINT       NOT NULL,
    swap_mib      BIGINT       NOT NULL,
    rxtx_factor   DOUBLE       NOT NULL,
    public        BOOLEAN      NOT NULL,
    extra_specs   {json}
) {options};

CREATE TABLE IF NOT EXISTS flavor_grants (
    flavor_ordinal BIGINT      NOT NULL,
    project_id     VARCHAR(64) NOT NULL,
    PRIMARY KEY (flavor_ordinal, project_id)
) {options};

CREATE TABLE IF NOT EXISTS hosts (
    id               {serial},
    uuid             VARCHAR(36)  NOT NULL,
    name             VARCHAR(200) NOT NULL UNIQUE,
    zone             VARCHAR(255) NOT NULL,
    ip               VARCHAR(255) NOT NULL,
    facts            {json},
    total_vcpus      BIGINT       NOT NULL,
    total_ram_mib    BIGINT       NOT NULL,
    total_disk_gib   BIGINT       NOT NULL,
    foreign_vcpus    BIGINT       NOT NULL,
    foreign_ram_mib  BIGINT       NOT NULL,
    foreign_disk_gib BIGINT       NOT NULL,
    free_disk_bytes  BIGINT       NOT NULL,
    disabled         BOOLEAN      NOT NULL,
    disabled_reason  VARCHAR(255) NOT NULL,
    forced_down      BOOLEAN      NOT NULL,
    alive_until      BIGINT       NOT NULL,
    reported_at      {time}       NOT NULL
) {options};

CREATE TABLE IF NOT EXISTS aggregates (
    id         {serial},
    uuid       VARCHAR(36)  NOT NULL,
    name       VARCHAR(255) NOT NULL UNIQUE,
    metadata   {json},
    created_at {time}       NOT NULL,
    changed_at {time}
) {options};

CREATE TABLE IF NOT EXISTS aggregate_hosts (
    aggregate_id BIGINT       NOT NULL,
    host         VARCHAR(200) NOT NULL,
    PRIMARY KEY (aggregate_id, host)
) {options};
CREATE INDEX {if_new} aggregate_hosts_by_host ON aggregate_hosts (host);

CREATE TABLE IF NOT EXISTS servers (
    ordinal        {serial},
    id             VARCHAR(36)  NOT NULL UNIQUE,
    name           VARCHAR(255) NOT NULL,
    description    VARCHAR(255),
    project_id     VARCHAR(64)  NOT NULL,
    user_id        VARCHAR(64)  NOT NULL,
    flavor         {json},
    image          {json},
    metadata       {json},
    tags           {json},
    disk_config    VARCHAR(8)   NOT NULL,
    hostname       VARCHAR(63)  NOT NULL,
    reservation_id VARCHAR(16)  NOT NULL,
    launch_index   BIGINT       NOT NULL,
    key_name       VARCHAR(255) NOT NULL,
    public_key     TEXT         NOT NULL,
    user_data      TEXT         NOT NULL,
    ports          {json},
    access_ipv4    VARCHAR(64)  NOT NULL,
    access_ipv6    VARCHAR(64)  NOT NULL,
    locked_by      VARCHAR(8)   NOT NULL,
    locked_reason  VARCHAR(255),
    frozen         VARCHAR(32)  NOT NULL,
    requested_zone VARCHAR(255) NOT NULL,
    host           VARCHAR(200) NOT NULL,
    copy           VARCHAR(64)  NOT NULL,
    vm_state       VARCHAR(32)  NOT NULL,
    task_state     VARCHAR(32)  NOT NULL,
    running        BOOLEAN      NOT NULL,
    generation     BIGINT       NOT NULL,
    operation_id   BIGINT       NOT NULL,
    fault          {json},
    created_at     {time}       NOT NULL,
    updated_at     {time}       NOT NULL,
    launched_at    {time},
    terminated_at  {time}
) {options};
CREATE INDEX {if_new} servers_by_project ON servers (project_id, ordinal);
CREATE INDEX {if_new} servers_by_host ON servers (host, vm_state);

CREATE TABLE IF NOT EXISTS claims (
    server_id VARCHAR(36)  NOT NULL,
    host      VARCHAR(200) NOT NULL,
    vcpus     BIGINT       NOT NULL,
    ram_mib   BIGINT       NOT NULL,
    disk_gib  BIGINT       NOT NULL,
    PRIMARY KEY (server_id, host)
) {options};
CREATE INDEX {if_new} claims_by_host ON claims (host);

CREATE TABLE IF NOT EXISTS moves (
    id           {serial},
    uuid         VARCHAR(36)  NOT NULL UNIQUE,
    server_id    VARCHAR(36)  NOT NULL,
    operation_id BIGINT       NOT NULL,
    decision_id  BIGINT       NOT NULL,
    user_id      VARCHAR(64)  NOT NULL,
    project_id   VARCHAR(64)  NOT NULL,
    kind         VARCHAR(16)  NOT NULL,
    status       VARCHAR(32)  NOT NULL,
    source       VARCHAR(200) NOT NULL,
    destination  VARCHAR(200) NOT NULL,
    old_copy     VARCHAR(64)  NOT NULL,
    new_copy     VARCHAR(64)  NOT NULL,
    old_flavor   {json},
    new_flavor   {json},
    was_running  BOOLEAN      NOT NULL,
    has_slots    BOOLEAN      NOT NULL,
    shared       BOOLEAN      NOT NULL,
    figures      {json},
    created_at   {time}       NOT NULL,
    updated_at   {time}       NOT NULL
) {options};
CREATE INDEX {if_new} moves_by_server ON moves (server_id, id);
CREATE INDEX {if_new} moves_by_status ON moves (status);

CREATE TABLE IF NOT EXISTS operations (
    id          {serial},
    kind        VARCHAR(32)  NOT NULL,
    action      VARCHAR(32)  NOT NULL,
    subject     VARCHAR(200) NOT NULL,
    generation  BIGINT       NOT NULL,
    request_id  VARCHAR(64)  NOT NULL,
    user_id     VARCHAR(64)  NOT NULL,
    project_id  VARCHAR(64)  NOT NULL,
    state       VARCHAR(16)  NOT NULL,
    step        VARCHAR(32)  NOT NULL,
    sequence    BIGINT       NOT NULL,
    data        {json},
    failure     {json},
    owner       VARCHAR(64)  NOT NULL,
    epoch       BIGINT       NOT NULL,
    lease_until BIGINT       NOT NULL,
    created_at  {time}       NOT NULL,
    finished_at {time}
) {options};
CREATE INDEX {if_new} operations_by_subject ON operations (subject, id);
CREATE INDEX {if_new} operations_by_state ON operations (state);

CREATE TABLE IF NOT EXISTS steps (
    id           {serial},
    operation_id BIGINT       NOT NULL,
    name         VARCHAR(32)  NOT NULL,
    undoing      BOOLEAN      NOT NULL,
    host         VARCHAR(200) NOT NULL,
    bytes_done   BIGINT       NOT NULL,
    bytes_total  BIGINT       NOT NULL,
    waiting      {json},
    error        {json},
    started_at   {time}       NOT NULL,
    finished_at  {time}
) {options};
CREATE INDEX {if_new} steps_by_operation ON steps (operation_id);
