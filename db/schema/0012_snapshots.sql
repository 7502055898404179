CREATE TABLE IF NOT EXISTS snapshots (
    id VARCHAR(36) NOT NULL PRIMARY KEY,
    server_id VARCHAR(36) NOT NULL,
    name VARCHAR(255) NOT NULL,
    description VARCHAR(255) NOT NULL,
    user_id VARCHAR(64) NOT NULL,
    ready BOOLEAN NOT NULL,
    consistency VARCHAR(16) NOT NULL,
    why_not_frozen VARCHAR(1000) NOT NULL,
    bytes BIGINT NOT NULL,
    created_at {time} NOT NULL,
    UNIQUE (server_id, name)
) {options};
