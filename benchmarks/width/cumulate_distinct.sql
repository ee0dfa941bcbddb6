-- 2,000,000 rows. Distinct visitors so far in each hour, every minute.
SELECT window_end, tenant, COUNT(DISTINCT visitor) AS visitors
FROM TABLE(CUMULATE(TABLE requests, DESCRIPTOR(ts), INTERVAL '1' MINUTE, INTERVAL '1' HOUR))
GROUP BY window_start, window_end, tenant
