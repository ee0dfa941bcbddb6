//! Streaming SQL for Millrace: Flink's language, with Kinesis's and Spark's spellings.
//!
//! [`parse`] reads a script, and a [`Session`] executes it statement by statement. A query becomes a
//! [`Job`] in these steps:
//!
//! 1. Names and clauses are bound into a DataFusion logical plan, whose [expressions](expr) have
//!    Flink's [types].
//! 2. A few of DataFusion's optimiser rules turn subqueries into joins and move filters down.
//! 3. The plan is lowered to a streaming plan, which knows time attributes, keys and retractions,
//!    computes equal parts once, and reads only the columns that it needs.
//! 4. Its [operators](ops) and [tables] are added to the runtime's graph. They pass
//!    [batches](batch) of Arrow columns; DataFusion's own execution never runs.

pub mod aggregate;
pub mod batch;
mod catalog;
mod config;
pub mod custom;
mod error;
pub mod expr;
pub mod ops;
mod plan;
mod redact;
mod session;
mod stack;
mod syntax;
pub mod tables;
pub mod types;

pub use error::{Error, Position, Result};
pub use plan::{Job, Results, Selected};
pub use session::{Outcome, Session};
pub use syntax::{Statement, is_complete, parse};
pub use tables::Input;
