-- Keeps each URI's clicks and their total up to date in PostgreSQL, from a Kafka topic. The table is
--   CREATE TABLE click_totals (uri text PRIMARY KEY, clicks bigint, total bigint);
-- and the password is in the environment variable PGPASSWORD.
SET 'execution.checkpointing.interval' = '1 s';

-- {"uri": "/pricing", "amount": 3}
CREATE TABLE clicks (uri STRING, amount BIGINT) WITH (
  'connector' = 'kafka', 'topic' = 'clicks', 'properties.bootstrap.servers' = 'localhost:9092',
  'properties.group.id' = 'click-totals', 'scan.startup.mode' = 'earliest-offset', 'format' = 'json'
);

CREATE TABLE click_totals (uri STRING, clicks BIGINT, total BIGINT, PRIMARY KEY (uri) NOT ENFORCED)
WITH (
  'connector' = 'jdbc', 'url' = 'jdbc:postgresql://localhost:5432/postgres',
  'table-name' = 'click_totals', 'username' = 'millrace', 'password' = '${env:PGPASSWORD}'
);

INSERT INTO click_totals SELECT uri, COUNT(*), SUM(amount) FROM clicks GROUP BY uri;
