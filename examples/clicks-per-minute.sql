CREATE TABLE clicks (
  uri STRING, amount INT, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'format' = 'json', 'path' = 'integration-tests/conformance/data/clicks.json');

SELECT window_start, COUNT(*) AS clicks, SUM(amount) AS total
FROM TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE)
GROUP BY window_start, window_end;
