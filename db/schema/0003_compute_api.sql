CREATE TABLE IF NOT EXISTS audit_entries (
    id         {serial},
    at         {time}       NOT NULL,
    request_id VARCHAR(64)  NOT NULL,
    user_id    VARCHAR(64)  NOT NULL,
    user_name  VARCHAR(255) NOT NULL,
    project_id VARCHAR(64)  NOT NULL,
    source     VARCHAR(255) NOT NULL,
    action     VARCHAR(255) NOT NULL,
    subject    TEXT         NOT NULL,
    outcome    VARCHAR(16)  NOT NULL,
    status     BIGINT       NOT NULL,
    detail     TEXT         NOT NULL,
    reason     TEXT         NOT NULL
) {options};
CREATE INDEX {if_new} audit_entries_by_time ON audit_entries (at);

CREATE TABLE IF NOT EXISTS locks (
    name VARCHAR(255) NOT NULL PRIMARY KEY
) {options};

CREATE TABLE IF NOT EXISTS login_failures (
    digest    VARCHAR(64) NOT NULL PRIMARY KEY,
    failures  BIGINT      NOT NULL,
    failed_at {time}      NOT NULL
) {options};
CREATE INDEX {if_new} login_failures_by_time ON login_failures (failed_at);

CREATE TABLE IF NOT EXISTS quota_limits (
    class      VARCHAR(255) NOT NULL,
    project_id VARCHAR(64)  NOT NULL,
    user_id    VARCHAR(64)  NOT NULL,
    resource   VARCHAR(64)  NOT NULL,
    most       BIGINT       NOT NULL,
    PRIMARY KEY (class, project_id, user_id, resource)
) {options};

CREATE TABLE IF NOT EXISTS keypairs (
    id          {serial},
    user_id     VARCHAR(64)  NOT NULL,
    name        VARCHAR(255) NOT NULL,
    type        VARCHAR(8)   NOT NULL,
    public_key  TEXT         NOT NULL,
    fingerprint VARCHAR(64)  NOT NULL,
    created_at  {time}       NOT NULL,
    UNIQUE (user_id, name)
) {options};

CREATE TABLE IF NOT EXISTS addresses (
    network_id VARCHAR(36) NOT NULL,
    number     VARCHAR(32) NOT NULL,
    mac        VARCHAR(17) NOT NULL UNIQUE,
    server_id  VARCHAR(36) NOT NULL,
    PRIMARY KEY (network_id, number)
) {options};
