"""The chart, installed with a compiled job and a SQL job."""

import base64
import contextlib
import json
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import images
from namespace import PATIENCE_SECONDS, ROOT, Cluster, eventually, run

CHART = ROOT / "deploy/helm/millrace"
TASK_MANAGERS = "deployment/millrace-taskmanager"
ROWS = 200_000
SCRIPT = """
CREATE TABLE numbers (n INT) WITH (
  'connector' = 'datagen', 'rows-per-second' = '5',
  'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '1000000');
CREATE TABLE copies (n INT) WITH ('connector' = 'filesystem', 'path' = '/shared/numbers', 'format' = 'json');
INSERT INTO copies SELECT n FROM numbers;
"""


def payments(rows_per_second: int, output: str | Path) -> list[str]:
    """The arguments of `test-job`."""
    return ["payments", str(ROWS), str(rows_per_second), "--output", str(output)]


@dataclass
class Release:
    cluster: Cluster
    storage_class: str

    def values(self, rows_per_second: int) -> dict[str, Any]:
        """For one node. Of each task manager's two slots, the SQL job takes one in all."""
        small = {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "1Gi"}}
        settings = {"execution.checkpointing.interval": "2 s"}
        return {
            "image": {"repository": images.REPOSITORY, "tag": images.TAG, "pullPolicy": "Never"},
            "checkpoints": {"volume": {"storageClass": self.storage_class, "accessMode": "ReadWriteOnce"}},
            "jobManager": {"resources": small},
            "taskManager": {"slots": 2, "resources": small},
            "jobs": {
                "numbers": {"sql": SCRIPT, "settings": settings},
                "payments": {"image": images.JOB_IMAGE, "executable": "/jobs/test-job", "settings": settings,
                             "args": payments(rows_per_second, "/shared/payments"),
                             "parallelism": 1, "maxParallelism": 16},
            },
        }

    def deploy(self, values: dict[str, Any]) -> None:
        self.cluster.helm("upgrade", "--install", "millrace", CHART, "--values=-",
                          f"--timeout={PATIENCE_SECONDS}s", stdin=json.dumps(values))

    def wait_for_pods(self) -> None:
        for workload in ("statefulset/millrace-jobmanager", TASK_MANAGERS):
            self.cluster.kubectl("rollout", "status", workload, f"--timeout={PATIENCE_SECONDS}s")

    def in_pod(self, *command: str) -> str:
        return self.cluster.kubectl("exec", "statefulset/millrace-jobmanager", "--", *command)

    def jobs(self, name: str) -> list[Any]:
        """Oldest first."""
        listed = json.loads(eventually("the list of jobs", lambda: self.in_pod("millrace", "list", "--json")))
        return [job for job in listed["jobs"] if job["name"] == name]

    def job_when(self, name: str, what: str, condition: Callable[[Any], bool]) -> Any:
        def probe() -> Any:
            job = json.loads(self.in_pod("millrace", "status", "--json", name))
            assert condition(job) or job["end-time"] == -1, f"`{name}` ended before {what}: {job}"
            return condition(job) and job
        return eventually(f"`{name}`: {what}", probe)

    def makes_progress(self, name: str, parallelism: int) -> Any:
        """Waits for a further checkpoint at this parallelism."""
        def runs(job: Any) -> bool:
            return bool(job["state"] == "RUNNING" and job["parallelism"] == parallelism)
        before = self.job_when(name, f"parallelism {parallelism}", runs)["checkpoints"]["completed"]
        return self.job_when(name, "a checkpoint",
                             lambda job: runs(job) and job["checkpoints"]["completed"] > before + 1)

    def committed(self, folder: str) -> list[str]:
        find = ["find", folder, "-type", "f", "!", "-name", ".*", "-exec", "cat", "{}", "+"]
        return sorted(self.in_pod(*find).splitlines())

    def secrets(self) -> dict[str, str]:
        found = self.cluster.get("secrets", "millrace-token", "millrace-tls")["items"]
        return {key: base64.b64decode(text).decode() for item in found for key, text in item["data"].items()}

    @contextlib.contextmanager
    def from_outside(self, millrace: Path, work: Path) -> Iterator[Callable[..., str]]:
        """Gives a `millrace` command that reaches the cluster as the chart's notes say."""
        secrets = self.secrets()
        (work / "ca.crt").write_text(secrets["ca.crt"])
        command = self.cluster.kubectl_command("port-forward", "service/millrace", ":8081")
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as forwarder:
            try:
                address = re.findall(r"127\.0\.0\.1:\d+", forwarder.stdout.readline() if forwarder.stdout else "")
                env = {**os.environ, "MILLRACE_CLUSTER": address[0], "MILLRACE_TOKEN": secrets["token"],
                       "MILLRACE_TLS_DIR": str(work), "MILLRACE_CONFIG": os.devnull}
                yield lambda *words: run(*self.cluster.prefix, millrace, *words, env=env)
            finally:
                forwarder.terminate()
