-- case: over_range_with_ties
SELECT TICKER_SYMBOL, TS, COUNT(*) OVER w AS n, MAX(PRICE) OVER w AS hi FROM SOURCE_SQL_STREAM_001
WINDOW w AS (PARTITION BY TICKER_SYMBOL ORDER BY TS RANGE BETWEEN INTERVAL '10' SECOND PRECEDING AND CURRENT ROW);

-- case: over_rows
SELECT id, SUM(amount) OVER (PARTITION BY usr ORDER BY ts ROWS BETWEEN 3 PRECEDING AND CURRENT ROW) AS total FROM clicks;

-- case: over_unbounded
SELECT id, SUM(amount) OVER w AS so_far, COUNT(DISTINCT uri) OVER w AS uris FROM clicks
WINDOW w AS (PARTITION BY usr ORDER BY ts ROWS UNBOUNDED PRECEDING);

-- case: lag
SELECT id, LAG(uri) OVER (PARTITION BY usr ORDER BY ts) AS came_from FROM clicks;

-- case: lead
SELECT id, LEAD(uri) OVER (PARTITION BY usr ORDER BY ts) AS went_to FROM clicks;
-- recorded in batch mode

-- case: first_row_per_key
SELECT usr, uri, id FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY usr, uri ORDER BY ts) AS r FROM clicks) WHERE r = 1;

-- case: last_row_per_key
SELECT usr, id FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY usr ORDER BY ts DESC) AS r FROM clicks) WHERE r = 1;

-- case: top_three_per_key
SELECT uri, id, amount, r FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY uri ORDER BY amount DESC, id) AS r FROM clicks WHERE amount IS NOT NULL)
WHERE r <= 3;

-- case: rank_with_ties
SELECT usr, n, r FROM (
  SELECT *, RANK() OVER (ORDER BY n DESC) AS r FROM (SELECT usr, COUNT(*) / 10 AS n FROM clicks GROUP BY usr))
WHERE r <= 3;
-- recorded in batch mode

-- case: over_range_of_hours_with_nulls
SELECT seq, COUNT(temp) OVER w AS given, ROUND(AVG(temp) OVER w, 6) AS mean, MIN(temp) OVER w AS lo, MAX(`level`) OVER w AS hi
FROM readings WINDOW w AS (PARTITION BY site ORDER BY ts RANGE BETWEEN INTERVAL '3' HOUR PRECEDING AND CURRENT ROW);

-- case: over_rows_minimum_and_maximum
SELECT seq, MIN(`level`) OVER w AS lo, MAX(`level`) OVER w AS hi, SUM(`level`) OVER w AS total FROM readings
WINDOW w AS (PARTITION BY sensor ORDER BY ts ROWS BETWEEN 4 PRECEDING AND CURRENT ROW);

-- case: over_without_partition
SELECT id, SUM(total) OVER w AS so_far, AVG(total) OVER w AS mean FROM orders WINDOW w AS (ORDER BY ts);

-- case: over_distinct_in_range
SELECT id, COUNT(DISTINCT usr) OVER (PARTITION BY currency ORDER BY ts RANGE BETWEEN INTERVAL '15' SECOND PRECEDING AND CURRENT ROW) AS people
FROM orders;

-- case: over_first_and_last_value
SELECT seq, FIRST_VALUE(temp) OVER w AS earliest, LAST_VALUE(temp) OVER w AS latest FROM readings
WINDOW w AS (PARTITION BY sensor ORDER BY ts ROWS UNBOUNDED PRECEDING);

-- case: over_outliers
SELECT seq, temp FROM (
  SELECT seq, temp, AVG(temp) OVER w AS mean, STDDEV_POP(temp) OVER w AS spread FROM readings WHERE temp IS NOT NULL
  WINDOW w AS (PARTITION BY sensor ORDER BY ts ROWS BETWEEN 9 PRECEDING AND CURRENT ROW))
WHERE ABS(temp - mean) > 1.3 * spread + 0.001;

-- case: lag_with_offset_and_default
SELECT seq, LAG(seq, 2, -1) OVER w AS two_back, temp - LAG(temp) OVER w AS rise FROM readings WINDOW w AS (PARTITION BY sensor ORDER BY ts);

-- case: lag_gaps_in_a_window
CREATE VIEW gaps AS SELECT ts, at_ms - LAG(at_ms) OVER (PARTITION BY sensor ORDER BY ts) AS gap FROM readings;
SELECT window_start, MAX(gap) AS longest FROM TABLE(TUMBLE(TABLE gaps, DESCRIPTOR(ts), INTERVAL '12' HOUR)) GROUP BY window_start, window_end;

-- case: over_text_aggregates
SELECT v, LISTAGG(k, '|') OVER w AS keys_seen, MAX(k) OVER w AS top FROM edges WINDOW w AS (ORDER BY ts ROWS UNBOUNDED PRECEDING);

-- case: over_two_different_windows
SELECT seq, COUNT(*) OVER (PARTITION BY sensor ORDER BY ts) AS of_sensor,
       SUM(`level`) OVER (PARTITION BY site ORDER BY ts ROWS 2 PRECEDING) AS of_site FROM readings;
-- recorded in batch mode

-- case: over_rows_following
SELECT seq, SUM(`level`) OVER (PARTITION BY sensor ORDER BY ts ROWS BETWEEN 1 PRECEDING AND 2 FOLLOWING) AS around,
       LEAD(seq, 2, 0) OVER (PARTITION BY sensor ORDER BY ts) AS two_ahead FROM readings;
-- recorded in batch mode

-- case: over_whole_partition
SELECT id, CAST(total / SUM(total) OVER (PARTITION BY currency) AS DECIMAL(6, 5)) AS share FROM orders;
-- recorded in batch mode

-- case: over_ordered_by_a_value
SELECT id, SUM(total) OVER (PARTITION BY currency ORDER BY total DESC) AS at_least FROM orders;
-- recorded in batch mode

-- case: over_updating_input
SELECT usr, RANK() OVER (ORDER BY n) AS place, DENSE_RANK() OVER (ORDER BY n) AS dense, SUM(n) OVER (ORDER BY n) AS so_far
FROM (SELECT usr, COUNT(*) / 3 AS n FROM orders GROUP BY usr);
-- recorded in batch mode

-- case: row_number_without_a_limit
SELECT seq, ROW_NUMBER() OVER (PARTITION BY sensor ORDER BY ts) AS nth FROM readings;
-- recorded in batch mode
