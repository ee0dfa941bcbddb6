-- 1,000,000 rows. A frame of 5,000 rows.
SELECT id, SUM(sent) OVER recent AS sent, MAX(seconds) OVER recent AS slowest FROM requests
WINDOW recent AS (PARTITION BY tenant ORDER BY ts ROWS BETWEEN 4999 PRECEDING AND CURRENT ROW)
