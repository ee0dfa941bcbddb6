#!/usr/bin/env python3
"""Runs each yardstick query on one slot, on two, and on two task managers with one slot each."""

import argparse
import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from compiled import cluster, find
from flink import HERE
from race_sql import MILLRACE_SETTINGS, dataset, timed_script

LEAST_SPEED_UP = 1.7
LEAST_CLUSTER_SHARE = 0.7


def run_embedded(millrace: str, script: Path) -> float:
    """Net job time."""
    done = subprocess.run([millrace, "sql", script], check=True, capture_output=True, text=True)
    return float(find(r"finished in ([\d.]+) s", done.stderr))


def run_on_cluster(millrace: str, env: dict[str, str], script: Path) -> float:
    """Net job time."""
    subprocess.run([millrace, "sql", script], env=env, check=True, capture_output=True)
    jobs = json.loads(subprocess.check_output([millrace, "list", "--json"], env=env))["jobs"]
    return float(max(jobs, key=lambda job: job["start-time"])["net-time-ms"]) / 1000


def seconds(run: Callable[[Path], float], query: Path, data: Path, parallelism: int) -> float:
    with tempfile.TemporaryDirectory() as work:
        settings = {**MILLRACE_SETTINGS, "parallelism.default": str(parallelism)}
        return run(timed_script(query, data, Path(work), settings))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="*", type=Path, help="default: all of queries/")
    parser.add_argument("--millrace", default=str(HERE.parent / "target/release/millrace"))
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()

    data, is_met = dataset(args.events, 25_000, 2, 1), True
    with cluster(Path(args.millrace)) as env:
        embedded = partial(run_embedded, args.millrace)
        ways = [(embedded, 1), (embedded, 2), (partial(run_on_cluster, args.millrace, env), 2)]
        for query in args.queries or sorted((HERE / "queries").glob("*.sql")):
            # The ways take turns, so that a slow spell of the machine hits all of them.
            rounds = [[seconds(run, query, data, slots) for run, slots in ways] for _ in range(args.runs)]
            one, two, spread = map(statistics.median, zip(*rounds, strict=True))
            best_one, best_two, best_spread = map(min, zip(*rounds, strict=True))
            misses = one / two < LEAST_SPEED_UP or two / spread < LEAST_CLUSTER_SHARE
            is_met &= not misses
            print(f"{query.stem:10} one slot {one:6.3f} s   two {two:6.3f} s {one / two:5.2f}x   "
                  f"cluster {spread:6.3f} s {two / spread:4.0%}   fastest runs "
                  f"{best_one / best_two:5.2f}x {best_two / best_spread:4.0%}{'   MISSED' * misses}", flush=True)
    return int(not is_met)


if __name__ == "__main__":
    raise SystemExit(main())
