CREATE TABLE IF NOT EXISTS networks (
    ordinal     {serial},
    id          VARCHAR(36)  NOT NULL UNIQUE,
    project_id  VARCHAR(64)  NOT NULL,
    name        VARCHAR(255) NOT NULL,
    description VARCHAR(255) NOT NULL,
    tags        {json},
    revision    BIGINT       NOT NULL,
    created_at  {time},
    updated_at  {time},
    disabled    BOOLEAN      NOT NULL,
    shared      BOOLEAN      NOT NULL,
    external    BOOLEAN      NOT NULL,
    port_security BOOLEAN      NOT NULL,
    mtu         BIGINT       NOT NULL,
    type        VARCHAR(16)  NOT NULL,
    physical_network VARCHAR(64)  NOT NULL,
    vlan        BIGINT       NOT NULL,
    bridge      VARCHAR(16)  NOT NULL,
    default_rank BIGINT       NOT NULL
) {options};
CREATE INDEX {if_new} networks_by_project ON networks (project_id);

CREATE TABLE IF NOT EXISTS subnets (
    ordinal     {serial},
    id          VARCHAR(36)  NOT NULL UNIQUE,
    project_id  VARCHAR(64)  NOT NULL,
    name        VARCHAR(255) NOT NULL,
    description VARCHAR(255) NOT NULL,
    tags        {json},
    revision    BIGINT       NOT NULL,
    created_at  {time},
    updated_at  {time},
    network_id  VARCHAR(36)  NOT NULL,
    cidr        VARCHAR(64)  NOT NULL,
    gateway     VARCHAR(64)  NOT NULL,
    pools       {json},
    dns         {json},
    routes      {json},
    dhcp        BOOLEAN      NOT NULL,
    address_mode VARCHAR(32)  NOT NULL,
    ra_mode     VARCHAR(32)  NOT NULL,
    gap_search  VARCHAR(64)  NOT NULL
) {options};
CREATE INDEX {if_new} subnets_by_project ON subnets (project_id);
CREATE INDEX {if_new} subnets_by_network ON subnets (network_id);

CREATE TABLE IF NOT EXISTS security_groups (
    ordinal     {serial},
    id          VARCHAR(36)  NOT NULL UNIQUE,
    project_id  VARCHAR(64)  NOT NULL,
    name        VARCHAR(255) NOT NULL,
    description VARCHAR(255) NOT NULL,
    tags        {json},
    revision    BIGINT       NOT NULL,
    created_at  {time},
    updated_at  {time},
    stateless   BOOLEAN      NOT NULL
) {options};
CREATE INDEX {if_new} security_groups_by_project ON security_groups (project_id);

CREATE TABLE IF NOT EXISTS security_group_rules (
    ordinal     {serial},
    id          VARCHAR(36)  NOT NULL UNIQUE,
    project_id  VARCHAR(64)  NOT NULL,
    name        VARCHAR(255) NOT NULL,
    description VARCHAR(255) NOT NULL,
    tags        {json},
    revision    BIGINT       NOT NULL,
    created_at  {time},
    updated_at  {time},
    group_id    VARCHAR(36)  NOT NULL,
    direction   VARCHAR(8)   NOT NULL,
    ip_version  BIGINT       NOT NULL,
    protocol    VARCHAR(32)  NOT NULL,
    protocol_number BIGINT,
    port_min    BIGINT,
    port_max    BIGINT,
    remote_prefix VARCHAR(64)  NOT NULL,
    remote_group_id VARCHAR(36)  NOT NULL
) {options};
CREATE INDEX {if_new} security_group_rules_by_project ON security_group_rules (project_id);
CREATE INDEX {if_new} security_group_rules_by_group ON security_group_rules (group_id);
CREATE INDEX {if_new} security_group_rules_by_remote_group ON security_group_rules (remote_group_id);

CREATE TABLE IF NOT EXISTS routers (
    ordinal     {serial},
    id          VARCHAR(36)  NOT NULL UNIQUE,
    project_id  VARCHAR(64)  NOT NULL,
    name        VARCHAR(255) NOT NULL,
    description VARCHAR(255) NOT NULL,
    tags        {json},
    revision    BIGINT       NOT NULL,
    created_at  {time},
    updated_at  {time},
    disabled    BOOLEAN      NOT NULL,
    gateway_port_id VARCHAR(36)  NOT NULL,
    snat        BOOLEAN      NOT NULL,
    routes      {json}
) {options};
CREATE INDEX {if_new} routers_by_project ON routers (project_id);

CREATE TABLE IF NOT EXISTS floating_ips (
    ordinal     {serial},
    id          VARCHAR(36)  NOT NULL UNIQUE,
    project_id  VARCHAR(64)  NOT NULL,
    name        VARCHAR(255) NOT NULL,
    description VARCHAR(255) NOT NULL,
    tags        {json},
    revision    BIGINT       NOT NULL,
    created_at  {time},
    updated_at  {time},
    network_id  VARCHAR(36)  NOT NULL,
    floating_port_id VARCHAR(36)  NOT NULL,
    address     VARCHAR(64)  NOT NULL,
    port_id     VARCHAR(36)  NOT NULL,
    fixed_address VARCHAR(64)  NOT NULL,
    router_id   VARCHAR(36)  NOT NULL
) {options};
CREATE INDEX {if_new} floating_ips_by_project ON floating_ips (project_id);
CREATE INDEX {if_new} floating_ips_by_port ON floating_ips (port_id);
CREATE INDEX {if_new} floating_ips_by_router ON floating_ips (router_id);

CREATE TABLE IF NOT EXISTS port_groups (
    port_id  VARCHAR(36) NOT NULL,
    group_id VARCHAR(36) NOT NULL,
    PRIMARY KEY (port_id, group_id)
) {options};
CREATE INDEX {if_new} port_groups_by_group ON port_groups (group_id);

CREATE TABLE IF NOT EXISTS network_changes (
    ordinal {serial},
    kind    VARCHAR(16) NOT NULL,
    id      VARCHAR(36) NOT NULL
) {options};
CREATE INDEX {if_new} network_changes_by_id ON network_changes (id);

CREATE TABLE IF NOT EXISTS network_writers (
    id          BIGINT      NOT NULL PRIMARY KEY,
    cloud_id    VARCHAR(36) NOT NULL,
    holder      VARCHAR(36) NOT NULL,
    lease_until BIGINT      NOT NULL
) {options};

-- A port may now outlive its server. The defaults describe the ports that earlier releases made.
ALTER TABLE ports ADD COLUMN name VARCHAR(255) NOT NULL DEFAULT '';
ALTER TABLE ports ADD COLUMN description VARCHAR(255) NOT NULL DEFAULT '';
ALTER TABLE ports ADD COLUMN tags {json};
ALTER TABLE ports ADD COLUMN revision BIGINT NOT NULL DEFAULT 0;
ALTER TABLE ports ADD COLUMN created_at {time};
ALTER TABLE ports ADD COLUMN updated_at {time};
ALTER TABLE ports ADD COLUMN kept BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE ports ADD COLUMN disabled BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE ports ADD COLUMN port_security BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE ports ADD COLUMN device_id VARCHAR(255) NOT NULL DEFAULT '';
ALTER TABLE ports ADD COLUMN device_owner VARCHAR(255) NOT NULL DEFAULT '';
ALTER TABLE ports ADD COLUMN device_tag VARCHAR(255) NOT NULL DEFAULT '';
ALTER TABLE ports ADD COLUMN address_pairs {json};
ALTER TABLE ports ADD COLUMN dhcp_options {json};
ALTER TABLE ports ADD COLUMN host VARCHAR(255) NOT NULL DEFAULT '';
ALTER TABLE ports ADD COLUMN next_host VARCHAR(255) NOT NULL DEFAULT '';
ALTER TABLE ports ADD COLUMN live BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE ports ADD COLUMN up BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE ports ADD COLUMN problem VARCHAR(1024) NOT NULL DEFAULT '';
ALTER TABLE ports ADD COLUMN last_server_id VARCHAR(36) NOT NULL DEFAULT '';
CREATE INDEX {if_new} ports_by_mac ON ports (mac);
CREATE INDEX {if_new} ports_by_network ON ports (network_id);
CREATE INDEX {if_new} ports_by_device ON ports (device_id);

-- A port may have several addresses. SQLite cannot drop a constraint, so its table is made again.
-- MySQL cannot skip an index that is gone, so a migration that is run again first puts one back.
{mysql_only} CREATE INDEX {if_new} mac ON addresses (mac);
{mysql_only} ALTER TABLE addresses DROP INDEX mac;
{sqlite_only} ALTER TABLE addresses RENAME TO addresses_18;
{sqlite_only} CREATE TABLE addresses (
    network_id VARCHAR(36) NOT NULL,
    number     VARCHAR(32) NOT NULL,
    mac        VARCHAR(17) NOT NULL,
    server_id  VARCHAR(36) NOT NULL,
    PRIMARY KEY (network_id, number)
);
{sqlite_only} INSERT INTO addresses SELECT network_id, number, mac, server_id FROM addresses_18;
{sqlite_only} DROP TABLE addresses_18;
CREATE INDEX {if_new} addresses_by_mac ON addresses (mac);
CREATE INDEX {if_new} addresses_by_number ON addresses (number);
-- Earlier releases never freed the address of a deleted server once they had purged its record.
DELETE FROM addresses WHERE server_id <> '' AND server_id NOT IN (SELECT id FROM servers);

-- A project or a class with no limit on its servers gets none on its networks.
INSERT INTO quota_limits (class, project_id, user_id, resource, most)
SELECT lifted.class, lifted.project_id, '', added.resource, -1
FROM quota_limits lifted, (
    SELECT 'networks' AS resource UNION ALL SELECT 'subnets' UNION ALL SELECT 'ports' UNION ALL SELECT 'routers'
    UNION ALL SELECT 'floating_ips' UNION ALL SELECT 'security_groups' UNION ALL SELECT 'security_group_rules') added
WHERE lifted.resource = 'instances' AND lifted.most = -1 AND lifted.user_id = '' AND NOT EXISTS (
    SELECT 1 FROM quota_limits done WHERE done.class = lifted.class AND done.project_id = lifted.project_id AND done.resource = added.resource);
