//! For crates that add operators of their own to a job, on the engine's untyped graph.

use millrace_runtime::batch::Batch;
use millrace_runtime::graph::{Graph, Outlet};

use crate::error::EngineResult;
pub use crate::error::to_engine;
use crate::records::{Records, Stamps};
use crate::{Data, Job, Stream, Timestamp};

/// Changes the graph of `job`.
pub fn with_graph<R>(job: &Job, change: impl FnOnce(&mut Graph) -> R) -> R {
    job.graph(change)
}

/// A batch of a typed stream. The lists of times have an entry for every row, or are empty.
pub struct Rows<T> {
    /// The rows.
    pub values: Vec<T>,
    /// Their event times.
    pub times: Vec<Timestamp>,
    /// The watermarks that rows carry because they are behind those of their splits.
    pub carried: Vec<Timestamp>,
}

/// A stream whose batches are of some other type.
#[derive(Debug, Clone, Copy)]
pub struct RawStream {
    /// Where the batches leave.
    pub outlet: Outlet,
    /// Whether rows have an event time.
    pub has_time: bool,
    /// Whether they come to an end.
    pub is_bounded: bool,
}

impl RawStream {
    /// The batches that `convert` makes of those of `stream`, in a node called `name`.
    pub fn from_typed<T: Data>(
        stream: &Stream<T>,
        name: &str,
        convert: impl Fn(Rows<T>) -> EngineResult<Batch> + Send + Sync + 'static,
    ) -> Self {
        let converted = stream.map_batches::<T>(name, move |batch| {
            let Records { values, stamps: Stamps { times, carried } } = batch.downcast()?;
            convert(Rows { values, times, carried })
        });
        Self { outlet: converted.outlet, has_time: stream.has_time, is_bounded: stream.is_bounded }
    }

    /// The rows that `convert` makes of these batches, in a node called `name`.
    pub fn into_typed<T: Data>(
        self,
        job: &Job,
        name: &str,
        convert: impl Fn(Batch) -> EngineResult<Rows<T>> + Send + Sync + 'static,
    ) -> Stream<T> {
        let stream = Stream::<T>::new(job, self.outlet, self.is_bounded);
        Stream { has_time: self.has_time, ..stream }.map_batches(name, move |batch| {
            let Rows { values, times, carried } = convert(batch)?;
            Ok(Batch::new(Records { values, stamps: Stamps { times, carried } }))
        })
    }
}
