CREATE TABLE IF NOT EXISTS server_groups (
    ordinal      {serial},
    id           VARCHAR(36)  NOT NULL UNIQUE,
    name         VARCHAR(255) NOT NULL,
    project_id   VARCHAR(64)  NOT NULL,
    user_id      VARCHAR(64)  NOT NULL,
    policy       VARCHAR(32)  NOT NULL,
    max_per_host BIGINT       NOT NULL
) {options};
CREATE INDEX {if_new} server_groups_by_project ON server_groups (project_id, ordinal);

CREATE TABLE IF NOT EXISTS server_hints (
    server_id VARCHAR(36) NOT NULL PRIMARY KEY,
    group_id  VARCHAR(36) NOT NULL,
    hints     {json}
) {options};
CREATE INDEX {if_new} server_hints_by_group ON server_hints (group_id);

CREATE TABLE IF NOT EXISTS host_changes (
    id   {serial},
    host VARCHAR(200) NOT NULL
) {options};

-- A scheduler finds the hosts that are silent, and those that are busy, without reading the others.
CREATE INDEX {if_new} hosts_by_heartbeat ON hosts (alive_until);
CREATE INDEX {if_new} servers_by_task ON servers (task_state);
