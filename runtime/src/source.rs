//! What a source implements. The engine owns splits, their positions and their watermarks.

use std::collections::BTreeSet;
use std::task::Waker;
use std::time::Duration;

use crate::batch::Batch;
use crate::{BadRow, Result};

/// Input that is divided into splits, each of which one subtask reads in order.
pub trait Source: Send + Sync + 'static {
    /// The splits that exist now. Asked on one worker, off the slots' threads, each time the job
    /// starts and as [`Self::discovery`] says. Known splits stay as they are, but see
    /// [`Discovery::forgets_after`].
    fn splits(&self, listing: &Listing<'_>) -> Result<Vec<Split>>;

    /// How to look for new splits while the job runs. A source that does so never ends.
    fn discovery(&self) -> Option<Discovery> {
        None
    }

    /// Opens a split at its start, or at what [`SplitReader::position`] returned. With many
    /// splits, readers are also closed and opened again while the job runs.
    fn open(&self, split: &str, position: Option<&[u8]>) -> Result<Box<dyn SplitReader>>;

    /// Checks, once for each restore, that what was read up to `position` has not changed.
    fn verify(&self, _split: &str, _position: &[u8]) -> Result<()> {
        Ok(())
    }

    /// A checkpoint has completed that holds these positions of one subtask's splits. Called on
    /// that slot's thread. A notice may be lost, so results must not depend on it.
    fn checkpoint_completed(&self, _positions: &[(&str, &[u8])]) {}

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

    /// If only so many rows are needed, in total across subtasks. The source is ended soon after
    /// it has given them.
    fn rows_needed(&self) -> Option<u64> {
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

/// The occasion on which a source is asked for its splits.
#[derive(Debug, Clone, Copy)]
pub struct Listing<'a> {
    /// How many subtasks read the source.
    pub parallelism: usize,
    /// The splits that the job has, finished or not.
    pub known: &'a BTreeSet<String>,
    /// The source starts without a checkpoint. Splits that appear in any later listing are new,
    /// and all their rows are due.
    pub is_first: bool,
}

impl Listing<'static> {
    /// The listing of a job that starts afresh.
    pub fn first(parallelism: usize) -> Self {
        static NONE: BTreeSet<String> = BTreeSet::new();
        Self { parallelism, known: &NONE, is_first: true }
    }
}

/// A file, partition or shard.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Split {
    /// Unique in its source, and the same in every listing.
    pub name: String,
    /// The position at which to open it. This is stored, so "latest" is looked up only once.
    pub start: Option<Vec<u8>>,
    /// Splits whose rows come before its own, in a source with [`Discovery::has_lineage`]. Those
    /// that are neither known nor listed are not waited for.
    pub parents: Vec<String>,
}

impl Split {
    /// A split that is read from its start, and at once.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), start: None, parents: Vec::new() }
    }
}

/// How a running job finds a source's new splits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Discovery {
    /// The time between listings.
    pub interval: Duration,
    /// Splits end by handing over to children. The end of one then prompts a listing, and it holds
    /// time back until its children do.
    pub has_lineage: bool,
    /// Set if a listing has all splits that still exist, known ones too. A finished split is then
    /// forgotten once it has been missing for this long.
    pub forgets_after: Option<Duration>,
}

impl Discovery {
    /// Outlasts a folder that is moved away and back, or a disk that is mounted again.
    pub const LONG_ABSENCE: Duration = Duration::from_secs(3600);

    /// For splits that have nothing to do with each other.
    pub fn every(interval: Duration) -> Self {
        Self { interval, has_lineage: false, forgets_after: None }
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
    /// The first call. Waking cuts short the pause of a [`Read::Pending`] or [`Read::Idle`].
    fn set_waker(&mut self, _waker: Waker) {}

    /// Called once before reading, if slots without splits leave this many threads to each reader.
    fn allow_threads(&mut self, _threads: usize) {}

    /// The next rows, at most `max_rows` of them.
    fn read(&mut self, max_rows: usize) -> Result<Read>;

    /// Hands over the rows that the last [`Self::read`] passed because they cannot be read. The
    /// engine ends the job with the first, or sends them to [`BAD_ROWS_PORT`](crate::BAD_ROWS_PORT).
    fn bad_rows(&mut self) -> Vec<BadRow> {
        Vec::new()
    }

    /// Whether the next [`Self::read`] is sure to give [`Read::End`], so that the reader need not
    /// stay open for it.
    fn has_ended(&self) -> bool {
        false
    }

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
