"""Finding, awaiting and calling the servers that a benchmark runs on this host."""

import contextlib
import json
import socket
import time
import urllib.request
from collections.abc import Callable
from typing import Any

from flink import CACHE

# Where `make servers` installs them.
SERVERS = CACHE.parent / "millrace-build/servers"
# Ignores any proxy in the environment.
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_for(what: str, condition: Callable[[], object], timeout: float = 180) -> None:
    """Polls. A server that does not answer yet counts as a condition that does not hold."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if condition():
                return
        time.sleep(0.02)
    raise TimeoutError(f"gave up waiting for {what}")


def get_json(url: str, headers: dict[str, str] | None = None) -> Any:
    with DIRECT.open(urllib.request.Request(url, headers=headers or {}), timeout=10) as answer:
        return json.load(answer)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])
