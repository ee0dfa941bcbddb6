//! Where streams start and end.

mod cancellation;
mod collection;
#[cfg(any(feature = "opensearch", feature = "postgres"))]
mod documents;
mod feed;
mod file_formats;
mod files;
mod generator;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(feature = "kinesis")]
pub mod kinesis;
#[cfg(feature = "opensearch")]
pub(crate) mod opensearch;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod sink;
mod source;
mod source_fn;
#[cfg(test)]
mod tests;
mod two_phase;
mod writer;

use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;

pub use cancellation::{Cancellation, Cancelled};
pub use collection::{Collection, collect};
#[cfg(feature = "avro")]
pub use file_formats::Avro;
#[cfg(feature = "parquet")]
pub use file_formats::Parquet;
pub use file_formats::{Csv, Json, RawLines, Text};
pub use files::{FileLocation, Files, PartitionedFiles};
pub use generator::Generator;
use millrace_connectors::print::PrintSink;
use millrace_connectors::typed::Writing;
use millrace_runtime::batch::Batch;
use millrace_runtime::sink::Sink;
use millrace_runtime::{BAD_ROWS_PORT, BadRow};
use serde::Serialize;
pub use sink::{Run, SinkContext, SinkFn, SinkWriter, sink_fn};
pub use source::{Next, Source, SourceReader};
pub use source_fn::{Emitter, SourceFn, source_fn};
pub use two_phase::TwoPhaseSink;

use crate::error::{EngineError, EngineResult};
use crate::records::{Records, Stamps};
use crate::{Data, Job, Stream};

/// Something that [`Job::source`] can read rows of type `T` from.
pub trait IntoSource<T> {
    /// Adds the source to `job`.
    fn into_stream(self, job: &Job, name: &str) -> Stream<T>;
}

/// Something that [`Stream::sink`] can write rows of type `T` to.
pub trait IntoSink<T> {
    /// Adds the sink to the job of `stream`.
    fn consume(self, stream: Stream<T>, name: &str);
}

impl<T: Data> Stream<T> {
    /// The stream of a source whose batches are `Vec<T>`.
    pub(crate) fn read(
        job: &Job,
        name: &str,
        layout: &str,
        source: Arc<dyn millrace_runtime::source::Source>,
        is_bounded: bool,
    ) -> Self {
        let outlet = job.graph(|graph| graph.source(name, layout, source));
        let mut rows =
            Self::of_vectors(Stream::new(job, outlet, is_bounded), &format!("{name} (rows)"));
        rows.sides.push((job.bad_rows().identity, outlet.side(BAD_ROWS_PORT)));
        rows
    }

    /// Stands in for a source that the job has refused, and so will never run.
    pub(crate) fn refused(job: &Job, name: &str) -> Self {
        let nothing = job.source(name, Generator::new(0, |n| n));
        Stream { sides: nothing.sides.clone(), ..nothing.then(nothing.outlet) }
    }

    /// The stream of an outlet whose batches are `Vec<T>`.
    fn of_vectors(vectors: Self, name: &str) -> Self {
        vectors.map_batches(name, |batch| {
            Ok(Batch::new(Records::<T> { values: batch.downcast()?, stamps: Stamps::default() }))
        })
    }

    /// The rows that this source cannot read, each with its bytes. Asking for them makes the source
    /// go on past such a row, which would otherwise end the job.
    pub fn bad_rows(&self) -> Stream<BadRow> {
        let side = self.job.bad_rows();
        if !self.sides.iter().any(|(identity, _)| Rc::ptr_eq(identity, &side.identity)) {
            self.job.refuse("`bad_rows` must be called on the stream that `source` returns".into());
        }
        Stream::of_vectors(self.side_output(&side), "bad rows")
    }

    /// The outlet on which the stream's batches are `Vec<T>`.
    pub(crate) fn values(&self, name: &str) -> millrace_runtime::graph::Outlet {
        let values = |batch: Batch| Ok(Batch::new(batch.downcast::<Records<T>>()?.values));
        self.map_batches::<T>(&format!("{name} (rows)"), values).outlet
    }

    /// Ends the stream in a sink whose batches are `Vec<T>`.
    pub(crate) fn write(self, name: &str, sink: impl Sink) {
        let input = self.values(name).forward();
        self.job.graph(|graph| graph.sink(name, input, Arc::new(sink)));
    }
}

/// Starts a thread for a job's own source or sink.
fn spawn(role: &str, work: impl FnOnce() + Send + 'static) -> EngineResult<()> {
    let thread = std::thread::Builder::new().name(role.into()).stack_size(8 << 20).spawn(work);
    let refusal = |cause| format!("cannot start a thread for the {role}: {cause}");
    thread.map(drop).map_err(|cause| EngineError::Unavailable(refusal(cause)))
}

/// Prints each row on a line of standard output as soon as it comes, so after a restart some rows
/// may be printed again. On a cluster, `millrace submit` and `millrace logs` show them.
pub struct Print<T>(Writing<T>);

impl<T: Data> Print<T> {
    /// Prints rows as they display themselves.
    pub fn text() -> Self
    where
        T: Display,
    {
        Self(Writing::text())
    }

    /// Prints rows as JSON.
    pub fn json() -> Self
    where
        T: Serialize,
    {
        Self(Writing::json())
    }
}

impl<T: Data> IntoSink<T> for Print<T> {
    fn consume(self, stream: Stream<T>, name: &str) {
        stream.write(name, PrintSink::new(self.0.encoders(), false));
    }
}
