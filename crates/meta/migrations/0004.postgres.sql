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

CREATE TABLE pico.cleanup (
    stream_id bigint NOT NULL,
    part bigint NOT NULL,
    from_offset bigint NOT NULL,
    PRIMARY KEY (stream_id, part)
);

CREATE TABLE pico.inherited_range (
    stream_id bigint NOT NULL,
    end_offset bigint NOT NULL,
    start_offset bigint NOT NULL,
    source_id bigint NOT NULL,
    PRIMARY KEY (stream_id, end_offset)
);
CREATE INDEX inherited_range_by_source ON pico.inherited_range (source_id, start_offset);

CREATE INDEX released_by_object ON pico.released (object_id);
