"""The two jobs of a run, and what they have committed."""

import os
import random
import subprocess
from collections import Counter
from pathlib import Path

CHECKPOINT_INTERVAL = "200 ms"
UNLIMITED = 1_000_000_000


class Job:
    """Its input lasts for `seconds` at its own rate, and is the same at any other."""

    name: str
    rate: int
    sinks: tuple[str, ...]
    """Their folders. The first gets rows all the time."""

    def __init__(self, build: Path, folder: Path, seconds: int) -> None:
        self.build, self.folder, self.rows = build, folder, seconds * self.rate
        self.output, self.expected = folder / "output" / self.name, folder / "expected" / self.name
        self.id, self.parallelism = "", 3
        self.seen: dict[Path, bytes] = {}
        self._latest_write = 0.0
        self._names: set[str] = set()

    def embedded(self, output: Path) -> list[str | Path]:
        """The command that runs it at full speed, without a cluster."""
        raise NotImplementedError

    def submission(self, rate: int, flags: list[str]) -> list[str | Path]:
        """The words after `millrace` that run it on the cluster."""
        raise NotImplementedError

    def start_without_faults(self) -> subprocess.Popen[bytes]:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("MILLRACE_")}
        with (self.folder / f"{self.name}-expected.log").open("w") as log:
            return subprocess.Popen(self.embedded(self.expected), env=environment, stdout=log, stderr=log)

    def has_committed_since(self, moment: float) -> bool:
        """Whether rows that were written after `moment` are visible, as opposed to older ones."""
        sink = self.output / self.sinks[0]
        for name in {name for name in os.listdir(sink) if not name.startswith(".")} - self._names:
            self._names.add(name)
            self.seen[sink / name] = (sink / name).read_bytes()
            self._latest_write = max(self._latest_write, (sink / name).stat().st_mtime)
        return self._latest_write > moment

    def verify(self) -> str:
        """Compares the output with that of the run without faults, and sums it up."""
        for file, content in self.seen.items():
            assert file.exists() and file.read_bytes() == content, f"{file} has changed since it was committed"
        sizes = []
        for sink in self.sinks:
            got, wanted = lines(self.output / sink), lines(self.expected / sink)
            lost, extra = wanted - got, got - wanted
            assert wanted, f"{self.name} writes nothing to {sink} even without faults"
            assert not lost and not extra, (f"{self.name}/{sink} lacks {lost.total()} rows {list(lost)[:5]} "
                                            f"and has {extra.total()} too many {list(extra)[:5]}")
            sizes.append(f"{got.total():,} in {sink}")
        left = [file.name for file in self.output.glob("*/.*")]
        assert not left, f"{self.name} has left uncommitted files: {left[:5]}"
        return ", ".join(sizes)


def lines(folder: Path) -> Counter[bytes]:
    return Counter(line for file in folder.glob("[!.]*") for line in file.read_bytes().splitlines())


class Compiled(Job):
    """Copies its rows, and sums them by key over hopping windows and over all time."""

    name, rate = "compiled", 400
    sinks = ("rows", "windows", "totals")

    def embedded(self, output: Path) -> list[str | Path]:
        return [self.build / "test-job", *self._arguments(UNLIMITED, output)]

    def submission(self, rate: int, flags: list[str]) -> list[str | Path]:
        return ["submit", self.build / "test-job", "-p", str(self.parallelism), *flags,
                f"-Dexecution.checkpointing.interval={CHECKPOINT_INTERVAL}", "--", *self._arguments(rate, self.output)]

    def _arguments(self, rate: int, output: Path) -> list[str | Path]:
        return ["payments", str(self.rows), str(rate), "--output", output]


class Join(Job):
    """Joins orders to payments, once keeping all rows and once within a time bound."""

    name, rate = "join", 100
    sinks = ("paid", "punctual")
    FILES = 6

    def __init__(self, build: Path, folder: Path, seconds: int) -> None:
        super().__init__(build, folder, seconds)
        draw = random.Random(0).randrange
        orders = [f"{n},{10 * n},{draw(1000)}\n" for n in range(self.rows)]
        # An order may get no payment or several, up to ten seconds before or after it.
        payments = [f"{n + draw(-1000, 1000)},{10 * n},{draw(1000)}\n" for n in range(self.rows)]
        for table, rows in {"orders": orders, "payments": payments}.items():
            (folder / table).mkdir()
            for part in range(self.FILES):
                (folder / table / f"{part}.csv").write_text("".join(rows[part::self.FILES]))

    def embedded(self, output: Path) -> list[str | Path]:
        return [self.build / "millrace", "sql", self._script(UNLIMITED, output)]

    def submission(self, rate: int, flags: list[str]) -> list[str | Path]:
        return ["sql", self._script(rate, self.output), *flags]

    def _script(self, rate: int, output: Path) -> Path:
        text = Path(__file__).with_name("join.sql").read_text()
        script = self.folder / f"{output.parent.name}.sql"
        script.write_text(text.format(input=self.folder, output=output, rate=rate, interval=CHECKPOINT_INTERVAL,
                                      parallelism=self.parallelism))
        return script
