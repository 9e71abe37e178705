-- What users call from SQL. docs/postgres.md describes it, and docs/formats.md the outbox's tables.

CREATE VIEW pico.streams AS
SELECT s.name, h.part::integer AS partition, s.content_type,
       h.start_offset AS start_seq, h.next_offset AS next_seq, h.closed <> 0 AS closed,
       (SELECT coalesce(sum(e.stored_bytes), 0)::bigint FROM pico.extent e
        WHERE e.stream_id = h.stream_id AND e.part = h.part) AS stored_bytes,
       to_timestamp(s.created_ms / 1000.0) AS created_at,
       CASE WHEN s.deadline_ms > 9e15 THEN 'infinity' ELSE to_timestamp(s.deadline_ms / 1000.0) END AS expires_at
FROM pico.stream s JOIN pico.head h ON h.stream_id = s.id;

CREATE VIEW pico.nodes AS
SELECT node_id::integer, epoch, state, address, admin_address, kafka_address
FROM pico.node_epoch WHERE state <> 'recovered' AND node_id IS NOT NULL;

-- Rows come and go by the thousand. Nodes vacuum these themselves, and autovacuum is the fallback.
CREATE TABLE pico.outbox (
    xid bigint NOT NULL,
    id bigint GENERATED ALWAYS AS IDENTITY,
    stream text COLLATE "C" NOT NULL,
    part bigint NOT NULL,
    stream_id bigint,
    content_type text,
    key bytea,
    headers text,
    body bytea,
    PRIMARY KEY (xid, id)
);

CREATE TABLE pico.outbox_turn (turn bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, xid bigint NOT NULL UNIQUE);

-- An advisory lock would do, but any role can take one.
CREATE TABLE pico.outbox_lock (id bigint PRIMARY KEY);
INSERT INTO pico.outbox_lock VALUES (0);

CREATE TABLE pico.undeliverable (
    id bigint PRIMARY KEY,
    stream text COLLATE "C" NOT NULL,
    partition integer NOT NULL,
    key bytea,
    headers jsonb,
    body bytea,
    reason text NOT NULL,
    failed_at timestamptz NOT NULL DEFAULT now()
);

-- Kafka's default partitioner: murmur2, in 32 bits.
CREATE FUNCTION pico.partition_of(key bytea, partitions bigint) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    factor CONSTANT bigint := 1540483477;
    mask CONSTANT bigint := 4294967295;
    size CONSTANT integer := length(key);
    hash bigint := 2538058380 # size;
    word bigint;
BEGIN
    FOR at IN 0 .. size - 1 BY 4 LOOP
        word := 0;
        FOR byte IN 0 .. least(3, size - 1 - at) LOOP
            word := word | (get_byte(key, at + byte)::bigint << (8 * byte));
        END LOOP;
        IF at + 4 <= size THEN
            word := (word * factor) & mask;
            hash := ((hash * factor) # ((word # (word >> 24)) * factor)) & mask;
        ELSE
            hash := ((hash # word) * factor) & mask;
        END IF;
    END LOOP;
    hash := ((hash # (hash >> 13)) * factor) & mask;
    RETURN ((hash # (hash >> 15)) & 2147483647) % partitions;
END $$;

-- Refuses what a node would, while the caller can still hear of it.
CREATE FUNCTION pico.enqueue(
    stream text, body bytea, body_type text, key text, headers jsonb, partition integer, may_create boolean
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    path CONSTANT text := CASE WHEN starts_with(stream, '/') THEN stream ELSE '/' || stream END;
    key_bytes CONSTANT bytea := convert_to(key, 'UTF8');
    size_bytes CONSTANT bigint := coalesce(length(body), 0) + coalesce(length(key_bytes), 0)
        + coalesce(length(convert_to(headers::text, 'UTF8')), 0);
    target record;
    part bigint;
BEGIN
    SELECT s.id, coalesce(s.partitions, 1) AS partitions, coalesce(s.content_type, body_type) AS content_type,
           (SELECT h.closed <> 0 FROM pico.head h WHERE h.stream_id = s.id AND h.part = 0) AS is_closed, n.max_bytes
    INTO target
    FROM (SELECT coalesce(min(record_max_bytes), 33554432) AS max_bytes FROM pico.node_epoch WHERE state = 'live') n
    LEFT JOIN pico.stream s ON s.name = path COLLATE "C" AND s.deleted = 0
        AND (s.expires_at_ms IS NULL OR s.expires_at_ms > extract(epoch FROM clock_timestamp()) * 1000);

    IF target.id IS NULL THEN
        IF path IS NULL OR path = '/' OR path ~ '^/_|[\x01-\x1f\x7f]' OR length(convert_to(path, 'UTF8')) > 1024 THEN
            RAISE invalid_parameter_value USING MESSAGE =
                'a stream''s name is a path such as /orders/42, of at most 1024 bytes, with no control characters and no leading /_';
        ELSIF may_create IS NOT TRUE THEN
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
            CASE WHEN target.id IS NULL THEN body_type END, key_bytes, headers::text, body);
END $$;

CREATE FUNCTION pico.append(
    stream text, body text, key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    partition integer DEFAULT NULL, create_stream boolean DEFAULT false
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pico.enqueue(stream, convert_to(body, 'UTF8'), 'text/plain', key, headers, partition, create_stream);
END $$;

CREATE FUNCTION pico.append(
    stream text, body jsonb, key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    partition integer DEFAULT NULL, create_stream boolean DEFAULT false
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pico.enqueue(stream, convert_to(body::text, 'UTF8'), 'application/json', key, headers, partition, create_stream);
END $$;

CREATE FUNCTION pico.append(
    stream text, body json, key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    partition integer DEFAULT NULL, create_stream boolean DEFAULT false
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pico.enqueue(stream, convert_to(body::text, 'UTF8'), 'application/json', key, headers, partition, create_stream);
END $$;

CREATE FUNCTION pico.append(
    stream text, body bytea, key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    partition integer DEFAULT NULL, create_stream boolean DEFAULT false
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pico.enqueue(stream, body, 'application/octet-stream', key, headers, partition, create_stream);
END $$;

REVOKE ALL ON FUNCTION
    pico.partition_of, pico.enqueue,
    pico.append(text, text, text, jsonb, integer, boolean),
    pico.append(text, jsonb, text, jsonb, integer, boolean),
    pico.append(text, json, text, jsonb, integer, boolean),
    pico.append(text, bytea, text, jsonb, integer, boolean)
FROM PUBLIC;
