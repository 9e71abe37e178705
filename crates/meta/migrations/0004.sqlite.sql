-- Format level 2. It only adds, so that nodes at level 1 run on unharmed.
-- Keep this in step with 0004.postgres.sql.

ALTER TABLE node_epoch ADD COLUMN format_level INTEGER;
ALTER TABLE node_epoch ADD COLUMN nonce INTEGER;
ALTER TABLE node_epoch ADD COLUMN replaced INTEGER NOT NULL DEFAULT 0;
ALTER TABLE node_epoch ADD COLUMN loss_accepted INTEGER NOT NULL DEFAULT 0;
ALTER TABLE node_epoch ADD COLUMN restored INTEGER NOT NULL DEFAULT 0;

CREATE TABLE commit_count (
    epoch INTEGER NOT NULL,
    lane INTEGER NOT NULL,
    commits INTEGER NOT NULL,
    PRIMARY KEY (epoch, lane)
) STRICT, WITHOUT ROWID;

CREATE TABLE late_upload (object_id INTEGER PRIMARY KEY, since_ms INTEGER NOT NULL) STRICT;

CREATE TABLE cleanup (
    stream_id INTEGER NOT NULL,
    part INTEGER NOT NULL,
    from_offset INTEGER NOT NULL,
    PRIMARY KEY (stream_id, part)
) STRICT, WITHOUT ROWID;

CREATE TABLE inherited_range (
    stream_id INTEGER NOT NULL,
    end_offset INTEGER NOT NULL,
    start_offset INTEGER NOT NULL,
    source_id INTEGER NOT NULL,
    PRIMARY KEY (stream_id, end_offset)
) STRICT, WITHOUT ROWID;
CREATE INDEX inherited_range_by_source ON inherited_range (source_id, start_offset);

CREATE INDEX released_by_object ON released (object_id);

CREATE TABLE journal (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    urgent INTEGER NOT NULL,
    removes INTEGER NOT NULL,
    changes BLOB NOT NULL
) STRICT;

CREATE TABLE journal_tip (number INTEGER PRIMARY KEY, from_founding INTEGER NOT NULL, header TEXT, cut TEXT) STRICT;
INSERT INTO journal_tip (number, from_founding) SELECT 0, CASE WHEN last_index = 0 THEN 1 ELSE 0 END FROM log_head;

CREATE TABLE hold (id INTEGER PRIMARY KEY, until_ms INTEGER NOT NULL) STRICT;

CREATE TABLE restore (
    id INTEGER PRIMARY KEY,
    cluster INTEGER NOT NULL,
    holder INTEGER NOT NULL,
    beats INTEGER NOT NULL
) STRICT;

ALTER TABLE stream ADD COLUMN configs TEXT;
ALTER TABLE consumer_group ADD COLUMN used_ms INTEGER;
ALTER TABLE consumer_group ADD COLUMN generation INTEGER NOT NULL DEFAULT 0;

CREATE TABLE cleaning (
    stream_id INTEGER NOT NULL,
    part INTEGER NOT NULL,
    due_ms INTEGER,
    revision INTEGER NOT NULL,
    clean_to INTEGER NOT NULL,
    clean_bytes INTEGER NOT NULL,
    dirty_bytes INTEGER NOT NULL,
    dirty_ms INTEGER NOT NULL,
    tombstones_to INTEGER,
    tombstones_ms INTEGER,
    PRIMARY KEY (stream_id, part)
) STRICT, WITHOUT ROWID;
CREATE INDEX cleaning_by_time ON cleaning (due_ms, stream_id, part) WHERE due_ms IS NOT NULL;

ALTER TABLE head ADD COLUMN open_transactions BLOB;
CREATE INDEX head_in_transaction ON head (stream_id, part) WHERE open_transactions IS NOT NULL;
ALTER TABLE extent ADD COLUMN aborted TEXT;
ALTER TABLE group_offset ADD COLUMN leader_epoch INTEGER;
ALTER TABLE group_offset ADD COLUMN revision INTEGER;

CREATE TABLE transactional_id (
    id TEXT PRIMARY KEY,
    revision INTEGER NOT NULL,
    number INTEGER,
    due_ms INTEGER NOT NULL,
    state TEXT NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX transactional_id_by_number ON transactional_id (number) WHERE number IS NOT NULL;
CREATE INDEX transactional_id_idle ON transactional_id (due_ms) WHERE number IS NULL;

CREATE TABLE transaction_group (
    group_id TEXT NOT NULL,
    transactional_id TEXT NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (group_id, transactional_id)
) STRICT, WITHOUT ROWID;

CREATE TABLE atomic_append (id INTEGER PRIMARY KEY, committed INTEGER NOT NULL, last_epoch INTEGER NOT NULL) STRICT;

ALTER TABLE link ADD COLUMN waiting_ms INTEGER;
ALTER TABLE link ADD COLUMN failures INTEGER;
ALTER TABLE link ADD COLUMN last_error TEXT;
ALTER TABLE link ADD COLUMN dead_letter_ms INTEGER;
CREATE INDEX link_failing ON link (subscription, turn_ms) WHERE failures IS NOT NULL;
CREATE INDEX link_dead_letter ON link (subscription, dead_letter_ms) WHERE dead_letter_ms IS NOT NULL;
ALTER TABLE wake ADD COLUMN seek TEXT;
ALTER TABLE wake ADD COLUMN redriven_stream INTEGER;
ALTER TABLE wake ADD COLUMN redriven_to INTEGER;

CREATE TABLE lease (
    subscription INTEGER NOT NULL,
    id INTEGER NOT NULL,
    generation INTEGER NOT NULL,
    holder TEXT NOT NULL,
    granted_ms INTEGER NOT NULL,
    due_ms INTEGER NOT NULL,
    links TEXT NOT NULL,
    PRIMARY KEY (subscription, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX lease_by_time ON lease (subscription, due_ms);

ALTER TABLE head ADD COLUMN snapshot_offset INTEGER;
CREATE INDEX stream_by_source ON stream (fork_source, id) WHERE fork_source IS NOT NULL;
CREATE TABLE attribute (stream_id INTEGER PRIMARY KEY, revision INTEGER NOT NULL, body TEXT NOT NULL) STRICT;

-- The totals of `object`, in one row. Triggers keep them, so a restore does too.
CREATE TABLE object_count (
    slot INTEGER PRIMARY KEY,
    objects INTEGER NOT NULL,
    stored_bytes INTEGER NOT NULL,
    dead_objects INTEGER NOT NULL,
    unmerged_objects INTEGER NOT NULL,
    garbage_bytes INTEGER NOT NULL
) STRICT;
INSERT INTO object_count VALUES (1, 0, 0, 0, 0, 0);

-- SQLite has no procedures, so inserting into this view stands for a call. The sign is 1 for a row that came, and -1 for one that went.
CREATE VIEW object_change (sign, state, size_bytes, live_bytes, tiered) AS SELECT 0, '', 0, 0, 0 WHERE false;
CREATE TRIGGER count_object INSTEAD OF INSERT ON object_change BEGIN
    UPDATE object_count
    SET objects = objects + NEW.sign, stored_bytes = stored_bytes + NEW.sign * NEW.size_bytes,
        dead_objects = dead_objects + NEW.sign * (NEW.state = 'dead'),
        unmerged_objects = unmerged_objects + NEW.sign * (NEW.state = 'live' AND NEW.tiered = 0),
        garbage_bytes = garbage_bytes + NEW.sign * (NEW.state <> 'pending') * MAX(0, NEW.size_bytes - NEW.live_bytes);
END;

CREATE TRIGGER count_inserted AFTER INSERT ON object BEGIN
    INSERT INTO object_change VALUES (1, NEW.state, NEW.size_bytes, NEW.live_bytes, NEW.tiered);
END;
CREATE TRIGGER count_updated AFTER UPDATE ON object BEGIN
    INSERT INTO object_change VALUES (1, NEW.state, NEW.size_bytes, NEW.live_bytes, NEW.tiered);
    INSERT INTO object_change VALUES (-1, OLD.state, OLD.size_bytes, OLD.live_bytes, OLD.tiered);
END;
CREATE TRIGGER count_deleted AFTER DELETE ON object BEGIN
    INSERT INTO object_change VALUES (-1, OLD.state, OLD.size_bytes, OLD.live_bytes, OLD.tiered);
END;

INSERT INTO object_change SELECT 1, state, size_bytes, live_bytes, tiered FROM object;

CREATE INDEX object_with_garbage ON object (COALESCE(garbage_ms, dead_ms)) WHERE COALESCE(garbage_ms, dead_ms) IS NOT NULL;
