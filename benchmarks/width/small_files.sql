-- 500,000 rows. 5,000 files of 100 rows.
SELECT status, currency, COUNT(*) AS requests, SUM(cost) AS cost FROM scattered_requests GROUP BY status, currency
