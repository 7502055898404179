-- How a host operation moves a server, and why it restarts one that runs.
ALTER TABLE trips ADD COLUMN live BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE trips ADD COLUMN restart_reason VARCHAR(1000) NOT NULL DEFAULT '';
