#!/usr/bin/env python3
"""Records Flink's type and value for each scalar expression that has none in the table yet."""

import json
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "benchmarks"))
from flink import changelog_sink, final_rows, run_flink

TABLE = ROOT / "sql/src/expr/tests/recorded.tsv"
ZONE = "America/Los_Angeles"
GROUP_SIZE = 16


def script(columns: list[str], expressions: list[str], out: Path) -> Path:
    """A job over one row. Its columns depend on that row, so Flink cannot fold them."""
    fields = (line.removeprefix("let ").split(" = ", 1) for line in columns)
    row = ", ".join(f"CASE WHEN seed = 1 THEN {value} END AS {name}" for name, value in fields)
    select = ", ".join(f"TYPEOF({text}) AS type{index}, CAST(({text}) AS STRING) AS value{index}"
                       for index, text in enumerate(expressions))
    file = out.with_suffix(".sql")
    file.write_text(f"SET 'table.local-time-zone' = '{ZONE}';\nSET 'parallelism.default' = '1';\n"
                    "CREATE TABLE source (seed INT) WITH ('connector' = 'datagen', "
                    "'fields.seed.kind' = 'sequence', 'fields.seed.start' = '1', "
                    "'fields.seed.end' = '1');\n"
                    + changelog_sink(f"SELECT {select} FROM (SELECT {row} FROM source)", out))
    return file


def record(columns: list[str], expressions: list[str], work: Path) -> dict[str, str]:
    """Runs the expressions in groups, and splits each group that fails to find the culprits."""
    recorded = {}
    size = GROUP_SIZE
    while expressions:
        groups = [expressions[at:at + size] for at in range(0, len(expressions), size)]
        folders = [work / f"{size}-{index}" for index in range(len(groups))]
        scripts = [script(columns, *pair) for pair in zip(groups, folders, strict=True)]
        expressions = []
        for group, folder, result in zip(groups, folders, run_flink(scripts, 1800), strict=True):
            if not isinstance(result, str):
                row = json.loads(next(iter(final_rows(folder))))
                for index, text in enumerate(group):
                    value = json.dumps(row[f"value{index}"], ensure_ascii=False)
                    recorded[text] = f"{text}\t{row[f'type{index}']}\t{value}"
            elif len(group) > 1:
                expressions += group
            else:
                print(f"{group[0]}: {result[:200]}")
        size //= 4
    return recorded


def main() -> None:
    lines = TABLE.read_text().splitlines()
    columns = [line for line in lines if line.startswith("let ")]
    new = [line for line in lines if line and "\t" not in line and not line.startswith(("let ", "#"))]
    with tempfile.TemporaryDirectory() as work:
        recorded = record(columns, new, Path(work))
    TABLE.write_text("".join(f"{recorded.get(line, line)}\n" for line in lines))


if __name__ == "__main__":
    main()
