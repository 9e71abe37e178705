-- docs/formats.md explains each table. Keep this in step with 0001.postgres.sql.

CREATE TABLE log_head (last_index INTEGER NOT NULL) STRICT;
INSERT INTO log_head VALUES (0);

CREATE TABLE command (log_index INTEGER PRIMARY KEY, body TEXT NOT NULL) STRICT;

CREATE TABLE snapshot (log_index INTEGER PRIMARY KEY, body TEXT NOT NULL, checksum INTEGER NOT NULL) STRICT;

CREATE TABLE node_epoch (
    epoch INTEGER PRIMARY KEY,
    state TEXT NOT NULL,
    wal TEXT,
    wal_position INTEGER,
    ended_ms INTEGER,
    node_id INTEGER,
    address TEXT,
    admin_address TEXT,
    kafka_address TEXT,
    record_max_bytes INTEGER
) STRICT;

CREATE TABLE heartbeat (epoch INTEGER PRIMARY KEY, beats INTEGER NOT NULL) STRICT;

CREATE TABLE stream_count (slot INTEGER PRIMARY KEY, streams INTEGER NOT NULL) STRICT;

CREATE TABLE stream (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    content_type TEXT NOT NULL,
    partitions INTEGER NOT NULL,
    ttl_sec INTEGER,
    expires_at_ms INTEGER,
    retention_ms INTEGER,
    retention_bytes INTEGER,
    created_ms INTEGER NOT NULL,
    deadline_ms INTEGER,
    fork_source INTEGER,
    fork_offset INTEGER,
    fork_sub_offset INTEGER,
    prominent INTEGER NOT NULL,
    forks INTEGER NOT NULL DEFAULT 0,
    deleted INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX stream_by_deadline ON stream (deadline_ms, id) WHERE deadline_ms IS NOT NULL;
CREATE INDEX stream_prominent ON stream (id) WHERE prominent = 1;

CREATE TABLE head (
    stream_id INTEGER NOT NULL,
    part INTEGER NOT NULL,
    start_offset INTEGER NOT NULL,
    next_offset INTEGER NOT NULL,
    closed INTEGER NOT NULL,
    version INTEGER NOT NULL,
    epoch INTEGER NOT NULL,
    appended_ms INTEGER NOT NULL,
    writer_seq BLOB,
    outbox_mark BLOB,
    PRIMARY KEY (stream_id, part)
) STRICT, WITHOUT ROWID;

CREATE TABLE producer (
    stream_id INTEGER NOT NULL,
    part INTEGER NOT NULL,
    id TEXT NOT NULL,
    state BLOB NOT NULL,
    used_ms INTEGER NOT NULL,
    PRIMARY KEY (stream_id, part, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX producer_by_use ON producer (used_ms);

CREATE TABLE extent (
    stream_id INTEGER NOT NULL,
    part INTEGER NOT NULL,
    end_offset INTEGER NOT NULL,
    start_offset INTEGER NOT NULL,
    origin INTEGER NOT NULL,
    object_id INTEGER NOT NULL,
    byte_position INTEGER NOT NULL,
    stored_bytes INTEGER NOT NULL,
    max_timestamp_ms INTEGER NOT NULL,
    blocks BLOB NOT NULL,
    inline BLOB,
    PRIMARY KEY (stream_id, part, end_offset)
) STRICT, WITHOUT ROWID;
CREATE INDEX extent_by_object ON extent (object_id, origin, part, end_offset, stream_id);
CREATE INDEX extent_large ON extent (stored_bytes, stream_id) WHERE stored_bytes >= 65536;

CREATE TABLE object (
    id INTEGER PRIMARY KEY,
    epoch INTEGER NOT NULL,
    state TEXT NOT NULL,
    size_bytes INTEGER NOT NULL,
    live_bytes INTEGER NOT NULL DEFAULT 0,
    tiered INTEGER NOT NULL,
    reviewed INTEGER NOT NULL DEFAULT 0,
    created_ms INTEGER NOT NULL,
    garbage_ms INTEGER,
    dead_ms INTEGER
) STRICT;
CREATE INDEX object_by_state ON object (state, dead_ms);
CREATE INDEX object_untiered ON object (id) WHERE state = 'live' AND tiered = 0;
CREATE INDEX object_unreviewed ON object (created_ms) WHERE state = 'live' AND reviewed = 0;
CREATE INDEX object_by_garbage ON object (garbage_ms) WHERE state = 'live' AND garbage_ms IS NOT NULL;
CREATE INDEX object_sparse ON object (garbage_ms) WHERE state = 'live' AND live_bytes * 2 < size_bytes;

CREATE TABLE released (object_id INTEGER NOT NULL, size_bytes INTEGER NOT NULL) STRICT;

CREATE TABLE retention_due (
    stream_id INTEGER NOT NULL,
    part INTEGER NOT NULL,
    due_ms INTEGER NOT NULL,
    stamp INTEGER NOT NULL,
    PRIMARY KEY (stream_id, part)
) STRICT, WITHOUT ROWID;
CREATE INDEX retention_by_time ON retention_due (due_ms, stream_id, part);

CREATE TABLE consumer_group (
    id TEXT PRIMARY KEY,
    stamp INTEGER NOT NULL,
    protocol_type TEXT NOT NULL,
    members BLOB
) STRICT;

CREATE TABLE group_offset (
    group_id TEXT NOT NULL,
    stream_id INTEGER NOT NULL,
    part INTEGER NOT NULL,
    next_offset INTEGER NOT NULL,
    metadata BLOB,
    PRIMARY KEY (group_id, stream_id, part)
) STRICT, WITHOUT ROWID;
CREATE INDEX group_offset_by_stream ON group_offset (stream_id);
