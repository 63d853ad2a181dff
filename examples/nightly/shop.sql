-- Made-up orders: one an hour for the last ten days.
CREATE TABLE orders AS
SELECT n AS id, (ARRAY['north', 'south', 'east', 'west'])[n % 4 + 1] AS region, n * 1.5 AS amount,
       now() - n * interval '1 hour' AS changed_at
FROM generate_series(1, 240) AS n;

CREATE TABLE loaded_orders (id integer PRIMARY KEY, amount numeric NOT NULL, changed_at timestamptz NOT NULL);
