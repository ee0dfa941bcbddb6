//! Write stream processing jobs in Rust.
//!
//! A job is an executable. Run it directly and it executes in that process; give it to
//! `millrace submit` and it runs on a cluster. Either way its results are exact across crashes.
//!
//! ```no_run
//! use millrace::prelude::*;
//!
//! #[derive(Clone, serde::Serialize, serde::Deserialize)]
//! struct Click {
//!     uri: String,
//!     at: Timestamp,
//!     amount: i64,
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     millrace::run("clicks", |job| {
//!         job.source("clicks", Files::json::<Click>(job.arg("input")?))
//!             .event_time(|click| click.at, Watermarks::lag(secs(5)))
//!             .key_by(|click| click.uri.clone())
//!             .window(Hopping::new(secs(60), secs(10)))
//!             .aggregate("per-uri", Sum::of(|click: &Click| click.amount))
//!             .sink("totals", Files::json(job.arg("output")?));
//!         Ok(())
//!     })
//! }
//! ```
//!
//! The methods of [`Stream`] only describe the job: each adds nodes to a graph of
//! `millrace-runtime`, whose batches here are vectors of the job's own values. Closures are `Fn`,
//! so all state goes through the engine, under the name that a stateful operator is given.

mod aggregate;
mod arguments;
mod bounded;
mod connect;
mod error;
mod interval_join;
mod io;
mod iterate;
mod job;
mod keyed;
mod map_async;
#[cfg(test)]
mod model;
mod partition;
mod process;
pub mod raw;
mod records;
mod rolling;
mod stream;
mod table;
pub mod testing;
mod time;
mod window;

use std::process::ExitCode;

pub use aggregate::{Aggregate, Count, Max, Mean, Min, Sum, Summand};
pub use bounded::{Groups, Rows};
pub use connect::Either;
pub use error::{Error, Result, transient};
pub use interval_join::IntervalJoin;
#[cfg(feature = "avro")]
pub use io::Avro;
#[cfg(feature = "parquet")]
pub use io::Parquet;
#[cfg(feature = "kafka")]
pub use io::kafka;
#[cfg(feature = "kinesis")]
pub use io::kinesis;
#[cfg(feature = "opensearch")]
pub use io::opensearch::OpenSearch;
#[cfg(feature = "postgres")]
pub use io::postgres::Postgres;
pub use io::{
    Cancellation, Cancelled, Collection, Csv, Emitter, FileLocation, Files, Generator, IntoSink,
    IntoSource, Json, Next, PartitionedFiles, Print, RawLines, Run, SinkContext, SinkFn,
    SinkWriter, Source, SourceFn, SourceReader, Text, TwoPhaseSink, collect, sink_fn, source_fn,
};
pub use job::Job;
pub use keyed::KeyedStream;
#[cfg(feature = "avro")]
pub use millrace_connectors::avro::{AvroOptions, Registry};
pub use millrace_connectors::files::{Compression, NumberedFiles, S3Options};
#[cfg(any(feature = "kafka", feature = "kinesis"))]
pub use millrace_connectors::records::typed::{Message, Place};
#[cfg(feature = "avro")]
pub use millrace_connectors::remote::http::Endpoint;
pub use millrace_connectors::secret::Secret;
pub use millrace_connectors::typed::{Reading, Writing};
pub use millrace_connectors::{Conventions, CsvOptions, DateOrder, EpochUnit};
pub use millrace_runtime::BadRow;
use millrace_runtime::control::Outcome;
use millrace_runtime::launch;
pub use millrace_runtime::time::Timestamp;
pub use process::{
    BroadcastState, Context, ListState, MapState, Process, SideEmitter, StateName, Timer, Unkeyed,
    ValueState,
};
pub use records::{Data, Stored};
pub use stream::{SideOutput, Stream};
pub use table::{Entry, Table};
pub use time::{Watermarks, days, hours, millis, minutes, secs};
pub use window::{
    CountWindows, Emit, EmittingWindows, Firing, Hopping, Sessions, Trigger, TriggerContext,
    TriggeredWindows, Tumbling, Verdict, WholeInput, Windowed, WindowedStream, Windows,
};

/// The names that most jobs use.
pub mod prelude {
    pub use crate::{
        Aggregate, Count, Either, Emit, Files, Firing, Generator, Hopping, Job, Max, Mean, Min,
        Print, Sessions, SideOutput, StateName, Stream, Sum, Timer, Timestamp, Tumbling,
        Watermarks, WholeInput, Windowed, days, hours, millis, minutes, secs,
    };
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust-guide.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust-io.md")]
struct SourcesAndSinks;

#[cfg(doctest)]
#[doc = include_str!("../../docs/savepoints.md")]
struct Savepoints;

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust-tables.md")]
struct Tables;

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust-bounded.md")]
struct BoundedGuide;

#[cfg(all(doctest, feature = "postgres"))]
#[doc = include_str!("../../docs/connectors/postgresql.md")]
struct PostgresGuide;

#[cfg(all(doctest, feature = "opensearch"))]
#[doc = include_str!("../../docs/connectors/opensearch.md")]
struct OpenSearchGuide;

#[cfg(all(doctest, feature = "kafka"))]
#[doc = include_str!("../../docs/connectors/kafka.md")]
struct KafkaGuide;

#[cfg(all(doctest, feature = "kinesis"))]
#[doc = include_str!("../../docs/connectors/kinesis.md")]
struct KinesisGuide;

/// Rows are often allocated on one thread and freed on another, which the system's allocator does
/// slowly.
#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The whole of a job's `main`: builds the job, runs it, and reports on standard error.
///
/// On a cluster `build` runs once in every worker, and must describe the same job each time.
pub fn run(name: &str, build: impl FnOnce(&Job) -> Result<()>) -> ExitCode {
    launch::init_logging("warn");
    let arguments = arguments::Arguments::parse(std::env::args_os().skip(1));
    let fresh = arguments.as_ref().is_ok_and(|arguments| arguments.fresh);
    let shows_plan = arguments.as_ref().is_ok_and(|arguments| arguments.plan);
    let graph = arguments.and_then(|arguments| {
        let job = Job::new(name, arguments);
        build(&job).map_err(error::to_engine)?;
        job.into_graph()
    });
    if let (true, Ok(graph)) = (shows_plan, &graph) {
        print!("{}", graph.plan());
        return ExitCode::SUCCESS;
    }
    match launch::execute(graph, fresh) {
        Ok(Outcome::Finished | Outcome::Stopped) => ExitCode::SUCCESS,
        Ok(Outcome::Cancelled | Outcome::Suspended) => ExitCode::from(130),
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
