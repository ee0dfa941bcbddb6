//! A job's own sink that commits nothing.

use std::sync::Arc;

use millrace_runtime::sink::{self as engine, Attempt};

use super::IntoSink;
use super::writer::{self, Destination};
use crate::error::EngineResult;
use crate::{Data, Result, Stream};

/// Writes one subtask's rows, on a thread of its own. An error from any call fails the job.
pub trait SinkWriter<T>: Sized {
    /// Takes a row.
    fn write(&mut self, row: T) -> Result<()>;

    /// Sends on what is buffered. Called after rows were written: ahead of each checkpoint, when
    /// input runs dry, and before [`Self::close`]. A restart does not bring these rows again once
    /// a checkpoint covers them.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// The input has ended.
    fn close(self) -> Result<()> {
        Ok(())
    }

    /// Called in place of [`Self::close`] when the job is cancelled, has failed or is restarting.
    fn abort(self) {}
}

/// The surroundings in which a [`SinkWriter`] is opened.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SinkContext {
    /// Which writer this is, from 0.
    pub subtask: usize,
    /// How many writers there are.
    pub parallelism: usize,
    /// The job goes on from a checkpoint, so what was written before must be kept.
    pub is_resumed: bool,
    /// For naming transactions.
    pub run: Run,
}

/// One run of a sink, from a start or restart of its job to the next.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Run {
    /// The same for all runs of this sink in this job; only letters and digits.
    pub lineage: String,
    /// Higher than that of every earlier run.
    pub epoch: u64,
}

impl Run {
    pub(super) fn of(attempt: &Attempt) -> Self {
        Self { lineage: attempt.lineage.clone(), epoch: attempt.epoch }
    }
}

/// A sink that gives each subtask the writer that `open` returns. Every row is written at least
/// once: a restart writes those after its checkpoint again. For exactly once, see
/// [`TwoPhaseSink`](crate::TwoPhaseSink).
pub fn sink_fn<W, F: Fn(&SinkContext) -> Result<W> + Send + Sync + 'static>(open: F) -> SinkFn<F> {
    SinkFn(open)
}

/// What [`sink_fn`] makes.
pub struct SinkFn<F>(F);

impl<T, W, F> Destination<T> for SinkFn<F>
where
    W: SinkWriter<T>,
    F: Fn(&SinkContext) -> Result<W> + Send + Sync + 'static,
{
    type Writer = W;

    fn open(&self, context: &SinkContext) -> Result<W> {
        (self.0)(context)
    }

    fn prepare(&self, _: &mut W) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }
}

impl<T: Data, W, F> IntoSink<T> for SinkFn<F>
where
    W: SinkWriter<T>,
    F: Fn(&SinkContext) -> Result<W> + Send + Sync + 'static,
{
    fn consume(self, stream: Stream<T>, name: &str) {
        let sink = Arc::new(self);
        stream.write(name, OnePhase(move |attempt: &Attempt| writer::start(sink.clone(), attempt)));
    }
}

struct OnePhase<F>(F);

impl<F> engine::Sink for OnePhase<F>
where
    F: Fn(&Attempt) -> EngineResult<Box<dyn engine::SinkWriter>> + Send + Sync + 'static,
{
    fn open(&self, attempt: &Attempt, _: usize) -> EngineResult<Box<dyn engine::SinkWriter>> {
        (self.0)(attempt)
    }
}

struct EachRow<F>(Arc<F>);

impl<T, F: Fn(T) -> Result<()>> SinkWriter<T> for EachRow<F> {
    fn write(&mut self, row: T) -> Result<()> {
        (self.0)(row)
    }
}

impl<T: Data> Stream<T> {
    /// Ends the stream in a function, which gets every row at least once and may block.
    pub fn for_each(self, name: &str, take: impl Fn(T) -> Result<()> + Send + Sync + 'static) {
        let take = Arc::new(take);
        self.sink(name, sink_fn(move |_| Ok(EachRow(take.clone()))));
    }
}
