-- Which host ran which script in a maintenance. The jobs themselves are purged sooner.
CREATE TABLE IF NOT EXISTS script_runs (
    id        {serial},
    upkeep_id BIGINT       NOT NULL,
    host      VARCHAR(200) NOT NULL,
    purpose   VARCHAR(16)  NOT NULL,
    script    VARCHAR(255) NOT NULL,
    digest    VARCHAR(64)  NOT NULL,
    job       VARCHAR(36)  NOT NULL UNIQUE,
    status    VARCHAR(16)  NOT NULL
) {options};
CREATE INDEX {if_new} script_runs_by_upkeep ON script_runs (upkeep_id);
