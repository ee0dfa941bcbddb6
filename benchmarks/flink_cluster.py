"""A standalone Flink cluster on loopback, with the settings that Flink's distribution ships."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from flink import flink_classpath
from loopback import free_port, get_json, wait_for

MEBIBYTE = 2**20
OPENED = ["lang", "net", "io", "nio", "text", "time", "util", "util.concurrent", "util.concurrent.atomic",
          "util.concurrent.locks", "lang.reflect"]
# What Flink's start scripts derive from the shipped 1,600 and 1,728 MiB of process memory.
JOB_MANAGER_JVM = ["-Xms1024m", "-Xmx1024m", "-XX:MaxMetaspaceSize=256m"]
TASK_MANAGER_JVM = ["-XX:+UseG1GC", "-Xms512m", "-Xmx512m", "-XX:MaxDirectMemorySize=256m",
                    "-XX:MaxMetaspaceSize=256m"]
TASK_MANAGER_MEBIBYTES = {
    "framework.heap.size": 128, "framework.off-heap.size": 128, "task.heap.size": 384,
    "task.off-heap.size": 0, "network.min": 128, "network.max": 128, "managed.size": 512,
    "jvm-metaspace.size": 256, "jvm-overhead.min": 192, "jvm-overhead.max": 192,
}


class FlinkCluster:
    """Use it through `flink_cluster`, which ends all of its processes."""

    def __init__(self, folder: Path, slots: int, settings: dict[str, object]) -> None:
        self.folder, self.port, self.classpath = folder, free_port(), flink_classpath()
        self.processes: list[subprocess.Popen[bytes]] = []
        self.task_managers: list[subprocess.Popen[bytes]] = []
        loopback = ["jobmanager.rpc.address", "jobmanager.bind-host", "taskmanager.host",
                    "taskmanager.bind-host", "rest.address", "rest.bind-address"]
        memory = {f"taskmanager.memory.{name}": size * MEBIBYTE for name, size in TASK_MANAGER_MEBIBYTES.items()}
        config = {**dict.fromkeys(loopback, "127.0.0.1"), **memory, "jobmanager.rpc.port": free_port(),
                  "rest.port": self.port, "taskmanager.numberOfTaskSlots": slots,
                  "taskmanager.cpu.cores": slots, "execution.target": "remote", **settings}
        (folder / "config.yaml").write_text("".join(f"{key}: '{value}'\n" for key, value in config.items()))
        self.started_at = time.perf_counter()
        self.job_manager = self._server(JOB_MANAGER_JVM, "entrypoint.StandaloneSessionClusterEntrypoint")

    def add_task_manager(self) -> None:
        """Starts one, without waiting for it to register."""
        self.task_managers.append(self._server(TASK_MANAGER_JVM, "taskexecutor.TaskManagerRunner"))

    def get(self, path: str) -> Any:
        """The answer of Flink's REST API."""
        return get_json(f"http://127.0.0.1:{self.port}{path}")

    def submit(self, main_class: str, arguments: Sequence[str | Path]) -> subprocess.Popen[bytes]:
        """Starts `flink run` on one of the classes in flink/, whose jobs then run on this cluster."""
        jar = self.folder / "job.jar"
        if not jar.exists():
            # The classes are on every process's class path, but `flink run` wants a file.
            subprocess.run(["jar", "--create", "--file", jar, "-C", self.folder, "config.yaml"], check=True)
        return self._java([], "client.cli.CliFrontend", ["run", "--class", main_class, jar, *arguments])

    def _server(self, jvm: list[str], main_class: str) -> subprocess.Popen[bytes]:
        return self._java(jvm, f"runtime.{main_class}", ["--configDir", self.folder])

    def _java(self, jvm: list[str], main_class: str,
              arguments: Sequence[str | Path]) -> subprocess.Popen[bytes]:
        opens = [f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in OPENED]
        command = ["java", *jvm, *opens, f"-Djava.io.tmpdir={self.folder}", "-Duser.timezone=UTC",
                   "-cp", self.classpath, f"org.apache.flink.{main_class}"]
        with (self.folder / f"{len(self.processes)}.log").open("w") as log:
            process = subprocess.Popen([*command, *arguments], stdout=log, stderr=log,
                                       env={**os.environ, "FLINK_CONF_DIR": str(self.folder)})
        self.processes.append(process)
        return process


@contextlib.contextmanager
def flink_cluster(task_managers: int = 2, slots: int = 1,
                  settings: dict[str, object] | None = None) -> Iterator[FlinkCluster]:
    """Gives the cluster once all task managers have registered. On an error, prints its logs."""
    with tempfile.TemporaryDirectory() as folder:
        cluster = FlinkCluster(Path(folder), slots, settings or {})
        try:
            for _ in range(task_managers):
                cluster.add_task_manager()
            wait_for("Flink's task managers", lambda: cluster.get("/overview")["taskmanagers"] == task_managers)
            yield cluster
        except Exception:
            for log in sorted(cluster.folder.glob("*.log")):
                print(log.read_text()[-2000:], file=sys.stderr)
            raise
        finally:
            for process in cluster.processes:
                process.kill()
                process.wait()
