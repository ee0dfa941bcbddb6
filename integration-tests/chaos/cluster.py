"""Three job managers and three task managers, each on a host of its own."""

import contextlib
import json
import os
import subprocess
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

from machines import Disk, Host

PORT = 8081
TOKEN = "chaos"
SLOTS = 2
HEARTBEAT_TIMEOUT = "1s"
PATIENCE_SECONDS = 180


def wait_for(what: str, condition: Callable[[], object], patience: float = PATIENCE_SECONDS) -> None:
    """Polls. A server that does not answer counts as a condition that does not hold."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if condition():
                return
        time.sleep(0.05)
    raise AssertionError(f"gave up waiting for {what}")


def fetch(host: Host, path: str) -> bytes:
    request = urllib.request.Request(f"http://{host.address}:{PORT}{path}",
                                     headers={"Authorization": f"Bearer {TOKEN}"})
    with urllib.request.urlopen(request, timeout=10) as answer:
        return bytes(answer.read())


class Cluster:
    def __init__(self, millrace: Path, folder: Path) -> None:
        self.millrace, self.folder = millrace, folder
        self.checkpoints, self.output = Disk(folder / "checkpoints"), Disk(folder / "output")
        self.job_managers = [Host(folder, f"jobmanager-{n}", n) for n in (1, 2, 3)]
        self.task_managers = [Host(folder, f"taskmanager-{n}", 10 + n) for n in (1, 2, 3)]
        self.hosts = self.job_managers + self.task_managers
        self.leader = self.job_managers[0]
        peers = ",".join(f"{host.address}:{PORT}" for host in self.job_managers)
        os.environ.update(MILLRACE_TOKEN=TOKEN, MILLRACE_CLUSTER=peers)
        for host in self.job_managers:
            host.command = [millrace, "jobmanager", "--listen", f"{host.address}:{PORT}", "--peers", peers,
                            "--data-dir", host.disk.path, "--checkpoint-dir", self.checkpoints.path,
                            "--heartbeat-timeout", HEARTBEAT_TIMEOUT]
        for host in self.task_managers:
            host.command = [millrace, "taskmanager", "--slots", str(SLOTS), "--data-dir", host.disk.path,
                            "--health-listen", f"{host.address}:{PORT}"]

    def mend(self) -> None:
        """Starts every server that is down, waits until all are ready, and finds the leader."""
        def are_ready() -> bool:
            for host in self.hosts:
                host.revive()
            for host in self.hosts:
                fetch(host, "/readyz")
            leaders = [member["url"] for member in self.get("/overview")["jobmanagers"] if member["leader"]]
            found = [host for host in self.job_managers if f"http://{host.address}:{PORT}" in leaders]
            self.leader = found[0] if found else self.leader
            return bool(found)
        wait_for("all six servers to be ready", are_ready)

    def get(self, path: str) -> Any:
        return json.loads(fetch(self.leader, path))

    def start(self, *words: str | Path) -> subprocess.Popen[str]:
        return subprocess.Popen([self.millrace, *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def run(self, *words: str | Path) -> str:
        client = self.start(*words)
        printed, complaint = client.communicate(timeout=5 * PATIENCE_SECONDS)
        assert client.returncode == 0, f"`millrace {words[0]}` failed: {complaint}"
        return printed.strip()
