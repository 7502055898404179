-- It is apart from servers, whose lists do not need it.
CREATE TABLE IF NOT EXISTS server_hardware (
    server_id VARCHAR(36) NOT NULL PRIMARY KEY,
    hardware  {json}
) {options};
