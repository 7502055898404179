CREATE TABLE IF NOT EXISTS volumes (
    ordinal        {serial},
    id             VARCHAR(36)  NOT NULL UNIQUE,
    project_id     VARCHAR(64)  NOT NULL,
    user_id        VARCHAR(64)  NOT NULL,
    name           VARCHAR(255),
    description    VARCHAR(255),
    metadata       {json},
    size_gib       BIGINT       NOT NULL,
    type_id        VARCHAR(36)  NOT NULL,
    zone           VARCHAR(255) NOT NULL,
    zone_requested BOOLEAN      NOT NULL,
    status         VARCHAR(32)  NOT NULL,
    fault          {json},
    backend        VARCHAR(16)  NOT NULL,
    host           VARCHAR(255) NOT NULL,
    copy           VARCHAR(64)  NOT NULL,
    image          VARCHAR(512) NOT NULL,
    next_backend   VARCHAR(16)  NOT NULL,
    next_host      VARCHAR(255) NOT NULL,
    next_copy      VARCHAR(64)  NOT NULL,
    next_image     VARCHAR(512) NOT NULL,
    next_sent      BOOLEAN      NOT NULL,
    copying_from   VARCHAR(36)  NOT NULL,
    image_metadata {json},
    bootable       BOOLEAN      NOT NULL,
    generation     BIGINT       NOT NULL,
    operation_id   BIGINT       NOT NULL,
    created_at     {time}       NOT NULL,
    updated_at     {time}       NOT NULL,
    snapshot_id    VARCHAR(36)  NOT NULL,
    source_id      VARCHAR(36)  NOT NULL,
    read_only      BOOLEAN      NOT NULL,
    base           {json},
    left_in        {json},
    server_id      VARCHAR(36)  NOT NULL,
    attachment_id  VARCHAR(36)  NOT NULL,
    disk           VARCHAR(64)  NOT NULL,
    device         VARCHAR(64)  NOT NULL,
    tag            VARCHAR(64)  NOT NULL,
    attached_at    {time},
    delete_on_termination BOOLEAN NOT NULL
) {options};
CREATE INDEX {if_new} volumes_by_project ON volumes (project_id);
CREATE INDEX {if_new} volumes_by_server ON volumes (server_id);
CREATE INDEX {if_new} volumes_by_host ON volumes (host);
CREATE INDEX {if_new} volumes_by_operation ON volumes (operation_id);
CREATE INDEX {if_new} volumes_by_source ON volumes (copying_from);

CREATE TABLE IF NOT EXISTS volume_snapshots (
    ordinal        {serial},
    id             VARCHAR(36)  NOT NULL UNIQUE,
    project_id     VARCHAR(64)  NOT NULL,
    user_id        VARCHAR(64)  NOT NULL,
    name           VARCHAR(255),
    description    VARCHAR(255),
    metadata       {json},
    size_gib       BIGINT       NOT NULL,
    type_id        VARCHAR(36)  NOT NULL,
    zone           VARCHAR(255) NOT NULL,
    zone_requested BOOLEAN      NOT NULL,
    status         VARCHAR(32)  NOT NULL,
    fault          {json},
    backend        VARCHAR(16)  NOT NULL,
    host           VARCHAR(255) NOT NULL,
    copy           VARCHAR(64)  NOT NULL,
    image          VARCHAR(512) NOT NULL,
    next_backend   VARCHAR(16)  NOT NULL,
    next_host      VARCHAR(255) NOT NULL,
    next_copy      VARCHAR(64)  NOT NULL,
    next_image     VARCHAR(512) NOT NULL,
    next_sent      BOOLEAN      NOT NULL,
    copying_from   VARCHAR(36)  NOT NULL,
    image_metadata {json},
    bootable       BOOLEAN      NOT NULL,
    generation     BIGINT       NOT NULL,
    operation_id   BIGINT       NOT NULL,
    created_at     {time}       NOT NULL,
    updated_at     {time}       NOT NULL,
    volume_id      VARCHAR(36)  NOT NULL,
    progress       VARCHAR(16)  NOT NULL
) {options};
CREATE INDEX {if_new} volume_snapshots_by_project ON volume_snapshots (project_id);
CREATE INDEX {if_new} volume_snapshots_by_volume ON volume_snapshots (volume_id);
CREATE INDEX {if_new} volume_snapshots_by_host ON volume_snapshots (host);
CREATE INDEX {if_new} volume_snapshots_by_operation ON volume_snapshots (operation_id);
CREATE INDEX {if_new} volume_snapshots_by_source ON volume_snapshots (copying_from);

CREATE TABLE IF NOT EXISTS volume_types (
    ordinal     {serial},
    id          VARCHAR(36)  NOT NULL UNIQUE,
    name        VARCHAR(255) NOT NULL UNIQUE,
    description VARCHAR(255),
    public      BOOLEAN      NOT NULL,
    backend     VARCHAR(16)  NOT NULL,
    extra_specs {json},
    created_at  {time}       NOT NULL
) {options};
INSERT INTO volume_types (id, name, description, public, backend, extra_specs, created_at)
SELECT '10ca1000-0000-4000-8000-000000000001', 'local', 'A file on a host, which travels with its server', TRUE, 'local', '{"volume_backend_name":"local"}', CURRENT_TIMESTAMP
FROM (SELECT 1) one WHERE NOT EXISTS (SELECT 1 FROM volume_types done WHERE done.name = 'local');
INSERT INTO volume_types (id, name, description, public, backend, extra_specs, created_at)
SELECT '10ca1000-0000-4000-8000-000000000002', 'rbd', 'An image in Ceph', TRUE, 'rbd', '{"volume_backend_name":"rbd"}', CURRENT_TIMESTAMP
FROM (SELECT 1) one WHERE NOT EXISTS (SELECT 1 FROM volume_types done WHERE done.name = 'rbd');

CREATE TABLE IF NOT EXISTS volume_type_access (
    type_id    VARCHAR(36) NOT NULL,
    project_id VARCHAR(64) NOT NULL,
    PRIMARY KEY (type_id, project_id)
) {options};

-- A server's disk may be a volume.
ALTER TABLE disks ADD COLUMN volume {json};

-- A project or a class with no limit on its servers gets none on its volumes.
INSERT INTO quota_limits (class, project_id, user_id, resource, most)
SELECT lifted.class, lifted.project_id, '', added.resource, -1
FROM quota_limits lifted, (SELECT 'volumes' AS resource UNION ALL SELECT 'volume_gigabytes' UNION ALL SELECT 'volume_snapshots') added
WHERE lifted.resource = 'instances' AND lifted.most = -1 AND lifted.user_id = '' AND NOT EXISTS (
    SELECT 1 FROM quota_limits done WHERE done.class = lifted.class AND done.project_id = lifted.project_id AND done.resource = added.resource);

-- A standby may lack a volume that was attached since its last round, and a drain moves volumes too.
ALTER TABLE standbys ADD COLUMN disks {json};
ALTER TABLE trips ADD COLUMN kind VARCHAR(32) NOT NULL DEFAULT '';
