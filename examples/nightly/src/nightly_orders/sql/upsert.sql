INSERT INTO loaded_orders (id, amount, changed_at) VALUES (%s, %s, %s)
ON CONFLICT (id) DO UPDATE SET amount = excluded.amount, changed_at = excluded.changed_at
