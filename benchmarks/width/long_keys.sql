-- 2,000,000 rows. A key of four columns and 150 bytes.
SELECT window_start, tenant, path, status, currency, COUNT(*) AS requests, AVG(cost) AS cost
FROM TABLE(TUMBLE(TABLE requests, DESCRIPTOR(ts), INTERVAL '30' MINUTE))
GROUP BY window_start, window_end, tenant, path, status, currency
