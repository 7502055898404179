-- What a shelved server has in place of a copy on a host.
CREATE TABLE IF NOT EXISTS shelves (
    server_id          VARCHAR(36)  NOT NULL PRIMARY KEY,
    zone               VARCHAR(255) NOT NULL,
    root_image_id      VARCHAR(36)  NOT NULL,
    ephemeral_image_id VARCHAR(36)  NOT NULL,
    files              {json},
    shelved_at         {time}
) {options};
