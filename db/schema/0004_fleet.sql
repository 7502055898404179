-- Host commands. Every write takes the one row of fleet_counters first, so revisions and event ids
-- rise in the order of commits.

CREATE TABLE IF NOT EXISTS fleet_counters (
    id       BIGINT NOT NULL PRIMARY KEY,
    revision BIGINT NOT NULL,
    roster   BIGINT NOT NULL
) {options};
INSERT INTO fleet_counters (id, revision, roster)
    SELECT 1, 0, 0 FROM (SELECT COUNT(*) AS found FROM fleet_counters) AS existing WHERE found = 0;

CREATE TABLE IF NOT EXISTS fleet_masters (
    cluster     VARCHAR(200) NOT NULL PRIMARY KEY,
    fingerprint VARCHAR(64)  NOT NULL,
    alive_until BIGINT       NOT NULL
) {options};

CREATE TABLE IF NOT EXISTS fleet_waiters (
    queue       VARCHAR(200) NOT NULL PRIMARY KEY,
    alive_until BIGINT       NOT NULL
) {options};

CREATE TABLE IF NOT EXISTS fleet_keys (
    name        VARCHAR(200) NOT NULL,
    fingerprint VARCHAR(64)  NOT NULL,
    state       VARCHAR(16)  NOT NULL,
    cluster     VARCHAR(200) NOT NULL,
    address     VARCHAR(255) NOT NULL,
    connected   BOOLEAN      NOT NULL,
    conflict    TEXT         NOT NULL,
    labels      {json},
    grains      {json},
    created_at  {time}       NOT NULL,
    seen_at     {time},
    PRIMARY KEY (name, fingerprint)
) {options};
CREATE INDEX {if_new} fleet_keys_by_state ON fleet_keys (state);

CREATE TABLE IF NOT EXISTS fleet_tokens (
    digest     VARCHAR(64)  NOT NULL PRIMARY KEY,
    cluster    VARCHAR(200) NOT NULL,
    name       VARCHAR(200) NOT NULL,
    issuer     {json},
    expires_at {time}       NOT NULL
) {options};

CREATE TABLE IF NOT EXISTS fleet_pillars (
    id     {serial},
    target TEXT         NOT NULL,
    name   VARCHAR(255) NOT NULL,
    value  LONGTEXT     NOT NULL
) {options};

CREATE TABLE IF NOT EXISTS fleet_scripts (
    name       VARCHAR(200) NOT NULL,
    version    BIGINT       NOT NULL,
    digest     VARCHAR(64)  NOT NULL,
    size       BIGINT       NOT NULL,
    author     VARCHAR(255) NOT NULL,
    created_at {time}       NOT NULL,
    body       LONGBLOB,
    PRIMARY KEY (name, version)
) {options};
CREATE INDEX {if_new} fleet_scripts_by_digest ON fleet_scripts (digest);

CREATE TABLE IF NOT EXISTS fleet_jobs (
    id              {serial},
    uuid            VARCHAR(36)  NOT NULL UNIQUE,
    caller          {json},
    target_kind     VARCHAR(16)  NOT NULL,
    target          LONGTEXT     NOT NULL,
    function_name   VARCHAR(64)  NOT NULL,
    args            {json},
    script_version  BIGINT       NOT NULL,
    script_digest   VARCHAR(64)  NOT NULL,
    timeout         BIGINT       NOT NULL,
    deadline        BIGINT       NOT NULL,
    batch_size      BIGINT       NOT NULL,
    stop_on_failure BOOLEAN      NOT NULL,
    retry_of        VARCHAR(36)  NOT NULL,
    local           BOOLEAN      NOT NULL,
    recorded        BIGINT       NOT NULL,
    created_at      {time}       NOT NULL,
    finished_at     {time}
) {options};
CREATE INDEX {if_new} fleet_jobs_by_end ON fleet_jobs (finished_at);

CREATE TABLE IF NOT EXISTS fleet_targets (
    job_id      BIGINT       NOT NULL,
    minion      VARCHAR(200) NOT NULL,
    cluster     VARCHAR(200) NOT NULL,
    batch       BIGINT       NOT NULL,
    revision    BIGINT       NOT NULL,
    status      VARCHAR(16)  NOT NULL,
    due         BIGINT       NOT NULL,
    start_by    BIGINT       NOT NULL,
    holder      VARCHAR(64)  NOT NULL,
    cancelling  BOOLEAN      NOT NULL,
    presumed    BOOLEAN      NOT NULL,
    exit_code   BIGINT,
    truncated   BOOLEAN      NOT NULL,
    reason      TEXT         NOT NULL,
    started_at  {time},
    finished_at {time},
    stdout      LONGBLOB,
    stderr      LONGBLOB,
    PRIMARY KEY (job_id, minion)
) {options};
CREATE INDEX {if_new} fleet_targets_by_status ON fleet_targets (job_id, status, batch);
CREATE INDEX {if_new} fleet_targets_by_job ON fleet_targets (job_id, revision);
CREATE INDEX {if_new} fleet_targets_by_cluster ON fleet_targets (cluster, revision);
CREATE INDEX {if_new} fleet_targets_by_due ON fleet_targets (status, due);

CREATE TABLE IF NOT EXISTS fleet_chunks (
    id       {serial},
    job_id   BIGINT       NOT NULL,
    minion   VARCHAR(200) NOT NULL,
    revision BIGINT       NOT NULL,
    stderr   BOOLEAN      NOT NULL,
    start    BIGINT       NOT NULL,
    data     LONGBLOB
) {options};
CREATE INDEX {if_new} fleet_chunks_by_job ON fleet_chunks (job_id, revision);

CREATE TABLE IF NOT EXISTS fleet_events (
    id         {serial},
    tag        VARCHAR(255) NOT NULL,
    user_name  VARCHAR(255) NOT NULL,
    detail     TEXT         NOT NULL,
    created_at {time}       NOT NULL
) {options};
CREATE INDEX {if_new} fleet_events_by_time ON fleet_events (created_at);
