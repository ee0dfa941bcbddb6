-- jobs.py fills in the braces.
SET 'execution.checkpointing.interval' = '{interval}';
SET 'parallelism.default' = '{parallelism}';

CREATE TABLE orders (id BIGINT, millis BIGINT, price BIGINT,
  ts AS TO_TIMESTAMP_LTZ(millis, 3), WATERMARK FOR ts AS ts - INTERVAL '1' SECOND)
WITH ('connector' = 'filesystem', 'path' = '{input}/orders', 'format' = 'csv', 'rows-per-second' = '{rate}');

CREATE TABLE payments (id BIGINT, millis BIGINT, amount BIGINT,
  ts AS TO_TIMESTAMP_LTZ(millis, 3), WATERMARK FOR ts AS ts - INTERVAL '1' SECOND)
WITH ('connector' = 'filesystem', 'path' = '{input}/payments', 'format' = 'csv', 'rows-per-second' = '{rate}');

CREATE TABLE paid (id BIGINT, price BIGINT, millis BIGINT, amount BIGINT)
WITH ('connector' = 'filesystem', 'path' = '{output}/paid', 'format' = 'csv');

-- Its files stay open across checkpoints.
CREATE TABLE punctual (id BIGINT, price BIGINT, millis BIGINT, amount BIGINT)
WITH ('connector' = 'filesystem', 'path' = '{output}/punctual', 'format' = 'csv',
  'sink.rolling-policy.rollover-interval' = '3 s');

EXECUTE STATEMENT SET BEGIN
  INSERT INTO paid SELECT o.id, price, p.millis, amount FROM orders o JOIN payments p ON o.id = p.id;
  INSERT INTO punctual SELECT o.id, price, p.millis, amount FROM orders o LEFT JOIN payments p
    ON o.id = p.id AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '5' SECOND;
END;
