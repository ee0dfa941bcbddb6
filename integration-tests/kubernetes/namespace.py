"""A namespace on a Kubernetes cluster, and the ways in which a test acts on it."""

import contextlib
import json
import secrets
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
LOCAL_NODE = str(ROOT / "scripts/local-kubernetes.sh")
PATIENCE_SECONDS = 600


class CommandFailed(Exception):
    pass


def run(*command: str | Path, stdin: str = "", env: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False, env=env)
    if done.returncode != 0:
        raise CommandFailed(f"{shlex.join(map(str, command))}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout


def eventually(what: str, probe: Callable[[], Any]) -> Any:
    """Polls for a true value. Commands may fail meanwhile, since pods come and go."""
    print(f"  waiting for {what}", flush=True)
    deadline, failure = time.monotonic() + PATIENCE_SECONDS, None
    while time.monotonic() < deadline:
        try:
            if value := probe():
                return value
        except CommandFailed as error:
            failure = error
        time.sleep(2)
    raise TimeoutError(f"gave up waiting for {what}") from failure


@dataclass
class Cluster:
    context: str
    # Goes before each command that must reach the cluster.
    prefix: list[str]
    # Takes an image's archive to the nodes.
    loader: list[str]
    namespace: str

    def kubectl_command(self, *words: str) -> list[str]:
        return [*self.prefix, "kubectl", "--context", self.context, "--namespace", self.namespace, *words]

    def kubectl(self, *words: str, stdin: str = "") -> str:
        return run(*self.kubectl_command(*words), stdin=stdin)

    def get(self, *words: str) -> Any:
        return json.loads(self.kubectl("get", "--output=json", *words))

    def helm(self, *words: str | Path, stdin: str = "") -> str:
        return run(*self.prefix, "helm", "--kube-context", self.context, "--namespace", self.namespace,
                   *words, stdin=stdin)

    def show_troubles(self) -> None:
        logs = "logs --selector=app.kubernetes.io/name=millrace --prefix --tail=40 --ignore-errors"
        for words in ("get pods --output=wide", "get events --field-selector=type=Warning", logs):
            subprocess.run(self.kubectl_command(*words.split()), stdout=sys.stderr, check=False)


@contextlib.contextmanager
def open_cluster(context: str | None, loader: str) -> Iterator[Cluster]:
    """A new namespace in the named context, or else on a node of the test's own."""
    namespace = f"millrace-test-{secrets.token_hex(3)}"
    with contextlib.ExitStack() as cleanup:
        if context:
            cluster = Cluster(context, [], shlex.split(loader), namespace)
            cleanup.callback(cluster.kubectl, "delete", "namespace", namespace, "--ignore-not-found")
        else:
            cluster = Cluster("local", [LOCAL_NODE, "exec"], [LOCAL_NODE, "load"], namespace)
            cleanup.callback(run, LOCAL_NODE, "down")
            run(LOCAL_NODE, "up")
        cluster.kubectl("create", "namespace", namespace)
        cluster.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
        try:
            yield cluster
        except Exception:
            cluster.show_troubles()
            raise
