#!/usr/bin/env python3
"""Times how long a job with state pauses when it loses a process or changes its slots, beside Flink."""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import count, pairwise
from pathlib import Path
from typing import Any

from flink_cluster import FlinkCluster, flink_cluster, free_port, get_json, wait_for
from startup import idle

LANES = 16
TOKEN = "benchmark"
INTERVAL = "2 s"

CALM = "Longest gap between rows, undisturbed (s)"
KILL = "kill -9 of a task manager: pause (s)"
ELECTION = "kill -9 of the leader: new leader (s)"
ADOPTION = "kill -9 of the leader: pause (s)"
RESCALE = "Rescale: pause (s)"
DRAIN = "SIGTERM of a task manager: pause (s)"
READY = "Three job managers ready (s)"
MEMORY = "Idle job manager, resident (MB)"
CPU = "Idle job manager, CPU (% of a core)"

Figures = dict[str, list[float]]


def pulses(file: Path) -> dict[str, list[float]]:
    """By lane, the times at which its rows were processed."""
    lanes = defaultdict(list)
    for line in file.read_text().split("\n")[:-1]:
        lane, millis = line.split()
        lanes[lane].append(int(millis) / 1000)
    return lanes


def await_flow(file: Path) -> None:
    """Waits until rows have been processed in every lane."""
    since = time.time()
    wait_for("rows in every lane", lambda: sum(at[-1] > since for at in pulses(file).values()) == LANES)


def pause(file: Path, disturb: Callable[[], object]) -> float:
    """The longest that any lane stands still during `disturb`, which returns once the job runs again."""
    await_flow(file)
    began = time.time()
    disturb()
    await_flow(file)
    gaps = (pair for times in pulses(file).values() for pair in pairwise(sorted(times)))
    return max(later - earlier for earlier, later in gaps if later > began)


class Millrace:
    """Three job managers, and task managers of one slot each."""

    def __init__(self, executable: Path, folder: Path, stack: contextlib.ExitStack) -> None:
        self.executable, self.folder, self.stack, self.numbers = executable, folder, stack, count()
        self.urls = [f"http://127.0.0.1:{free_port()}" for _ in range(3)]
        self.env = {**os.environ, "MILLRACE_TOKEN": TOKEN, "MILLRACE_CLUSTER": ",".join(self.urls)}
        self.job_managers = {url: self.start_job_manager(url) for url in self.urls}
        self.task_managers: dict[int, subprocess.Popen[bytes]] = {}

    def start_job_manager(self, url: str) -> subprocess.Popen[bytes]:
        address = url.removeprefix("http://")
        return self._start("jobmanager", "--listen", address, "--peers", ",".join(self.urls),
                           "--data-dir", self.folder / address, "--checkpoint-dir", self.folder / "checkpoints")

    def add_task_manager(self) -> None:
        process = self._start("taskmanager", "--slots", "1", "--data-dir", self.folder / str(next(self.numbers)))
        self.task_managers[process.pid] = process
        wait_for("it to register", lambda: process.pid in self._hosts().values())

    def run(self, *words: str | Path) -> None:
        subprocess.run([self.executable, *words], env=self.env, check=True, stdout=subprocess.DEVNULL)

    def get(self, path: str, url: str | None = None) -> Any:
        return get_json((url or self.urls[0]) + path, {"Authorization": f"Bearer {TOKEN}"})

    def leader(self, asked: str | None = None) -> str:
        return str(next(it["url"] for it in self.get("/overview", asked)["jobmanagers"] if it["leader"]))

    def await_checkpoints(self) -> None:
        before = self.get("/jobs/pulse")["checkpoints"]["completed"]
        wait_for("checkpoints", lambda: self.get("/jobs/pulse")["checkpoints"]["completed"] > before + 1)

    def end_task_manager(self, how: signal.Signals) -> None:
        """Signals one that hosts the job, and waits until the job runs without it."""
        victim = self.get("/jobs/pulse")["workers"][0]["taskmanager"]
        self.task_managers[self._hosts()[victim]].send_signal(how)

        def has_moved() -> bool:
            job = self.get("/jobs/pulse")
            return job["state"] == "RUNNING" and all(it["taskmanager"] != victim for it in job["workers"])
        wait_for("the job to run elsewhere", has_moved)

    def _hosts(self) -> dict[str, int]:
        return {host["id"]: host["pid"] for host in self.get("/taskmanagers")["taskmanagers"]}

    def _start(self, *words: str | Path) -> subprocess.Popen[bytes]:
        process = subprocess.Popen([self.executable, *words], env=self.env, stdout=subprocess.DEVNULL,
                                   stderr=subprocess.DEVNULL)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process


def kill_leader(cluster: Millrace, figures: Figures) -> None:
    former = cluster.leader()
    survivor = next(url for url in cluster.urls if url != former)
    began = time.perf_counter()
    cluster.job_managers[former].kill()
    wait_for("a new leader", lambda: cluster.leader(survivor) != former)
    figures[ELECTION].append(time.perf_counter() - began)
    cluster.job_managers[former].wait()
    cluster.job_managers[former] = cluster.start_job_manager(former)
    wait_for("it to rejoin", lambda: cluster.leader(former))
    cluster.await_checkpoints()


def on_millrace(target: Path, megabytes: int, runs: int) -> Figures:
    figures: Figures = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        began, file = time.perf_counter(), Path(folder) / "pulses"
        cluster = Millrace(target / "millrace", Path(folder), stack)
        wait_for("a leader", lambda: all(map(cluster.leader, cluster.urls)))
        figures[READY].append(time.perf_counter() - began)
        resident, _, cpu = idle([process.pid for process in cluster.job_managers.values()], 2)
        figures[MEMORY], figures[CPU] = [resident], [cpu]

        for _ in range(3):
            cluster.add_task_manager()
        cluster.run("submit", target / "pulse", "-d", "-p", "2",
                    f"-Dexecution.checkpointing.interval={INTERVAL}", "--", str(megabytes), file)
        await_flow(file)
        cluster.await_checkpoints()
        figures[CALM].append(pause(file, cluster.await_checkpoints))
        for _ in range(runs):
            figures[ADOPTION].append(pause(file, lambda: kill_leader(cluster, figures)))
            figures[KILL].append(pause(file, lambda: cluster.end_task_manager(signal.SIGKILL)))
            cluster.add_task_manager()
            figures[DRAIN].append(pause(file, lambda: cluster.end_task_manager(signal.SIGTERM)))
            cluster.add_task_manager()
            figures[RESCALE].append(pause(file, lambda: cluster.run("rescale", "pulse", "-p", "3")))
            figures[RESCALE].append(pause(file, lambda: cluster.run("rescale", "pulse", "-p", "2")))
    return figures


@contextlib.contextmanager
def flink_job(megabytes: int, settings: dict[str, object]) -> Iterator[tuple[FlinkCluster, str, Path]]:
    """A running job with all its state in a checkpoint: its cluster, its REST path and its pulses."""
    with tempfile.TemporaryDirectory() as folder, flink_cluster(3, 1, {
        "state.backend.type": "rocksdb", "execution.checkpointing.incremental": "true",
        "execution.checkpointing.interval": INTERVAL, "execution.checkpointing.dir": f"file://{folder}", **settings,
    }) as flink:
        file = Path(folder) / "pulses"
        flink.submit("Pulse", [str(megabytes), file])
        await_flow(file)
        job = f"/jobs/{flink.get('/jobs')['jobs'][0]['id']}"
        before = flink.get(f"{job}/checkpoints")["counts"]["completed"]
        wait_for("checkpoints", lambda: flink.get(f"{job}/checkpoints")["counts"]["completed"] > before + 1)
        yield flink, job, file


def await_restore(flink: FlinkCluster, job: str) -> None:
    wait_for("a restore", lambda: flink.get(f"{job}/checkpoints")["counts"]["restored"])


def kill_on_flink(megabytes: int) -> float:
    with flink_job(megabytes, {}) as (flink, job, file):
        def kill() -> None:
            def hosts_the_job(process: subprocess.Popen[bytes]) -> bool:
                return "rocksdb" in Path(f"/proc/{process.pid}/maps").read_text()
            next(filter(hosts_the_job, flink.task_managers)).kill()
            await_restore(flink, job)
        return pause(file, kill)


def rescale_on_flink(megabytes: int) -> float:
    """With the adaptive scheduler, the only one that rescales a running job."""
    settings: dict[str, object] = {"jobmanager.scheduler": "adaptive",
                                   "jobmanager.adaptive-scheduler.executing.cooldown-after-rescaling": "0 s"}
    with flink_job(megabytes, settings) as (flink, job, file):
        def rescale() -> None:
            path = f"{job}/resource-requirements"
            wanted = {vertex: {"parallelism": {"lowerBound": 1, "upperBound": 3}} for vertex in flink.get(path)}
            request = urllib.request.Request(f"http://127.0.0.1:{flink.port}{path}", json.dumps(wanted).encode(),
                                             {"Content-Type": "application/json"}, method="PUT")
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=10).close()
            await_restore(flink, job)
        return pause(file, rescale)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", type=Path, default=Path("target/release"))
    parser.add_argument("--megabytes", type=int, default=100, help="of state")
    parser.add_argument("--runs", type=int, default=3, help="of each disturbance, on Millrace")
    parser.add_argument("--no-flink", action="store_true")
    args = parser.parse_args()
    ours = on_millrace(args.target.resolve(), args.megabytes, args.runs)
    # Flink's job managers fail over only with ZooKeeper or Kubernetes.
    theirs = {} if args.no_flink else {KILL: kill_on_flink(args.megabytes), RESCALE: rescale_on_flink(args.megabytes)}
    print(f"{f'{args.megabytes} MB of state':44}{'median':>8}{'worst':>8}{'Flink':>8}")
    for label, runs in ours.items():
        flink = f"{theirs[label]:8.2f}" if label in theirs else ""
        print(f"{label:44}{statistics.median(runs):8.2f}{max(runs):8.2f}{flink}")


if __name__ == "__main__":
    main()
