//! Counters that a subtask writes and its worker reads.

use std::sync::atomic::{AtomicU64, Ordering};

use millrace_proto::{OperatorProgress, SlowestSplit};
use parking_lot::Mutex;

use crate::graph::Node;

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// Of one node in one subtask.
#[derive(Default)]
pub(crate) struct Metrics {
    pub rows_read: Counter,
    pub rows_in: Counter,
    pub late_rows: Counter,
    pub future_rows: Counter,
    pub slowest_split: Mutex<Option<SlowestSplit>>,
}

impl Metrics {
    pub fn report(&self, node: &Node) -> OperatorProgress {
        OperatorProgress {
            name: node.name.clone(),
            cannot_replay: node.cannot_replay(),
            rows_read: self.rows_read.get(),
            rows_in: self.rows_in.get(),
            late_rows: self.late_rows.get(),
            future_rows: self.future_rows.get(),
            slowest_split: self.slowest_split.lock().clone(),
        }
    }
}
