-- The servers that were built from one image share its properties. The migration moves them here from the servers' rows.
CREATE TABLE IF NOT EXISTS property_sets (
    digest     VARCHAR(64) NOT NULL PRIMARY KEY,
    properties {json},
    used_at    {time}      NOT NULL
) {options};

CREATE TABLE IF NOT EXISTS image_members (
    image_id   VARCHAR(36) NOT NULL,
    project_id VARCHAR(64) NOT NULL,
    status     VARCHAR(16) NOT NULL,
    created_at {time}      NOT NULL,
    updated_at {time}      NOT NULL,
    PRIMARY KEY (image_id, project_id)
) {options};
CREATE INDEX {if_new} image_members_by_project ON image_members (project_id);
CREATE INDEX {if_new} images_by_project ON images (project_id);

CREATE TABLE IF NOT EXISTS application_credentials (
    id           VARCHAR(64)  NOT NULL PRIMARY KEY,
    user_id      VARCHAR(64)  NOT NULL,
    project_id   VARCHAR(64)  NOT NULL,
    name         VARCHAR(255) NOT NULL,
    description  TEXT         NOT NULL,
    secret_hash  VARCHAR(255) NOT NULL,
    roles        {json},
    unrestricted BOOLEAN      NOT NULL,
    expires_at   {time},
    UNIQUE (user_id, name)
) {options};
ALTER TABLE tokens ADD COLUMN credential_id VARCHAR(64) NOT NULL DEFAULT '';

-- The traits that operators have given to a host.
ALTER TABLE hosts ADD COLUMN traits {json};

-- A project or a class with no limit on its servers gets none on its images.
INSERT INTO quota_limits (class, project_id, user_id, resource, most)
SELECT lifted.class, lifted.project_id, '', added.resource, -1
FROM quota_limits lifted, (SELECT 'images' AS resource UNION SELECT 'image_gigabytes') added
WHERE lifted.resource = 'instances' AND lifted.most = -1 AND lifted.user_id = '' AND NOT EXISTS (
    SELECT 1 FROM quota_limits done WHERE done.class = lifted.class AND done.project_id = lifted.project_id AND done.resource IN ('images', 'image_gigabytes'));
