CREATE TABLE IF NOT EXISTS upkeeps (
    id          {serial},
    uuid        VARCHAR(36) NOT NULL UNIQUE,
    request_id  VARCHAR(64) NOT NULL UNIQUE,
    caller      {json},
    terms       {json},
    state       VARCHAR(16) NOT NULL,
    outcome     {json},
    created_at  {time} NOT NULL,
    finished_at {time}
) {options};

CREATE TABLE IF NOT EXISTS turns (
    upkeep_id      BIGINT       NOT NULL,
    host           VARCHAR(200) NOT NULL,
    position       BIGINT       NOT NULL,
    phase          VARCHAR(16)  NOT NULL,
    has_agent      BOOLEAN      NOT NULL,
    stays_disabled BOOLEAN      NOT NULL,
    waiting        {json},
    problem        {json},
    PRIMARY KEY (upkeep_id, host)
) {options};
CREATE INDEX {if_new} turns_by_host ON turns (host);

CREATE TABLE IF NOT EXISTS trips (
    id           {serial},
    upkeep_id    BIGINT       NOT NULL,
    host         VARCHAR(200) NOT NULL,
    server_id    VARCHAR(36)  NOT NULL,
    name         VARCHAR(255) NOT NULL,
    source       VARCHAR(200) NOT NULL,
    destination  VARCHAR(200) NOT NULL,
    together     VARCHAR(36)  NOT NULL,
    apart        VARCHAR(36)  NOT NULL,
    follows      BOOLEAN      NOT NULL,
    running      BOOLEAN      NOT NULL,
    phase        VARCHAR(16)  NOT NULL,
    operation_id BIGINT       NOT NULL,
    request_id   VARCHAR(64)  NOT NULL,
    retry        BOOLEAN      NOT NULL,
    problem      {json}
) {options};
CREATE INDEX {if_new} trips_by_turn ON trips (upkeep_id, host);
CREATE INDEX {if_new} trips_by_server ON trips (server_id);
CREATE INDEX {if_new} trips_by_group ON trips (apart, phase);

CREATE TABLE IF NOT EXISTS controllers (
    host        VARCHAR(200) NOT NULL,
    role        VARCHAR(16)  NOT NULL,
    alive_until BIGINT       NOT NULL,
    PRIMARY KEY (host, role)
) {options};
