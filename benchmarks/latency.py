#!/usr/bin/env python3
"""Times events from their scheduled time to the sink, through a keyed shuffle between two processes."""

import argparse
import re
import subprocess
import tempfile
from bisect import bisect_left
from itertools import accumulate
from pathlib import Path

from compiled import cluster
from flink_cluster import flink_cluster

TARGET_MS = 5
TARGET_LEAD = 10
SHARES = {"median": 0.5, "p99": 0.99, "p99.9": 0.999, "longest": 1}


def on_millrace(folder: Path, arguments: list[str]) -> str:
    with cluster(folder / "millrace") as env:
        command: list[str | Path] = [folder / "millrace", "submit", folder / "latency", "-p", "2", "--"]
        return subprocess.check_output([*command, *arguments], env=env, text=True, stderr=subprocess.STDOUT)


def on_flink(arguments: list[str]) -> str:
    """With its defaults, which keep state on the heap."""
    with tempfile.TemporaryDirectory() as checkpoints, flink_cluster(settings={
        "execution.checkpointing.dir": f"file://{checkpoints}",
    }) as flink:
        if flink.submit("Latency", arguments).wait():
            raise RuntimeError("Flink's job has failed")
        return "".join(log.read_text() for log in flink.folder.glob("*.log"))


def report(engine: str, output: str, expected: int) -> float:
    """Prints the delays that the sinks have counted, and returns their 99th percentile in milliseconds."""
    counts = sorted((int(micros), int(events)) for micros, events in re.findall(r"micros=(\d+) events=(\d+)", output))
    totals = [0, *accumulate(events for _, events in counts)]
    if totals[-1] != expected:
        raise RuntimeError(f"{engine}'s sinks counted {totals[-1]} of {expected} events")
    delays = {name: counts[bisect_left(totals, share * expected) - 1][0] / 1000 for name, share in SHARES.items()}
    print(f"{engine:10}" + "".join(f"{name} {delay:7.2f} ms   " for name, delay in delays.items()), flush=True)
    return delays["p99"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("target/release"), help="holds the executables")
    parser.add_argument("--rate", type=int, default=100_000, help="events per second")
    parser.add_argument("--warm-up", type=int, default=15, help="seconds whose events are not counted")
    parser.add_argument("--seconds", type=int, default=20, help="that are counted")
    parser.add_argument("--no-flink", action="store_true")
    args = parser.parse_args()

    arguments, expected = [str(args.rate), str(args.warm_up), str(args.seconds)], args.rate * args.seconds
    ours = report("Millrace", on_millrace(args.build.resolve(), arguments), expected)
    if args.no_flink:
        return int(ours > TARGET_MS)
    lead = report("Flink", on_flink(arguments), expected) / ours
    print(f"Millrace's p99 is {lead:.1f} times lower")
    return int(ours > TARGET_MS or lead < TARGET_LEAD)


if __name__ == "__main__":
    raise SystemExit(main())
