#!/usr/bin/env python3
"""Times PostgreSQL, OpenSearch and Avro through SQL. Servers share the machine's cores with the job."""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from loopback import DIRECT, SERVERS, free_port

COLUMNS = "id BIGINT, account BIGINT, uri STRING, amount BIGINT"
ACCOUNTS = 10_000
# PostgreSQL refuses to run as root.
NOBODY = 65534 if os.geteuid() == 0 else None


@dataclass
class Bench:
    millrace: Path
    work: Path
    rows: int

    def time(self, label: str, tables: str, statement: str) -> str:
        """Runs a statement over `rows` rows, and gives what it printed."""
        script = f"""
            CREATE TABLE numbers (id BIGINT, pt AS PROCTIME()) WITH ('connector' = 'datagen',
              'rows-per-second' = '1000000000', 'fields.id.kind' = 'sequence',
              'fields.id.start' = '1', 'fields.id.end' = '{self.rows}');
            CREATE VIEW clicks AS SELECT id, MOD(id, {ACCOUNTS}) AS account,
              '/page/' || CAST(MOD(id, 997) AS STRING) AS uri, id AS amount FROM numbers;
            {tables} {statement};"""
        env = {**os.environ, "XDG_STATE_HOME": str(self.work)}
        start = time.perf_counter()
        done = subprocess.run([self.millrace, "sql", "-e", script], env=env, check=False,
                              capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{label}: {done.stderr}")
        self.report(label, time.perf_counter() - start)
        return done.stdout

    def check(self, label: str, tables: str, rows: str) -> None:
        """Times a query over `rows`, which must hold each amount once."""
        query = f"SELECT SUM(amount) AS total, MAX(uri) AS uri, MAX(account) AS account FROM {rows}"
        if json.loads(self.time(label, tables, query))["total"] != self.rows * (self.rows + 1) // 2:
            raise RuntimeError(f"{label}: DIFFERENT RESULTS")

    def report(self, label: str, seconds: float) -> None:
        print(f"{label:42} {self.rows:9} rows {seconds:6.1f} s {self.rows / seconds:10,.0f} rows/s", flush=True)


@contextlib.contextmanager
def serving(process: subprocess.Popen[bytes], probe: Callable[[], object]) -> Iterator[None]:
    """Enters once `probe` no longer fails, and stops the server on the way out."""
    with process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError, subprocess.CalledProcessError):
                    probe()
                    break
                time.sleep(0.2)
            yield
        finally:
            process.send_signal(signal.SIGINT)


def postgresql(bench: Bench) -> None:
    programs, port = (SERVERS / "postgresql/bin").resolve(), free_port()
    url = f"postgresql://bench@127.0.0.1:{port}/postgres"

    def psql(statement: str) -> None:
        subprocess.run([programs / "psql", "-Xc", statement, url], check=True, capture_output=True)

    def table(name: str, key: str = "", more: str = "") -> str:
        return f"""CREATE TABLE t ({COLUMNS}{key})
                   WITH ('connector' = 'jdbc', 'url' = '{url}', 'table-name' = '{name}'{more});"""

    with tempfile.TemporaryDirectory() as data:
        os.chown(data, NOBODY or -1, -1)
        subprocess.run([programs / "initdb", "-D", data, "-U", "bench", "-A", "trust", "--no-locale"],
                       user=NOBODY, cwd=data, check=True, capture_output=True)
        flags = ["-D", data, "-h", "127.0.0.1", "-p", str(port), "-c", "unix_socket_directories="]
        server = subprocess.Popen([programs / "postgres", *flags], user=NOBODY, cwd=data,
                                  stderr=subprocess.DEVNULL)
        with serving(server, lambda: psql("SELECT 1")):
            psql("""CREATE TABLE plain (id bigint, account bigint, uri text, amount bigint);
                    CREATE TABLE exact (LIKE plain); CREATE TABLE keyed (LIKE plain, PRIMARY KEY (id));
                    CREATE TABLE own (LIKE keyed INCLUDING ALL)""")
            insert = "INSERT INTO t SELECT * FROM clicks"
            bench.time("PostgreSQL, append", table("plain"), insert)
            exact = ", 'sink.delivery-guarantee' = 'exactly-once'"
            bench.time("PostgreSQL, append exactly once", table("exact", more=exact), insert)
            bench.time("PostgreSQL, upsert", table("keyed", ", PRIMARY KEY (id) NOT ENFORCED"), insert)
            start = time.perf_counter()
            psql("INSERT INTO own TABLE plain ON CONFLICT (id) DO UPDATE SET amount = excluded.amount")
            bench.report("  the same inside the server", time.perf_counter() - start)
            psql("VACUUM ANALYZE")
            bench.check("PostgreSQL, read", table("keyed"), "t")
            join = """(SELECT n.id AS amount, uri, account FROM numbers n
                       JOIN t FOR SYSTEM_TIME AS OF n.pt ON t.id = MOD(n.id, {}) + 1)"""
            bench.check("PostgreSQL, look up distinct keys", table("keyed"), join.format(bench.rows))
            cached = table("keyed", more=f", 'lookup.partial-cache.max-rows' = '{ACCOUNTS}'")
            bench.check("PostgreSQL, look up with a cache", cached, join.format(ACCOUNTS))


def opensearch(bench: Bench) -> None:
    script, port = Path(__file__).parent.parent / "scripts/run-opensearch.sh", free_port()
    url = f"http://127.0.0.1:{port}"
    server = subprocess.Popen([script, SERVERS / "opensearch", bench.work, str(port)],
                              stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    with serving(server, lambda: DIRECT.open(f"{url}/_cluster/health?wait_for_status=green").close()):
        for index in ("warm-up", "clicks"):
            table = f"""CREATE TABLE t ({COLUMNS}, PRIMARY KEY (id) NOT ENFORCED)
                        WITH ('connector' = 'opensearch', 'hosts' = '{url}', 'index' = '{index}');"""
            bench.time(f"OpenSearch, upsert ({index})", table, "INSERT INTO t SELECT * FROM clicks")
            DIRECT.open(f"{url}/{index}/_refresh").close()
            bench.check(f"OpenSearch, read ({index})", table, "t")


def avro(bench: Bench) -> None:
    for name, options in [("JSON", "'json'"), ("Avro", "'avro', 'avro.codec' = 'null'"),
                          ("Avro with snappy", "'avro'")]:
        table = f"""CREATE TABLE t ({COLUMNS})
                    WITH ('connector' = 'filesystem', 'path' = '{bench.work / name}', 'format' = {options});"""
        bench.time(f"{name}, write", table, "INSERT INTO t SELECT * FROM clicks")
        bench.check(f"{name}, read", table, "t")


def main() -> None:
    parts = {"avro": (avro, 10_000_000), "postgresql": (postgresql, 1_000_000),
             "opensearch": (opensearch, 300_000)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millrace", type=Path, default=Path("target/release/millrace"))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of rows")
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    for name, (part, rows) in parts.items():
        if args.only in (None, name):
            with tempfile.TemporaryDirectory() as work:
                part(Bench(args.millrace, Path(work), int(rows * args.scale)))


if __name__ == "__main__":
    main()
