#!/usr/bin/env python3
"""Times reading and writing Kafka, beside bare rdkafka loops on the same broker, and Kinesis.

Kafka is librdkafka's mock cluster, which is quick enough to leave the clients as the limit. Kinesis
is moto, which is not, so there the figure that counts is Millrace's own CPU time.
"""

import argparse
import contextlib
import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from loopback import DIRECT, SERVERS, free_port

# The mock keeps 5 MB of each partition.
PARTITIONS = 192
TARGET = 0.8
COLUMNS = {"raw": "line BYTES", "json": "id BIGINT, uri STRING, amount INT, ts TIMESTAMP(3)"}


@dataclass
class Timing:
    seconds: float
    cpu_seconds: float
    output: str


def timed(command: list[str | Path], env: dict[str, str] | None = None) -> Timing:
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output, env=env)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        if status:
            raise RuntimeError(f"{command} failed: {output.read()}")
        return Timing(seconds, usage.ru_utime + usage.ru_stime, output.read())


@dataclass
class Bench:
    bin: Path
    work: Path
    runs: int

    def clicks(self, rows: int) -> Path:
        path = self.work / f"clicks-{rows}.json"
        with path.open("w") as file:
            for n in range(rows):
                file.write(f'{{"id":{n},"uri":"/products/{n * 7919 % 100_000}","amount":{n % 100},'
                           f'"ts":"2026-01-05 14:{n // 60 % 60:02}:{n % 60:02}.250"}}\n')
        return path

    def copy(self, format: str, source: str, sink: str, query: str = "SELECT * FROM source") -> Timing:
        """One subtask, as the bare loops have one thread."""
        tables = [f"CREATE TABLE {name} ({COLUMNS[format]}) WITH ({options});"
                  for name, options in [("source", source), ("sink", sink)]]
        settings = "SET 'parallelism.default' = '1'; SET 'execution.checkpointing.interval' = '1 s';"
        script = f"{settings} {' '.join(tables)} INSERT INTO sink {query};"
        return timed([self.bin / "millrace", "sql", "-e", script], {"HOME": str(self.work)})


def file_table(path: Path, format: str) -> str:
    return f"'connector' = 'filesystem', 'path' = '{path}', 'format' = '{format}'"


@contextlib.contextmanager
def mock_kafka(bare: Path) -> Iterator[str]:
    command: list[str | Path] = [bare, "serve", str(PARTITIONS), "clicks", "__millrace_commits"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as broker:
        yield broker.stdout.readline().strip() if broker.stdout else ""


def kafka_table(brokers: str, format: str, option: str) -> str:
    return (f"'connector' = 'kafka', 'topic' = 'clicks', 'properties.bootstrap.servers' = '{brokers}', "
            f"'format' = '{format}', {option}")


def race_kafka(bench: Bench, rows: int) -> None:
    bare, clicks = bench.bin / "bare-kafka", bench.clicks(rows)

    def write(format: str | None, guarantee: str = "") -> float:
        with mock_kafka(bare) as brokers:
            if format:
                sink = kafka_table(brokers, format, f"'sink.delivery-guarantee' = '{guarantee}'")
                timing = bench.copy(format, file_table(clicks, format), sink)
            else:
                timing = timed([bare, "write", brokers, "clicks", clicks])
            if (written := int(timed([bare, "count", brokers, "clicks"]).output)) < rows:
                raise RuntimeError(f"{written} of {rows} records were written")
            return timing.seconds

    ways = {f"write {format}, {guarantee}": partial(write, format, guarantee)
            for guarantee in ["at-least-once", "exactly-once"] for format in COLUMNS}
    compare({"write, bare": partial(write, None), **ways}, rows, bench.runs)

    with mock_kafka(bare) as brokers:
        def read(format: str | None) -> float:
            if not format:
                return timed([bare, "read", brokers, "clicks", str(rows)]).seconds
            source = kafka_table(brokers, format, "'scan.bounded.mode' = 'latest-offset'")
            return bench.copy(format, source, "'connector' = 'blackhole'").seconds

        timed([bare, "write", brokers, "clicks", clicks, str(PARTITIONS)])
        ways = {f"read {format}": partial(read, format) for format in COLUMNS}
        compare({"read, bare": partial(read, None), **ways}, rows, bench.runs)


def compare(ways: Mapping[str, Callable[[], float]], rows: int, runs: int) -> None:
    """The first way is the bare loop. They take turns, so that a slow spell of the machine hits all."""
    rounds = [[way() for way in ways.values()] for _ in range(runs)]
    medians = [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]
    for name, seconds in zip(ways, medians, strict=True):
        share = medians[0] / seconds
        verdict = "" if share >= TARGET else f"   under {TARGET:.0%}"
        print(f"Kafka {name:28} {rows / seconds:11,.0f} records/s   {share:4.0%} of bare{verdict}", flush=True)


@contextlib.contextmanager
def moto() -> Iterator[str]:
    """Gives the URL of a Kinesis with the stream `clicks`, of one shard."""
    port = free_port()
    url, quiet = f"http://127.0.0.1:{port}", subprocess.DEVNULL
    create = urllib.request.Request(url, json.dumps({"StreamName": "clicks", "ShardCount": 1}).encode(), {
        "Authorization": "AWS4-HMAC-SHA256 Credential=dummy/20260101/us-east-1/kinesis/aws4_request",
        "Content-Type": "application/x-amz-json-1.1",
        "X-Amz-Target": "Kinesis_20131202.CreateStream",
    })
    script = Path(__file__).parent.parent / "scripts/moto_in_turn.py"
    command: list[str | Path] = [SERVERS / "moto/bin/python", script, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=quiet, stderr=quiet, env={"AWS_EC2_METADATA_DISABLED": "true"}) as server:
        try:
            with socket.socket() as client:
                while client.connect_ex(("127.0.0.1", port)) and server.poll() is None:
                    time.sleep(0.1)
            DIRECT.open(create).close()
            yield url
        finally:
            server.kill()


def time_kinesis(bench: Bench, rows: int) -> None:
    with moto() as url:
        stream = (f"'connector' = 'kinesis', 'stream' = 'clicks', 'format' = 'json', 'aws.endpoint' = '{url}', "
                  "'aws.region' = 'us-east-1', 'source.init.position' = 'TRIM_HORIZON', "
                  "'aws.credentials.basic.accesskeyid' = 'dummy', 'aws.credentials.basic.secretkey' = 'dummy'")
        timings = {
            "write": bench.copy("json", file_table(bench.clicks(rows), "json"), stream),
            "read": bench.copy("json", stream, "'connector' = 'blackhole'", f"SELECT * FROM source LIMIT {rows}"),
        }
    for name, timing in timings.items():
        print(f"Kinesis {name + ' json':26} {rows / timing.seconds:11,.0f} records/s   "
              f"{rows / timing.cpu_seconds:,.0f} for each second of Millrace's CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("target/release"), help="the executables")
    parser.add_argument("--kafka-rows", type=int, default=5_000_000)
    parser.add_argument("--kinesis-rows", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(args.bin.resolve(), Path(work), args.runs)
        race_kafka(bench, args.kafka_rows)
        time_kinesis(bench, args.kinesis_rows)


if __name__ == "__main__":
    main()
