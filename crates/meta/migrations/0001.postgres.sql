-- docs/formats.md explains each table. Keep this in step with 0001.sqlite.sql.

CREATE TABLE pico.log_head (last_index bigint NOT NULL);
INSERT INTO pico.log_head VALUES (0);

CREATE TABLE pico.command (log_index bigint PRIMARY KEY, body text NOT NULL);

CREATE TABLE pico.snapshot (log_index bigint PRIMARY KEY, body text NOT NULL, checksum bigint NOT NULL);

CREATE TABLE pico.node_epoch (
    epoch bigint PRIMARY KEY,
    state text NOT NULL,
    wal text,
    wal_position bigint,
    ended_ms bigint,
    node_id bigint,
    address text,
    admin_address text,
    kafka_address text,
    record_max_bytes bigint
);

CREATE TABLE pico.heartbeat (epoch bigint PRIMARY KEY, beats bigint NOT NULL);

CREATE TABLE pico.stream_count (slot bigint PRIMARY KEY, streams bigint NOT NULL);

CREATE TABLE pico.stream (
    id bigint PRIMARY KEY,
    name text COLLATE "C" NOT NULL UNIQUE,
    content_type text NOT NULL,
    partitions bigint NOT NULL,
    ttl_sec bigint,
    expires_at_ms bigint,
    retention_ms bigint,
    retention_bytes bigint,
    created_ms bigint NOT NULL,
    deadline_ms bigint,
    fork_source bigint,
    fork_offset bigint,
    fork_sub_offset bigint,
    prominent bigint NOT NULL,
    forks bigint NOT NULL DEFAULT 0,
    deleted bigint NOT NULL DEFAULT 0
);
CREATE INDEX stream_by_deadline ON pico.stream (deadline_ms, id) WHERE deadline_ms IS NOT NULL;
CREATE INDEX stream_prominent ON pico.stream (id) WHERE prominent = 1;

CREATE TABLE pico.head (
    stream_id bigint NOT NULL,
    part bigint NOT NULL,
    start_offset bigint NOT NULL,
    next_offset bigint NOT NULL,
    closed bigint NOT NULL,
    version bigint NOT NULL,
    epoch bigint NOT NULL,
    appended_ms bigint NOT NULL,
    writer_seq bytea,
    outbox_mark bytea,
    PRIMARY KEY (stream_id, part)
) WITH (fillfactor = 70); -- room for updates that touch no index

CREATE TABLE pico.producer (
    stream_id bigint NOT NULL,
    part bigint NOT NULL,
    id text COLLATE "C" NOT NULL,
    state bytea NOT NULL,
    used_ms bigint NOT NULL,
    PRIMARY KEY (stream_id, part, id)
);
CREATE INDEX producer_by_use ON pico.producer (used_ms);

CREATE TABLE pico.extent (
    stream_id bigint NOT NULL,
    part bigint NOT NULL,
    end_offset bigint NOT NULL,
    start_offset bigint NOT NULL,
    origin bigint NOT NULL,
    object_id bigint NOT NULL,
    byte_position bigint NOT NULL,
    stored_bytes bigint NOT NULL,
    max_timestamp_ms bigint NOT NULL,
    blocks bytea NOT NULL,
    inline bytea,
    PRIMARY KEY (stream_id, part, end_offset)
);
CREATE INDEX extent_by_object ON pico.extent (object_id, origin, part, end_offset, stream_id);
CREATE INDEX extent_large ON pico.extent (stored_bytes, stream_id) WHERE stored_bytes >= 65536;

CREATE TABLE pico.object (
    id bigint PRIMARY KEY,
    epoch bigint NOT NULL,
    state text NOT NULL,
    size_bytes bigint NOT NULL,
    live_bytes bigint NOT NULL DEFAULT 0,
    tiered bigint NOT NULL,
    reviewed bigint NOT NULL DEFAULT 0,
    created_ms bigint NOT NULL,
    garbage_ms bigint,
    dead_ms bigint
);
CREATE INDEX object_by_state ON pico.object (state, dead_ms);
CREATE INDEX object_untiered ON pico.object (id) WHERE state = 'live' AND tiered = 0;
CREATE INDEX object_unreviewed ON pico.object (created_ms) WHERE state = 'live' AND reviewed = 0;
CREATE INDEX object_by_garbage ON pico.object (garbage_ms) WHERE state = 'live' AND garbage_ms IS NOT NULL;
CREATE INDEX object_sparse ON pico.object (garbage_ms) WHERE state = 'live' AND live_bytes * 2 < size_bytes;

CREATE TABLE pico.released (object_id bigint NOT NULL, size_bytes bigint NOT NULL);

CREATE TABLE pico.retention_due (
    stream_id bigint NOT NULL,
    part bigint NOT NULL,
    due_ms bigint NOT NULL,
    stamp bigint NOT NULL,
    PRIMARY KEY (stream_id, part)
);
CREATE INDEX retention_by_time ON pico.retention_due (due_ms, stream_id, part);

CREATE TABLE pico.consumer_group (
    id text COLLATE "C" PRIMARY KEY,
    stamp bigint NOT NULL,
    protocol_type text NOT NULL,
    members bytea
);

CREATE TABLE pico.group_offset (
    group_id text COLLATE "C" NOT NULL,
    stream_id bigint NOT NULL,
    part bigint NOT NULL,
    next_offset bigint NOT NULL,
    metadata bytea,
    PRIMARY KEY (group_id, stream_id, part)
) WITH (fillfactor = 70);
CREATE INDEX group_offset_by_stream ON pico.group_offset (stream_id);

-- A publication FOR ALL TABLES would otherwise refuse changes to the tables that have no key.
ALTER TABLE pico.log_head REPLICA IDENTITY FULL;
ALTER TABLE pico.released REPLICA IDENTITY FULL;
