//! What a source implements. The engine owns splits, their positions and their watermarks.

use std::time::Duration;

use crate::Result;
use crate::batch::Batch;

/// Input that is divided into splits, each of which one subtask reads in order.
pub trait Source: Send + Sync + 'static {
    /// The names of all splits. Asked on one worker each time the job starts; `known` are those of
    /// the restored checkpoint, which stay whatever the answer.
    fn splits(&self, parallelism: usize, known: &[&str]) -> Result<Vec<String>>;

    /// Opens a split at its start, or at what [`SplitReader::position`] returned. With many
    /// splits, readers are also closed and opened again while the job runs.
    fn open(&self, split: &str, position: Option<&[u8]>) -> Result<Box<dyn SplitReader>>;

    /// Checks, once for each restore, that what was read up to `position` has not changed.
    fn verify(&self, _split: &str, _position: &[u8]) -> Result<()> {
        Ok(())
    }

    /// The job restarts by itself before a checkpoint had any position of the source, which may
    /// have given rows all the same.
    fn check_retry(&self) -> Result<()> {
        Ok(())
    }

    /// Whether a known split was taken away before any of it was read, and can be forgotten.
    fn is_withdrawn(&self, _split: &str, _position: Option<&[u8]>) -> bool {
        false
    }

    /// Whether files written to `folder` would be among the splits after a restart.
    fn would_read(&self, _folder: &std::path::Path) -> bool {
        false
    }

    /// The most rows to read in a second, in total across subtasks.
    fn rows_per_second(&self) -> Option<u64> {
        None
    }

    /// Whether a restart reads exactly the rows that followed the checkpoint.
    fn can_replay(&self) -> bool {
        true
    }

    /// What to do when a subtask has more splits than it should hold open.
    fn when_crowded(&self) -> Crowding {
        Crowding::TakeTurns
    }
}

/// How a subtask gets through very many splits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Crowding {
    /// Readers are cheap to open, and are closed to make room for others.
    TakeTurns,
    /// A split is not opened until another has ended.
    Queue,
    /// Splits have no end, so all are open at once.
    StayOpen,
}

/// Reads one split on a slot's thread, so it must not wait for data.
pub trait SplitReader {
    /// The next rows, at most `max_rows` of them.
    fn read(&mut self, max_rows: usize) -> Result<Read>;

    /// Where to go on after all that was read so far.
    fn position(&self) -> Result<Vec<u8>>;
}

/// What a split has to give.
pub enum Read {
    /// Rows; there may be none.
    Rows(Batch),
    /// Nothing for this long, though there may be a backlog: the split still holds time back.
    Pending(Duration),
    /// Nothing for this long, and no backlog: time goes on without the split until it has rows.
    Idle(Duration),
    /// The split has ended.
    End,
}
