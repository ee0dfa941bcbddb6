#!/usr/bin/env python3
"""Times jobs on a two-worker cluster with `metrics.enabled` on and off. On should cost under 2%."""

import argparse
import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from compiled import cluster, submitted

LIMIT = 0.02

# Every row crosses a shuffle, so every batch is timed and sampled for hot keys.
SCRIPT = """
SET 'metrics.enabled' = '{is_enabled}';
SET 'parallelism.default' = '2';
CREATE TABLE bids (item BIGINT, price BIGINT) WITH (
  'connector' = 'datagen', 'number-of-rows' = '{rows}', 'rows-per-second' = '1000000000',
  'fields.item.min' = '1', 'fields.item.max' = '10000');
CREATE TABLE best WITH ('connector' = 'blackhole') AS
SELECT item, price FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY item ORDER BY price DESC) AS place FROM bids
) WHERE place <= 3;
"""


def windows(folder: Path, env: dict[str, str], rows: int, is_enabled: bool) -> float:
    arguments = [f"-Dmetrics.enabled={is_enabled}", str(rows), "100000", "10", "10"]
    return submitted(folder / "millrace", env, folder / "click-windows", arguments)[0]


def top_n(folder: Path, env: dict[str, str], rows: int, is_enabled: bool) -> float:
    millrace = folder / "millrace"
    with tempfile.NamedTemporaryFile("w", suffix=".sql") as script:
        script.write(SCRIPT.format(is_enabled=is_enabled, rows=rows))
        script.flush()
        command: list[str | Path] = [millrace, "sql", script.name, "--cluster", env["MILLRACE_CLUSTER"]]
        subprocess.run(command, env=env, check=True, capture_output=True)
    status = subprocess.check_output([millrace, "status", "--json", "insert-into-best"], env=env)
    return float(json.loads(status)["net-time-ms"]) / 1000


def compare(name: str, seconds: Callable[[bool], float], pairs: int) -> bool:
    """Runs come in pairs, in alternating order, so that the machine's drift hits both alike."""
    seconds(True)
    runs = [{it: seconds(it) for it in (pair % 2 == 0, pair % 2 == 1)} for pair in range(pairs)]
    costs = [run[True] / run[False] - 1 for run in runs]
    low, cost, high = statistics.quantiles(costs, n=4)
    on, off = (statistics.median(run[it] for run in runs) for it in (True, False))
    print(f"{name:16} on {on:5.2f} s   off {off:5.2f} s   cost {cost:+.1%}"
          f" (quartiles {low:+.1%} and {high:+.1%})", flush=True)
    return cost < LIMIT


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("target/release"), help="the executables")
    parser.add_argument("--rows", type=int, default=20_000_000, help="in each run")
    parser.add_argument("--pairs", type=int, default=20, help="of runs; the median cost counts")
    args = parser.parse_args()
    with cluster(args.bin / "millrace") as env:
        jobs = {"windows in Rust": windows, "top-N in SQL": top_n}
        cheap = [compare(name, partial(job, args.bin, env, args.rows), args.pairs)
                 for name, job in jobs.items()]
    print("under 2%" if all(cheap) else "NOT under 2%")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
