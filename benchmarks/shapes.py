"""Seeded tables in shapes that the auction events lack: wide, nested, skewed, distinct and scattered."""

import re
from dataclasses import dataclass
from pathlib import Path

import duckdb
from auctions import macros
from flink import CACHE

# Few enough that no two rows of a table have the same time, so that results do not depend on order.
ROWS_PER_SECOND = 400
GAUGES = range(60)


@dataclass(frozen=True)
class Table:
    """`select` makes a row of each number `i`. A table has one row for every `share` of a query's."""

    columns: str
    select: str
    share: int = 1
    rows_per_file: int | None = None


REQUEST_COLUMNS = ("id STRING, tenant INT, visitor BIGINT, host STRING, path STRING, status INT, "
                   "sent BIGINT, seconds DOUBLE, cost DECIMAL(12, 4), currency STRING")
# Nineteen requests in twenty go to one host.
REQUEST = """
    filler(i, 1, 32) AS id, draw(i, 2, 2 + $rows // 30000) AS tenant, draw(i, 3, 1 + $rows // 30) AS visitor,
    'host-' || CASE WHEN draw(i, 4, 20) > 0 THEN 0 ELSE draw(i, 5, 1000) END AS host,
    '/catalogue/' || repeat('department/', 8) || filler(draw(i, 6, 50), 7, 40) AS path,
    [200, 200, 200, 304, 404, 500][draw(i, 8, 6) + 1] AS status, draw(i, 9, 1000000) AS sent,
    draw(i, 10, 80000) / 8192 AS seconds, (draw(i, 11, 1000000) / 10000)::DECIMAL(12, 4) AS cost,
    'C' || draw(i, 12, 40) AS currency"""

TABLES = {
    "requests": Table(REQUEST_COLUMNS, REQUEST),
    "scattered_requests": Table(REQUEST_COLUMNS, REQUEST, rows_per_file=100),
    "responses": Table("id STRING, cached BOOLEAN", "filler(i, 1, 32) AS id, draw(i, 2, 3) = 0 AS cached"),
    "rates": Table("currency STRING, rate DECIMAL(8, 4), PRIMARY KEY (currency) NOT ENFORCED",
                   "'C' || draw(i, 1, 40) AS currency, (draw(i, 2, 50000) / 10000)::DECIMAL(8, 4) AS rate",
                   share=20),
    "readings": Table(
        "device INT, " + ", ".join(f"count_{n} BIGINT, level_{n} DOUBLE, unit_{n} STRING" for n in GAUGES),
        "draw(i, 1, 500) AS device, " + ", ".join(
            f"draw(i, {n} + 2, 100000) AS count_{n}, draw(i, {n} + 3, 100000) / 64 AS level_{n}, "
            f"'u' || draw(i, {n} + 4, 9) AS unit_{n}" for n in GAUGES)),
    "orders": Table(
        "customer ROW<id BIGINT, address ROW<city STRING, country STRING>>, "
        "items ARRAY<ROW<sku STRING, quantity INT, cents BIGINT>>, labels MAP<STRING, STRING>, note STRING",
        """{id: draw(i, 1, 100000),
            address: {city: 'city-' || draw(i, 2, 900), country: 'K' || draw(i, 3, 30)}} AS customer,
           [{sku: 'sku-' || draw(i * 8 + n, 4, 20000), quantity: 1 + draw(i * 8 + n, 5, 5),
             cents: draw(i * 8 + n, 6, 9999)} FOR n IN range(1 + draw(i, 7, 5))] AS items,
           MAP {'channel': 'web-' || draw(i, 8, 4), 'campaign': filler(draw(i, 9, 60), 1, 8)} AS labels,
           to_json({agent: {name: 'agent-' || draw(i, 10, 70), build: draw(i, 11, 400)},
                    tags: [filler(i, 12, 6), filler(i, 13, 6)]})::TEXT AS note"""),
}


def generate(folder: Path, table: Table, rows: int, files: int) -> None:
    """Writes JSON lines in order of time: `files` that each span it all, or many that follow on."""
    db = duckdb.connect()
    db.execute("SET enable_progress_bar = false;" + macros(ROWS_PER_SECOND, seed=1))
    select = f"SELECT {table.select.replace('$rows', str(rows))}, stamp(i, 0) AS ts"
    numbers = f"(SELECT range AS i FROM range(0, {rows}, {table.share}))"
    folder.mkdir(parents=True, exist_ok=True)
    files = 1 if table.rows_per_file else files
    for part in range(files):
        own = f"i // {table.share} % {files} = {part}"
        db.execute(f"COPY ({select} FROM {numbers} WHERE {own}) TO '{folder}/{part}.json' (FORMAT json)")
    if table.rows_per_file:
        lines = (folder / "0.json").read_text().splitlines(keepends=True)
        (folder / "0.json").unlink()
        for start in range(0, rows, table.rows_per_file):
            (folder / f"{start:09}.json").write_text("".join(lines[start:start + table.rows_per_file]))


def declare(query: str, rows: int, files: int) -> str:
    """The statements that declare the tables which `query` names. Makes their files on first use."""
    statements = []
    for name, table in TABLES.items():
        if not re.search(rf"(FROM|JOIN|TABLE) {name}\b", query):
            continue
        folder = CACHE / f"{name}-{rows}-{files}"
        if not (folder / "_complete").exists():
            generate(folder, table, rows, files)
            (folder / "_complete").touch()
        # Flink takes files in any order and has one watermark for those that a subtask has read.
        watermark = "" if table.rows_per_file else ", WATERMARK FOR ts AS ts - INTERVAL '1' SECOND"
        statements.append(f"CREATE TABLE {name} (ts TIMESTAMP(3), {table.columns}{watermark})\n"
                          f"WITH ('connector' = 'filesystem', 'path' = '{folder}', 'format' = 'json');\n")
    return "".join(statements)
