//! Kafka's topics, as sources and sinks.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

pub use millrace_connectors::kafka::{Bound, Partitioner};
use millrace_connectors::kafka::{
    Brokers, Guarantee, KafkaSink, KafkaSource, Subscription, Target, Topics, Transactional,
};
use millrace_connectors::records::typed::{self, Message};
use millrace_connectors::records::{Packers, Unpackers};
use millrace_connectors::secret::Secret;
use millrace_connectors::typed::{Reading, Writing};

use super::{IntoSink, IntoSource};
use crate::error::{EngineError, EngineResult};
use crate::{Data, Job, Stream};

/// A Kafka cluster.
#[derive(Debug, Clone)]
pub struct Kafka {
    brokers: Brokers,
    /// Reported when a job is built with the cluster.
    mistake: Option<EngineError>,
}

impl Kafka {
    /// `servers` is `HOST:PORT`, or several with commas between them.
    pub fn new(servers: impl AsRef<str>) -> Self {
        Self { brokers: Brokers::new(servers.as_ref()), mistake: None }
    }

    /// Sets a property of the clients, by librdkafka's name for it or that of Kafka's Java client.
    pub fn property(mut self, name: &str, value: impl Into<Secret>) -> Self {
        self.mistake = self.mistake.or(self.brokers.set(name, value.into()).err());
        self
    }

    /// The values of a topic's records, from the oldest on. Tombstones give none.
    pub fn read<T: Data>(&self, topic: &str, format: Reading<T>) -> TopicReader<T> {
        self.reader(topic, typed::read_values(format))
    }

    /// The same records with their keys, times, headers and offsets.
    pub fn read_messages<T: Data>(
        &self,
        topic: &str,
        format: Reading<T>,
    ) -> TopicReader<Message<T>> {
        self.reader(topic, typed::read_messages(format))
    }

    /// Writes each row as the value of a record without a key, exactly once.
    pub fn write<T: Data>(&self, topic: &str, format: Writing<T>) -> TopicWriter<T> {
        self.writer(topic, typed::write_values(format))
    }

    /// Writes records with keys, times and headers, and tombstones, exactly once.
    pub fn write_messages<T: Data>(
        &self,
        topic: &str,
        format: Writing<T>,
    ) -> TopicWriter<Message<T>> {
        self.writer(topic, typed::write_messages(format))
    }

    fn reader<T>(&self, topic: &str, unpackers: Unpackers) -> TopicReader<T> {
        let subscription =
            Subscription::new(self.brokers.clone(), Topics::Named(vec![topic.into()]));
        TopicReader { subscription, unpackers, mistake: self.mistake.clone(), rows: PhantomData }
    }

    fn writer<T>(&self, topic: &str, packers: Packers) -> TopicWriter<T> {
        let (brokers, partitioner) = (self.brokers.clone(), Partitioner::default());
        TopicWriter {
            target: Target { brokers, topic: topic.into(), partitioner },
            transactional: Some(Transactional::default()),
            packers,
            mistake: self.mistake.clone(),
            rows: PhantomData,
        }
    }
}

/// A source with a split for each partition, also of those that are added later.
pub struct TopicReader<T> {
    subscription: Subscription,
    unpackers: Unpackers,
    mistake: Option<EngineError>,
    rows: PhantomData<fn() -> T>,
}

impl<T> TopicReader<T> {
    /// Reads another topic too.
    pub fn and_topic(mut self, topic: &str) -> Self {
        match &mut self.subscription.topics {
            Topics::Named(topics) => topics.push(topic.into()),
            Topics::Matching(_) => {
                self.mistake =
                    Some(EngineError::Invalid("a pattern takes no further topic".into()));
            }
        }
        self
    }

    /// Takes the names of the topics as regular expressions, which new topics may match too.
    pub fn as_pattern(mut self) -> Self {
        if let Topics::Named(patterns) = &self.subscription.topics {
            match Topics::matching(&patterns.join("|")) {
                Ok(topics) => self.subscription.topics = topics,
                Err(error) => self.mistake = Some(error),
            }
        }
        self
    }

    /// Commits each checkpoint's offsets to this consumer group, for lag monitors and other jobs.
    pub fn group(mut self, group: &str) -> Self {
        self.subscription.group = Some(group.into());
        self
    }

    /// Where a job without a checkpoint starts.
    pub fn starting_at(mut self, start: Bound) -> Self {
        self.subscription.start = start;
        self
    }

    /// Makes the stream bounded.
    pub fn ending_at(mut self, end: Bound) -> Self {
        self.subscription.end = Some(end);
        self
    }

    /// The time between looks for new partitions: 10 s by default.
    pub fn discovery_interval(mut self, interval: Duration) -> Self {
        self.subscription.discovery_interval = Some(interval).filter(|it| !it.is_zero());
        self
    }

    /// How long a partition without a backlog holds event time back: 15 s by default, and with
    /// `None` for ever.
    pub fn idle_timeout(mut self, timeout: Option<Duration>) -> Self {
        self.subscription.idle_timeout = timeout;
        self
    }

    /// Reads at most this many records a second, in total across subtasks.
    pub fn rows_per_second(mut self, rows: u64) -> Self {
        self.subscription.rows_per_second = Some(rows);
        self
    }
}

impl<T: Data> IntoSource<T> for TopicReader<T> {
    fn into_stream(self, job: &Job, name: &str) -> Stream<T> {
        job.check(unless(self.mistake).and_then(|()| self.subscription.check()));
        let is_bounded = self.subscription.end.is_some();
        let source = KafkaSource::new(self.subscription, self.unpackers);
        Stream::read(job, name, "kafka", Arc::new(source), is_bounded)
    }
}

/// A sink whose records become visible when their checkpoint has completed.
pub struct TopicWriter<T> {
    target: Target,
    transactional: Option<Transactional>,
    packers: Packers,
    mistake: Option<EngineError>,
    rows: PhantomData<fn(T)>,
}

impl<T> TopicWriter<T> {
    /// Writes records at once and without transactions, so that a restart may repeat some.
    pub fn at_least_once(self) -> Self {
        Self { transactional: None, ..self }
    }

    /// What the sink's transactional ids start with: `millrace` by default.
    pub fn transactional_id_prefix(mut self, prefix: &str) -> Self {
        self.transactional.iter_mut().for_each(|it| it.id_prefix = prefix.into());
        self
    }

    /// The compacted topic in which the sink notes its progress: `__millrace_commits` by default.
    pub fn commit_topic(mut self, topic: &str) -> Self {
        self.transactional.iter_mut().for_each(|it| it.marker_topic = topic.into());
        self
    }

    /// Which partition a record goes to.
    pub fn partitioner(mut self, partitioner: Partitioner) -> Self {
        self.target.partitioner = partitioner;
        self
    }
}

impl<T: Data> IntoSink<T> for TopicWriter<T> {
    fn consume(self, stream: Stream<T>, name: &str) {
        let guarantee = self.transactional.map_or(Guarantee::AtLeastOnce, Guarantee::ExactlyOnce);
        let sink = unless(self.mistake)
            .and_then(|()| KafkaSink::new(self.target, guarantee, self.packers));
        if let Some(sink) = stream.job.check(sink) {
            stream.write(name, sink);
        }
    }
}

fn unless(mistake: Option<EngineError>) -> EngineResult<()> {
    mistake.map_or(Ok(()), Err)
}
