#!/usr/bin/env python3
"""Reads and writes bids in every format, on disk and in S3, and races JSON and CSV against Flink."""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from auctions import COLUMNS
from flink import sets
from loopback import DIRECT, SERVERS, free_port
from race_sql import FLINK_TUNING, MILLRACE_SETTINGS, WARM_UP_EVENTS, dataset, flink_seconds, run_millrace

MINIO = SERVERS / "minio/bin/minio"
ACCESS_KEY, SECRET_KEY = "dummy", "dummy-password"
BLACKHOLE = "'connector' = 'blackhole'"
RACED = ["json", "csv"]
FORMATS = {
    "json": "'format' = 'json'",
    "csv": "'format' = 'csv'",
    "raw": "'format' = 'raw'",
    "debezium-json": "'format' = 'debezium-json'",
    "parquet": "'format' = 'parquet'",
    "avro": "'format' = 'avro'",
    "json-gzip": "'format' = 'json', 'compression' = 'gzip'",
    "json-zstd": "'format' = 'json', 'compression' = 'zstd'",
}


def files(path: Path | str, name: str, extra: str = "") -> str:
    return f"'connector' = 'filesystem', 'path' = '{path}', {FORMATS[name]}{extra}"


def script(work: Path, settings: dict[str, str], columns: str, source: str, sink: str) -> Path:
    """A job that copies all `columns` from `source` to `sink`."""
    folder = Path(tempfile.mkdtemp(dir=work))
    every = {"parallelism.default": "2", "execution.checkpointing.dir": f"file://{folder}", **settings}
    (folder / "job.sql").write_text(
        sets(every)
        + f"CREATE TABLE a ({columns}) WITH ({source});\nCREATE TABLE b ({columns}) WITH ({sink});\n"
        + "INSERT INTO b SELECT * FROM a;\n")
    return folder / "job.sql"


@contextmanager
def minio(folder: Path) -> Iterator[str]:
    """Runs a server on loopback, and gives the options that reach it."""
    (folder / "bucket").mkdir(parents=True)
    address = f"127.0.0.1:{free_port()}"
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder.parent), "MINIO_UPDATE": "off",
                   "MINIO_CALLHOME_ENABLE": "off", "MINIO_BROWSER": "off",
                   "MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
    with subprocess.Popen([MINIO, "server", "--address", address, folder], env=environment,
                          stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                try:
                    DIRECT.open(f"http://{address}/minio/health/cluster", timeout=5).close()
                    break
                except OSError:
                    time.sleep(0.1)
            yield (f", 's3.endpoint' = 'http://{address}', 's3.region' = 'us-east-1', "
                   f"'s3.access-key' = '{ACCESS_KEY}', 's3.secret-key' = '{SECRET_KEY}'")
        finally:
            server.kill()


def count_lines(folder: Path) -> int:
    return sum(file.read_bytes().count(b"\n") for file in folder.iterdir() if file.name[0] not in "._")


def every_format(millrace: str, bids: Path, work: Path) -> None:
    """Writing includes reading the bids as JSON; `raw` takes each line as one value."""
    rows = count_lines(bids)
    print(f"{rows} bids; million rows a second\n{'':14} {'write':>8} {'read':>8} {'S3 write':>9} {'S3 read':>8}")
    with minio(work / "minio") as s3:
        for name in FORMATS:
            columns = "line STRING" if name == "raw" else COLUMNS["bid"]
            source = files(bids, "raw" if name == "raw" else "json")
            jobs = [job for table in (files(work / name, name), files(f"s3://bucket/{name}", name, s3))
                    for job in ((source, table), (table, BLACKHOLE))]
            rates = []
            for job in jobs:
                rates.append(rows / 1e6 / run_millrace(millrace, script(work, MILLRACE_SETTINGS, columns, *job)))
                # Output leaves the page cache, and reading it would time the disk.
                count_lines(work / name)
            print(f"{name:14} {rates[0]:8.2f} {rates[1]:8.2f} {rates[2]:9.2f} {rates[3]:8.2f}", flush=True)
            shutil.rmtree(work / name)


def race(millrace: str, bids: Path, warm_up: Path, work: Path, runs: int) -> None:
    """Reading goes to a blackhole. A copy reads and writes the same format."""
    columns, rows = COLUMNS["bid"], count_lines(bids)
    for name in RACED:
        inputs = [work / f"{name}-warm-up", work / f"{name}-input"]
        for original, converted in zip((warm_up, bids), inputs, strict=True):
            run_millrace(millrace, script(work, {}, columns, files(original, "json"), files(converted, name)))

        for copies in (False, True):
            def job(settings: dict[str, str], source: Path, out: str, name: str = name, copies: bool = copies) -> Path:
                shutil.rmtree(work / out, ignore_errors=True)
                return script(work, settings, columns, files(source, name),
                              files(work / out, name) if copies else BLACKHOLE)

            flink, ours = [], []
            for _ in range(runs):
                jobs = [job(FLINK_TUNING, inputs[0], "warm"), job(FLINK_TUNING, inputs[1], "flink")]
                flink.append(flink_seconds(jobs))
                ours.append(run_millrace(millrace, job(MILLRACE_SETTINGS, inputs[1], "ours")))
            if copies and not count_lines(work / "flink") == count_lines(work / "ours") == rows:
                raise RuntimeError(f"the copies in {name} do not have {rows} rows")
            theirs, own = statistics.median(flink), statistics.median(ours)
            print(f"{'copy' if copies else 'read'} {name:5} flink {theirs:6.2f} s   millrace {own:6.2f} s   "
                  f"{theirs / own:5.1f}x", flush=True)
        for folder in inputs:
            shutil.rmtree(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millrace", default="target/release/millrace")
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--runs", type=int, default=1, help="of the race; take medians")
    parser.add_argument("--no-flink", action="store_true")
    args = parser.parse_args()

    bids, warm_up = (dataset(n, 25_000, 2, 1) / "bid" for n in (args.events, min(args.events, WARM_UP_EVENTS)))
    with tempfile.TemporaryDirectory(prefix="formats-") as work:
        every_format(args.millrace, bids, Path(work))
        if not args.no_flink:
            race(args.millrace, bids, warm_up, Path(work), args.runs)


if __name__ == "__main__":
    main()
