-- 2,000,000 rows. Every key is new, and the groups are grouped again.
SELECT kilos, COUNT(*) AS requests
FROM (SELECT id, SUM(sent) / 1000 AS kilos FROM requests GROUP BY id) GROUP BY kilos
