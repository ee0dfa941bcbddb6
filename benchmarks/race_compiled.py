#!/usr/bin/env python3
"""Times click-windows beside the same job on Flink, and embedded beside a two-worker cluster."""

import argparse
import statistics
from pathlib import Path

from compiled import cluster, embedded, median, on_flink, report, submitted

# Events, keys, window seconds, slide seconds.
WORKLOADS = ["20000000 1000 10 10", "20000000 1000000 10 10", "10000000 100000 60 10"]
# For each of Flink's state backends, the least lead in geometric mean.
TARGETS = {"rocksdb": 40, "hashmap": 6}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help="'EVENTS KEYS WINDOW SLIDE'")
    parser.add_argument("--bin", type=Path, default=Path("target/release"), help="the executables")
    parser.add_argument("--backends", nargs="*", default=list(TARGETS), choices=list(TARGETS))
    parser.add_argument("--runs", type=int, default=5, help="of Millrace; the median counts")
    args = parser.parse_args()
    millrace, job = args.bin / "millrace", args.bin / "click-windows"
    has_failed = False
    ratios: dict[str, list[float]] = {backend: [] for backend in args.backends}
    for workload in (text.split() for text in args.workloads):
        checksums: set[str] = set()
        ours = median([embedded(job, workload) for _ in range(args.runs)], checksums)
        with cluster(millrace) as env:
            remote = median([submitted(millrace, env, job, workload) for _ in range(args.runs)], checksums)
        line = f"{' '.join(workload):24} embedded {ours:5.2f} s   cluster {remote:5.2f} s"
        line += f" ({remote / ours:.2f})"
        for backend in args.backends:
            flink = median([on_flink("ClickWindows", [*workload, backend])], checksums)
            line += f"   {backend} {flink:6.1f} s ({flink / ours:5.1f}x)"
            ratios[backend].append(flink / ours)
        has_failed |= not report(line, checksums)
    for backend, each in ratios.items():
        mean = statistics.geometric_mean(each)
        print(f"{backend}: geometric mean {mean:.1f}x")
        has_failed |= mean < TARGETS[backend]
    return int(has_failed)


if __name__ == "__main__":
    raise SystemExit(main())
