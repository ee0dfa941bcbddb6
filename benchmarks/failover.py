#!/usr/bin/env python3
"""Times how long a job with state pauses when it loses a process or changes its slots, beside Flink."""

import argparse
import contextlib
import json
import signal
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

from flink_cluster import FlinkCluster, flink_cluster
from group import Group, group
from loopback import DIRECT, wait_for
from startup import idle

LANES = 16
JOB = "/jobs/pulse"
INTERVAL = "2 s"
PATIENCE_SECONDS = 600

STATE = "Checkpoint (MB)"
CALM = "Longest gap between rows, undisturbed (s)"
KILL = "kill -9 of a task manager: pause (s)"
ELECTION = "kill -9 of the leader: new leader (s)"
ADOPTION = "kill -9 of the leader: pause (s)"
RESTARTS = "kill -9 of the leader: restarts of the job"
RESCALE = "Rescale: pause (s)"
DRAIN = "SIGTERM of a task manager: pause (s)"
READY = "Three job managers ready (s)"
MEMORY = "Idle job manager, resident (MB)"
CPU = "Idle job manager, CPU (% of a core)"

Figures = dict[str, list[float]]


class Pulses:
    """The file in which the job notes, by lane, when it has processed a row."""

    def __init__(self, folder: str | Path) -> None:
        self.file, self.offset = Path(folder) / "pulses", 0
        self.lanes: dict[bytes, list[float]] = defaultdict(list)

    def await_flow(self) -> None:
        """Waits until rows have been processed in every lane."""
        since = time.time()

        def is_flowing() -> bool:
            self._read_on()
            return sum(times[-1] > since for times in self.lanes.values()) == LANES
        wait_for("rows in every lane", is_flowing, PATIENCE_SECONDS)

    def pause(self, disturb: Callable[..., object], *arguments: object) -> float:
        """The longest that any lane stands still during `disturb`, which returns once the job runs again."""
        self.await_flow()
        began = time.time()
        disturb(*arguments)
        self.await_flow()
        gaps = (pair for times in self.lanes.values() for pair in pairwise(sorted(times)))
        return max(later - earlier for earlier, later in gaps if later > began)

    def _read_on(self) -> None:
        with self.file.open("rb") as file:
            file.seek(self.offset)
            lines = file.read().split(b"\n")[:-1]
        for line in lines:
            lane, millis = line.split()
            self.lanes[lane].append(int(millis) / 1000)
            self.offset += len(line) + 1


def await_checkpoints(cluster: Group) -> None:
    """Waits for one that began after now, so that the job is in step with its leader."""
    before = cluster.get(JOB)["checkpoints"]["completed"]
    wait_for("checkpoints", lambda: cluster.get(JOB)["checkpoints"]["completed"] > before + 1, PATIENCE_SECONDS)


def end_task_manager(cluster: Group, how: signal.Signals) -> None:
    """Signals one that hosts the job, and waits until the job runs without it."""
    victim = cluster.get(JOB)["workers"][0]["taskmanager"]
    cluster.task_managers[cluster.pids()[victim]].send_signal(how)

    def has_moved() -> bool:
        job = cluster.get(JOB)
        return job["state"] == "RUNNING" and all(it["taskmanager"] != victim for it in job["workers"])
    wait_for("the job to run elsewhere", has_moved)


def kill_leader(cluster: Group, figures: Figures) -> None:
    former, restarts = cluster.leader(), cluster.get(JOB)["restarts"]
    survivor = next(url for url in cluster.urls if url != former)
    began = time.perf_counter()
    cluster.job_managers[former].kill()
    wait_for("a new leader", lambda: cluster.leader(survivor) not in ["", former])
    figures[ELECTION].append(time.perf_counter() - began)
    cluster.job_managers[former].wait()
    cluster.job_managers[former] = cluster.start_job_manager(former)
    wait_for("it to rejoin", lambda: cluster.leader(former))
    await_checkpoints(cluster)
    figures[RESTARTS].append(cluster.get(JOB)["restarts"] - restarts)


def on_millrace(build: Path, megabytes: int, runs: int) -> Figures:
    figures: Figures = defaultdict(list)
    began = time.perf_counter()
    with group(build / "millrace") as cluster:
        figures[READY].append(time.perf_counter() - began)
        resident, _, cpu = idle([process.pid for process in cluster.job_managers.values()], 2)
        figures[MEMORY], figures[CPU] = [resident], [cpu]

        for _ in range(3):
            cluster.add_task_manager()
        pulses = Pulses(cluster.folder)
        cluster.run("submit", build / "pulse", "-d", "-p", "2",
                    f"-Dexecution.checkpointing.interval={INTERVAL}", "--", str(megabytes), pulses.file)
        pulses.await_flow()
        await_checkpoints(cluster)
        figures[STATE].append(cluster.get(JOB)["checkpoints"]["latest"]["bytes"] / 1e6)
        figures[CALM].append(pulses.pause(await_checkpoints, cluster))
        for _ in range(runs):
            figures[ADOPTION].append(pulses.pause(kill_leader, cluster, figures))
            for label, how in {KILL: signal.SIGKILL, DRAIN: signal.SIGTERM}.items():
                figures[label].append(pulses.pause(end_task_manager, cluster, how))
                cluster.add_task_manager()
            for slots in ["3", "2"]:
                figures[RESCALE].append(pulses.pause(cluster.run, "rescale", "pulse", "-p", slots))
    return figures


@contextlib.contextmanager
def flink_job(megabytes: int, settings: dict[str, object]) -> Iterator[tuple[FlinkCluster, str, Pulses]]:
    """A running job with all its state in a checkpoint: its cluster, its REST path and its pulses."""
    with tempfile.TemporaryDirectory() as folder, flink_cluster(3, 1, {
        "state.backend.type": "rocksdb", "execution.checkpointing.incremental": "true",
        "execution.checkpointing.interval": INTERVAL, "execution.checkpointing.dir": f"file://{folder}", **settings,
    }) as flink:
        pulses = Pulses(folder)
        flink.submit("Pulse", [str(megabytes), pulses.file])
        pulses.await_flow()
        job = f"/jobs/{flink.get('/jobs')['jobs'][0]['id']}"
        before = flink.get(f"{job}/checkpoints")["counts"]["completed"]
        wait_for("checkpoints", lambda: flink.get(f"{job}/checkpoints")["counts"]["completed"] > before + 1)
        yield flink, job, pulses


def await_restore(flink: FlinkCluster, job: str) -> None:
    wait_for("a restore", lambda: flink.get(f"{job}/checkpoints")["counts"]["restored"])


def kill_on_flink(megabytes: int) -> float:
    with flink_job(megabytes, {}) as (flink, job, pulses):
        def kill() -> None:
            def hosts_the_job(process: subprocess.Popen[bytes]) -> bool:
                return "rocksdb" in Path(f"/proc/{process.pid}/maps").read_text()
            next(filter(hosts_the_job, flink.task_managers)).kill()
            await_restore(flink, job)
        return pulses.pause(kill)


def rescale_on_flink(megabytes: int) -> float:
    """With the adaptive scheduler, the only one that rescales a running job."""
    settings: dict[str, object] = {"jobmanager.scheduler": "adaptive",
                                   "jobmanager.adaptive-scheduler.executing.cooldown-after-rescaling": "0 s"}
    with flink_job(megabytes, settings) as (flink, job, pulses):
        def rescale() -> None:
            path = f"{job}/resource-requirements"
            wanted = {vertex: {"parallelism": {"lowerBound": 1, "upperBound": 3}} for vertex in flink.get(path)}
            request = urllib.request.Request(f"http://127.0.0.1:{flink.port}{path}", json.dumps(wanted).encode(),
                                             {"Content-Type": "application/json"}, method="PUT")
            DIRECT.open(request, timeout=10).close()
            await_restore(flink, job)
        return pulses.pause(rescale)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("target/release"), help="holds the executables")
    parser.add_argument("--megabytes", type=int, default=100, help="of state")
    parser.add_argument("--runs", type=int, default=3, help="of each disturbance, on Millrace")
    parser.add_argument("--no-flink", action="store_true")
    args = parser.parse_args()
    ours = on_millrace(args.build.resolve(), args.megabytes, args.runs)
    # Flink's job managers fail over only with ZooKeeper or Kubernetes.
    on_flink = {} if args.no_flink else {KILL: kill_on_flink, RESCALE: rescale_on_flink}
    print(f"{f'{args.megabytes} MB of state':44}{'median':>8}{'worst':>8}{'Flink':>8}")
    for label, runs in ours.items():
        print(f"{label:44}{statistics.median(runs):8.2f}{max(runs):8.2f}", end="", flush=True)
        print(f"{on_flink[label](args.megabytes):8.2f}" if label in on_flink else "")


if __name__ == "__main__":
    main()
