"""What can go wrong. Each fault strikes, yields the name of its victim, and is then undone."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random

from cluster import PATIENCE_SECONDS, Cluster
from jobs import Job
from machines import Disk, Host, dropped


@dataclass
class Scene:
    cluster: Cluster
    jobs: list[Job]
    random: Random
    afterwards: list[Callable[[], object]]
    """To do once all faults are undone and all servers are back."""

    def job_manager(self) -> Host:
        """More often than not, the one that led before the fault."""
        return self.random.choice([self.cluster.leader, *self.cluster.job_managers])

    def task_manager(self) -> Host:
        return self.random.choice(self.cluster.task_managers)

    def worker(self) -> list[int]:
        """One, or none if an earlier fault has ended them all."""
        workers = [pid for host in self.cluster.task_managers for pid in host.workers()]
        return workers[int(self.random.random() * len(workers)):][:1]


Fault = Callable[[Scene], Iterator[str]]
FAULTS: list[Fault] = []


def fault(function: Fault) -> Fault:
    FAULTS.append(function)
    return function


def send(pids: Sequence[int], number: signal.Signals) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def killed(*hosts: Host, erased: bool = False) -> Iterator[str]:
    for host in hosts:
        host.kill()
        if erased:
            host.disk.erase()
    yield " ".join(host.name for host in hosts)


def frozen(pids: Sequence[int], victim: str) -> Iterator[str]:
    send(pids, signal.SIGSTOP)
    yield victim
    send(pids, signal.SIGCONT)


def separated(scene: Scene, *island: Host) -> Iterator[str]:
    outward = [(near, far) for near in island for far in scene.cluster.hosts if far not in island]
    with dropped(outward + [(far, near) for near, far in outward]):
        yield " ".join(host.name for host in island)


def filled(scene: Scene, disk: Disk) -> Iterator[str]:
    with disk.full(takes_names=scene.random.random() < 0.5):
        yield disk.path.name


@fault
def kill_leader(scene: Scene) -> Iterator[str]:
    return killed(scene.cluster.leader)


@fault
def kill_two_job_managers(scene: Scene) -> Iterator[str]:
    return killed(*scene.random.sample(scene.cluster.job_managers, 2))


@fault
def kill_and_erase_job_manager(scene: Scene) -> Iterator[str]:
    return killed(scene.job_manager(), erased=True)


@fault
def kill_task_manager(scene: Scene) -> Iterator[str]:
    return killed(scene.task_manager())


@fault
def kill_and_erase_task_manager(scene: Scene) -> Iterator[str]:
    return killed(scene.task_manager(), erased=True)


@fault
def erase_running_task_manager(scene: Scene) -> Iterator[str]:
    host = scene.task_manager()
    host.disk.erase()
    yield host.name


@fault
def kill_everything(scene: Scene) -> Iterator[str]:
    return killed(*scene.cluster.hosts)


@fault
def kill_worker(scene: Scene) -> Iterator[str]:
    send(scene.worker(), signal.SIGKILL)
    yield ""


@fault
def terminate_task_manager(scene: Scene) -> Iterator[str]:
    host = scene.task_manager()
    host.may_exit = True
    send(host.server(), signal.SIGTERM)
    yield host.name


@fault
def freeze_job_manager(scene: Scene) -> Iterator[str]:
    host = scene.job_manager()
    return frozen(host.server(), host.name)


@fault
def freeze_task_manager_alone(scene: Scene) -> Iterator[str]:
    host = scene.task_manager()
    return frozen(host.server(), host.name)


@fault
def freeze_task_manager_and_workers(scene: Scene) -> Iterator[str]:
    host = scene.task_manager()
    return frozen(host.server() + host.workers(), host.name)


@fault
def freeze_worker(scene: Scene) -> Iterator[str]:
    return frozen(scene.worker(), "")


@fault
def cut_off_job_manager(scene: Scene) -> Iterator[str]:
    return separated(scene, scene.job_manager())


@fault
def cut_off_task_manager(scene: Scene) -> Iterator[str]:
    return separated(scene, scene.task_manager())


@fault
def cut_off_leader_with_task_manager(scene: Scene) -> Iterator[str]:
    return separated(scene, scene.cluster.leader, scene.task_manager())


@fault
def cut_routes_one_way(scene: Scene) -> Iterator[str]:
    hosts = scene.cluster.hosts
    routes = scene.random.sample([(a, b) for a in hosts for b in hosts if a is not b], 5)
    with dropped(routes):
        yield " ".join(f"{a.name}>{b.name}" for a, b in routes)


@fault
def fill_job_manager_disk(scene: Scene) -> Iterator[str]:
    host = scene.job_manager()
    host.may_exit = True
    host.release_reserved_space()
    return filled(scene, host.disk)


@fault
def fill_task_manager_disk(scene: Scene) -> Iterator[str]:
    return filled(scene, scene.task_manager().disk)


@fault
def fill_checkpoint_disk(scene: Scene) -> Iterator[str]:
    return filled(scene, scene.cluster.checkpoints)


@fault
def fill_output_disk(scene: Scene) -> Iterator[str]:
    return filled(scene, scene.cluster.output)


def rescaled(scene: Scene, job: Job) -> Iterator[str]:
    job.parallelism = scene.random.choice([slots for slots in (1, 2, 3) if slots != job.parallelism])
    words = ["rescale", job.id, "-p", str(job.parallelism)]
    client = scene.cluster.start(*words)

    def insist() -> None:
        """Another fault may have taken the slots that the first request needed."""
        client.communicate(timeout=PATIENCE_SECONDS)
        if client.returncode:
            scene.cluster.run(*words)

    scene.afterwards.append(insist)
    yield f"to {job.parallelism}"


@fault
def rescale_compiled_job(scene: Scene) -> Iterator[str]:
    return rescaled(scene, scene.jobs[0])


@fault
def rescale_join(scene: Scene) -> Iterator[str]:
    return rescaled(scene, scene.jobs[1])
