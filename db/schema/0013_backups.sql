-- The backups in the store, and the schedules that make them.
CREATE TABLE IF NOT EXISTS backups (
    ordinal       {serial},
    id            VARCHAR(36)  NOT NULL UNIQUE,
    name          VARCHAR(255) NOT NULL,
    project_id    VARCHAR(64)  NOT NULL,
    server_id     VARCHAR(36)  NOT NULL,
    server_name   VARCHAR(255) NOT NULL,
    schedule_id   VARCHAR(36)  NOT NULL,
    status        VARCHAR(16)  NOT NULL,
    problem       {json},
    imported      BOOLEAN      NOT NULL,
    operation_id  BIGINT       NOT NULL,
    contents      {json},
    charged_bytes BIGINT       NOT NULL,
    created_at    {time} NOT NULL,
    verified_at   {time}
) {options};
CREATE INDEX {if_new} backups_by_project ON backups (project_id, created_at);
CREATE INDEX {if_new} backups_by_server ON backups (server_id, created_at);
CREATE INDEX {if_new} backups_by_schedule ON backups (schedule_id);
CREATE INDEX {if_new} backups_by_status ON backups (status);

CREATE TABLE IF NOT EXISTS backup_holds (
    backup_id    VARCHAR(36) NOT NULL,
    operation_id BIGINT      NOT NULL,
    PRIMARY KEY (backup_id, operation_id)
) {options};

CREATE TABLE IF NOT EXISTS backup_schedules (
    ordinal       {serial},
    id            VARCHAR(36)  NOT NULL UNIQUE,
    name          VARCHAR(255) NOT NULL,
    project_id    VARCHAR(64)  NOT NULL,
    server_id     VARCHAR(36)  NOT NULL,
    tag           VARCHAR(60)  NOT NULL,
    cron          VARCHAR(255) NOT NULL,
    time_zone     VARCHAR(64)  NOT NULL,
    keep_last     BIGINT       NOT NULL,
    keep_daily    BIGINT       NOT NULL,
    keep_weekly   BIGINT       NOT NULL,
    keep_monthly  BIGINT       NOT NULL,
    needs_pruning BOOLEAN      NOT NULL,
    created_at    {time} NOT NULL,
    next_run_at   {time} NOT NULL,
    last_run_at   {time},
    UNIQUE (project_id, name)
) {options};
CREATE INDEX {if_new} backup_schedules_by_next_run ON backup_schedules (next_run_at);

CREATE TABLE IF NOT EXISTS due_backups (
    schedule_id VARCHAR(36) NOT NULL,
    server_id   VARCHAR(36) NOT NULL,
    backup_id   VARCHAR(36) NOT NULL,
    failures    BIGINT      NOT NULL,
    problem     {json},
    due_at      {time} NOT NULL,
    late_at     {time} NOT NULL,
    try_at      {time} NOT NULL,
    PRIMARY KEY (schedule_id, server_id)
) {options};

-- A project or a class with no limit on its servers gets none on its snapshots and backups.
INSERT INTO quota_limits (class, project_id, user_id, resource, most)
SELECT lifted.class, lifted.project_id, '', added.resource, -1
FROM quota_limits lifted, (SELECT 'snapshots' AS resource UNION SELECT 'backups' UNION SELECT 'backup_gigabytes') added
WHERE lifted.resource = 'instances' AND lifted.most = -1 AND lifted.user_id = '' AND NOT EXISTS (
    SELECT 1 FROM quota_limits done WHERE done.class = lifted.class AND done.project_id = lifted.project_id AND done.resource = added.resource);
