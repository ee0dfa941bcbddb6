#!/usr/bin/env python3
"""Runs a job whose state comes and goes on three job managers, and checks that what they hold stays flat."""

import argparse
import contextlib
import os
import time
from pathlib import Path

from group import Group, group
from startup import megabytes

PERIODS = 6
# Compaction makes every figure a sawtooth, so peaks are compared, with this much room.
TOLERANCE = 1.15
# Figures near zero may differ by this much.
SLACK = 2

Figures = dict[str, float]


def children(pid: int) -> list[int]:
    threads = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for thread in threads for child in thread.read_text().split()]


def sizes(folder: Path) -> list[float]:
    """In megabytes. A file with several links counts once, and the job's executable not at all."""
    found = {}
    for parent, _, names in os.walk(folder):
        for name in names if Path(parent).name != "artifacts" else []:
            with contextlib.suppress(FileNotFoundError):
                file = Path(parent, name).stat()
                found[file.st_ino] = file.st_size / 1e6
    return list(found.values())


def sample(cluster: Group) -> Figures:
    roles = {"Job managers": [process.pid for process in cluster.job_managers.values()],
             "Task managers": list(cluster.task_managers),
             "Workers": [worker for pid in cluster.task_managers for worker in children(pid)]}
    figures: Figures = {}
    for role, pids in roles.items():
        figures[f"{role}: memory (MB)"] = sum(megabytes(pid, "RssAnon") for pid in pids)
        figures[f"{role}: file handles"] = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)
    for label, folder in {"Job managers' data": "jobmanagers", "Local state": "taskmanagers",
                          "Checkpoints": "checkpoints"}.items():
        files = sizes(cluster.folder / folder)
        figures[f"{label} (MB)"], figures[f"{label} (files)"] = sum(files), len(files)
    return figures


def peaks(cluster: Group, seconds: float) -> Figures:
    samples, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        # A thread may end while it is being listed.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            samples.append(sample(cluster))
        time.sleep(1)
    return {label: max(figures[label] for figures in samples) for label in samples[0]}


def is_flat(row: list[float]) -> bool:
    """The first half lets caches fill, and the second may not go past it."""
    return max(row[PERIODS // 2:]) <= TOLERANCE * max(row[:PERIODS // 2]) + SLACK


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("target/release"), help="holds the executables")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--rate", type=int, default=20_000, help="rows per second")
    args = parser.parse_args()
    ends = [args.minutes * period / PERIODS for period in range(1, PERIODS + 1)]
    with group(args.build.resolve() / "millrace") as cluster:
        for _ in range(2):
            cluster.add_task_manager()
        cluster.run("submit", args.build / "endurance", "-d", "-p", "2",
                    "-Dexecution.checkpointing.interval=1s", "--", str(args.rate), "churn")
        periods, rows, checkpoints = [], [0], [0]
        for end in ends:
            periods.append(peaks(cluster, 60 * ends[0]))
            job = cluster.get("/jobs/endurance")
            rows.append(job["rows-read"])
            checkpoints.append(job["checkpoints"]["completed"])
            print(f"{end:4.1f} min: {job['state']}, {rows[-1]:,} rows, {checkpoints[-1]} checkpoints, "
                  f"{job['restarts']} restarts, {periods[-1]['Workers: memory (MB)']:.0f} MB in workers", flush=True)
    # A job that stands still is flat too, and one that restarts sheds what it has leaked.
    has_worked = all(counts == sorted(set(counts)) for counts in (rows, checkpoints)) and not job["restarts"]
    table = {label: [period[label] for period in periods] for label in periods[0]}
    print(f"{'Peak, until minute':30}" + "".join(f"{end:9.1f}" for end in ends))
    for label, row in table.items():
        print(f"{label:30}" + "".join(f"{peak:9.1f}" for peak in row), " flat" if is_flat(row) else " GROWS")
    if not has_worked:
        print("The job has stalled or restarted, so these figures prove nothing")
    return int(not (has_worked and all(map(is_flat, table.values()))))


if __name__ == "__main__":
    raise SystemExit(main())
