-- case: top_two_of_updating_sums
SELECT uri, usr, total, r FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY uri ORDER BY total DESC, usr) AS r
  FROM (SELECT uri, usr, SUM(amount - 500) AS total FROM clicks WHERE usr IS NOT NULL GROUP BY uri, usr))
WHERE r <= 2;

-- case: top_n_without_its_number
SELECT currency, id FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY currency ORDER BY total) AS r FROM orders) WHERE r <= 4;

-- case: places_three_to_five
SELECT site, seq, r FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY site ORDER BY temp DESC, seq) AS r FROM readings)
WHERE r BETWEEN 3 AND 5;

-- case: top_n_puts_nulls_first_ascending
SELECT sensor, seq, `level` FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY sensor ORDER BY `level`, seq) AS r FROM readings) WHERE r <= 5;

-- case: top_n_with_nulls_last
SELECT sensor, seq, r FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY sensor ORDER BY `level` NULLS LAST, seq DESC) AS r FROM readings) WHERE r <= 2;

-- case: top_n_of_a_changelog
SELECT region, usr, balance, r FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY region ORDER BY balance DESC) AS r FROM accounts) WHERE r <= 2;

-- case: top_n_of_a_join
SELECT country, id, r FROM (
  SELECT u.country, o.id, ROW_NUMBER() OVER (PARTITION BY u.country ORDER BY o.total DESC) AS r FROM orders o LEFT JOIN users u ON o.usr = u.usr)
WHERE r <= 3;

-- case: aggregate_of_top_n
SELECT currency, SUM(total) AS total, MIN(total) AS cutoff
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY currency ORDER BY total DESC) AS r FROM orders) WHERE r <= 5 GROUP BY currency;

-- case: aggregate_of_last_rows
SELECT kind, COUNT(*) AS n, MAX(order_id) AS hi
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY order_id ORDER BY ts DESC, kind) AS r FROM payments) WHERE r = 1 GROUP BY kind;
-- recorded in batch mode

-- case: filter_after_last_row
SELECT sensor, ok, temp FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY sensor, ok ORDER BY ts DESC) AS r FROM readings)
WHERE r = 1 AND temp > 5;

-- case: window_after_first_row
CREATE VIEW arrivals AS SELECT usr, uri, ts FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY usr, uri ORDER BY ts) AS r FROM clicks) WHERE r = 1;
SELECT window_start, COUNT(*) AS n FROM TABLE(TUMBLE(TABLE arrivals, DESCRIPTOR(ts), INTERVAL '30' SECOND)) GROUP BY window_start, window_end;

-- case: qualify
SELECT usr, id, total FROM orders QUALIFY ROW_NUMBER() OVER (PARTITION BY usr ORDER BY total DESC) = 1;

-- case: dense_rank_per_key
SELECT sensor, seq, r FROM (SELECT *, DENSE_RANK() OVER (PARTITION BY sensor ORDER BY `level` / 10 DESC) AS r FROM readings) WHERE r <= 2;
-- recorded in batch mode

-- case: limit_with_offset
SELECT id, total FROM orders ORDER BY total DESC LIMIT 4 OFFSET 3;

-- case: limit_by_an_expression_not_selected
SELECT id FROM clicks WHERE amount IS NOT NULL ORDER BY ABS(amount - 500), id FETCH FIRST 5 ROWS ONLY;

-- case: limit_in_a_subquery
SELECT u.country, SUM(best.total) AS total
FROM (SELECT usr, SUM(total) AS total FROM orders GROUP BY usr ORDER BY 2 DESC LIMIT 4) best LEFT JOIN users u ON u.usr = best.usr GROUP BY u.country;

-- case: order_by_event_time
SELECT id, usr FROM carts ORDER BY ts, id;
