-- Subscriptions. Keep this in step with 0003.postgres.sql.

CREATE TABLE link (
    subscription INTEGER NOT NULL,
    stream_id INTEGER NOT NULL,
    part INTEGER NOT NULL,
    acked INTEGER NOT NULL,
    tail INTEGER NOT NULL,
    turn_ms INTEGER NOT NULL,
    generation INTEGER NOT NULL,
    PRIMARY KEY (subscription, stream_id, part)
) STRICT, WITHOUT ROWID;
CREATE INDEX link_by_stream ON link (stream_id);
CREATE INDEX link_pending ON link (subscription, turn_ms) WHERE acked < tail;

CREATE TABLE wake (
    subscription INTEGER PRIMARY KEY,
    generation INTEGER NOT NULL DEFAULT 0,
    id INTEGER,
    holder TEXT,
    due_ms INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    last_error TEXT
) STRICT;
