//! Kinesis Data Streams, through the AWS SDK.
//!
//! The source has a split for each shard, and the engine sees to it that parents are read before
//! their children. The sink writes at least once, since Kinesis has no transactions.

mod aggregation;
mod poller;
mod reader;
mod sink;
mod source;
#[cfg(test)]
mod stand_in;
mod stream;
#[cfg(test)]
mod tests;

pub use self::sink::KinesisSink;
pub use self::source::{Consumption, KinesisSource, Start};
pub use self::stream::{Credentials, Role, Stream};
