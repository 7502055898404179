-- The restarts of dead hosts' servers, and the operator's word that there are to be none.
CREATE TABLE IF NOT EXISTS failovers (
    id           {serial},
    uuid         VARCHAR(36)  NOT NULL UNIQUE,
    host         VARCHAR(255) NOT NULL,
    operation_id BIGINT       NOT NULL,
    request_id   VARCHAR(64)  NOT NULL,
    caller       {json},
    automatic    BOOLEAN      NOT NULL,
    evidence     TEXT         NOT NULL,
    alive_until  BIGINT       NOT NULL,
    state        VARCHAR(16)  NOT NULL,
    outcome      TEXT         NOT NULL,
    last_heard   {time} NOT NULL,
    created_at   {time} NOT NULL,
    fenced_at    {time},
    finished_at  {time}
) {options};
CREATE INDEX {if_new} failovers_by_host ON failovers (host, id);

CREATE TABLE IF NOT EXISTS failover_servers (
    failover_id  BIGINT       NOT NULL,
    server_id    VARCHAR(36)  NOT NULL,
    name         VARCHAR(255) NOT NULL,
    priority     INTEGER      NOT NULL,
    state        VARCHAR(16)  NOT NULL,
    operation_id BIGINT       NOT NULL,
    attempts     INTEGER      NOT NULL,
    problem      TEXT         NOT NULL,
    PRIMARY KEY (failover_id, server_id)
) {options};

CREATE TABLE IF NOT EXISTS failover_disarmings (
    id         BIGINT       NOT NULL PRIMARY KEY,
    user_name  VARCHAR(255) NOT NULL,
    reason     VARCHAR(255) NOT NULL,
    created_at {time} NOT NULL
) {options};
