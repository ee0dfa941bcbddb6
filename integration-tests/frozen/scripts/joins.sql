-- Each kind of join.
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
CREATE VIEW versions AS SELECT * FROM t WHERE MOD(n, 5) = 0
  QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) = 1;
CREATE TABLE `stop` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'stop');
CREATE TABLE `regular` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'regular');
CREATE TABLE `changing` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'changing');
CREATE TABLE `in_interval` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'in_interval');
CREATE TABLE `in_window` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'in_window');
CREATE TABLE `temporal` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'temporal');
CREATE TABLE `static_side` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'static_side');

EXECUTE STATEMENT SET BEGIN
INSERT INTO `stop`
  SELECT k, CAST(n AS STRING) FROM t WHERE n = 30;
INSERT INTO `regular`
  SELECT l.k, CONCAT_WS(' ', CAST(l.n AS STRING), CAST(r.n AS STRING)) FROM t l FULL JOIN t r ON l.n = r.n - 20;
INSERT INTO `changing`
  SELECT t.k, CONCAT_WS(' ', CAST(n AS STRING), CAST(c AS STRING)) FROM t JOIN counts ON t.k = counts.k WHERE n < 9;
INSERT INTO `in_interval`
  SELECT l.k, CONCAT_WS(' ', CAST(l.n AS STRING), CAST(r.n AS STRING)) FROM t l LEFT JOIN t r
  ON l.k = r.k AND r.ts BETWEEN l.ts + INTERVAL '1' SECOND AND l.ts + INTERVAL '4' SECOND;
INSERT INTO `in_window`
  SELECT l.k, CONCAT_WS(' ', CAST(l.n AS STRING), CAST(r.n AS STRING))
  FROM (SELECT * FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '50' SECOND))) l
  JOIN (SELECT * FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '50' SECOND))) r
  ON l.n = r.n - 20 AND l.window_start = r.window_start AND l.window_end = r.window_end;
INSERT INTO `temporal`
  SELECT l.k, CONCAT_WS(' ', CAST(l.n AS STRING), CAST(r.n AS STRING)) FROM t l
  JOIN versions FOR SYSTEM_TIME AS OF l.ts r ON l.k = r.k;
INSERT INTO `static_side`
  SELECT t.k, name FROM t JOIN (VALUES ('1', 'one'), ('2', 'two')) names (k, name) ON t.k = names.k;
END;
