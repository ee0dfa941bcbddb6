-- case: late_rows_in_short_tumble
SELECT window_start, COUNT(*) AS n, SUM(amount) AS total
FROM TABLE(TUMBLE(TABLE hasty_clicks, DESCRIPTOR(ts), INTERVAL '5' SECOND)) GROUP BY window_start, window_end;

-- case: late_rows_judged_before_the_filter
SELECT window_start, COUNT(*) AS n FROM TABLE(TUMBLE(TABLE hasty_clicks, DESCRIPTOR(ts), INTERVAL '2' SECOND))
WHERE uri = '/cart' GROUP BY window_start, window_end;

-- case: late_rows_miss_some_hops
SELECT window_start, COUNT(*) AS n, MAX(id) AS newest
FROM TABLE(HOP(TABLE hasty_clicks, DESCRIPTOR(ts), INTERVAL '4' SECOND, INTERVAL '12' SECOND)) GROUP BY window_start, window_end;

-- case: late_rows_in_cumulate
SELECT window_end, COUNT(*) AS n
FROM TABLE(CUMULATE(TABLE hasty_clicks, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '20' SECOND)) GROUP BY window_start, window_end;

-- case: late_rows_in_group_window
SELECT HOP_START(ts, INTERVAL '5' MINUTE, INTERVAL '15' MINUTE) AS opened, word, COUNT(*) AS n
FROM pets GROUP BY HOP(ts, INTERVAL '5' MINUTE, INTERVAL '15' MINUTE), word;

-- case: late_rows_in_sessions
SELECT word, SESSION_START(ts, INTERVAL '2' MINUTE) AS opened, COUNT(*) AS n FROM pets GROUP BY word, SESSION(ts, INTERVAL '2' MINUTE);

-- case: late_rows_in_window_top_n
SELECT window_start, id FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY id DESC) AS r
  FROM TABLE(TUMBLE(TABLE hasty_clicks, DESCRIPTOR(ts), INTERVAL '4' SECOND))) WHERE r = 1;

-- case: late_rows_in_unbounded_over
SELECT word, CAST(ts AS TIMESTAMP(3)) AS seen, COUNT(*) OVER (ORDER BY ts) AS so_far FROM pets WHERE MINUTE(ts) <> 9;

-- case: late_rows_count_without_windows
SELECT FLOOR(ts TO MINUTE) AS opened, COUNT(*) AS n FROM hasty_clicks GROUP BY FLOOR(ts TO MINUTE);

-- case: late_rows_in_last_row_per_key
SELECT usr, uri, id FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY usr, uri ORDER BY ts DESC) AS r FROM hasty_clicks) WHERE r = 1;

-- case: late_rows_in_sliding_distinct_counts
SELECT window_end, uri, COUNT(DISTINCT usr) AS users, COUNT(DISTINCT amount) AS amounts,
  COUNT(DISTINCT usr) FILTER (WHERE amount > 50) AS spenders
FROM TABLE(HOP(TABLE hasty_clicks, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '40' SECOND))
GROUP BY window_start, window_end, uri;
