-- Top-N, deduplication, sorting and upserts.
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
CREATE TABLE `top_n` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'top_n');
CREATE TABLE `top_changes` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'top_changes');
CREATE TABLE `window_top` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'window_top');
CREATE TABLE `first_row` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'first_row');
CREATE TABLE `last_row` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'last_row');
CREATE TABLE `limited` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'limited');
CREATE TABLE `by_time` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'by_time');
CREATE TABLE `by_value` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'by_value');
CREATE TABLE `upserts` (a STRING, b STRING, PRIMARY KEY (a) NOT ENFORCED) WITH ('connector' = 'print', 'print-identifier' = 'upserts');

EXECUTE STATEMENT SET BEGIN
INSERT INTO `stop`
  SELECT k, CAST(n AS STRING) FROM t WHERE n = 30;
INSERT INTO `top_n`
  SELECT k, CAST(n AS STRING) FROM t
  QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY MOD(n, 20) DESC, n) <= 3;
INSERT INTO `top_changes`
  SELECT k, CAST(c AS STRING) FROM counts ORDER BY c DESC, k LIMIT 2;
INSERT INTO `window_top`
  SELECT k, CAST(n AS STRING) FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '50' SECOND))
  QUALIFY ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY n) <= 2;
INSERT INTO `first_row`
  SELECT k, CAST(n AS STRING) FROM t QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts) = 1;
INSERT INTO `last_row`
  SELECT k, CAST(n AS STRING) FROM t QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) = 1;
INSERT INTO `limited`
  SELECT k, CAST(n AS STRING) FROM t WHERE k = '1' LIMIT 3;
INSERT INTO `by_time`
  SELECT k, CAST(n AS STRING) FROM t ORDER BY ts;
INSERT INTO `by_value`
  SELECT k, CAST(n AS STRING) FROM t ORDER BY n DESC;
INSERT INTO `upserts`
  SELECT UPPER(k), CAST(c AS STRING) FROM counts;
END;
