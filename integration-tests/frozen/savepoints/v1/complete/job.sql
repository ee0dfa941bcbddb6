-- The complete output mode.
SET 'table.exec.output-mode' = 'complete';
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
CREATE TABLE `whole` (a STRING, b STRING) WITH ('connector' = 'print', 'print-identifier' = 'whole');

EXECUTE STATEMENT SET BEGIN
INSERT INTO `stop`
  SELECT k, CAST(n AS STRING) FROM t WHERE n = 30;
INSERT INTO `whole`
  SELECT k, CAST(c AS STRING) FROM counts;
END;
