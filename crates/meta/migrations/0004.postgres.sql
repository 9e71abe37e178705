-- Format level 2. It only adds, so that nodes at level 1 run on unharmed.
-- Keep this in step with 0004.sqlite.sql.

ALTER TABLE pico.node_epoch ADD COLUMN format_level bigint;
ALTER TABLE pico.node_epoch ADD COLUMN nonce bigint;
ALTER TABLE pico.node_epoch ADD COLUMN replaced bigint NOT NULL DEFAULT 0;
ALTER TABLE pico.node_epoch ADD COLUMN loss_accepted bigint NOT NULL DEFAULT 0;
ALTER TABLE pico.node_epoch ADD COLUMN restored bigint NOT NULL DEFAULT 0;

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

CREATE TABLE pico.journal (
    position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    urgent bigint NOT NULL,
    removes bigint NOT NULL,
    changes bytea NOT NULL
);
-- These rows last for seconds, and are compressed on their way to the bucket.
ALTER TABLE pico.journal ALTER changes SET STORAGE EXTERNAL;

CREATE TABLE pico.journal_tip (number bigint PRIMARY KEY, from_founding bigint NOT NULL, header text, cut text);
INSERT INTO pico.journal_tip (number, from_founding) SELECT 0, CASE WHEN last_index = 0 THEN 1 ELSE 0 END FROM pico.log_head;

CREATE TABLE pico.hold (id bigint PRIMARY KEY, until_ms bigint NOT NULL);

CREATE TABLE pico.restore (
    id bigint PRIMARY KEY,
    cluster bigint NOT NULL,
    holder bigint NOT NULL,
    beats bigint NOT NULL
);

ALTER TABLE pico.stream ADD COLUMN configs text;
ALTER TABLE pico.consumer_group ADD COLUMN used_ms bigint;
ALTER TABLE pico.consumer_group ADD COLUMN generation bigint NOT NULL DEFAULT 0;

CREATE TABLE pico.cleaning (
    stream_id bigint NOT NULL,
    part bigint NOT NULL,
    due_ms bigint,
    revision bigint NOT NULL,
    clean_to bigint NOT NULL,
    clean_bytes bigint NOT NULL,
    dirty_bytes bigint NOT NULL,
    dirty_ms bigint NOT NULL,
    tombstones_to bigint,
    tombstones_ms bigint,
    PRIMARY KEY (stream_id, part)
);
CREATE INDEX cleaning_by_time ON pico.cleaning (due_ms, stream_id, part) WHERE due_ms IS NOT NULL;

ALTER TABLE pico.head ADD COLUMN open_transactions bytea;
CREATE INDEX head_in_transaction ON pico.head (stream_id, part) WHERE open_transactions IS NOT NULL;
ALTER TABLE pico.extent ADD COLUMN aborted text;
ALTER TABLE pico.group_offset ADD COLUMN leader_epoch bigint;
ALTER TABLE pico.group_offset ADD COLUMN revision bigint;

CREATE TABLE pico.transactional_id (
    id text COLLATE "C" PRIMARY KEY,
    revision bigint NOT NULL,
    number bigint,
    due_ms bigint NOT NULL,
    state text NOT NULL
);
CREATE INDEX transactional_id_by_number ON pico.transactional_id (number) WHERE number IS NOT NULL;
CREATE INDEX transactional_id_idle ON pico.transactional_id (due_ms) WHERE number IS NULL;

CREATE TABLE pico.transaction_group (
    group_id text COLLATE "C" NOT NULL,
    transactional_id text COLLATE "C" NOT NULL,
    number bigint NOT NULL,
    PRIMARY KEY (group_id, transactional_id)
);

CREATE TABLE pico.atomic_append (id bigint PRIMARY KEY, committed bigint NOT NULL, last_epoch bigint NOT NULL);

-- The transactions whose rows of pico.append are delivered as one atomic append.
CREATE TABLE pico.outbox_atomic (xid bigint PRIMARY KEY);

CREATE FUNCTION pico.all_or_none() RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT 1 FROM pico.node_epoch WHERE state <> 'recovered' AND format_level IS NULL) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'pico.all_or_none needs every node to be upgraded to format level 2';
    END IF;
    SET CONSTRAINTS pico.fits DEFERRED;
    INSERT INTO pico.outbox_atomic VALUES (pg_current_xact_id()::text::bigint) ON CONFLICT DO NOTHING;
END $$;

-- It runs at the commit, which is the last moment at which the caller can hear of it.
CREATE FUNCTION pico.check_atomic() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    IF (SELECT count(*) > 1000 OR count(DISTINCT (stream, part)) > 100
               OR sum(coalesce(octet_length(body), 0)::bigint + coalesce(octet_length(key), 0) + coalesce(octet_length(headers), 0)) > 33554432
        FROM pico.outbox WHERE xid = NEW.xid) THEN
        RAISE program_limit_exceeded USING MESSAGE =
            'with pico.all_or_none, a transaction appends at most 1,000 records and 32 MiB, to at most 100 partitions';
    END IF;
    RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER fits AFTER INSERT ON pico.outbox_atomic INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION pico.check_atomic();

REVOKE ALL ON FUNCTION pico.all_or_none, pico.check_atomic FROM PUBLIC;

ALTER TABLE pico.link ADD COLUMN waiting_ms bigint;
ALTER TABLE pico.link ADD COLUMN failures bigint;
ALTER TABLE pico.link ADD COLUMN last_error text;
ALTER TABLE pico.link ADD COLUMN dead_letter_ms bigint;
CREATE INDEX link_failing ON pico.link (subscription, turn_ms) WHERE failures IS NOT NULL;
CREATE INDEX link_dead_letter ON pico.link (subscription, dead_letter_ms) WHERE dead_letter_ms IS NOT NULL;
ALTER TABLE pico.wake ADD COLUMN seek text;
ALTER TABLE pico.wake ADD COLUMN redriven_stream bigint;
ALTER TABLE pico.wake ADD COLUMN redriven_to bigint;

CREATE TABLE pico.lease (
    subscription bigint NOT NULL,
    id bigint NOT NULL,
    generation bigint NOT NULL,
    holder text NOT NULL,
    granted_ms bigint NOT NULL,
    due_ms bigint NOT NULL,
    links text NOT NULL,
    PRIMARY KEY (subscription, id)
);
CREATE INDEX lease_by_time ON pico.lease (subscription, due_ms);

ALTER TABLE pico.head ADD COLUMN snapshot_offset bigint;
CREATE INDEX stream_by_source ON pico.stream (fork_source, id) WHERE fork_source IS NOT NULL;
CREATE TABLE pico.attribute (stream_id bigint PRIMARY KEY, revision bigint NOT NULL, body text NOT NULL);

-- Most heads are idle, and those that change move to pages of their own. Neither setting rewrites a row.
ALTER TABLE pico.head SET (fillfactor = 90);
-- Each first record and each merge leaves dead rows, which by default would grow to a fifth of the table.
ALTER TABLE pico.extent SET (autovacuum_vacuum_scale_factor = 0.02);

CREATE INDEX outbox_creating ON pico.outbox (stream, id) WHERE content_type IS NOT NULL;

-- As in 0002, but a stream counts as there once a row is waiting that will create it.
-- A session keeps its plans, and one that was made while a table was empty would go on scanning it.
CREATE OR REPLACE FUNCTION pico.enqueue(
    stream text, body bytea, body_type text, key text, headers jsonb, partition integer, may_create boolean
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    path CONSTANT text := CASE WHEN starts_with(stream, '/') THEN stream ELSE '/' || stream END;
    key_bytes CONSTANT bytea := convert_to(key, 'UTF8');
    size_bytes CONSTANT bigint := coalesce(length(body), 0) + coalesce(length(key_bytes), 0)
        + coalesce(length(convert_to(headers::text, 'UTF8')), 0);
    target record;
    part bigint;
BEGIN
    -- One statement, since the row that creates a stream goes once the stream is there.
    SELECT s.id, coalesce(s.partitions, 1) AS partitions, coalesce(s.content_type, o.content_type, body_type) AS content_type,
           o.content_type IS NOT NULL AS is_coming,
           (SELECT h.closed <> 0 FROM pico.head h WHERE h.stream_id = s.id AND h.part = 0) AS is_closed, n.max_bytes
    INTO target
    FROM (SELECT coalesce(min(record_max_bytes), 33554432) AS max_bytes FROM pico.node_epoch WHERE state = 'live') n
    LEFT JOIN pico.stream s ON s.name = path COLLATE "C" AND s.deleted = 0
        AND (s.expires_at_ms IS NULL OR s.expires_at_ms > extract(epoch FROM clock_timestamp()) * 1000)
    LEFT JOIN LATERAL (
        SELECT c.content_type FROM pico.outbox c
        WHERE s.id IS NULL AND c.stream = path COLLATE "C" AND c.content_type IS NOT NULL ORDER BY c.id LIMIT 1
    ) o ON true;

    IF target.id IS NULL THEN
        IF path IS NULL OR path = '/' OR path ~ '^/_|[\x01-\x1f\x7f]' OR length(convert_to(path, 'UTF8')) > 1024 THEN
            RAISE invalid_parameter_value USING MESSAGE =
                'a stream''s name is a path such as /orders/42, of at most 1024 bytes, with no control characters and no leading /_';
        ELSIF may_create IS NOT TRUE AND NOT target.is_coming THEN
            RAISE undefined_object USING MESSAGE = format('the stream %s does not exist', path),
                HINT = 'Create it first, or pass create_stream => true.';
        END IF;
    ELSIF target.is_closed THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('the stream %s is closed', path);
    END IF;

    part := coalesce(partition, CASE WHEN target.partitions = 1 THEN 0 ELSE pico.partition_of(key_bytes, target.partitions) END);
    IF part IS NULL OR part NOT BETWEEN 0 AND target.partitions - 1 THEN
        RAISE invalid_parameter_value USING MESSAGE =
            format('the partitions of %s are 0 to %s; name one, or give a key', path, target.partitions - 1);
    ELSIF size_bytes > target.max_bytes THEN
        RAISE program_limit_exceeded USING MESSAGE =
            format('the record has %s bytes, which is over the nodes'' limit of %s', size_bytes, target.max_bytes);
    ELSIF jsonb_typeof(headers) <> 'object' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'headers are a JSON object, such as {"trace": "abc"}';
    ELSIF body_type <> 'application/json' AND target.content_type ~* '^\s*(application/json|[^;]*\+json)\s*(;|$)' THEN
        BEGIN
            PERFORM convert_from(body, 'UTF8')::json;
        EXCEPTION WHEN data_exception THEN
            RAISE invalid_text_representation USING MESSAGE = format('the body is not JSON, which %s requires', path);
        END;
    END IF;

    INSERT INTO pico.outbox (xid, stream, part, stream_id, content_type, key, headers, body)
    VALUES (pg_current_xact_id()::text::bigint, path, part, target.id,
            CASE WHEN target.id IS NULL THEN target.content_type END, key_bytes, headers::text, body);
END $$;

-- The sums of these rows are the totals of pico.object. Triggers keep them, so nodes at level 1 and a restore do too.
CREATE TABLE pico.object_count (
    slot bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    objects bigint NOT NULL,
    stored_bytes bigint NOT NULL,
    dead_objects bigint NOT NULL,
    unmerged_objects bigint NOT NULL,
    garbage_bytes bigint NOT NULL
) WITH (fillfactor = 10);

-- Its argument is 1 for rows that came, and -1 for rows that went. A transaction takes any slot that no other has, or else
-- makes one. So none waits, and there are only as many slots as there have been writers at once.
CREATE FUNCTION pico.count_objects() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    sign CONSTANT bigint := TG_ARGV[0];
    change record;
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        TRUNCATE pico.object_count;
        RETURN NULL;
    END IF;
    SELECT sum(sign) AS objects, sum(sign * size_bytes) AS stored_bytes, sum(sign * (state = 'dead')::int) AS dead_objects,
           sum(sign * (state = 'live' AND tiered = 0)::int) AS unmerged_objects,
           sum(sign * (state <> 'pending')::int * greatest(0, size_bytes - live_bytes)) AS garbage_bytes
    INTO change FROM changed;
    IF change.objects IS NULL THEN
        RETURN NULL;
    END IF;
    UPDATE pico.object_count
    SET objects = objects + change.objects, stored_bytes = stored_bytes + change.stored_bytes,
        dead_objects = dead_objects + change.dead_objects, unmerged_objects = unmerged_objects + change.unmerged_objects,
        garbage_bytes = garbage_bytes + change.garbage_bytes
    WHERE slot = (SELECT slot FROM pico.object_count ORDER BY slot LIMIT 1 FOR UPDATE SKIP LOCKED);
    IF NOT FOUND THEN
        INSERT INTO pico.object_count
        VALUES (DEFAULT, change.objects, change.stored_bytes, change.dead_objects, change.unmerged_objects, change.garbage_bytes);
    END IF;
    RETURN NULL;
END $$;

REVOKE ALL ON FUNCTION pico.count_objects FROM PUBLIC;

CREATE TRIGGER count_inserted AFTER INSERT ON pico.object REFERENCING NEW TABLE AS changed EXECUTE FUNCTION pico.count_objects(1);
CREATE TRIGGER count_new AFTER UPDATE ON pico.object REFERENCING NEW TABLE AS changed EXECUTE FUNCTION pico.count_objects(1);
CREATE TRIGGER count_old AFTER UPDATE ON pico.object REFERENCING OLD TABLE AS changed EXECUTE FUNCTION pico.count_objects('-1');
CREATE TRIGGER count_deleted AFTER DELETE ON pico.object REFERENCING OLD TABLE AS changed EXECUTE FUNCTION pico.count_objects('-1');
CREATE TRIGGER count_truncated AFTER TRUNCATE ON pico.object EXECUTE FUNCTION pico.count_objects(0);

INSERT INTO pico.object_count (objects, stored_bytes, dead_objects, unmerged_objects, garbage_bytes)
SELECT count(*), coalesce(sum(size_bytes), 0), count(*) FILTER (WHERE state = 'dead'),
       count(*) FILTER (WHERE state = 'live' AND tiered = 0),
       coalesce(sum(greatest(0, size_bytes - live_bytes)) FILTER (WHERE state <> 'pending'), 0)
FROM pico.object;

CREATE INDEX object_with_garbage ON pico.object (COALESCE(garbage_ms, dead_ms)) WHERE COALESCE(garbage_ms, dead_ms) IS NOT NULL;
