-- The fences of hosts, and the latest check of each host's fence devices.
CREATE TABLE IF NOT EXISTS fences (
    id           {serial},
    host         VARCHAR(200) NOT NULL,
    asked_by     VARCHAR(255) NOT NULL,
    reason       {json},
    request_id   VARCHAR(64)  NOT NULL,
    operation_id BIGINT       NOT NULL,
    devices      {json},
    problem      {json},
    forced_down  BOOLEAN      NOT NULL,
    ended_by     VARCHAR(32)  NOT NULL,
    created_at   {time} NOT NULL,
    off_at       {time},
    ended_at     {time}
) {options};
CREATE INDEX {if_new} fences_by_host ON fences (host, id);

CREATE TABLE IF NOT EXISTS fence_checks (
    host       VARCHAR(200) NOT NULL PRIMARY KEY,
    devices    {json},
    failing    BOOLEAN      NOT NULL,
    checked_at {time} NOT NULL
) {options};

ALTER TABLE hosts ADD COLUMN fence_id BIGINT NOT NULL DEFAULT 0;
