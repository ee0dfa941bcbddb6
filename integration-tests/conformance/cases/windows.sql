-- case: tumble_sum_per_uri
SELECT window_start, window_end, window_time, uri, SUM(amount) AS total, COUNT(*) AS n, COUNT(amount) AS given
FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '10' SECOND))
GROUP BY window_start, window_end, window_time, uri;

-- case: tumble_without_table_keyword
SELECT window_start, usr, MIN(amount) AS lo, MAX(uri) AS last_uri, AVG(amount) AS mean
FROM TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE) GROUP BY window_start, window_end, usr;

-- case: tumble_offset_no_key
SELECT window_start, COUNT(*) AS n, COUNT(DISTINCT usr) AS people
FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '30' SECOND, INTERVAL '-7' SECOND))
GROUP BY window_start, window_end;

-- case: tumble_around_1970
SELECT window_start, k, SUM(v) AS total
FROM TABLE(TUMBLE(TABLE edges, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY window_start, window_end, k;

-- case: tumble_late_rows
SELECT window_start, word, COUNT(*) AS n
FROM TABLE(TUMBLE(TABLE pets, DESCRIPTOR(ts), INTERVAL '10' MINUTE)) GROUP BY window_start, window_end, word;

-- case: hop_late_rows
SELECT window_start, word, COUNT(*) AS n
FROM TABLE(HOP(TABLE pets, DESCRIPTOR(ts), INTERVAL '5' MINUTE, INTERVAL '10' MINUTE))
GROUP BY window_start, window_end, word;

-- case: hop_minute_every_ten_seconds
SELECT window_start, uri, SUM(amount) AS total
FROM TABLE(HOP(TABLE clicks, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '1' MINUTE))
GROUP BY window_start, window_end, uri;

-- case: hop_rows_without_aggregate
SELECT v, window_start, window_end
FROM TABLE(HOP(TABLE edges, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '10' SECOND));

-- case: cumulate
SELECT window_start, window_end, COUNT(*) AS n, MAX(amount) AS hi
FROM TABLE(CUMULATE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '15' SECOND, INTERVAL '1' MINUTE))
GROUP BY window_start, window_end;

-- case: session_per_user
SELECT usr, window_start, window_end, COUNT(*) AS n, SUM(amount) AS total
FROM TABLE(SESSION(TABLE clicks PARTITION BY usr, DESCRIPTOR(ts), INTERVAL '8' SECOND))
GROUP BY usr, window_start, window_end;

-- case: session_gap_exactly_equal
SELECT k, SESSION_START(ts, INTERVAL '10' SECOND) AS opened, SESSION_END(ts, INTERVAL '10' SECOND) AS closed, COUNT(*) AS n
FROM edges GROUP BY k, SESSION(ts, INTERVAL '10' SECOND);

-- case: group_window_functions
SELECT TUMBLE_START(ts, INTERVAL '20' SECOND) AS opened, TUMBLE_END(ts, INTERVAL '20' SECOND) AS closed, uri, COUNT(*) AS n
FROM clicks GROUP BY TUMBLE(ts, INTERVAL '20' SECOND), uri HAVING COUNT(*) > 3;

-- case: hop_size_not_a_multiple_of_slide
SELECT HOP_START(ts, INTERVAL '7' SECOND, INTERVAL '20' SECOND) AS opened, COUNT(*) AS n
FROM clicks GROUP BY HOP(ts, INTERVAL '7' SECOND, INTERVAL '20' SECOND);

-- case: statistics
SELECT window_start, SECTOR, ROUND(AVG(PRICE), 6) AS mean, ROUND(STDDEV_POP(PRICE), 6) AS sp,
       ROUND(STDDEV_SAMP(PRICE), 6) AS ss, ROUND(VAR_POP(PRICE), 6) AS vp, ROUND(VAR_SAMP(PRICE), 6) AS vs
FROM TABLE(TUMBLE(TABLE SOURCE_SQL_STREAM_001, DESCRIPTOR(TS), INTERVAL '30' SECOND))
GROUP BY window_start, window_end, SECTOR;

-- case: window_over_window
CREATE VIEW fine AS
SELECT window_time AS ts, uri, COUNT(*) AS n
FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY window_start, window_end, window_time, uri;
SELECT window_start, SUM(n) AS n, MAX(n) AS peak
FROM TABLE(TUMBLE(TABLE fine, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end;

-- case: window_top_two
SELECT window_start, uri, total, place FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY total DESC, uri) AS place FROM (
    SELECT window_start, window_end, uri, COALESCE(SUM(amount), 0) AS total
    FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '30' SECOND)) GROUP BY window_start, window_end, uri))
WHERE place <= 2;

-- case: earthquakes_per_day
SELECT window_start, properties.net AS net, COUNT(*) AS n, MAX(properties.mag) AS strongest, SUM(properties.felt) AS felt
FROM TABLE(TUMBLE(TABLE earthquakes, DESCRIPTOR(ts), INTERVAL '1' DAY)) GROUP BY window_start, window_end, properties.net;

-- case: earthquakes_per_day_in_seoul
SET 'table.local-time-zone' = 'Asia/Seoul';
SELECT window_start, COUNT(*) AS n, MAX(geometry.coordinates[3]) AS deepest
FROM TABLE(TUMBLE(TABLE earthquakes, DESCRIPTOR(ts), INTERVAL '1' DAY)) GROUP BY window_start, window_end;

-- case: tumble_named_arguments
SELECT window_start, window_end, SUM(amount) FILTER (WHERE uri LIKE '/item/%') AS on_items, COUNT(DISTINCT uri) AS uris
FROM TABLE(TUMBLE(DATA => TABLE clicks, TIMECOL => DESCRIPTOR(ts), SIZE => INTERVAL '45' SECOND))
GROUP BY window_start, window_end;

-- case: hop_named_arguments_with_having
SELECT window_end, usr, AVG(amount) AS mean, COUNT(*) AS n
FROM TABLE(HOP(DATA => TABLE clicks, TIMECOL => DESCRIPTOR(ts), SLIDE => INTERVAL '20' SECOND, SIZE => INTERVAL '1' MINUTE))
WHERE amount > 100 GROUP BY window_start, window_end, usr HAVING COUNT(*) > 6;

-- case: hop_with_offset_and_distinct
SELECT window_start, COUNT(DISTINCT usr) AS people, COUNT(DISTINCT amount / 100) AS hundreds, MIN(usr) AS first_name
FROM TABLE(HOP(TABLE clicks, DESCRIPTOR(ts), INTERVAL '15' SECOND, INTERVAL '30' SECOND, INTERVAL '4' SECOND))
GROUP BY window_start, window_end;

-- case: cumulate_per_key_decimals
SELECT window_end, currency, SUM(total) AS total, AVG(total) AS mean, COUNT(DISTINCT ship.city) AS cities
FROM TABLE(CUMULATE(TABLE orders, DESCRIPTOR(ts), INTERVAL '20' SECOND, INTERVAL '1' MINUTE))
GROUP BY window_start, window_end, currency;

-- case: cumulate_rows_without_aggregate
SELECT v, window_start, window_end, window_time
FROM TABLE(CUMULATE(TABLE edges, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '20' SECOND));

-- case: tumble_grouped_by_expression
SELECT window_start, CASE WHEN amount IS NULL THEN 'unknown' WHEN amount < 500 THEN 'small' ELSE 'large' END AS band,
       COUNT(*) AS n, ROUND(100.0 * COUNT(usr) / COUNT(*), 1) AS known_percent
FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
GROUP BY window_start, window_end, CASE WHEN amount IS NULL THEN 'unknown' WHEN amount < 500 THEN 'small' ELSE 'large' END;

-- case: tumble_grouping_sets
SELECT window_start, currency, ship.express AS express, SUM(total) AS total
FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
GROUP BY window_start, window_end, GROUPING SETS ((currency), (ship.express), ());

-- case: tumble_grouped_by_start_only
SELECT window_start, COUNT(*) AS n FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '30' SECOND)) GROUP BY window_start;

-- case: tumble_distinct_rows
SELECT DISTINCT window_start, window_end, usr FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE));

-- case: tumble_over_common_table_expression
WITH paid AS (SELECT id, total * 1.19 AS gross, ts FROM orders WHERE currency <> 'KRW')
SELECT DATE_FORMAT(window_start, 'HH:mm:ss') AS opened, TIMESTAMPDIFF(SECOND, window_start, window_end) AS seconds_long, MAX(gross) AS top
FROM TABLE(TUMBLE(TABLE paid, DESCRIPTOR(ts), INTERVAL '25' SECOND)) GROUP BY window_start, window_end;

-- case: tumble_over_subquery
SELECT window_start, SUM(doubled) AS total
FROM TABLE(TUMBLE((SELECT amount * 2 AS doubled, ts FROM clicks WHERE usr IS NOT NULL), DESCRIPTOR(ts), INTERVAL '1' MINUTE))
GROUP BY window_start, window_end;

-- case: tumble_of_only_nulls
SELECT window_start, SUM(amount) AS total, AVG(amount) AS mean, MAX(amount) AS hi, COUNT(amount) AS given, COUNT(*) AS n
FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '30' SECOND)) WHERE amount IS NULL GROUP BY window_start, window_end;

-- case: tumble_filtered_by_window_bounds
SELECT window_start, COUNT(*) AS n FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '20' SECOND))
WHERE window_start >= TIMESTAMP '2026-03-01 12:01:00' AND SECOND(window_end) <> 0 GROUP BY window_start, window_end;

-- case: tumble_after_unnest
CREATE VIEW tagged AS SELECT tag, total, ts FROM orders, UNNEST(tags) AS t (tag);
SELECT window_start, tag, SUM(total) AS total
FROM TABLE(TUMBLE(TABLE tagged, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end, tag;

-- case: days_across_daylight_saving
SET 'table.local-time-zone' = 'Europe/Berlin';
SELECT window_start, window_end, window_time, COUNT(*) AS n, MIN(temp) AS lo, MAX(`level`) AS hi
FROM TABLE(TUMBLE(TABLE readings, DESCRIPTOR(ts), INTERVAL '1' DAY)) GROUP BY window_start, window_end, window_time;

-- case: hours_in_a_half_hour_zone
SET 'table.local-time-zone' = 'Asia/Kolkata';
SELECT window_start, site, ROUND(AVG(temp), 6) AS mean, COUNT(*) FILTER (WHERE ok) AS good
FROM TABLE(TUMBLE(TABLE readings, DESCRIPTOR(ts), INTERVAL '8' HOUR)) GROUP BY window_start, window_end, site;
-- recorded in batch mode

-- case: cumulate_across_daylight_saving
SET 'table.local-time-zone' = 'Europe/Berlin';
SELECT window_start, window_end, COUNT(*) AS n
FROM TABLE(CUMULATE(TABLE readings, DESCRIPTOR(ts), INTERVAL '6' HOUR, INTERVAL '1' DAY)) GROUP BY window_start, window_end;

-- case: session_table_function_without_key
SELECT window_start, window_end, COUNT(*) AS n, MAX(total) AS top
FROM TABLE(SESSION(TABLE orders, DESCRIPTOR(ts), INTERVAL '3' SECOND)) GROUP BY window_start, window_end;

-- case: session_by_two_keys
SELECT usr, uri, window_start, window_end, COUNT(*) AS n, COUNT(DISTINCT amount) AS amounts
FROM TABLE(SESSION(TABLE clicks PARTITION BY (usr, uri), DESCRIPTOR(ts), INTERVAL '40' SECOND))
GROUP BY usr, uri, window_start, window_end HAVING COUNT(*) > 2;

-- case: session_rows_without_aggregate
SELECT k, v, window_start, window_end FROM TABLE(SESSION(TABLE edges PARTITION BY k, DESCRIPTOR(ts), INTERVAL '9' SECOND));

-- case: session_lengths_summarised
SELECT usr, COUNT(*) AS visits, MAX(TIMESTAMPDIFF(SECOND, opened, closed)) AS longest FROM (
  SELECT usr, SESSION_START(ts, INTERVAL '8' SECOND) AS opened, SESSION_END(ts, INTERVAL '8' SECOND) AS closed
  FROM clicks GROUP BY usr, SESSION(ts, INTERVAL '8' SECOND))
GROUP BY usr;

-- case: group_window_cascade
SELECT TUMBLE_END(ts, INTERVAL '1' MINUTE) AS closed, MAX(n) AS peak, SUM(n) AS n FROM (
  SELECT TUMBLE_ROWTIME(ts, INTERVAL '10' SECOND) AS ts, COUNT(*) AS n FROM clicks GROUP BY TUMBLE(ts, INTERVAL '10' SECOND), usr)
GROUP BY TUMBLE(ts, INTERVAL '1' MINUTE);

-- case: window_deduplication_last
SELECT window_start, sensor, seq, temp FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end, sensor ORDER BY ts DESC) AS r
  FROM TABLE(TUMBLE(TABLE readings, DESCRIPTOR(ts), INTERVAL '12' HOUR))) WHERE r = 1;

-- case: window_top_rows_of_hop
SELECT window_end, id, total, r FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY total DESC) AS r
  FROM TABLE(HOP(TABLE orders, DESCRIPTOR(ts), INTERVAL '30' SECOND, INTERVAL '1' MINUTE))) WHERE r < 4;

-- case: window_results_in_updating_aggregate
SELECT uri, MAX(n) AS peak, COUNT(*) AS windows FROM (
  SELECT uri, COUNT(*) AS n FROM TABLE(HOP(TABLE clicks, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '30' SECOND))
  GROUP BY window_start, window_end, uri)
GROUP BY uri;

-- case: window_change_from_previous
CREATE VIEW counts AS SELECT window_time AS ts, COUNT(*) AS n
FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '20' SECOND)) GROUP BY window_start, window_end, window_time;
SELECT CAST(ts AS TIMESTAMP(3)) AS ended, n - LAG(n) OVER (ORDER BY ts) AS growth FROM counts;

-- case: window_statistics_of_integers
SELECT window_start, AVG(`level`) AS mean, VAR_POP(seq) AS vp, STDDEV_SAMP(seq) AS ss, MIN(ok) AS all_ok
FROM TABLE(TUMBLE(TABLE readings, DESCRIPTOR(ts), INTERVAL '1' DAY)) GROUP BY window_start, window_end;

-- case: hop_with_rollup
SELECT window_end, uri, amount > 50 AS large_one, GROUPING(uri) AS is_total, SUM(amount) AS total
FROM TABLE(HOP(TABLE clicks, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '40' SECOND))
GROUP BY window_start, window_end, ROLLUP (uri, amount > 50);
