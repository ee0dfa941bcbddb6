//! What `test-job payments` must commit, computed naively.

use std::collections::HashMap;

use millrace_integration_tests::{SLIDE_MS, WINDOW_MS, payment};

use crate::harness::Sandbox;

fn model(rows: u64) -> Vec<String> {
    let mut sums: HashMap<String, i64> = HashMap::new();
    for payment in (0..rows).map(payment) {
        let starts = payment.at - WINDOW_MS + 1..=payment.at;
        let latest = payment.at - payment.at.rem_euclid(SLIDE_MS);
        let starts = (0..).map(|n| latest - n * SLIDE_MS).take_while(|at| starts.contains(at));
        for group in starts.map(|start| format!("window {start}")).chain(["total".into()]) {
            *sums.entry(format!("{group} {}", payment.account)).or_default() += payment.amount;
        }
    }
    let sums = sums.into_iter().map(|(group, sum)| format!("{group} {sum}"));
    let mut lines: Vec<_> = sums.chain((0..rows).map(|n| format!("row {n}"))).collect();
    lines.sort();
    lines
}

/// Checks that a folder holds each result of `rows` rows once, and nothing unfinished.
#[track_caller]
pub fn assert_exact(sandbox: &Sandbox, folder: &str, rows: u64) {
    let (committed, expected) = (sandbox.committed(folder), model(rows));
    let difference = committed.iter().zip(&expected).find(|(got, wanted)| got != wanted);
    assert_eq!((committed.len(), difference), (expected.len(), None));
    assert_eq!(sandbox.uncommitted(folder), [] as [std::path::PathBuf; 0]);
}
