#!/usr/bin/env python3
"""Runs seeded random queries on Millrace and on DuckDB, and compares their final rows."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path
from random import Random

import duckdb
from queries import COLUMNS, Generator, Query

Row = tuple[int | None, str | None, int | None, datetime | None]

SCHEMA = "k BIGINT, g STRING, v BIGINT, ts TIMESTAMP(3)"
ROWS_PER_TABLE = 60
MAX_ROWS = 1000
# More than any row is out of order, so that none is late.
WATERMARK = "WATERMARK FOR ts AS ts - INTERVAL '4' SECOND"


def random_rows(random: Random) -> list[Row]:
    """Nearly in the order of their times, which all differ and often lie on a window's edge."""
    start = datetime(2026, 1, 1)
    ticks = random.sample(range(2 * ROWS_PER_TABLE), ROWS_PER_TABLE)
    ticks.sort(key=lambda tick: tick + random.uniform(0, 6))
    return [(random.choice([None, *range(6)]), random.choice([None, "x", "y", "z", "X"]),
             random.choice([None, None, *range(-5, 15)]), start + timedelta(seconds=tick / 2))
            for tick in ticks]


def record(row: Row) -> dict[str, object]:
    return dict(zip(COLUMNS.split(", "), row, strict=True))


def changelog(random: Random) -> tuple[list[object], list[Row]]:
    """Debezium's changes, and the rows that they leave."""
    changes: list[object] = []
    live: list[Row] = []
    for row in random_rows(random):
        before = live.pop(random.randrange(len(live))) if live and random.random() < 0.4 else None
        after = None if before and random.random() < 0.4 else row
        changes.append({"op": "c" if not before else "u" if after else "d",
                        "before": before and record(before), "after": after and record(after)})
        live += [after] if after else []
    return changes, live


def create_tables(random: Random, folder: Path, database: duckdb.DuckDBPyConnection) -> str:
    """Fills `folder` and `database` with the same tables, and returns Millrace's statements."""
    script = ""
    for name in ("a", "b", "plain", "changing"):
        rows = random_rows(random)
        files: list[list[object]] = [[record(row) for row in rows[part::2]] for part in range(2)]
        if name == "changing":
            changes, rows = changelog(random)
            files = [changes]
        (folder / name).mkdir()
        for part, records in enumerate(files):
            lines = (json.dumps(record, default=str) + "\n" for record in records)
            (folder / name / f"{part}.json").write_text("".join(lines))
        database.execute(f"CREATE OR REPLACE TABLE {name} (k BIGINT, g STRING, v BIGINT, ts TIMESTAMP)")
        database.execute(f"INSERT INTO {name} VALUES {', '.join(['(?, ?, ?, ?)'] * len(rows))}",
                         [value for row in rows for value in row])
        # The limit on reading cuts the input into small batches, with checkpoints in between.
        script += (f"CREATE TABLE {name} ({SCHEMA}{', ' + WATERMARK if name in ('a', 'b') else ''}) WITH ("
                   f"'connector' = 'filesystem', 'path' = '{folder / name}', "
                   f"'format' = '{'debezium-json' if name == 'changing' else 'json'}', "
                   f"'rows-per-second' = '{random.choice([1000, 2000, 100000])}');\n")
    return script


def final_rows(folder: Path) -> Counter[Row]:
    """What the committed changes in `folder` add up to."""
    rows: Counter[Row] = Counter()
    lines = (line for file in folder.glob("[!._]*") for line in file.read_bytes().splitlines())
    for change in map(json.loads, lines):
        for row, weight in ((change["before"], -1), (change["after"], 1)):
            if row:
                rows[row["k"], row["g"], row["v"], row["ts"] and datetime.fromisoformat(row["ts"])] += weight
    return Counter({row: count for row, count in rows.items() if count})


def check(millrace: str, seed: int, folder: Path, database: duckdb.DuckDBPyConnection) -> str | None:
    """What is wrong with the result for `seed`, if anything."""

    def is_small(query: Query) -> bool:
        return 0 < len(database.execute(query.batch).fetchall()) <= MAX_ROWS

    random = Random(seed)
    script = create_tables(random, folder, database)
    query = Generator(random, is_small).query(1 + seed % 3)
    settings = {"parallelism.default": random.randint(1, 3),
                "table.exec.output-mode": random.choice(["changelog"] * 3 + ["append", "update", "complete"]),
                "execution.checkpointing.dir": folder / "checkpoints",
                "execution.checkpointing.interval": "20 ms"}
    script += "".join(f"SET '{key}' = '{value}';\n" for key, value in settings.items())
    sink = f"'connector' = 'filesystem', 'path' = '{folder / 'out'}', 'format' = 'debezium-json'"
    (folder / "query.sql").write_text(f"{script}CREATE TABLE results WITH ({sink}) AS\n{query.stream};\n")
    try:
        subprocess.run([millrace, "sql", folder / "query.sql"], capture_output=True, text=True, timeout=120,
                       check=True)
    except subprocess.SubprocessError as error:
        return f"{query.stream}\n{getattr(error, 'stderr', None) or error}"
    got, expected = final_rows(folder / "out"), Counter(database.execute(query.batch).fetchall())
    if got == expected:
        return None
    return f"{query.stream}\nmissing {list(expected - got)[:3]}\nunexpected {list(got - expected)[:3]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millrace", help="the executable")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many seeds")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave each script and its data")
    args = parser.parse_args()
    database, failed = duckdb.connect(config={"threads": 1}), 0
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(args.first, args.first + args.count):
            folder = (args.keep or Path(scratch)).resolve() / str(seed)
            folder.mkdir(parents=True)
            if fault := check(args.millrace, seed, folder, database):
                print(f"seed {seed}: {fault}\n", flush=True)
                failed += 1
    print(f"{args.count - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
