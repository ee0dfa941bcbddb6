#!/usr/bin/env python3
"""Times keyed timers, session windows and the interval join beside their twins on Flink with RocksDB."""

import argparse
from pathlib import Path

from compiled import embedded, median, on_flink, report

JOBS = ["timers", "sessions", "interval-join"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=JOBS)
    parser.add_argument("--bin", type=Path, default=Path("target/release"), help="the executables")
    parser.add_argument("--events", type=int, default=5_000_000, help="a multiple of 40")
    parser.add_argument("--runs", type=int, default=5, help="of Millrace; the median counts")
    args = parser.parse_args()
    wrong = 0
    for job in args.jobs:
        arguments = [job, str(args.events)]
        checksums: set[str] = set()
        ours = median([embedded(args.bin / "twins", arguments) for _ in range(args.runs)], checksums)
        flink = median([on_flink("Operators", arguments)], checksums)
        line = f"{job:14} millrace {ours:5.2f} s   flink {flink:6.1f} s ({flink / ours:5.1f}x)"
        wrong += not report(line, checksums)
    return int(wrong > 0)


if __name__ == "__main__":
    raise SystemExit(main())
