//! Kinesis Data Streams, as sources and sinks.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use millrace_connectors::kinesis::{self, Consumption, KinesisSink, KinesisSource};
pub use millrace_connectors::kinesis::{Credentials, Role, Start};
use millrace_connectors::records::typed::{self, Message};
use millrace_connectors::records::{Packers, Unpackers};
use millrace_connectors::typed::{Reading, Writing};

use super::{IntoSink, IntoSource};
use crate::{Data, Job, Stream};

/// A data stream. Its region, endpoint and credentials are found as by AWS's own tools.
#[derive(Debug, Clone)]
pub struct Kinesis(kinesis::Stream);

impl Kinesis {
    /// The stream with this name or ARN.
    pub fn stream(name_or_arn: impl Into<String>) -> Self {
        Self(kinesis::Stream::new(name_or_arn))
    }

    /// For a stream that is given by its name.
    pub fn region(self, region: impl Into<String>) -> Self {
        Self(kinesis::Stream { region: Some(region.into()), ..self.0 })
    }

    /// The URL of a service other than AWS's.
    pub fn endpoint(self, url: impl Into<String>) -> Self {
        Self(kinesis::Stream { endpoint: Some(url.into()), ..self.0 })
    }

    /// Who makes the requests.
    pub fn credentials(self, credentials: Credentials) -> Self {
        Self(kinesis::Stream { credentials, ..self.0 })
    }

    /// Assumes a role with those credentials.
    pub fn role(self, role: Role) -> Self {
        Self(kinesis::Stream { role: Some(role), ..self.0 })
    }

    /// The data of the records that arrive once the job has started.
    pub fn read<T: Data>(&self, format: Reading<T>) -> ShardReader<T> {
        self.reader(typed::read_values(format))
    }

    /// The same records with their partition keys, arrival times and sequence numbers.
    pub fn read_messages<T: Data>(&self, format: Reading<T>) -> ShardReader<Message<T>> {
        self.reader(typed::read_messages(format))
    }

    /// Writes each row to any shard, at least once.
    pub fn write<T: Data>(&self, format: Writing<T>) -> ShardWriter<T> {
        ShardWriter(self.0.clone(), typed::write_values(format), PhantomData)
    }

    /// Writes each message to the shard of its key, at least once.
    pub fn write_messages<T: Data>(&self, format: Writing<T>) -> ShardWriter<Message<T>> {
        ShardWriter(self.0.clone(), typed::write_messages(format), PhantomData)
    }

    fn reader<T>(&self, unpackers: Unpackers) -> ShardReader<T> {
        ShardReader { consumption: Consumption::new(self.0.clone()), unpackers, rows: PhantomData }
    }
}

/// A source with a split for each shard. After resharding, parents are read before their children.
pub struct ShardReader<T> {
    consumption: Consumption,
    unpackers: Unpackers,
    rows: PhantomData<fn() -> T>,
}

impl<T> ShardReader<T> {
    /// Where a job without a checkpoint starts.
    pub fn starting_at(mut self, start: Start) -> Self {
        self.consumption.start = start;
        self
    }

    /// The least time between two requests for a shard: 250 ms by default.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.consumption.poll_interval = interval;
        self
    }

    /// How long a shard without a backlog holds event time back: 15 s by default, and with `None`
    /// for ever.
    pub fn idle_timeout(mut self, timeout: Option<Duration>) -> Self {
        self.consumption.idle_timeout = timeout;
        self
    }

    /// Reads at most this many records a second, in total across subtasks.
    pub fn rows_per_second(mut self, rows: u64) -> Self {
        self.consumption.rows_per_second = Some(rows);
        self
    }
}

impl<T: Data> IntoSource<T> for ShardReader<T> {
    fn into_stream(self, job: &Job, name: &str) -> Stream<T> {
        // Every stream has shards of the same names.
        let layout = format!("the Kinesis stream {}", self.consumption.stream.name());
        let source = KinesisSource::new(self.consumption, self.unpackers);
        Stream::read(job, name, &layout, Arc::new(source), false)
    }
}

/// A sink that writes records as they come. No checkpoint completes before Kinesis has them.
pub struct ShardWriter<T>(kinesis::Stream, Packers, PhantomData<fn(T)>);

impl<T: Data> IntoSink<T> for ShardWriter<T> {
    fn consume(self, stream: Stream<T>, name: &str) {
        stream.write(name, KinesisSink::new(self.0, self.1));
    }
}
