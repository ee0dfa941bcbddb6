-- Counts the trades of each symbol in 10-second windows, from Kinesis to JSON files in S3.
-- Region and credentials come from the environment, as for AWS's own tools.
SET 'execution.checkpointing.interval' = '10 s';

-- {"ticker_symbol": "AMZN", "sector": "TECHNOLOGY", "price": 187.21, "event_time": "2026-01-05 14:30:01.250"}
CREATE TABLE ticks (
  ticker_symbol STRING, sector STRING, price DECIMAL(10, 2), event_time TIMESTAMP(3),
  WATERMARK FOR event_time AS event_time - INTERVAL '2' SECOND
) WITH (
  'connector' = 'kinesis', 'stream' = 'stock-ticks', 'source.init.position' = 'TRIM_HORIZON',
  'format' = 'json'
);

CREATE TABLE trade_counts (ticker_symbol STRING, window_start TIMESTAMP(3), trades BIGINT)
WITH ('connector' = 'filesystem', 'path' = 's3://my-bucket/trade-counts', 'format' = 'json');

CREATE OR REPLACE PUMP count_pump AS INSERT INTO trade_counts
SELECT STREAM ticker_symbol, STEP(ticks.ROWTIME BY INTERVAL '10' SECOND), COUNT(*)
FROM ticks
GROUP BY ticker_symbol, STEP(ticks.ROWTIME BY INTERVAL '10' SECOND);
