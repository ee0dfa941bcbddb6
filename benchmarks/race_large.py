#!/usr/bin/env python3
"""Races Flink on RocksDB with far more state than memory, and checks the process's peak memory."""

import argparse
import multiprocessing
import os
import re
import subprocess
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import auctions
from flink import CACHE, HERE, changelog_sink, final_rows, sets
from race_sql import FLINK_TUNING, WARM_UP_EVENTS, dataset, flink_seconds, timed_script

QUERIES = ["q04", "q09", "q19", "q20"]
EVENTS_PER_SECOND = 25_000
MEMORY_ALLOWANCE = 1.25
MIN_RATIO = 5
SMALLEST_BUDGET_MB = 16


@dataclass
class Run:
    seconds: float
    peak_mb: int
    checkpoints: int
    written_mb: int


def settings(budget_mb: int, interval: str) -> dict[str, str]:
    return {"taskmanager.memory.managed.size": f"{budget_mb} mb",
            "execution.checkpointing.interval": interval}


def measure(millrace: str, script: Path) -> Run:
    """The whole process, start-up and planning included."""
    start = time.perf_counter()
    with subprocess.Popen([millrace, "sql", script], stderr=subprocess.PIPE, text=True) as process:
        summary = process.stderr.read() if process.stderr else ""
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    checkpoints = re.search(r"checkpoints: (\d+)", summary)
    if status or not checkpoints:
        raise RuntimeError(f"Millrace failed: {summary}")
    written = re.search(r"(\d+) MB of state written", summary)
    return Run(seconds, usage.ru_maxrss // 1024, int(checkpoints[1]), int(written[1]) if written else 0)


def run_millrace(millrace: str, script: Path) -> Run:
    # Linux starts a child's peak memory at its parent's, so the parent must be a small process.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, (millrace, script))


def spilling_keeps_rows(millrace: str, query: Path, events: int, seed: int, work: Path) -> bool:
    """Compares a run that has room with runs that have the least, on events whose times all differ."""
    tables = auctions.tables(dataset(events, 500, 2, seed))
    results: list[Counter[str]] = []
    # Without a checkpoint, any state that is written was spilled.
    for budget_mb, interval in [(16_384, "1 h"), (SMALLEST_BUDGET_MB, "1 h"), (SMALLEST_BUDGET_MB, "50 ms")]:
        options = {"parallelism.default": "2", **settings(budget_mb, interval)}
        script, output = work / "check.sql", work / f"rows-{len(results)}"
        script.write_text(sets(options) + tables + changelog_sink(query.read_text(), output))
        has_spilled = run_millrace(millrace, script).written_mb > 0
        if has_spilled != (budget_mb == SMALLEST_BUDGET_MB):
            raise RuntimeError(f"{query.stem} must spill only in the smaller budget: change --check-events")
        results.append(final_rows(output))
    return bool(results[0]) and results[0] == results[1] == results[2]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="*", type=Path, help=f"default: {', '.join(QUERIES)}")
    parser.add_argument("--millrace", default="target/release/millrace", help="the executable")
    parser.add_argument("--events", type=int, default=50_000_000)
    parser.add_argument("--budget-mb", type=int, default=1024)
    parser.add_argument("--check-events", type=int, default=500_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--quick", action="store_true",
                        help="while tuning: skip the row check and reuse Flink's last time")
    args = parser.parse_args()

    data, warm_up = (dataset(n, EVENTS_PER_SECOND, 2, args.seed) for n in (args.events, WARM_UP_EVENTS))
    tuning = {"state.backend.type": "rocksdb", **FLINK_TUNING}
    print(f"{'query':6} {'Flink':>9} {'Millrace':>9} {'ratio':>7} {'peak':>8} {'checkpoints':>12} {'written':>9}")
    has_failed = False
    for query in args.queries or [HERE / "queries" / f"{name}.sql" for name in QUERIES]:
        last = CACHE / f"{query.stem}-rocksdb-{args.events}.seconds"
        if not (args.quick and last.exists()):
            with tempfile.TemporaryDirectory(prefix="race-") as folder:
                scripts = [timed_script(query, files, Path(folder), tuning) for files in (warm_up, data)]
                last.write_text(str(flink_seconds(scripts)))
        flink = float(last.read_text())
        with tempfile.TemporaryDirectory(prefix="race-") as folder:
            work = Path(folder)
            ours = run_millrace(args.millrace, timed_script(query, data, work, settings(args.budget_mb, "1 s")))
            is_right = args.quick or spilling_keeps_rows(args.millrace, query, args.check_events, args.seed, work)
        faults = {"too slow": flink < MIN_RATIO * ours.seconds,
                  "too much memory": ours.peak_mb > MEMORY_ALLOWANCE * args.budget_mb,
                  "other rows when spilled": not is_right}
        verdict = "".join(f"  {fault}" for fault, holds in faults.items() if holds)
        print(f"{query.stem:6} {flink:7.1f} s {ours.seconds:7.1f} s {flink / ours.seconds:6.1f}x "
              f"{ours.peak_mb:5} MB {ours.checkpoints:12} {ours.written_mb:6} MB{verdict}", flush=True)
        has_failed |= bool(verdict)
    return int(has_failed)


if __name__ == "__main__":
    raise SystemExit(main())
