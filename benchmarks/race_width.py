#!/usr/bin/env python3
"""Times queries unlike the auction ones on Millrace and on Flink with RocksDB, and checks their rows."""

import argparse
import statistics
import tempfile
from pathlib import Path

import shapes
from compiled import find
from flink import CACHE, HERE, changelog_sink, final_rows, sets
from race_sql import FLINK_TUNING, MILLRACE_SETTINGS, flink_seconds, run_millrace

CHECK_ROWS = 20_000
# Flink would need hours for some queries. Past this, its time is given as a lower bound.
PATIENCE_S = 30
TARGET = 3


def timed_script(query: str, rows: int, settings: dict[str, str], work: Path) -> Path:
    folder = Path(tempfile.mkdtemp(dir=work))
    settings = {"parallelism.default": "2", "execution.checkpointing.dir": f"file://{folder}", **settings}
    sink = f"CREATE TABLE results WITH ('connector' = 'blackhole') AS\n{query};\n"
    (folder / "job.sql").write_text(sets(settings) + shapes.declare(query, rows, 2) + sink)
    return folder / "job.sql"


def checked_script(query: str, rows: int, parallelism: int, output: Path) -> Path:
    settings = {"parallelism.default": str(parallelism), "execution.checkpointing.interval": "200 ms"}
    tables = shapes.declare(query, min(rows, CHECK_ROWS), parallelism)
    output.with_suffix(".sql").write_text(sets(settings) + tables + changelog_sink(query, output))
    return output.with_suffix(".sql")


def race(file: Path, args: argparse.Namespace, work: Path) -> bool:
    """Prints one query's figures, and says whether it has the right rows and meets the target."""
    heading, query = file.read_text().strip().split("\n", 1)
    rows = int(find(r"([\d,]+) rows", heading).replace(",", "")) * args.scale
    last = CACHE / f"{file.stem}-rocksdb-{rows}.seconds"
    patience, is_right = PATIENCE_S * args.scale, True
    if not (args.quick and last.exists()):
        tuning = {"state.backend.type": "rocksdb", "patience-ms": str(patience * 1000), **FLINK_TUNING}
        timed = [timed_script(query, size, tuning, work) for size in (rows // 10, rows)]
        last.write_text(str(flink_seconds([checked_script(query, rows, 1, work / "flink"), *timed])))
        run_millrace(args.millrace, checked_script(query, rows, 2, work / "millrace"))
        expected = final_rows(work / "flink")
        is_right = bool(expected) and final_rows(work / "millrace") == expected
    flink = float(last.read_text())
    ours = statistics.median(run_millrace(args.millrace, timed_script(query, rows, MILLRACE_SETTINGS, work))
                             for _ in range(args.runs))
    over = ">" if flink >= patience else " "
    print(f"{file.stem:18} flink {over}{flink:6.2f} s   millrace {ours:6.2f} s   {over}{flink / ours:6.1f}x"
          + ("" if is_right else "   DIFFERENT ROWS"), flush=True)
    return is_right and flink / ours >= TARGET


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="*", type=Path, help="default: all of width/")
    parser.add_argument("--millrace", default="target/release/millrace", help="the executable")
    parser.add_argument("--scale", type=int, default=1, help="multiplies each query's rows")
    parser.add_argument("--runs", type=int, default=3, help="of Millrace; the median counts")
    parser.add_argument("--quick", action="store_true",
                        help="while tuning: skip the row check and reuse Flink's last time")
    args = parser.parse_args()
    failed = 0
    for file in args.queries or sorted((HERE / "width").glob("*.sql")):
        with tempfile.TemporaryDirectory() as work:
            failed += not race(file, args, Path(work))
    return int(failed > 0)


if __name__ == "__main__":
    raise SystemExit(main())
