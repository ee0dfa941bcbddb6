//! Keeps a worker that has outlived its attempt from writing old documents over newer ones.
//!
//! Each write carries an external version made of its attempt's epoch, and the server refuses one
//! that is lower than the document's. A writer that is refused fails its attempt. If that was the
//! job's current one after all, the next has a later epoch, and wins.
//!
//! The server forgets a deleted document's version after `index.gc_deletes`. So a writer that has
//! been frozen or cut off for nearly as long fails too, and sends nothing more.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use millrace_runtime::{Error, Result, time};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::remote;

/// Room below the next epoch for edits by other clients, each of which adds 1 to a version.
const EDIT_BITS: u32 = 20;
/// Epochs are times, so a later attempt's cannot be further ahead than a clock is off.
const CLOCK_SKEW_MS: u64 = 3_600_000;
/// Well under the default `index.gc_deletes` of 60 s.
const LONGEST_ABSENCE: Duration = Duration::from_secs(45);
const PULSE: Duration = Duration::from_secs(1);

pub(super) struct Fence {
    /// For each write.
    pub version: u64,
    /// The writer must send nothing more.
    pub is_closed: bool,
    /// When the first of the requests that have failed in a row was sent.
    unanswered_since: Option<SystemTime>,
    /// When the process was last seen to run; it stays behind once the process has been frozen. The
    /// monotonic clock would miss a suspended host.
    awake_at: Arc<Mutex<SystemTime>>,
    _pulse: AbortOnDropHandle<()>,
}

fn is_long_ago(time: SystemTime) -> bool {
    time.elapsed().is_ok_and(|absence| absence > LONGEST_ABSENCE)
}

impl Fence {
    pub fn new(epoch: u64) -> Result<Self> {
        let awake_at = Arc::new(Mutex::new(SystemTime::now()));
        let last = awake_at.clone();
        let pulse = remote::runtime()?.spawn(async move {
            while !is_long_ago(*last.lock()) {
                *last.lock() = SystemTime::now();
                tokio::time::sleep(PULSE).await;
            }
        });
        Ok(Self {
            version: epoch << EDIT_BITS,
            is_closed: false,
            unanswered_since: None,
            awake_at,
            _pulse: AbortOnDropHandle::new(pulse),
        })
    }

    /// Called just before each request.
    pub fn admit(&mut self, server: &str) -> Result<()> {
        // A request that seemed to fail may yet arrive, and must not undo those after it.
        self.version += u64::from(self.unanswered_since.is_some());
        let since = *self.unanswered_since.get_or_insert_with(SystemTime::now);
        if is_long_ago(since) || is_long_ago(*self.awake_at.lock()) {
            return self.close(format!(
                "the worker has been frozen, or has not got its documents to {server}, for more \
                 than {LONGEST_ABSENCE:?}. They may be out of date, so the job must restart"
            ));
        }
        Ok(())
    }

    /// The server has taken all of a request.
    pub fn note_answer(&mut self) {
        self.unanswered_since = None;
    }

    /// Takes the description of a conflict of versions. Succeeds if the write is worth repeating.
    pub fn resolve(&mut self, conflict: String) -> Result<()> {
        let found = conflict.rsplit_once("current version [").and_then(|it| it.1.split_once(']'));
        let latest_epoch = time::now().unsigned_abs() + CLOCK_SKEW_MS;
        match found.and_then(|(version, _)| version.parse::<u64>().ok()) {
            Some(edited) if edited >> EDIT_BITS == self.version >> EDIT_BITS => {
                self.version = self.version.max(edited);
                Ok(())
            }
            Some(later) if later >> EDIT_BITS <= latest_epoch => self.close(format!(
                "{conflict}. A job or an attempt that started later has written this document"
            )),
            _ => Err(Error::Value(format!(
                "{conflict}. The document's version is too high for the job to replace it; delete \
                 it, or write to another index"
            ))),
        }
    }

    fn close(&mut self, message: String) -> Result<()> {
        self.is_closed = true;
        Err(Error::Unavailable(message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_got_no_answer_is_outranked_by_the_next() {
        let mut fence = Fence::new(1).unwrap();
        let versions = [true, false, true, true].map(|is_answered| {
            fence.admit("it").unwrap();
            is_answered.then(|| fence.note_answer());
            fence.version - (1 << EDIT_BITS)
        });
        assert_eq!(versions, [0, 0, 1, 1]);
    }

    #[test]
    fn a_writer_that_was_away_for_long_sends_no_more() {
        let long_ago = SystemTime::now() - 2 * LONGEST_ABSENCE;
        let [mut cut_off, mut frozen] = [(); 2].map(|()| Fence::new(1).unwrap());
        cut_off.admit("it").unwrap();
        cut_off.unanswered_since = Some(long_ago);
        frozen.awake_at = Arc::new(Mutex::new(long_ago));
        for mut fence in [cut_off, frozen] {
            assert!(fence.admit("it").unwrap_err().is_transient() && fence.is_closed);
        }
    }
}
