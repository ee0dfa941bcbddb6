#!/usr/bin/env python3
"""Times checkpoints behind a sink that is ten times slower than its source, on two task managers."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from compiled import cluster
from flink_cluster import flink_cluster
from loopback import wait_for

INTERVAL = {"execution.checkpointing.interval": "1s"}
TARGET_SECONDS = 2


class Checkpoints(NamedTuple):
    durations: list[float]
    """In seconds, as the engine reports them."""
    longest_wait: float
    """For the next to complete, as seen from outside. This covers one that never does."""


def watch(latest: Callable[[], tuple[int, int] | None], seconds: float) -> Checkpoints:
    """`latest` gives the last checkpoint's id and milliseconds."""
    durations: dict[int, float] = {}
    seen_at = [time.monotonic()]
    while time.monotonic() < seen_at[0] + seconds:
        if (checkpoint := latest()) and checkpoint[0] not in durations:
            durations[checkpoint[0]] = checkpoint[1] / 1000
            seen_at.append(time.monotonic())
        time.sleep(0.2)
    waits = (later - earlier for earlier, later in pairwise([*seen_at, time.monotonic()]))
    return Checkpoints(list(durations.values()), max(waits))


def on_millrace(folder: Path, rate: int, megabytes: int, seconds: float) -> Checkpoints:
    millrace = folder / "millrace"
    with cluster(millrace) as env:
        settings = [f"-D{name}={value}" for name, value in INTERVAL.items()]
        subprocess.run([millrace, "submit", folder / "endurance", "-d", "-p", "2", *settings, "--",
                        str(rate), "slow-sink", str(megabytes)], env=env, check=True, stdout=subprocess.DEVNULL)

        def latest() -> tuple[int, int] | None:
            status = json.loads(subprocess.check_output([millrace, "status", "--json", "endurance"], env=env))
            last = status["checkpoints"]["latest"]
            return (last["id"], last["duration-ms"]) if last else None

        return watch(latest, seconds)


def on_flink(rate: int, megabytes: int, seconds: float, unaligned: bool) -> Checkpoints:
    with tempfile.TemporaryDirectory() as checkpoints, flink_cluster(settings={
        **INTERVAL, "execution.checkpointing.dir": f"file://{checkpoints}", "state.backend.type": "rocksdb",
        "execution.checkpointing.incremental": True, "execution.checkpointing.unaligned.enabled": unaligned,
    }) as flink:
        flink.submit("SlowSink", [str(rate), str(megabytes)])
        wait_for("Flink's job", lambda: [job["status"] for job in flink.get("/jobs")["jobs"]] == ["RUNNING"])
        job = flink.get("/jobs")["jobs"][0]["id"]

        def latest() -> tuple[int, int] | None:
            last = flink.get(f"/jobs/{job}/checkpoints")["latest"]["completed"]
            return (last["id"], last["end_to_end_duration"]) if last else None

        return watch(latest, seconds)


def show(label: str, checkpoints: Checkpoints) -> None:
    durations, wait = checkpoints
    times = f", median {statistics.median(durations):.2f} s, longest {max(durations):.2f} s" if durations else ""
    print(f"{label:32}{len(durations)} checkpoints{times}, at most {wait:.1f} s apart", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("target/release"), help="holds the executables")
    parser.add_argument("--rate", type=int, default=100_000, help="the source's rows per second")
    parser.add_argument("--megabytes", type=int, default=100, help="of state")
    parser.add_argument("--seconds", type=float, default=30, help="for each engine")
    parser.add_argument("--no-flink", action="store_true")
    args = parser.parse_args()
    ours = on_millrace(args.build.resolve(), args.rate, args.megabytes, args.seconds)
    show("Millrace", ours)
    if not args.no_flink:
        show("Flink", on_flink(args.rate, args.megabytes, args.seconds, unaligned=False))
        show("Flink, unaligned checkpoints", on_flink(args.rate, args.megabytes, args.seconds, unaligned=True))
    return int(max(ours.durations, default=0) >= TARGET_SECONDS or ours.longest_wait > 2 * TARGET_SECONDS)


if __name__ == "__main__":
    raise SystemExit(main())
