-- The servers that are to have a standby.
CREATE TABLE IF NOT EXISTS protections (
    server_id  VARCHAR(36) NOT NULL PRIMARY KEY,
    problem    {json},
    refusals   {json},
    comparison {json},
    created_at {time} NOT NULL
) {options};

-- Each server's standby, and those that hosts have yet to delete.
CREATE TABLE IF NOT EXISTS standbys (
    server_id      VARCHAR(36)  NOT NULL,
    host           VARCHAR(255) NOT NULL,
    copy           VARCHAR(64)  NOT NULL,
    state          VARCHAR(16)  NOT NULL,
    base           {json},
    secret         VARCHAR(64)  NOT NULL,
    swapped        BOOLEAN      NOT NULL,
    swapped_at     {time},
    held_by        BIGINT       NOT NULL,
    leaving        BOOLEAN      NOT NULL,
    spoiled        VARCHAR(255) NOT NULL,
    troubled_since BIGINT       NOT NULL,
    present        BOOLEAN      NOT NULL,
    admits         VARCHAR(64)  NOT NULL,
    address        VARCHAR(300) NOT NULL,
    fingerprint    VARCHAR(300) NOT NULL,
    host_problem   {json},
    instant        {time},
    instant_clock  BIGINT       NOT NULL,
    sender         VARCHAR(64)  NOT NULL,
    report_clock   BIGINT       NOT NULL,
    bytes_sent     BIGINT       NOT NULL,
    bytes_done     BIGINT       NOT NULL,
    bytes_total    BIGINT       NOT NULL,
    resync         TEXT         NOT NULL,
    resync_at      {time},
    problem        {json},
    created_at     {time} NOT NULL,
    PRIMARY KEY (server_id, host, copy)
) {options};
CREATE INDEX {if_new} standbys_by_host ON standbys (host);

-- A project or a class with no limit on its servers gets none on those that are protected.
INSERT INTO quota_limits (class, project_id, user_id, resource, most)
SELECT lifted.class, lifted.project_id, '', 'protected_servers', -1
FROM quota_limits lifted
WHERE lifted.resource = 'instances' AND lifted.most = -1 AND lifted.user_id = '' AND NOT EXISTS (
    SELECT 1 FROM quota_limits done WHERE done.class = lifted.class AND done.project_id = lifted.project_id AND done.resource = 'protected_servers');
