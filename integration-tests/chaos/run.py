#!/usr/bin/env python3
"""Runs two jobs on a cluster under faults, and compares their output with that of runs without."""

import argparse
import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from random import Random, randrange
from typing import Any

from cluster import PATIENCE_SECONDS, Cluster, wait_for
from faults import FAULTS, Fault, Scene
from jobs import UNLIMITED, Compiled, Job, Join
from machines import isolate

# Longer than the managers' timeouts, so that some faults are noticed and others pass first.
LONGEST_FAULT_SECONDS = 2.5
SHARE_WITH_SECOND_FAULT = 1 / 3
# Several times what a fault takes, so that the jobs outlast the last one.
INPUT_SECONDS_PER_FAULT = 12


def schedule(kinds: list[Fault], random: Random) -> Iterator[list[Fault]]:
    """Every kind in turn, shuffled. Some are joined by another, which strikes during the recovery."""
    while True:
        for first in random.sample(kinds, len(kinds)):
            others = [other for other in kinds if other is not first]
            is_joined = others and random.random() < SHARE_WITH_SECOND_FAULT
            yield [first, random.choice(others)] if is_joined else [first]


def inflict(faults: list[Fault], scene: Scene) -> None:
    with contextlib.ExitStack() as active:
        for fault in faults:
            victim = active.enter_context(contextlib.contextmanager(fault)(scene))
            print(f" {fault.__name__.replace('_', ' ')} {victim}".rstrip(), end=";", flush=True)
            time.sleep(scene.random.uniform(0, LONGEST_FAULT_SECONDS) if fault is faults[-1]
                       else scene.random.expovariate(2))
    scene.cluster.mend()
    for step in scene.afterwards:
        step()


def await_state(cluster: Cluster, job: Job, state: str, patience: float = PATIENCE_SECONDS) -> Any:
    """The job's status, once it is in that state with the slots that it was last given."""
    status: Any = None

    def has_arrived() -> bool:
        nonlocal status
        status = cluster.get(f"/jobs/{job.id}")
        assert status["state"] == state or status["end-time"] == -1, f"{job.name} is {status['state']}"
        return bool(status["state"] == state and status["parallelism"] == job.parallelism)

    wait_for(f"{job.name} to be {state}", has_arrived, patience)
    return status


def await_progress(cluster: Cluster, job: Job, since: float) -> None:
    wait_for(f"{job.name} to commit new rows",
             lambda: await_state(cluster, job, "RUNNING") and job.has_committed_since(since))


def torment(cluster: Cluster, jobs: list[Job], rounds: list[list[Fault]], random: Random) -> None:
    began, elections = time.time(), 0
    for number, faults in enumerate(rounds, 1):
        struck, leader = time.time(), cluster.leader
        print(f"{number:4} {time.strftime('%T', time.gmtime(struck))}", end="")
        inflict(faults, Scene(cluster, jobs, Random(random.random()), []))
        mended = time.time()
        for job in jobs:
            await_progress(cluster, job, mended)
        print(f" new output after {time.time() - struck:.1f} s", flush=True)
        elections += cluster.leader is not leader
    print(f"{len(rounds)} faults and {sum(map(len, rounds)) - len(rounds)} more during them in "
          f"{time.time() - began:.0f} s, {elections} new leaders")


def finish(cluster: Cluster, job: Job) -> None:
    """Takes the job, which must still be running, through the rest of its input at full speed."""
    status = await_state(cluster, job, "RUNNING")
    rows = sum(content.count(b"\n") for content in job.seen.values())
    print(f"{job.name}: still running, after {status['restarts']} restarts, {status['moves']} moves, "
          f"{status['checkpoints']['completed']} checkpoints and {rows:,} rows in {job.sinks[0]}", flush=True)
    cluster.run("stop", job.id)
    savepoint = await_state(cluster, job, "FINISHED")["savepoint"]
    cluster.run(*job.submission(UNLIMITED, ["--from-savepoint", savepoint]))


def run(cluster: Cluster, jobs: list[Job], rounds: list[list[Fault]], random: Random) -> None:
    for job in jobs:
        assert job.start_without_faults().wait() == 0, f"{job.name} fails even without faults"
    cluster.mend()
    for job in jobs:
        job.id = cluster.run(*job.submission(job.rate, ["--detached"]))
        await_progress(cluster, job, 0)
    torment(cluster, jobs, rounds, random)
    for job in jobs:
        finish(cluster, job)
        print(f"{job.name}: the same rows as without faults: {job.verify()}", flush=True)
    wait_for("every worker to exit", lambda: not any(host.workers() for host in cluster.task_managers))
    for host in cluster.hosts:
        assert "panicked at" not in host.log.read_text(), f"{host.name} has panicked"


def keep_evidence(cluster: Cluster, jobs: list[Job]) -> None:
    """The disks vanish with this process."""
    for job in jobs:
        for verb in ["status", "logs"]:
            with contextlib.suppress(subprocess.TimeoutExpired):
                said = cluster.start(verb, job.id).communicate(timeout=10)
                (cluster.folder / f"{job.name}.{verb}").write_text("".join(said))
    for disk in [cluster.checkpoints, cluster.output]:
        with contextlib.suppress(shutil.Error):
            shutil.copytree(disk.path, cluster.folder / "kept" / disk.path.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("target/release"), help="holds the executables")
    parser.add_argument("--faults", type=int, default=len(FAULTS), help="by default, each kind once")
    parser.add_argument("--only", default="", metavar="PATTERN", help="for the names of faults, as `fill|kill_worker`")
    parser.add_argument("--seed", type=int, default=randrange(1_000_000))
    parser.add_argument("--if-possible", action="store_true", help="succeed where namespaces are refused")
    args = parser.parse_args()
    kinds, random = [kind for kind in FAULTS if re.search(args.only, kind.__name__)], Random(args.seed)
    if not kinds:
        parser.error(f"--only fits none of {', '.join(kind.__name__ for kind in FAULTS)}")
    if not isolate():
        print("NOT RUN: chaos needs a Linux user namespace, which this system refuses. See docs/testing.md.")
        sys.exit(not args.if_possible)
    build, folder = args.build.resolve(), Path(tempfile.mkdtemp(prefix="millrace-chaos-"))
    print(f"Seed {args.seed}. If the run fails, its logs stay in {folder}", flush=True)
    path = os.environ["PATH"]
    os.environ.clear()
    os.environ.update(PATH=path, HOME=str(folder / "home"))
    os.chdir(folder)
    seconds = 60 + INPUT_SECONDS_PER_FAULT * args.faults
    cluster = Cluster(build / "millrace", folder)
    jobs: list[Job] = [Compiled(build, folder, seconds), Join(build, folder, seconds)]
    try:
        run(cluster, jobs, list(islice(schedule(kinds, random), args.faults)), random)
    except AssertionError as failure:
        print(f"\nFAILED: {failure}", flush=True)
        keep_evidence(cluster, jobs)
        sys.exit(1)
    for host in cluster.hosts:
        host.kill()
    subprocess.run(["umount", "--lazy", *filter(is_mounted, folder.iterdir())], check=True)
    shutil.rmtree(folder)


def is_mounted(path: Path) -> bool:
    return path.stat().st_dev != path.parent.stat().st_dev


if __name__ == "__main__":
    main()
