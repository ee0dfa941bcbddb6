-- case: funnel
WITH steps AS (
  SELECT usr, MIN(CASE WHEN uri LIKE '/item/%' THEN CAST(ts AS TIMESTAMP(3)) END) AS looked,
         MAX(CASE WHEN uri = '/cart' THEN CAST(ts AS TIMESTAMP(3)) END) AS added
  FROM clicks WHERE usr IS NOT NULL GROUP BY usr)
SELECT s.usr, TIMESTAMPDIFF(SECOND, looked, added) AS took, COALESCE(o.n, 0) AS bought
FROM steps s LEFT OUTER JOIN (SELECT usr, COUNT(1) AS n FROM orders GROUP BY usr) AS o ON s.usr = o.usr WHERE added > looked;

-- case: hottest_items_per_hop
SELECT a.starts, a.uri, a.n FROM (
  SELECT window_start AS starts, window_end AS ends, uri, COUNT(*) AS n
  FROM TABLE(HOP(TABLE clicks, DESCRIPTOR(ts), INTERVAL '20' SECONDS, INTERVAL '40' SECONDS)) GROUP BY uri, window_start, window_end) a
JOIN (
  SELECT MAX(n) AS most, starts, ends FROM (
    SELECT COUNT(*) AS n, window_start AS starts, window_end AS ends
    FROM TABLE(HOP(TABLE clicks, DESCRIPTOR(ts), INTERVAL '20' SECONDS, INTERVAL '40' SECONDS)) GROUP BY uri, window_start, window_end)
  GROUP BY starts, ends) b
ON a.starts = b.starts AND a.ends = b.ends AND a.n >= b.most;

-- case: quoted_and_qualified_names
CREATE VIEW `my view` AS SELECT `id` AS `order`, `ship`.`city` AS `the city`, orders.ship.express AS `select`, total AS Total FROM `orders`;
SELECT v.`the city`, `select`, SUM(Total) AS `sum`, MAX(`order`) /* the newest */ AS `Max` FROM default_catalog.default_database.`my view` AS v
GROUP BY v.`the city`, `select`;

-- case: tuning_settings
SET 'table.exec.mini-batch.enabled' = 'true';
SET 'table.exec.mini-batch.allow-latency' = '1 s';
SET 'table.exec.mini-batch.size' = '100';
SET 'table.optimizer.distinct-agg.split.enabled' = 'true';
SELECT uri, COUNT(DISTINCT usr) AS people FROM clicks GROUP BY uri;

-- case: event_time_computed_from_text
CREATE TABLE raw_clicks (id BIGINT, ts STRING, happened AS TO_TIMESTAMP(ts, 'yyyy-MM-dd HH:mm:ss.SSS'),
  WATERMARK FOR happened AS TIMESTAMPADD(SECOND, -5, happened))
WITH ('connector' = 'filesystem', 'path' = '${DATA}/clicks.json', 'format' = 'json');
SELECT window_end, MAX(ts) AS latest FROM TABLE(TUMBLE(TABLE raw_clicks, DESCRIPTOR(happened), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end;

-- case: event_time_in_a_nested_field
CREATE TABLE updates (properties ROW<updated BIGINT, mag DOUBLE>, changed AS TO_TIMESTAMP_LTZ(properties.updated, 3),
  WATERMARK FOR changed AS changed - INTERVAL '0.001' SECOND)
WITH ('connector' = 'filesystem', 'path' = '${DATA}/earthquakes.json', 'format' = 'json');
SELECT window_start, window_end, COUNT(*) AS n
FROM TABLE(SESSION(TABLE updates, DESCRIPTOR(changed), INTERVAL '40' MINUTE)) GROUP BY window_start, window_end;

-- case: first_row_by_processing_time
CREATE TABLE arriving (word STRING, arrived AS PROCTIME()) WITH ('connector' = 'filesystem', 'path' = '${DATA}/pets.json', 'format' = 'json');
SELECT word FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY word ORDER BY arrived) AS r FROM arriving) WHERE r = 1;

-- case: keyed_changelog_joined_and_ranked
CREATE TABLE balances (usr STRING, region STRING, balance DECIMAL(12, 2), PRIMARY KEY (usr) NOT ENFORCED)
WITH ('connector' = 'filesystem', 'path' = '${DATA}/accounts.json', 'format' = 'debezium-json');
SELECT b.region, COUNT(DISTINCT u.country) AS countries, SUM(b.balance) AS total FROM balances b LEFT JOIN users u ON u.usr = b.usr GROUP BY b.region;

-- case: consecutive_failures
SELECT sensor, seq FROM (
  SELECT sensor, seq, SUM(CASE WHEN ok THEN 0 ELSE 1 END) OVER (PARTITION BY sensor ORDER BY ts ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) AS failures
  FROM readings)
WHERE failures = 3;

-- case: state_changes
SELECT sensor, COUNT(*) AS flips FROM (SELECT sensor, ok, LAG(ok) OVER (PARTITION BY sensor ORDER BY ts) AS was FROM readings)
WHERE ok IS DISTINCT FROM was GROUP BY sensor;

-- case: candlesticks
SELECT TICKER_SYMBOL, window_start, FIRST_VALUE(PRICE) AS opening, MAX(PRICE) AS high, MIN(PRICE) AS low, LAST_VALUE(PRICE) AS closing
FROM TABLE(TUMBLE(TABLE SOURCE_SQL_STREAM_001, DESCRIPTOR(TS), INTERVAL '1' MINUTE)) GROUP BY TICKER_SYMBOL, window_start, window_end;

-- case: union_of_windows_of_two_sizes
SELECT 'short' AS kind, window_end, COUNT(*) AS n FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '30' SECOND)) GROUP BY window_start, window_end
UNION ALL
SELECT 'long', window_end, COUNT(*) FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '2' MINUTE)) GROUP BY window_start, window_end;

-- case: over_a_union
CREATE VIEW ledger AS SELECT usr, total AS delta, ts FROM orders WHERE id < 20
UNION ALL SELECT usr, -items[1].price, ts FROM carts WHERE id < 10;
SELECT usr, delta, SUM(delta) OVER (PARTITION BY usr ORDER BY ts) AS standing FROM ledger;

-- case: window_joined_to_static_rows
SELECT w.window_start, u.country, SUM(w.n) AS n FROM (
  SELECT window_start, usr, COUNT(*) AS n FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end, usr) w
JOIN users u ON u.usr = w.usr GROUP BY w.window_start, u.country;

-- case: quantified_comparisons
SELECT id FROM orders WHERE total > ALL (SELECT balance FROM accounts) AND id < SOME (SELECT id FROM carts);

-- case: natural_join
SELECT * FROM users NATURAL JOIN (SELECT usr, MAX(total) AS top FROM orders GROUP BY usr);

-- case: tuples_in_a_list
SELECT id FROM orders WHERE (currency, ship.express) IN (('EUR', TRUE), ('JPY', FALSE)) AND id < 30;

-- case: aggregates_of_no_rows_in_a_subquery
SELECT k, v FROM edges WHERE v >= (SELECT COUNT(*) + 6 FROM orders WHERE total < 0) OR v = (SELECT MAX(id) FROM orders WHERE total < 0);
-- recorded in batch mode

-- case: empty_strings_are_not_null
SELECT NULLIF(SPLIT_INDEX(uri, '/', 1), 'cart') AS folder, SPLIT_INDEX(uri, '/', 2) AS item, COUNT(*) AS n FROM clicks
GROUP BY NULLIF(SPLIT_INDEX(uri, '/', 1), 'cart'), SPLIT_INDEX(uri, '/', 2);

-- case: aggregates_inside_expressions
SELECT currency || ':' || CAST(COUNT(*) AS STRING) AS label, MAX(total) - MIN(total) AS spread, SUM(id) + SUM(CAST(id AS DOUBLE)) AS twice,
       CASE WHEN AVG(total) BETWEEN 400 AND 500 THEN 'usual' ELSE 'odd' END AS verdict FROM orders GROUP BY currency HAVING MAX(id) IN (77, 78, 79);
