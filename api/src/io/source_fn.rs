//! A source that is one function.

use std::sync::Arc;

use millrace_runtime::encoding;
use millrace_runtime::source::{Listing, Source, Split, SplitReader};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::feed::{self, Feed};
use super::{Cancellation, IntoSource};
use crate::error::{EngineError, EngineResult};
use crate::{Data, Job, Result, Stream};

type Produce<T> = dyn Fn(&mut Emitter<'_, T>) -> Result<()> + Send + Sync;
type Encode<T> = fn(&T, &mut Vec<u8>) -> EngineResult<()>;

/// A source whose rows are those that `produce` emits. It runs once in the whole job, on a thread
/// of its own, so it may block. The source ends when it returns, and an error fails the job.
///
/// Such a source cannot replay: a job that would go on from a checkpoint with some of its rows in
/// it is refused. [`SourceFn::repeatable`] and [`SourceFn::live`] say what a restart should do.
///
/// ```
/// let squares = millrace::source_fn(|out| {
///     for n in 1..=3 {
///         out.emit(n * n)?;
///     }
///     Ok(())
/// });
/// assert_eq!(millrace::collect(|job| Ok(job.source("squares", squares)))?, [1, 4, 9]);
/// # Ok::<(), millrace::Error>(())
/// ```
pub fn source_fn<T>(
    produce: impl Fn(&mut Emitter<'_, T>) -> Result<()> + Send + Sync + 'static,
) -> SourceFn<T> {
    SourceFn { produce: Arc::new(produce), restart: Restart::Refused, is_bounded: false }
}

/// What [`source_fn`] makes.
pub struct SourceFn<T> {
    produce: Arc<Produce<T>>,
    restart: Restart<T>,
    is_bounded: bool,
}

enum Restart<T> {
    Refused,
    Skips(Encode<T>),
    GoesOn,
}

impl<T> SourceFn<T> {
    /// Promises that the function returns, which operators that wait for the end of input need.
    pub fn bounded(self) -> Self {
        Self { is_bounded: true, ..self }
    }

    /// Promises that each call emits the same rows in the same order. A restart then skips those
    /// that its checkpoint holds, and fails if they do not serialise as they did before.
    pub fn repeatable(self) -> Self
    where
        T: Serialize,
    {
        Self { restart: Restart::Skips(encoding::encode), ..self }
    }

    /// Promises that each call emits only new rows, as from a socket. A restart then goes on with
    /// a warning, and the rows that came after its checkpoint are lost.
    pub fn live(self) -> Self {
        Self { restart: Restart::GoesOn, ..self }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Emitted {
    rows: u64,
    /// Of all those rows, if the source is repeatable.
    checksum: u64,
}

/// Where the function of a [`source_fn`] puts its rows.
pub struct Emitter<'a, T> {
    feed: &'a Feed<T, Emitted>,
    encode: Option<Encode<T>>,
    buffer: Vec<u8>,
    emitted: Emitted,
    /// What the job already has from an earlier call.
    skipped: Emitted,
}

impl<T> Emitter<'_, T> {
    /// Adds a row to the stream, waiting while the job is behind. Fails once the job is stopping.
    pub fn emit(&mut self, row: T) -> Result<()> {
        self.emitted.rows += 1;
        if let Some(encode) = self.encode {
            self.buffer.clear();
            encode(&row, &mut self.buffer)?;
            self.emitted.checksum = xxh3_64_with_seed(&self.buffer, self.emitted.checksum);
        }
        if self.emitted.rows <= self.skipped.rows {
            self.cancellation().check()?;
            return if self.emitted.rows == self.skipped.rows { self.compare() } else { Ok(()) };
        }
        Ok(self.feed.push(row, self.emitted)?)
    }

    /// Says that there is no backlog, so that event time goes on without this source until its
    /// next row.
    pub fn idle(&mut self) {
        self.feed.idle();
    }

    /// For a function that waits for long between rows.
    pub fn cancellation(&self) -> &Cancellation {
        &self.feed.cancellation
    }

    fn compare(&self) -> Result<()> {
        if self.emitted == self.skipped {
            return Ok(());
        }
        Err(EngineError::Checkpoint(format!(
            "the source's first {} rows are not those that it gave before the restart. Bring that \
             input back, or start the job over with --fresh",
            self.skipped.rows
        ))
        .into())
    }
}

impl<T: Data> IntoSource<T> for SourceFn<T> {
    fn into_stream(self, job: &Job, name: &str) -> Stream<T> {
        let layout = match self.restart {
            Restart::Skips(_) => "a repeatable function",
            // A job that was refused a restart can be mended with `live`.
            Restart::Refused | Restart::GoesOn => "a function that cannot replay",
        };
        let is_bounded = self.is_bounded;
        let source = Function { name: name.to_owned(), source: self };
        Stream::read(job, name, layout, Arc::new(source), is_bounded)
    }
}

struct Function<T> {
    name: String,
    source: SourceFn<T>,
}

impl<T: Data> Source for Function<T> {
    fn splits(&self, _: &Listing<'_>) -> EngineResult<Vec<Split>> {
        Ok(vec![Split::named(&self.name)])
    }

    fn open(&self, _: &str, position: Option<&[u8]>) -> EngineResult<Box<dyn SplitReader>> {
        let position = feed::decode_position::<Emitted>(position)?;
        let (before, none) = (position.unwrap_or_default(), Emitted::default());
        let (encode, emitted, skipped) = match self.source.restart {
            Restart::Skips(encode) => (Some(encode), none, before),
            Restart::Refused | Restart::GoesOn => (None, before, none),
        };
        let produce = self.source.produce.clone();
        feed::start(position, move |feed| {
            let mut emitter = Emitter { feed, encode, buffer: Vec::new(), emitted, skipped };
            produce(&mut emitter)?;
            if emitter.emitted.rows <= skipped.rows { emitter.compare() } else { Ok(()) }
        })
    }

    fn verify(&self, name: &str, position: &[u8]) -> EngineResult<()> {
        let rows = feed::decode_position::<Emitted>(Some(position))?.unwrap_or_default().rows;
        match self.source.restart {
            Restart::Refused if rows > 0 => {
                return Err(EngineError::Checkpoint(format!(
                    "the source cannot replay, and the checkpoint holds {rows} of its rows, which \
                     it might give again. Start the job over with --fresh. To survive restarts, \
                     call `repeatable` or `live` on the source, or implement `Source`"
                )));
            }
            Restart::GoesOn => tracing::warn!(
                "`{name}` cannot replay: what it gave after its row {rows} and before this \
                 restart is lost"
            ),
            Restart::Refused | Restart::Skips(_) => {}
        }
        Ok(())
    }

    fn check_retry(&self) -> EngineResult<()> {
        match self.source.restart {
            Restart::Refused => {
                return Err(EngineError::Checkpoint(
                    "the job was interrupted, and the source cannot replay what it had given. To \
                     survive restarts, call `repeatable` or `live` on it, or implement `Source`"
                        .into(),
                ));
            }
            Restart::GoesOn => {
                tracing::warn!(
                    "`{}` cannot replay: what it gave before this restart is lost",
                    self.name
                );
            }
            Restart::Skips(_) => {}
        }
        Ok(())
    }

    fn can_replay(&self) -> bool {
        matches!(self.source.restart, Restart::Skips(_))
    }
}
