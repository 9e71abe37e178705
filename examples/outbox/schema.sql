CREATE TABLE orders (id bigint PRIMARY KEY, item text NOT NULL, state text NOT NULL DEFAULT 'placed');

-- The key keeps each order's changes in one partition, and so in order.
CREATE FUNCTION publish_order() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    changed orders := coalesce(NEW, OLD);
BEGIN
    PERFORM pico.append('/shop/orders', to_jsonb(changed), key => changed.id::text,
                        headers => jsonb_build_object('change', lower(TG_OP)));
    RETURN NULL;
END $$;

CREATE TRIGGER publish AFTER INSERT OR UPDATE OR DELETE ON orders FOR EACH ROW EXECUTE FUNCTION publish_order();
