-- What needs the library. The rest of the schema comes from the nodes' own migrations.

CREATE FUNCTION pico.read(
    stream text, from_seq bigint DEFAULT NULL, max_count bigint DEFAULT 1000, partition integer DEFAULT NULL
) RETURNS TABLE (seq bigint, "timestamp" timestamptz, key bytea, headers jsonb, body bytea)
LANGUAGE c SET search_path = pg_catalog, pg_temp AS 'MODULE_PATHNAME', 'read_wrapper';

CREATE FUNCTION pico.status()
RETURNS TABLE (state text, pid integer, node_id integer, address text, admin_address text, kafka_address text, last_error text)
LANGUAGE c SET search_path = pg_catalog, pg_temp AS 'MODULE_PATHNAME', 'status_wrapper';

REVOKE ALL ON FUNCTION pico.read, pico.status FROM PUBLIC;
