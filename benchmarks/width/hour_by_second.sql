-- 2,000,000 rows. Hour-long windows that slide by a second.
SELECT window_end, tenant, COUNT(*) AS requests, MAX(sent) AS largest
FROM TABLE(HOP(TABLE requests, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '1' HOUR))
GROUP BY window_start, window_end, tenant
