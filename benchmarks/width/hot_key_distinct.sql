-- 2,000,000 rows. One key has 95% of the rows, and millions of distinct values.
SELECT host, COUNT(DISTINCT id) AS requests, COUNT(DISTINCT visitor) AS visitors, MAX(seconds) AS slowest
FROM requests GROUP BY host
