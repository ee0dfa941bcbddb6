#!/usr/bin/env python3
"""Runs cases on Apache Flink and writes their final rows to expected/."""

import argparse
import re
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "benchmarks"))
from flink import changelog_sink, final_rows, run_flink

BATCH_MARK, REWRITE_MARK = "-- recorded in batch mode\n", "-- recorded as\n"


def read_cases() -> dict[str, str]:
    cases: dict[str, str] = {}
    for file in sorted((HERE / "cases").glob("*.sql")):
        parts = re.split(r"^-- case: (\w+)\n", file.read_text(), flags=re.MULTILINE)
        cases.update(zip(parts[1::2], parts[2::2], strict=True))
    return cases


def write_script(case: str, batch: bool, out: Path) -> Path:
    """The tables, then the case, with its last SELECT written as a changelog under `out`."""
    settings = {"parallelism.default": "1", "pipeline.auto-watermark-interval": "1 ms",
                "execution.runtime-mode": "batch" if batch or BATCH_MARK in case else "streaming"}
    text = case.replace(BATCH_MARK, "").split(REWRITE_MARK)[-1]
    *before, select = text.strip().rstrip(";").split(";\n")
    statements = [f"SET '{key}' = '{value}';\n" for key, value in settings.items()]
    statements.append((HERE / "tables.sql").read_text())
    statements += [f"{statement};\n" for statement in before]
    statements.append(changelog_sink(select, out))
    script = out.with_suffix(".sql")
    script.write_text("".join(statements).replace("${DATA}", str(HERE / "data")))
    return script


def expected_file(name: str) -> Path:
    return HERE / "expected" / f"{name}.json"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?",
                        help="the cases whose name matches; by default those not yet recorded")
    parser.add_argument("--compare-batch", action="store_true",
                        help="write nothing, and name the cases on which Flink's batch mode differs")
    args = parser.parse_args()
    cases = {name: text for name, text in read_cases().items()
             if (re.search(args.pattern, name) if args.pattern else not expected_file(name).exists())}
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        scripts = [write_script(text, args.compare_batch, work / name) for name, text in cases.items()]
        for name, result in zip(cases, run_flink(scripts, timeout=1800), strict=True):
            rows = "".join(f"{row}\n" for row in sorted(final_rows(work / name).elements()))
            if isinstance(result, str) or not rows:
                print(f"{name}: no rows: {str(result)[:300]}")
                failed += 1
            elif not args.compare_batch:
                expected_file(name).write_text(rows)
            elif rows != expected_file(name).read_text():
                print(f"{name}: batch mode gives other rows")
                failed += 1
    print(f"{len(cases) - failed} of {len(cases)} done")
    return int(failed > 0)


if __name__ == "__main__":
    raise SystemExit(main())
