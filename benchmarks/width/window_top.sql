-- 2,000,000 rows. The ten largest requests of each tenant and minute.
SELECT window_end, tenant, id, place FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end, tenant ORDER BY sent DESC, id) AS place
  FROM TABLE(TUMBLE(TABLE requests, DESCRIPTOR(ts), INTERVAL '1' MINUTE)))
WHERE place <= 10
