-- case: stream_join_static
SELECT c.id, u.country, u.tier FROM clicks c JOIN users u ON c.usr = u.usr WHERE c.id < 80;

-- case: stream_left_join_static
SELECT o.id, u.country FROM orders o LEFT JOIN users u ON o.usr = u.usr;

-- case: static_left_join_stream
SELECT u.usr, COUNT(o.id) AS n FROM users u LEFT JOIN orders o ON o.usr = u.usr GROUP BY u.usr;

-- case: full_outer_join
SELECT o.id, p.order_id, p.kind FROM orders o FULL JOIN payments p ON o.id = p.order_id;

-- case: interval_join
SELECT o.id, p.kind, CAST(p.ts AS TIMESTAMP(3)) AS paid FROM orders o JOIN payments p
  ON o.id = p.order_id AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '10' SECOND;

-- case: interval_left_join
SELECT o.id, p.kind FROM orders o LEFT JOIN payments p
  ON o.id = p.order_id AND p.ts > o.ts AND p.ts < o.ts + INTERVAL '10' SECOND;

-- case: interval_full_join
SELECT o.id, p.order_id FROM orders o FULL JOIN payments p
  ON o.id = p.order_id AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '5' SECOND;

-- case: window_join
SELECT o.id, p.order_id, COALESCE(o.window_start, p.window_start) AS opened
FROM (SELECT * FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '20' SECOND))) o
FULL JOIN (SELECT * FROM TABLE(TUMBLE(TABLE payments, DESCRIPTOR(ts), INTERVAL '20' SECOND))) p
  ON o.id = p.order_id AND o.window_start = p.window_start AND o.window_end = p.window_end;

-- case: temporal_join
CREATE VIEW current_rates AS SELECT currency, rate, ts
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY currency ORDER BY ts DESC) AS r FROM rates) WHERE r = 1;
SELECT o.id, o.total * r.rate AS dollars
FROM orders o LEFT JOIN current_rates FOR SYSTEM_TIME AS OF o.ts AS r ON o.currency = r.currency;

-- case: semi_join
SELECT id FROM orders WHERE id IN (SELECT order_id FROM payments WHERE kind = 'bank');

-- case: anti_join
SELECT id FROM orders o WHERE NOT EXISTS (SELECT 1 FROM payments p WHERE p.order_id = o.id);

-- case: join_of_two_updating_tables
SELECT a.usr, a.n, b.total FROM (SELECT usr, COUNT(*) AS n FROM clicks GROUP BY usr) a
LEFT JOIN (SELECT usr, SUM(total) AS total FROM orders GROUP BY usr) b ON a.usr = b.usr;

-- case: right_join_with_a_condition
SELECT o.id, p.order_id, p.kind FROM orders o RIGHT JOIN payments p ON o.id = p.order_id AND o.total > 500;

-- case: left_join_filtered_to_unmatched
SELECT o.id, o.total FROM orders o LEFT JOIN payments p ON o.id = p.order_id AND p.kind = 'bank' WHERE p.order_id IS NULL;

-- case: full_join_with_null_keys
SELECT a.usr AS clicker, b.usr AS shopper, a.n, b.n AS n_carts
FROM (SELECT usr, COUNT(*) AS n FROM clicks GROUP BY usr) a FULL JOIN (SELECT usr, COUNT(*) AS n FROM carts GROUP BY usr) b ON a.usr = b.usr;

-- case: join_where_nulls_match
SELECT a.usr, a.n, b.n AS n_carts FROM (SELECT usr, COUNT(*) AS n FROM clicks GROUP BY usr) a
JOIN (SELECT usr, COUNT(*) AS n FROM carts GROUP BY usr) b ON a.usr IS NOT DISTINCT FROM b.usr;

-- case: three_way_join_with_commas
SELECT u.tier, p.kind, SUM(o.total) AS total, COUNT(*) AS n FROM orders o, payments p, users u
WHERE o.id = p.order_id AND o.usr = u.usr GROUP BY u.tier, p.kind;

-- case: chain_of_outer_joins
SELECT u.usr, a.region, COUNT(o.id) AS n_orders, COUNT(p.kind) AS n_paid FROM users u
LEFT JOIN accounts a ON a.usr = u.usr LEFT JOIN orders o ON o.usr = a.usr LEFT JOIN payments p ON p.order_id = o.id GROUP BY u.usr, a.region;

-- case: join_using
SELECT usr, country, balance FROM users FULL JOIN accounts USING (usr);

-- case: self_join_with_inequality
SELECT a.id AS cheaper, b.id AS dearer FROM orders a JOIN orders b ON a.usr = b.usr AND a.currency = b.currency AND b.total > a.total + 600;

-- case: join_on_expressions_of_other_types
SELECT c.id AS cart, o.id, o.currency FROM carts c JOIN orders o ON c.id * 2 = o.id AND UPPER(c.usr) <> UPPER(o.usr);

-- case: cross_join
SELECT k, v, title FROM edges CROSS JOIN products WHERE v < 2;

-- case: join_on_a_range
SELECT b.band, COUNT(o.id) AS n FROM (VALUES ('low', 0, 250), ('middle', 250, 750.5), ('high', 750.5, 1000), ('none', 1000, 2000)) AS b (band, lo, hi)
LEFT JOIN orders o ON o.total >= b.lo AND o.total < b.hi GROUP BY b.band;

-- case: join_with_a_disjunction
SELECT u.usr, a.usr AS account FROM users u JOIN accounts a ON u.usr = a.usr OR (u.tier = 'free' AND a.balance > 700);

-- case: join_with_a_changelog
SELECT o.id, a.region, a.balance - o.total AS remaining FROM orders o LEFT JOIN accounts a ON o.usr = a.usr AND a.balance >= o.total;

-- case: join_duplicates_multiply
SELECT a.currency, b.country FROM (SELECT currency, usr FROM orders WHERE id < 12) a
JOIN (SELECT usr, country FROM users UNION ALL SELECT usr, country FROM users) b ON a.usr = b.usr;

-- case: interval_right_join
SELECT o.id, p.order_id FROM orders o RIGHT JOIN payments p ON o.id = p.order_id AND o.ts BETWEEN p.ts - INTERVAL '4' SECOND AND p.ts;

-- case: interval_join_both_ways_with_a_condition
SELECT o.id, c.id AS click FROM orders o JOIN clicks c
  ON o.usr = c.usr AND c.ts >= o.ts - INTERVAL '3' SECOND AND c.ts < o.ts + INTERVAL '2' SECOND AND c.amount > o.total;

-- case: interval_join_in_where
SELECT o.id, p.kind, TIMESTAMPDIFF(SECOND, o.ts, p.ts) AS waited FROM orders o, payments p
WHERE o.id = p.order_id AND p.ts > o.ts + INTERVAL '2' SECOND AND p.ts - INTERVAL '8' SECOND <= o.ts;

-- case: interval_self_join_with_null_keys
SELECT a.id, b.id AS next_id FROM carts a LEFT JOIN carts b ON a.usr = b.usr AND b.ts > a.ts AND b.ts <= a.ts + INTERVAL '20' SECOND;

-- case: window_after_interval_join
CREATE VIEW settled AS SELECT o.ts, o.total, p.kind FROM orders o JOIN payments p
  ON o.id = p.order_id AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '12' SECOND;
SELECT window_start, kind, SUM(total) AS total FROM TABLE(TUMBLE(TABLE settled, DESCRIPTOR(ts), INTERVAL '30' SECOND)) GROUP BY window_start, window_end, kind;

-- case: two_interval_joins
SELECT c.id AS click, o.id, p.kind FROM clicks c
JOIN orders o ON c.usr = o.usr AND o.ts BETWEEN c.ts AND c.ts + INTERVAL '2' SECOND
JOIN payments p ON p.order_id = o.id AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '10' SECOND;

-- case: window_join_of_aggregates
SELECT c.window_start, c.usr, c.n, o.total FROM (
  SELECT window_start, window_end, usr, COUNT(*) AS n FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end, usr) c
LEFT JOIN (
  SELECT window_start, window_end, usr, SUM(total) AS total FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end, usr) o
ON c.usr = o.usr AND c.window_start = o.window_start AND c.window_end = o.window_end;

-- case: window_anti_join
SELECT o.id FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '15' SECOND)) o WHERE NOT EXISTS (
  SELECT * FROM TABLE(TUMBLE(TABLE payments, DESCRIPTOR(ts), INTERVAL '15' SECOND)) p
  WHERE p.order_id = o.id AND p.window_start = o.window_start AND p.window_end = o.window_end);

-- case: window_join_of_hops
SELECT c.id AS cart, o.id, c.window_end FROM (SELECT * FROM TABLE(HOP(TABLE carts, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '10' SECOND))) c
JOIN (SELECT * FROM TABLE(HOP(TABLE orders, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '10' SECOND))) o
  ON c.usr = o.usr AND c.window_start = o.window_start AND c.window_end = o.window_end;

-- case: temporal_join_then_window
CREATE VIEW current_rates AS SELECT currency, rate, ts
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY currency ORDER BY ts DESC) AS r FROM rates) WHERE r = 1;
CREATE VIEW converted AS SELECT o.ts, CAST(o.total * r.rate AS DECIMAL(12, 2)) AS dollars
FROM orders o JOIN current_rates FOR SYSTEM_TIME AS OF o.ts AS r ON o.currency = r.currency;
SELECT window_start, SUM(dollars) AS dollars FROM TABLE(TUMBLE(TABLE converted, DESCRIPTOR(ts), INTERVAL '30' SECOND)) GROUP BY window_start, window_end;

-- case: temporal_join_with_a_condition
CREATE VIEW current_rates AS SELECT currency, rate, ts
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY currency ORDER BY ts DESC) AS r FROM rates) WHERE r = 1;
SELECT o.id, r.rate FROM orders o LEFT JOIN current_rates FOR SYSTEM_TIME AS OF o.ts AS r ON o.currency = r.currency AND o.total * r.rate > 4;

-- case: temporal_join_of_a_keyed_table
CREATE TABLE keyed_rates (currency STRING, rate DECIMAL(10, 4), ts TIMESTAMP(3), PRIMARY KEY (currency) NOT ENFORCED, WATERMARK FOR ts AS ts)
WITH ('connector' = 'filesystem', 'path' = '${DATA}/rates.json', 'format' = 'json');
SELECT o.id, r.rate FROM orders o JOIN keyed_rates FOR SYSTEM_TIME AS OF o.ts AS r ON r.currency = o.currency;
