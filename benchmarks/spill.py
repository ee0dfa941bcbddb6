#!/usr/bin/env python3
"""Runs click-windows with far more state than memory, and compares it with a run that has room."""

import argparse
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ONE_WINDOW = ["86400", "86400"]


@dataclass
class Run:
    seconds: float
    peak_mb: int
    checksum: str


def run(job: Path, keys: int, budget_mb: int) -> Run:
    """As many events as keys, drawn from so many pages that nearly all are different."""
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryFile("w+") as output:
        budget = f"-Dtaskmanager.memory.managed.size={budget_mb}mb"
        start = time.perf_counter()
        process = subprocess.Popen([job, str(keys), str(10 * keys), *ONE_WINDOW, work, budget],
                                   stdout=output, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"{job} failed with a budget of {budget_mb} MB")
        output.seek(0)
        return Run(time.perf_counter() - start, usage.ru_maxrss // 1024, output.read().strip())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("target/release"), help="the executables")
    parser.add_argument("--keys", type=int, default=32_000_000)
    parser.add_argument("--budget-mb", type=int, default=240)
    args = parser.parse_args()
    budgets = [16_384, args.budget_mb]
    runs = [run(args.bin / "click-windows", args.keys, budget) for budget in budgets]
    for budget, done in zip(budgets, runs, strict=True):
        print(f"budget {budget:6} MB   peak {done.peak_mb:5} MB   {done.seconds:6.1f} s   {done.checksum}")
    return int(runs[0].checksum != runs[1].checksum)


if __name__ == "__main__":
    raise SystemExit(main())
