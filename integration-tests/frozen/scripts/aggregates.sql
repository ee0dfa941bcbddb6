-- Groups, windows and OVER.
SET 'execution.checkpointing.interval' = '1 h';
CREATE TABLE numbers (
  n BIGINT,
  ts AS TO_TIMESTAMP_LTZ(n * 1000 - MOD(n, 3) * 1100, 3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH (
  'connector' = 'datagen', 'rows-per-second' = '$RATE',
  'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '100'
);
CREATE VIEW t AS SELECT n, ts, CAST(MOD(n, 4) AS STRING) AS k FROM numbers;
CREATE VIEW counts AS SELECT k, COUNT(*) AS c FROM t GROUP BY k;
CREATE TABLE `stop` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'stop');
CREATE TABLE `groups` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'groups');
CREATE TABLE `decimals` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'decimals');
CREATE TABLE `retracting` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'retracting');
CREATE TABLE `distinct_rows` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'distinct_rows');
CREATE TABLE `volatile` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'volatile');
CREATE TABLE `hopping` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'hopping');
CREATE TABLE `sessions` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'sessions');
CREATE TABLE `session_rows` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'session_rows');
CREATE TABLE `over_time` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'over_time');
CREATE TABLE `over_values` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'over_values');

EXECUTE STATEMENT SET BEGIN
INSERT INTO `stop`
  SELECT k, CAST(n AS STRING) FROM t WHERE n = 30;
INSERT INTO `groups`
  SELECT k, CONCAT_WS(' ', CAST(COUNT(*) AS STRING), CAST(SUM(n) AS STRING), CAST(MIN(n) AS STRING), CAST(MAX(ts) AS STRING), CAST(COUNT(DISTINCT MOD(n, 5)) AS STRING))
  FROM t GROUP BY k;
INSERT INTO `decimals`
  SELECT k, CONCAT_WS(' ', CAST(SUM(CAST(n AS DECIMAL(10, 2))) AS STRING), CAST(AVG(CAST(n AS DOUBLE)) AS STRING), CAST(APPROX_COUNT_DISTINCT(n) AS STRING))
  FROM t GROUP BY k;
INSERT INTO `retracting`
  SELECT 'all', CONCAT_WS(' ', CAST(MIN(c) AS STRING), CAST(SUM(c) AS STRING), CAST(COUNT(DISTINCT c) AS STRING)) FROM counts;
INSERT INTO `distinct_rows`
  SELECT DISTINCT k, CAST(MOD(n, 6) AS STRING) FROM t;
INSERT INTO `volatile`
  SELECT k, CAST(c + CAST(FLOOR(RAND()) AS INT) AS STRING) FROM counts;
INSERT INTO `hopping`
  SELECT k, CONCAT_WS(' ', CAST(window_end AS STRING), CAST(SUM(n) AS STRING))
  FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '30' SECOND))
  GROUP BY k, window_start, window_end;
INSERT INTO `sessions`
  SELECT k, CAST(SUM(n) AS STRING) FROM t GROUP BY k, SESSION(ts, INTERVAL '20' SECOND);
INSERT INTO `session_rows`
  SELECT k, CONCAT_WS(' ', CAST(n AS STRING), CAST(window_end AS STRING))
  FROM TABLE(SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), INTERVAL '20' SECOND));
INSERT INTO `over_time`
  SELECT k, CONCAT_WS(' ', CAST(n AS STRING), CAST(SUM(n) OVER w AS STRING)) FROM t
  WINDOW w AS (PARTITION BY k ORDER BY ts ROWS BETWEEN 3 PRECEDING AND CURRENT ROW);
INSERT INTO `over_values`
  SELECT k, CONCAT_WS(' ', CAST(n AS STRING), CAST(LAG(n) OVER (PARTITION BY k ORDER BY n) AS STRING)) FROM t;
END;
