//! Millrace's dataflow engine, under both the typed API and SQL.
//!
//! A job is a [`graph::Graph`] of [sources](source), [operators](operator) and [sinks](sink) that
//! pass opaque [batches](batch). A worker chains them into tasks and runs one subtask of each on
//! every slot's thread. Edges that repartition by [key](keys) go through the [`exchange`].
//! Operators keep their [`state`] in RocksDB behind a write-back cache; the [`window`] operators
//! are written once, for any column of accumulators.
//!
//! [`control`] steers a job's workers through start-up and [checkpoints](checkpoint), with the
//! same messages whether they are threads of one process or processes on a cluster. [`launch`] is
//! where a job's executable enters.

mod bad_row;
pub mod batch;
pub mod checkpoint;
pub mod cluster;
pub mod control;
pub mod durable;
pub mod encoding;
mod error;
pub mod exchange;
pub mod graph;
pub mod keys;
pub mod launch;
pub mod location;
mod metrics;
pub mod operator;
pub mod progress;
pub mod query;
pub mod settings;
pub mod sink;
pub mod source;
pub mod state;
mod task;
pub mod telemetry;
pub mod testing;
pub mod time;
pub mod window;
pub mod worker;

pub use async_trait::async_trait;
pub use bad_row::{BAD_ROWS_PORT, BadRow};
pub use bytes::Bytes;
pub use error::{Error, IoContext, Result, did_you_mean};
