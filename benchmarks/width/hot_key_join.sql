-- 1,000,000 rows. An interval join in which one key has 95% of the rows.
SELECT failed.id AS failed, later.id AS later
FROM requests failed JOIN requests later ON failed.host = later.host
  AND later.ts BETWEEN failed.ts AND failed.ts + INTERVAL '0.020' SECOND
WHERE failed.status = 500
