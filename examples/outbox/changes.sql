INSERT INTO orders VALUES (1, 'pizza');

BEGIN;
INSERT INTO orders VALUES (2, 'a mistake');
ROLLBACK;

UPDATE orders SET state = 'delivered' WHERE id = 1;
DELETE FROM orders WHERE id = 1;
