//! Where streams start and end.

mod files;
mod generator;

use std::fmt::Display;
use std::sync::Arc;

pub use files::{FileLocation, Files, Json, Text};
pub use generator::Generator;
use millrace_connectors::lines;
use millrace_connectors::print::PrintSink;
use millrace_runtime::batch::Batch;
use millrace_runtime::sink::Sink;
use millrace_runtime::source::Source;
use serde::Serialize;

use crate::error::EngineResult;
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
        source: Arc<dyn Source>,
        is_bounded: bool,
    ) -> Self {
        let outlet = job.graph(|graph| graph.source(name, layout, source));
        Self::new(job, outlet, is_bounded).map_batches(&format!("{name} (rows)"), |batch| {
            Ok(Batch::new(Records::<T> { values: batch.downcast()?, stamps: Stamps::default() }))
        })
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

/// Prints each row on a line of standard output as soon as it comes, so after a restart some rows
/// may be printed again. On a cluster, `millrace submit` and `millrace logs` show them.
pub struct Print<T>(fn(&T, &mut Vec<u8>) -> EngineResult<()>);

impl<T> Print<T> {
    /// Prints rows as they display themselves.
    pub fn text() -> Self
    where
        T: Display,
    {
        Self(lines::write_text)
    }

    /// Prints rows as JSON.
    pub fn json() -> Self
    where
        T: Serialize,
    {
        Self(lines::write_json)
    }
}

impl<T: Data> IntoSink<T> for Print<T> {
    fn consume(self, stream: Stream<T>, name: &str) {
        stream.write(name, PrintSink { encoders: lines::encoders(self.0), standard_error: false });
    }
}
