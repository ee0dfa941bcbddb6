// Queries to start from. A template keeps a script's tables and replaces its query.

const SAMPLE_SOURCE = `CREATE TABLE clicks (
  page INT,
  amount INT,
  ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '1' SECOND
) WITH (
  'connector' = 'datagen',
  'rows-per-second' = '20',
  'fields.page.min' = '1', 'fields.page.max' = '5',
  'fields.amount.min' = '1', 'fields.amount.max' = '100'
);`;

const seconds = (number) => `INTERVAL '${number}' SECOND`;

const counted = (key, windows) => `SELECT window_start, window_end, ${key}, COUNT(*) AS events
FROM ${windows}
GROUP BY window_start, window_end, ${key};`;

/** Each gets the names of a table, its event time, and a column to group by. */
export const TEMPLATES = {
  "Tumbling window": ({ table, time, key }) =>
    `-- Back-to-back windows of 5 seconds.\n` +
    counted(key, `TUMBLE(TABLE ${table}, DESCRIPTOR(${time}), ${seconds(5)})`),
  "Hopping window": ({ table, time, key }) =>
    `-- The last 30 seconds, every 5 seconds.\n` +
    counted(key, `HOP(TABLE ${table}, DESCRIPTOR(${time}),\n  ${seconds(5)}, ${seconds(30)})`),
  "Cumulating window": ({ table, time, key }) =>
    `-- The minute so far, every 5 seconds.\n` +
    counted(key, `CUMULATE(TABLE ${table}, DESCRIPTOR(${time}),\n  ${seconds(5)}, ${seconds(60)})`),
  "Session window": ({ table, time, key }) =>
    `-- A key's rows, until it has had none for a second.\n` +
    counted(key, `SESSION(TABLE ${table} PARTITION BY ${key},\n  DESCRIPTOR(${time}), ${seconds(1)})`),
  "Sliding window for each row": ({ table, time, key }) => `-- For each row, its key's last 10 seconds.
SELECT ${time}, ${key}, COUNT(*) OVER (
  PARTITION BY ${key} ORDER BY ${time}
  RANGE BETWEEN ${seconds(10)} PRECEDING AND CURRENT ROW
) AS events
FROM ${table};`,
  "Top 3 in each window": ({ table, time, key }) => `-- The three busiest keys of every 5 seconds.
SELECT * FROM (
  SELECT *, ROW_NUMBER() OVER (
    PARTITION BY window_start, window_end ORDER BY events DESC) AS place
  FROM (
    SELECT window_start, window_end, ${key}, COUNT(*) AS events
    FROM TUMBLE(TABLE ${table}, DESCRIPTOR(${time}), ${seconds(5)})
    GROUP BY window_start, window_end, ${key})
) WHERE place <= 3;`,
  "Running totals": ({ table, key }) => `-- One row for each key, updated as rows come.
SELECT ${key}, COUNT(*) AS events FROM ${table} GROUP BY ${key};`,
};

const COMMENT = String.raw`--.*|/\*[^]*?\*/`;
const QUOTED = "'[^']*'|`[^`]*`|\"[^\"]*\"";
const NAME = "(?:`[^`]+`|[\\p{L}\\p{N}_$]+)";
const STATEMENT = new RegExp(`(?:${COMMENT}|${QUOTED}|[^;])+;?`, "g");
const CREATED = new RegExp(
  String.raw`^CREATE\s+(?:OR\s+REPLACE\s+)?(?:TEMPORARY\s+)?(?:TABLE|VIEW)\s+(?:IF\s+NOT\s+EXISTS\s+)?` +
    String.raw`(?:${NAME}\.)*(${NAME})\s*(?:\(\s*(${NAME}))?`,
  "iu",
);
const WATERMARK = new RegExp(String.raw`WATERMARK\s+FOR\s+(${NAME})`, "iu");

const bare = (statement) =>
  statement.replace(new RegExp(`(${QUOTED})|${COMMENT}`, "g"), (_, quoted) => quoted ?? " ").trim();

/** The tables that a script creates, as far as their text shows. Only the cluster parses it. */
export function tablesOf(script) {
  return (script.match(STATEMENT) ?? []).map(bare).flatMap((statement) => {
    const [, table, key] = statement.match(CREATED) ?? [];
    return table ? [{ table, key, time: statement.match(WATERMARK)?.[1] }] : [];
  });
}

export function withTemplate(script, name) {
  const isDefinition = (statement) => /^(CREATE|ALTER|DROP|SET|RESET|USE)\b/i.test(bare(statement));
  const kept = (script.match(STATEMENT) ?? []).filter(isDefinition).join("").trim();
  const timed = (text) => tablesOf(text).find(({ time, key }) => time && key);
  const ended = kept && !bare(kept).endsWith(";") ? `${kept}\n;` : kept;
  const tables = timed(kept) ? ended : `${ended}\n\n${SAMPLE_SOURCE}`.trim();
  return `${tables}\n\n${TEMPLATES[name](timed(tables))}\n`;
}
