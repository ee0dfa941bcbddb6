//! Kafka, through librdkafka.
//!
//! The source assigns itself partitions and joins no group: the engine owns the offsets. The sink
//! is exactly once by the protocol in `commit`, or at least once with no delay.

mod brokers;
mod commit;
mod consumer;
mod faults;
mod headers;
mod listing;
mod producer;
mod reader;
mod sink;
mod source;
mod spool;
#[cfg(test)]
mod tests;
mod transactions;

pub use self::brokers::{Brokers, Effect};
pub use self::listing::{Bound, Topics};
pub use self::sink::{Guarantee, KafkaSink, Partitioner, Target, Transactional};
pub use self::source::{KafkaSource, Subscription};
