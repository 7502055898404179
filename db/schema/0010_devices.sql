-- A server's disks and ports. The migration fills both tables from server_hardware, and leaves the platform there.
CREATE TABLE IF NOT EXISTS disks (
    id         VARCHAR(36) NOT NULL PRIMARY KEY,
    project_id VARCHAR(64) NOT NULL,
    server_id  VARCHAR(36) NOT NULL,
    position   BIGINT      NOT NULL,
    name       VARCHAR(64) NOT NULL,
    bytes      BIGINT      NOT NULL,
    bus        VARCHAR(64) NOT NULL,
    target     VARCHAR(64) NOT NULL,
    slot       VARCHAR(64) NOT NULL
) {options};
CREATE INDEX {if_new} disks_by_server ON disks (server_id);

CREATE TABLE IF NOT EXISTS ports (
    id         VARCHAR(36) NOT NULL PRIMARY KEY,
    project_id VARCHAR(64) NOT NULL,
    server_id  VARCHAR(36) NOT NULL,
    position   BIGINT      NOT NULL,
    network_id VARCHAR(36) NOT NULL,
    mac        VARCHAR(17) NOT NULL,
    settings   {json},
    bus        VARCHAR(64) NOT NULL,
    slot       VARCHAR(64) NOT NULL
) {options};
CREATE INDEX {if_new} ports_by_server ON ports (server_id);
CREATE INDEX {if_new} ports_by_project ON ports (project_id);

ALTER TABLE operations ADD COLUMN lane VARCHAR(32) NOT NULL DEFAULT '';

-- A server may have one claim on a host for each purpose. SQLite cannot change a primary key, so its table is made again.
ALTER TABLE claims ADD COLUMN purpose VARCHAR(32) NOT NULL DEFAULT 'guest';
{mysql_only} ALTER TABLE claims DROP PRIMARY KEY, ADD PRIMARY KEY (server_id, host, purpose);
{sqlite_only} ALTER TABLE claims RENAME TO claims_9;
{sqlite_only} CREATE TABLE claims (
    server_id VARCHAR(36)  NOT NULL,
    host      VARCHAR(200) NOT NULL,
    vcpus     BIGINT       NOT NULL,
    ram_mib   BIGINT       NOT NULL,
    disk_gib  BIGINT       NOT NULL,
    purpose   VARCHAR(32)  NOT NULL DEFAULT 'guest',
    PRIMARY KEY (server_id, host, purpose)
);
{sqlite_only} INSERT INTO claims SELECT server_id, host, vcpus, ram_mib, disk_gib, purpose FROM claims_9;
{sqlite_only} DROP TABLE claims_9;
{sqlite_only} CREATE INDEX claims_by_host ON claims (host);
