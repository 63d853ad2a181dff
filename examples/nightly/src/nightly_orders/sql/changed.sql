SELECT id, amount, changed_at FROM orders
WHERE region = %(region)s AND changed_at > %(since)s AND changed_at <= %(until)s
