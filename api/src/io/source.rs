//! A job's own source with splits and positions.

use std::sync::Arc;
use std::time::Duration;

use millrace_runtime::source::{self as engine, Crowding, Listing, Split, SplitReader};

use super::feed::{self, Feed};
use super::{Cancellation, IntoSource};
use crate::error::{EngineError, EngineResult, to_engine};
use crate::{Data, Job, Result, Stored, Stream};

/// Each of them takes a thread for as long as the job runs.
const MAX_ENDLESS_SPLITS: usize = 4096;

/// Input that is divided into splits, each of which can be read from a position. Splits are dealt
/// out to subtasks and have their own watermarks, and a restart goes on exactly where its
/// checkpoint was.
pub trait Source: Send + Sync + 'static {
    /// What the stream holds.
    type Row: Data;
    /// A place in a split. A checkpoint that holds another type is refused.
    type Position: Stored;
    /// Reads one split.
    type Reader: SourceReader<Self::Row, Self::Position>;

    /// The names of the splits. Asked each time the job starts; new ones are read from their start.
    fn splits(&self) -> Result<Vec<String>>;

    /// Whether every split ends.
    fn is_bounded(&self) -> bool;

    /// Opens a split at its start or at `position`, on the thread that will read it.
    fn open(
        &self,
        split: &str,
        position: Option<Self::Position>,
        cancellation: &Cancellation,
    ) -> Result<Self::Reader>;
}

/// Reads one split on a thread of its own, so it may block.
pub trait SourceReader<T, P>: Sized {
    /// Waits for what comes next. An error fails the job.
    fn next(&mut self) -> Result<Next<T, P>>;

    /// The last call: after the split's end, an error, or cancellation.
    fn close(self) -> Result<()> {
        Ok(())
    }
}

/// What a [`SourceReader`] has to give.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Next<T, P> {
    /// A row, and the position at which the split goes on after it.
    Row(T, P),
    /// Nothing for this long, though there may be a backlog: the split holds event time back.
    Pending(Duration),
    /// Nothing for this long, and no backlog: time goes on without the split until its next row.
    Idle(Duration),
    /// The split has ended.
    End,
}

impl<S: Source> IntoSource<S::Row> for S {
    fn into_stream(self, job: &Job, name: &str) -> Stream<S::Row> {
        let layout = format!("a source with positions of {}", job.shape_of::<S::Position>());
        let is_bounded = self.is_bounded();
        Stream::read(job, name, &layout, Arc::new(Threaded(Arc::new(self))), is_bounded)
    }
}

struct Threaded<S>(Arc<S>);

impl<S: Source> engine::Source for Threaded<S> {
    fn splits(&self, _: &Listing<'_>) -> EngineResult<Vec<Split>> {
        let splits = self.0.splits().map_err(to_engine)?;
        if splits.len() > MAX_ENDLESS_SPLITS && !self.0.is_bounded() {
            return Err(EngineError::Invalid(format!(
                "the source has {} splits without an end, and the limit is {MAX_ENDLESS_SPLITS}. \
                 Read several as one",
                splits.len()
            )));
        }
        Ok(splits.into_iter().map(Split::named).collect())
    }

    fn open(&self, split: &str, position: Option<&[u8]>) -> EngineResult<Box<dyn SplitReader>> {
        let position = feed::decode_position::<S::Position>(position)?;
        let (source, split) = (self.0.clone(), split.to_owned());
        feed::start(position.clone(), move |feed| {
            let mut reader = source.open(&split, position, &feed.cancellation)?;
            let outcome = pump(&mut reader, feed);
            outcome.and(reader.close())
        })
    }

    fn when_crowded(&self) -> Crowding {
        if self.0.is_bounded() { Crowding::Queue } else { Crowding::StayOpen }
    }
}

fn pump<T, P>(reader: &mut impl SourceReader<T, P>, feed: &Feed<T, P>) -> Result<()> {
    loop {
        match reader.next()? {
            Next::Row(row, position) => feed.push(row, position)?,
            Next::Pending(pause) => feed.cancellation.sleep(pause)?,
            Next::Idle(pause) => {
                feed.idle();
                feed.cancellation.sleep(pause)?;
            }
            Next::End => return Ok(()),
        }
    }
}
