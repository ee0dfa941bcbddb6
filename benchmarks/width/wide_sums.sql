-- 200,000 rows. Forty aggregates over wide rows.
SELECT window_start, device,
  SUM(count_0) AS c0, MAX(level_0) AS l0, SUM(count_3) AS c3, MAX(level_3) AS l3,
  SUM(count_6) AS c6, MAX(level_6) AS l6, SUM(count_9) AS c9, MAX(level_9) AS l9,
  SUM(count_12) AS c12, MAX(level_12) AS l12, SUM(count_15) AS c15, MAX(level_15) AS l15,
  SUM(count_18) AS c18, MAX(level_18) AS l18, SUM(count_21) AS c21, MAX(level_21) AS l21,
  SUM(count_24) AS c24, MAX(level_24) AS l24, SUM(count_27) AS c27, MAX(level_27) AS l27,
  SUM(count_30) AS c30, MAX(level_30) AS l30, SUM(count_33) AS c33, MAX(level_33) AS l33,
  SUM(count_36) AS c36, MAX(level_36) AS l36, SUM(count_39) AS c39, MAX(level_39) AS l39,
  SUM(count_42) AS c42, MAX(level_42) AS l42, SUM(count_45) AS c45, MAX(level_45) AS l45,
  SUM(count_48) AS c48, MAX(level_48) AS l48, SUM(count_51) AS c51, MAX(level_51) AS l51,
  SUM(count_54) AS c54, MAX(level_54) AS l54, SUM(count_57) AS c57, MAX(level_57) AS l57
FROM TABLE(TUMBLE(TABLE readings, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
GROUP BY window_start, window_end, device
