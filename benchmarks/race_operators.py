#!/usr/bin/env python3
"""Times compiled jobs of several shapes beside their twins on Flink with RocksDB."""

import argparse
from pathlib import Path

from compiled import embedded, median, on_flink, report

# Each job with its events, a multiple of 40.
JOBS = ["timers 2000000", "timers 1000", "sessions 2000000", "interval-join 2000000", "hot-key 2000000",
        "distinct-keys 2000000", "long-keys 2000000", "count-windows 1000000", "medians 2000000"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=JOBS, help="'JOB EVENTS'")
    parser.add_argument("--bin", type=Path, default=Path("target/release"), help="the executables")
    parser.add_argument("--runs", type=int, default=5, help="of Millrace; the median counts")
    args = parser.parse_args()
    wrong = 0
    for job in args.jobs:
        arguments = job.split()
        checksums: set[str] = set()
        ours = median([embedded(args.bin / "twins", arguments) for _ in range(args.runs)], checksums)
        flink = median([on_flink("Operators", arguments)], checksums)
        line = f"{job:22} millrace {ours:6.3f} s   flink {flink:6.2f} s ({flink / ours:5.1f}x)"
        wrong += not report(line, checksums)
    return int(wrong > 0)


if __name__ == "__main__":
    raise SystemExit(main())
