"""Times a compiled job, or its twin on Flink. Each takes a work folder last, and prints a checksum."""

import contextlib
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from flink import flink_java

# Seconds and the checksum.
Run = tuple[float, str]


def find(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    if not found:
        raise RuntimeError(f"expected {pattern!r} in: {text}")
    return found[1]


def run(command: list[str | Path], env: dict[str, str] | None = None) -> tuple[Run, str]:
    """The whole process's time with its checksum, and all that it printed."""
    with tempfile.TemporaryDirectory() as work:
        start = time.perf_counter()
        done = subprocess.run([*command, work], capture_output=True, text=True, check=True, env=env)
        seconds = time.perf_counter() - start
    return (seconds, find(r"(rows=\d+ total=\d+)", done.stdout)), done.stdout + done.stderr


def on_flink(twin: str, arguments: list[str]) -> Run:
    """Net job time, after a warm-up."""
    with flink_java() as java:
        (_, checksum), output = run([*java, twin, *arguments])
    return int(find(r"millis=(\d+)", output)) / 1000, checksum


def embedded(job: Path, arguments: list[str]) -> Run:
    """The whole process's time."""
    return run([job, *arguments])[0]


def submitted(millrace: Path, env: dict[str, str], job: Path, arguments: list[str]) -> Run:
    """Net job time."""
    (_, checksum), _ = run([millrace, "submit", job, "--", *arguments], env)
    status = subprocess.check_output([millrace, "status", "--json", job.name], env=env)
    return json.loads(status)["net-time-ms"] / 1000, checksum


@contextlib.contextmanager
def cluster(millrace: Path) -> Iterator[dict[str, str]]:
    """Two task managers with one slot each; gives the environment in which commands find them."""
    with tempfile.TemporaryDirectory() as home:
        env = {**os.environ, "XDG_CONFIG_HOME": home, "XDG_DATA_HOME": home}
        flags = ["--listen", "127.0.0.1:0", "--taskmanagers", "2", "--slots", "1"]
        with subprocess.Popen([millrace, "cluster", *flags], env=env, text=True,
                              stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            try:
                ready = process.stdout.readline() if process.stdout else ""
                yield {**env, "MILLRACE_CLUSTER": find(r"(http://[\d.]+:\d+)", ready)}
            finally:
                process.terminate()


def median(runs: list[Run], checksums: set[str]) -> float:
    """Also adds the runs' checksums to `checksums`."""
    checksums.update(checksum for _, checksum in runs)
    return statistics.median(seconds for seconds, _ in runs)


def report(line: str, checksums: set[str]) -> bool:
    """Prints a line of figures, and says whether all runs agreed."""
    print(line if len(checksums) == 1 else f"{line}   DIFFERENT RESULTS {checksums}", flush=True)
    return len(checksums) == 1
