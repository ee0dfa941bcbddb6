//! Counts late and bad rows, and keeps a few for people to look at.

use std::sync::Arc;

use millrace_proto::RowSample;
use parking_lot::Mutex;

use super::{Metrics, shortened};
use crate::BadRow;

/// Of each kind, between two reports.
const MAX_SAMPLES: usize = 2;
/// Of each subtask's bad rows.
const MAX_LOGGED: u64 = 5;
const MAX_TEXT_BYTES: usize = 1000;

/// The late ones and the bad ones.
#[derive(Default)]
pub(super) struct Samples([Mutex<Vec<RowSample>>; 2]);

impl Samples {
    pub fn take(&self) -> Vec<RowSample> {
        self.0.iter().flat_map(|kept| std::mem::take(&mut *kept.lock())).collect()
    }

    fn offer(&self, is_bad: bool, sample: impl FnOnce() -> Option<(String, Option<String>)>) {
        let mut kept = self.0[usize::from(is_bad)].lock();
        if kept.len() < MAX_SAMPLES
            && let Some((row, cause)) = sample()
        {
            let cut = |text| shortened(text, MAX_TEXT_BYTES);
            let at = crate::time::now().unsigned_abs();
            kept.push(RowSample { at, row: cut(row), cause: cause.map(cut) });
        }
    }
}

/// Counts the rows that came too late, for the job's status and summary.
#[derive(Clone)]
pub struct LateRows(pub(crate) Arc<Metrics>);

impl LateRows {
    /// Counts `rows` more. `show` spells one of them, and is called only if a sample is wanted.
    pub fn add(&self, rows: u64, show: impl FnOnce() -> Option<String>) {
        if rows > 0 {
            self.0.late_rows.add(rows);
            if let Some(samples) = &self.0.samples {
                samples.offer(false, || Some((show()?, None)));
            }
        }
    }
}

/// Counts the rows that went to `error_stream`, for the job's status and summary.
#[derive(Clone)]
pub struct BadRows(pub(crate) Arc<Metrics>);

impl BadRows {
    /// Counts the rows. The first few are also logged, in case nobody reads them.
    pub fn add(&self, rows: &[BadRow]) {
        for row in rows.iter().take(MAX_LOGGED.saturating_sub(self.0.bad_rows.get()) as usize) {
            tracing::warn!("a bad row goes to the error stream: {row}");
        }
        self.0.bad_rows.add(rows.len() as u64);
        if let (Some(samples), Some(row)) = (&self.0.samples, rows.first()) {
            let raw = || String::from_utf8_lossy(&row.raw).into_owned();
            samples.offer(true, || Some((raw(), Some(row.to_string()))));
        }
    }
}
