"""Hosts made of Linux namespaces: each has an address, a small disk and one server process."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

ROUTER = "10.0.0.254"
DISK_BYTES = 2 << 30
DISK_FILES = 1 << 20
UNSHARE = ["unshare", "--map-root-user", "--net", "--mount-proc", "--pid", "--kill-child"]
PRIORITIES = itertools.cycle(range(1, 1000))


def isolate() -> bool:
    """Starts this program again as process 1 of new namespaces, which take all that it makes with them.

    Says whether the system has allowed that.
    """
    if os.getpid() == 1 and os.environ.get("CHAOS_ISOLATED"):
        os.environ["PATH"] += ":/usr/sbin:/sbin"
        ip("link set lo up")
        ip(f"address add {ROUTER}/32 dev lo")
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        return True
    if sys.platform != "linux" or subprocess.run([*UNSHARE, "true"], check=False).returncode:
        return False
    os.execvpe("unshare", [*UNSHARE, *sys.orig_argv], {**os.environ, "CHAOS_ISOLATED": "1"})


def ip(words: str, inside: Sequence[str] = ()) -> None:
    subprocess.run([*inside, "ip", *words.split()], check=True)


class Disk:
    """A folder with a file system of its own, in memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK_BYTES},nr_inodes={DISK_FILES}", "disk", path],
                       check=True)

    def erase(self) -> None:
        """A process that still writes may keep some files."""
        shutil.rmtree(self.path, ignore_errors=True)

    @contextlib.contextmanager
    def full(self, takes_names: bool) -> Iterator[None]:
        """Shrinks the disk and takes what is left of it, and soon whatever is freed.

        In memory, folders and empty files need no space; with `takes_names` they are refused too.
        """
        ballast, done = [self._unnamed_file()], threading.Event()
        # It refuses to shrink below what has been written meanwhile.
        assert any(self._shrink(margin=1 << bits, takes_names=takes_names) for bits in range(4, 14))

        def fill() -> None:
            while not done.wait(0.005):
                # There may be nothing to take, or a writer may be quicker.
                with contextlib.suppress(OSError):
                    os.posix_fallocate(ballast[0], os.fstat(ballast[0]).st_size, shutil.disk_usage(self.path).free)
                with contextlib.suppress(OSError):
                    while takes_names:
                        ballast.append(self._unnamed_file())

        filler = threading.Thread(target=fill)
        filler.start()
        try:
            while shutil.disk_usage(self.path).free:
                done.wait(0.005)
            yield
        finally:
            done.set()
            filler.join()
            for file in ballast:
                os.close(file)
            assert self._resize(DISK_BYTES, DISK_FILES)

    def _unnamed_file(self) -> int:
        return os.open(self.path, os.O_TMPFILE | os.O_WRONLY)

    def _shrink(self, margin: int, takes_names: bool) -> bool:
        disk = os.statvfs(self.path)
        files = disk.f_files - disk.f_ffree + 4 * margin if takes_names else DISK_FILES
        return self._resize((disk.f_blocks - disk.f_bfree + 16 * margin) * disk.f_frsize, files)

    def _resize(self, size: int, files: int) -> bool:
        command: list[str | Path] = ["mount", "-o", f"remount,size={size},nr_inodes={files}", self.path]
        return not subprocess.run(command, check=False).returncode


class Host:
    """Its packets all pass through this program's namespace, which routes them."""

    def __init__(self, folder: Path, name: str, number: int) -> None:
        self.name, self.address, self.log = name, f"10.0.0.{number}", folder / f"{name}.log"
        self.disk = Disk(folder / name)
        self.command: list[str | Path] = []
        self.process: subprocess.Popen[bytes] | None = None
        self.may_exit = False
        namespace = folder / f"{name}.net"
        namespace.touch()
        subprocess.run(["unshare", f"--net={namespace}", "true"], check=True)
        self._enter = ["nsenter", f"--net={namespace}"]
        ip(f"link add name {name} up type veth peer name eth0 netns {namespace}")
        ip(f"route add {self.address} dev {name}")
        for words in ["link set lo up", "link set eth0 up", f"address add {self.address}/32 dev eth0",
                      f"route add default via {ROUTER} dev eth0 onlink"]:
            ip(words, self._enter)

    def revive(self) -> None:
        """Starts the server unless it runs. One that has exited without a reason ends the run."""
        if self.process and self.process.poll() is None:
            return
        if self.process and not self.may_exit:
            raise AssertionError(f"{self.name} has exited with status {self.process.returncode}")
        with self.log.open("a") as log:
            self.process = subprocess.Popen([*self._enter, *self.command], stdout=log, stderr=log)
        self.may_exit = False

    def kill(self) -> None:
        if self.process:
            self.may_exit = True
            self.process.kill()
            self.process.wait()

    def release_reserved_space(self) -> None:
        """RocksDB allocates its log ahead, and so would not notice a disk that is full for seconds."""
        for pid in self.server():
            os.kill(pid, signal.SIGSTOP)
            os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            for file in self.disk.path.rglob("*.log"):
                os.truncate(file, file.stat().st_size)
            os.kill(pid, signal.SIGCONT)

    def server(self) -> list[int]:
        """The server's process id, if it runs."""
        return [self.process.pid] if self.process and self.process.poll() is None else []

    def workers(self) -> list[int]:
        found: list[int] = []
        for pid in self.server():
            with contextlib.suppress(OSError):
                for thread in Path(f"/proc/{pid}/task").glob("*/children"):
                    found += map(int, thread.read_text().split())
        return sorted(found)


@contextlib.contextmanager
def dropped(routes: Sequence[tuple[Host, Host]]) -> Iterator[None]:
    """Silently drops all packets from the first host of each pair to the second."""
    def change(verb: str, priority: int) -> None:
        rules = [f"rule {verb} from {a.address} to {b.address} priority {priority} blackhole\n" for a, b in routes]
        subprocess.run(["ip", "-batch", "-"], input="".join(rules), text=True, check=True)

    # Partitions may overlap, and equal rules may not.
    priority = next(PRIORITIES)
    change("add", priority)
    yield
    change("delete", priority)
