"""Three job managers on loopback, and task managers of one slot each."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from loopback import free_port, get_json, wait_for

TOKEN = "benchmark"


class Group:
    """Use it through `group`, which ends all of its processes."""

    def __init__(self, executable: Path, folder: Path, stack: contextlib.ExitStack) -> None:
        self.executable, self.folder, self.stack, self.numbers = executable, folder, stack, count()
        self.urls = [f"http://127.0.0.1:{free_port()}" for _ in range(3)]
        self.env = {**os.environ, "MILLRACE_TOKEN": TOKEN, "MILLRACE_CLUSTER": ",".join(self.urls)}
        self.job_managers = {url: self.start_job_manager(url) for url in self.urls}
        self.task_managers: dict[int, subprocess.Popen[bytes]] = {}

    def start_job_manager(self, url: str) -> subprocess.Popen[bytes]:
        address = url.removeprefix("http://")
        return self._start("jobmanager", "--listen", address, "--peers", ",".join(self.urls),
                           "--data-dir", self.folder / "jobmanagers" / address,
                           "--checkpoint-dir", self.folder / "checkpoints")

    def add_task_manager(self) -> None:
        folder = self.folder / "taskmanagers" / str(next(self.numbers))
        process = self._start("taskmanager", "--slots", "1", "--data-dir", folder)
        self.task_managers[process.pid] = process
        wait_for("a task manager to register", lambda: process.pid in self.pids().values())

    def run(self, *words: str | Path) -> None:
        subprocess.run([self.executable, *words], env=self.env, check=True, stdout=subprocess.DEVNULL)

    def get(self, path: str, url: str | None = None) -> Any:
        return get_json((url or self.urls[0]) + path, {"Authorization": f"Bearer {TOKEN}"})

    def leader(self, asked: str | None = None) -> str:
        """Only a member that leads answers this, through whichever is asked."""
        members = self.get("/overview", asked)["jobmanagers"]
        return "".join(member["url"] for member in members if member["leader"])

    def pids(self) -> dict[str, int]:
        """Of the registered task managers, by their ids."""
        return {host["id"]: host["pid"] for host in self.get("/taskmanagers")["taskmanagers"]}

    def _start(self, *words: str | Path) -> subprocess.Popen[bytes]:
        with (self.folder / "log").open("a") as log:
            process = subprocess.Popen([self.executable, *words], env=self.env, stdout=log, stderr=log)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process


@contextlib.contextmanager
def group(executable: Path) -> Iterator[Group]:
    """Gives it once it has a leader. On an error, prints the end of its log."""
    # Workers outlive their task managers by a moment, and may still write.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, contextlib.ExitStack() as stack:
        members = Group(executable, Path(folder), stack)
        try:
            wait_for("a leader", lambda: all(map(members.leader, members.urls)))
            yield members
        except Exception as error:
            error.add_note((members.folder / "log").read_text()[-4000:])
            raise
