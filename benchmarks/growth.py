#!/usr/bin/env python3
"""Times each family of the Rust API's operators at two sizes, and fails on growth worse than n log n."""

import argparse
import math
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

FACTOR = 10
# Ten times the state falls out of the processor's caches, which no count of steps shows. Quadratic
# work would exceed this allowance more than five times over, and n to the power of 1.5 nearly twice.
CACHE_ALLOWANCE = 1.5


def seconds(job: Path, family: str, rows: int, parallelism: int) -> float:
    """The time of the whole process, with a checkpoint every second."""
    with tempfile.TemporaryDirectory() as work:
        settings = [f"-Dexecution.checkpointing.dir={work}", "-Dexecution.checkpointing.interval=1s"]
        start = time.perf_counter()
        done = subprocess.run([job, family, str(rows), "-p", str(parallelism), *settings],
                              capture_output=True, text=True, check=False)
        elapsed = time.perf_counter() - start
    if done.returncode or not done.stdout.startswith("results="):
        raise RuntimeError(f"{family} gave no results for {rows} rows: {done.stderr}")
    return elapsed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help="all, if none is named")
    parser.add_argument("--bin", type=Path, default=Path("target/release"), help="the executables")
    parser.add_argument("--rows", type=int, default=300_000, help="the smaller size")
    parser.add_argument("--parallelism", type=int, default=2)
    parser.add_argument("--runs", type=int, default=3, help="whose median counts")
    args = parser.parse_args()
    job = args.bin / "operator-family"
    families = args.families or subprocess.check_output([job, "--list"], text=True).split()
    sizes = [args.rows, FACTOR * args.rows]
    n_log_n = FACTOR * math.log(sizes[1]) / math.log(sizes[0])
    limit = n_log_n * CACHE_ALLOWANCE

    print(f"n log n grows {n_log_n:.1f} times; more than {limit:.1f} fails")
    print(f"{'family':16} {sizes[0]:>10,} {sizes[1]:>11,} {'growth':>7} {'M rows/s':>9}")
    too_steep = []
    for family in families:
        small, large = (median(seconds(job, family, rows, args.parallelism) for _ in range(args.runs))
                        for rows in sizes)
        growth = large / small
        verdict = "  too steep" if growth > limit else "  above n log n" if growth > n_log_n else ""
        print(f"{family:16} {small:9.3f}s {large:10.3f}s {growth:7.1f} {sizes[1] / large / 1e6:9.1f}{verdict}",
              flush=True)
        if growth > limit:
            too_steep.append(family)
    return int(bool(too_steep))


if __name__ == "__main__":
    raise SystemExit(main())
