//! Rows in this process's memory, as a source and as a sink.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_runtime::batch::Batch;
use millrace_runtime::launch::{self, Embedded};
use millrace_runtime::sink::{Attempt, Sink, SinkWriter};
use parking_lot::Mutex;
use serde::Serialize;

use super::{IntoSink, IntoSource, source_fn};
use crate::arguments::Arguments;
use crate::error::{EngineError, EngineResult};
use crate::{Data, Job, Result, Stream};

/// The rows in order, as one split. Every worker of a cluster must build the same ones.
impl<T: Data + Sync + Serialize> IntoSource<T> for Vec<T> {
    fn into_stream(self, job: &Job, name: &str) -> Stream<T> {
        let rows = source_fn(move |out| self.iter().try_for_each(|row| out.emit(row.clone())));
        rows.repeatable().bounded().into_stream(job, name)
    }
}

/// The rows in order, as one split.
impl<T: Data + Sync + Serialize, const N: usize> IntoSource<T> for [T; N] {
    fn into_stream(self, job: &Job, name: &str) -> Stream<T> {
        Vec::from(self).into_stream(job, name)
    }
}

/// A sink that keeps rows in this process's memory; give a stream a reference to it.
///
/// It is refused on a cluster, where the rows would be left in the workers, and in a job that goes
/// on from a checkpoint, where the earlier ones would be missing.
pub struct Collection<T>(Arc<Mutex<BTreeMap<usize, Vec<T>>>>);

impl<T> Default for Collection<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for Collection<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Collection<T> {
    /// A collection without rows.
    pub fn new() -> Self {
        Self(Arc::default())
    }

    /// Removes the rows that have come so far: the first subtask's in order, then the second's.
    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut *self.0.lock()).into_values().flatten().collect()
    }
}

impl<T: Data> IntoSink<T> for &Collection<T> {
    fn consume(self, stream: Stream<T>, name: &str) {
        if launch::is_hosted() {
            stream.job.refuse(format!(
                "`{name}` collects rows in the memory of one process, which a cluster cannot do. \
                 Print them or write them to files, or run the job embedded"
            ));
        }
        stream.write(name, Collecting(self.clone()));
    }
}

struct Collecting<T>(Collection<T>);

impl<T: Data> Sink for Collecting<T> {
    fn recover(&self, _: &Attempt, restored: Option<&[Vec<u8>]>) -> EngineResult<()> {
        restored.map_or(Ok(()), |_| {
            Err(EngineError::Checkpoint(
                "the rows that were collected before the job's checkpoint went with their \
                 process. Start the job over with --fresh"
                    .into(),
            ))
        })
    }

    fn open(&self, _: &Attempt, subtask: usize) -> EngineResult<Box<dyn SinkWriter>> {
        Ok(Box::new(Appender { collection: self.0.clone(), subtask }))
    }
}

struct Appender<T> {
    collection: Collection<T>,
    subtask: usize,
}

impl<T: Data> SinkWriter for Appender<T> {
    fn write(&mut self, batch: Batch) -> EngineResult<()> {
        let rows: Vec<T> = batch.downcast()?;
        self.collection.0.lock().entry(self.subtask).or_default().extend(rows);
        Ok(())
    }
}

/// Runs a job in this process until its input ends, and returns the rows of the stream that
/// `build` gives, as a [`Collection`] orders them. The job does not see the command line.
///
/// ```
/// let lengths = millrace::collect(|job| Ok(job.source("words", ["a", "bcd"]).map(str::len)))?;
/// assert_eq!(lengths, [1, 3]);
/// # Ok::<(), millrace::Error>(())
/// ```
pub fn collect<T: Data>(build: impl FnOnce(&Job) -> Result<Stream<T>>) -> Result<Vec<T>> {
    let (job, rows) = (Job::new("collect", Arguments::default()), Collection::new());
    build(&job)?.sink("collect", &rows);
    Embedded::default().run_to_end(job.into_graph()?)?;
    Ok(rows.take())
}
