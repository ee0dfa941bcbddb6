#!/usr/bin/env python3
"""Runs a job whose state comes and goes on a cluster, and checks that what it holds stays flat."""

import argparse
import contextlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from compiled import cluster
from startup import megabytes

LABELS = ["Memory (MB)", "File handles", "Local disk (MB)", "Checkpoints (MB)", "Checkpoint files"]
PERIODS = 6
# Compaction makes every figure a sawtooth, so peaks are compared, with this much room.
TOLERANCE = 1.25


def descendants(pid: int) -> list[int]:
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for task in tasks for child in task.read_text().split()]
    return children + [further for child in children for further in descendants(child)]


def sizes(folder: Path) -> list[float]:
    """In megabytes. A file with several links counts once."""
    found = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                file = Path(parent, name).stat()
                found[file.st_ino] = file.st_size / 1e6
    return list(found.values())


def sample(local: Path, checkpoints: Path) -> list[float]:
    pids, stored = descendants(os.getpid()), sizes(checkpoints)
    return [sum(megabytes(pid, "RssAnon") for pid in pids), sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids),
            sum(sizes(local)), sum(stored), len(stored)]


def peaks(local: Path, checkpoints: Path, seconds: float) -> list[float]:
    samples, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        # A thread may end while it is being listed.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            samples.append(sample(local, checkpoints))
        time.sleep(1)
    return [max(column) for column in zip(*samples, strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("target/release"), help="holds the executables")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--rate", type=int, default=20_000, help="rows per second")
    args = parser.parse_args()
    millrace, job = (args.build.resolve() / name for name in ["millrace", "endurance"])
    with tempfile.TemporaryDirectory() as checkpoints, cluster(millrace) as env:
        settings = [f"-Dexecution.checkpointing.dir={checkpoints}", "-Dexecution.checkpointing.interval=1s"]
        subprocess.run([millrace, "submit", job, "-d", "-p", "2", *settings, "--", str(args.rate), "churn"],
                       env=env, check=True, stdout=subprocess.DEVNULL)
        print(f"{'Peak until':12}" + "".join(f"{label:>18}" for label in LABELS))
        periods = []
        for period in range(1, PERIODS + 1):
            periods.append(peaks(Path(env["XDG_DATA_HOME"]), Path(checkpoints), 60 * args.minutes / PERIODS))
            figures = "".join(f"{peak:18.1f}" for peak in periods[-1])
            print(f"{args.minutes * period / PERIODS:8.1f} min{figures}", flush=True)
        status = json.loads(subprocess.check_output([millrace, "status", "--json", job.name], env=env))
    print(f"{status['state']}, {status['checkpoints']['completed']} checkpoints, {status['restarts']} restarts")
    grown = [label for label, *row in zip(LABELS, *periods, strict=True) if row[-1] > TOLERANCE * max(row[:3])]
    print(f"Growing: {', '.join(grown)}" if grown else "Flat")
    return int(bool(grown) or status["state"] != "RUNNING" or status["restarts"] > 0)


if __name__ == "__main__":
    raise SystemExit(main())
