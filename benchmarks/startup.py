#!/usr/bin/env python3
"""Starts a job manager and two task managers of Millrace and of Flink, lets them idle, and runs SQL."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from compiled import cluster, find
from flink_cluster import flink_cluster
from loopback import get_json, wait_for

SCRIPT = """
SET 'parallelism.default' = '2';
CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '10');
CREATE TABLE counts (digit INT, n BIGINT) WITH ('connector' = 'blackhole');
INSERT INTO counts SELECT MOD(n, 10), COUNT(*) FROM numbers GROUP BY MOD(n, 10);
"""


class Figures(NamedTuple):
    ready_seconds: float
    running_seconds: float
    largest_megabytes: float
    largest_private_megabytes: float
    cpu_percent: float


LABELS = ["Cluster ready (s)", "SQL job running (s)", "Idle process, resident (MB)",
          "  of which not shared (MB)", "Idle process, CPU (% of a core)"]


def megabytes(pid: int, field: str) -> float:
    return int(find(rf"{field}:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())) * 1024 / 1e6


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def idle(pids: list[int], seconds: float) -> tuple[float, float, float]:
    """The most that any one of the processes takes, once it has had as long again to settle."""
    time.sleep(seconds)
    before = [cpu_seconds(pid) for pid in pids]
    time.sleep(seconds)
    cpu = max(cpu_seconds(pid) - earlier for pid, earlier in zip(pids, before, strict=True))
    return (max(megabytes(pid, "VmRSS") for pid in pids), max(megabytes(pid, "RssAnon") for pid in pids),
            100 * cpu / seconds)


def time_until_running(submit: Callable[[], object], get: Callable[[str], Any]) -> float:
    """From starting the client until the REST API shows the job as running."""
    def is_running(job: Any) -> bool:
        # Flink says RUNNING before its tasks are deployed.
        tasks = job.get("tasks", {})
        return bool(job["state"] == "RUNNING" and tasks.get("running") == tasks.get("total"))
    start = time.perf_counter()
    submit()
    wait_for("the job to run", lambda: any(map(is_running, get("/jobs/overview")["jobs"])))
    return time.perf_counter() - start


def on_millrace(millrace: Path, script: Path, idle_seconds: float) -> Figures:
    start = time.perf_counter()
    with cluster(millrace) as env:
        ready = time.perf_counter() - start
        token = subprocess.check_output([millrace, "token"], env=env, text=True).strip()

        def get(path: str) -> Any:
            return get_json(env["MILLRACE_CLUSTER"] + path, {"Authorization": f"Bearer {token}"})

        def children(pid: int) -> list[int]:
            return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]

        resting = idle(children(children(os.getpid())[0]), idle_seconds)
        command: list[str | Path] = [millrace, "sql", "--detached", script]
        running = time_until_running(lambda: subprocess.check_output(command, env=env), get)
        return Figures(ready, running, *resting)


def on_flink(script: Path, idle_seconds: float) -> Figures:
    with flink_cluster() as flink:
        ready = time.perf_counter() - flink.started_at
        resting = idle([process.pid for process in flink.processes], idle_seconds)
        running = time_until_running(lambda: flink.submit("RunScripts", [script]), flink.get)
        return Figures(ready, running, *resting)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millrace", type=Path, default=Path("target/release/millrace"))
    parser.add_argument("--runs", type=int, default=5, help="of Millrace; the median counts")
    parser.add_argument("--flink-runs", type=int, default=2)
    parser.add_argument("--idle", type=float, default=5, help="seconds over which CPU time is taken")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder) / "job.sql"
        script.write_text(SCRIPT)
        engines = {"Millrace": [on_millrace(args.millrace, script, args.idle) for _ in range(args.runs)],
                   "Flink": [on_flink(script, args.idle) for _ in range(args.flink_runs)]}
    engines = {name: runs for name, runs in engines.items() if runs}
    print(f"{'':32}" + "".join(f"{name:>10}" for name in engines))
    for index, label in enumerate(LABELS):
        medians = [statistics.median(run[index] for run in runs) for runs in engines.values()]
        print(f"{label:32}" + "".join(f"{median:10.2f}" for median in medians))


if __name__ == "__main__":
    main()
