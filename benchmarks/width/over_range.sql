-- 1,000,000 rows. A frame of half an hour, with distinct values.
SELECT id, AVG(cost) OVER recent AS cost, COUNT(DISTINCT visitor) OVER recent AS visitors FROM requests
WINDOW recent AS (PARTITION BY currency ORDER BY ts RANGE BETWEEN INTERVAL '30' MINUTE PRECEDING AND CURRENT ROW)
