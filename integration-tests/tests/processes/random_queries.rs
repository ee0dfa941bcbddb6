//! SQL against a batch engine.

use std::process::Command;

use crate::harness::{executable, fixture};

/// `make test` puts a Python with DuckDB on the path.
#[test]
fn random_queries_end_with_the_rows_that_duckdb_gives() {
    let mut python = Command::new("python3");
    python.arg("-B").arg(fixture("random_queries/compare.py")).arg(executable("millrace"));
    let ran = python.output().unwrap();
    let said = [ran.stdout, ran.stderr].concat();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&said));
}
