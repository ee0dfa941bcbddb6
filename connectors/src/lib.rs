//! Millrace's sources, sinks and formats.
//!
//! Transports ([`files`], [`print`](mod@print)) move bytes and keep positions; formats turn bytes
//! into batches and back. They meet in [`format`](mod@format) for streams of bytes and in
//! [`messages`] for messages, so the [`typed`] formats and SQL's columnar ones go through the same
//! code.

#[cfg(feature = "avro")]
pub mod avro;
mod census;
#[cfg(feature = "columnar")]
pub mod columnar;
#[cfg(any(feature = "opensearch", feature = "postgres"))]
pub mod documents;
pub mod files;
pub mod format;
pub mod generator;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(feature = "kinesis")]
pub mod kinesis;
pub mod messages;
#[cfg(feature = "opensearch")]
pub mod opensearch;
#[cfg(feature = "parquet")]
pub mod parquet;
#[cfg(feature = "postgres")]
pub mod postgres;
pub mod print;
#[cfg(any(feature = "kafka", feature = "kinesis"))]
pub mod records;
pub mod remote;
pub mod secret;
// Parts of the grammar serve only the columnar formats.
#[cfg_attr(not(feature = "columnar"), allow(dead_code, unused_imports))]
mod syntax;
#[cfg(test)]
mod testing;
pub mod typed;

pub use syntax::csv::options::CsvOptions;
pub use syntax::parse::{Conventions, DateOrder, EpochUnit};
