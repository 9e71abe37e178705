-- Format level 2. It only adds, so that nodes at level 1 run on unharmed.
-- Keep this in step with 0004.sqlite.sql.

ALTER TABLE pico.node_epoch ADD COLUMN format_level bigint;
ALTER TABLE pico.node_epoch ADD COLUMN nonce bigint;
ALTER TABLE pico.node_epoch ADD COLUMN replaced bigint NOT NULL DEFAULT 0;
ALTER TABLE pico.node_epoch ADD COLUMN loss_accepted bigint NOT NULL DEFAULT 0;

CREATE TABLE pico.commit_count (
    epoch bigint NOT NULL,
    lane bigint NOT NULL,
    commits bigint NOT NULL,
    PRIMARY KEY (epoch, lane)
);

CREATE TABLE pico.late_upload (object_id bigint PRIMARY KEY, since_ms bigint NOT NULL);
