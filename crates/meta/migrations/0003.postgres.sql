-- Subscriptions. Keep this in step with 0003.sqlite.sql.

CREATE TABLE pico.link (
    subscription bigint NOT NULL,
    stream_id bigint NOT NULL,
    part bigint NOT NULL,
    acked bigint NOT NULL,
    tail bigint NOT NULL,
    turn_ms bigint NOT NULL,
    generation bigint NOT NULL,
    PRIMARY KEY (subscription, stream_id, part)
);
CREATE INDEX link_by_stream ON pico.link (stream_id);
CREATE INDEX link_pending ON pico.link (subscription, turn_ms) WHERE acked < tail;

CREATE TABLE pico.wake (
    subscription bigint PRIMARY KEY,
    generation bigint NOT NULL DEFAULT 0,
    id bigint,
    holder text,
    due_ms bigint NOT NULL DEFAULT 0,
    failures bigint NOT NULL DEFAULT 0,
    last_error text
);
