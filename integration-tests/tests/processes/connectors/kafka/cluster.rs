//! The brokers that a test talks to, through a client of its own.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::harness::{Sandbox, Server};

const PATIENCE: Duration = Duration::from_secs(120);

/// A key and a value.
pub type Record = (Option<String>, Option<String>);

pub enum Cluster {
    /// librdkafka's. It takes transactions, but neither fences nor hides what was aborted.
    Mock(MockCluster<'static, DefaultProducerContext>),
    /// A real broker, but one that refuses librdkafka's transactions.
    Tansu(Server),
    /// The brokers' address, and what keeps this test's topics apart from others.
    Real(String, u32),
}

impl Cluster {
    fn real() -> Option<Self> {
        std::env::var("KAFKA_BROKERS").ok().map(|address| Self::Real(address, rand::random()))
    }

    pub fn with_transactions() -> Self {
        Self::real().unwrap_or_else(|| Self::mock(3))
    }

    pub fn mock(brokers: i32) -> Self {
        let mock = Self::Mock(MockCluster::new(brokers).unwrap());
        // It cannot be asked to make one.
        mock.create("__millrace_commits", 1);
        mock
    }

    /// Brokers that keep all records, and find them by their times.
    pub fn with_storage(sandbox: &Sandbox) -> Self {
        Self::real().unwrap_or_else(|| Self::tansu(sandbox))
    }

    pub fn tansu(sandbox: &Sandbox) -> Self {
        Self::Tansu(Server::tansu(sandbox))
    }

    pub fn is_real(&self) -> bool {
        matches!(self, Self::Real(..))
    }

    pub fn address(&self) -> String {
        match self {
            Self::Mock(mock) => mock.bootstrap_servers(),
            Self::Tansu(server) => server.address(),
            Self::Real(address, _) => address.clone(),
        }
    }

    pub fn topic(&self, name: &str) -> String {
        if let Self::Real(_, test) = self {
            format!("millrace-test-{test}-{name}")
        } else {
            name.into()
        }
    }

    /// What a table needs to find the topic.
    pub fn options(&self, topic: &str) -> String {
        format!(
            "'topic' = '{}', 'properties.bootstrap.servers' = '{}', 'properties.fetch.max.wait.ms' = '50'",
            self.topic(topic),
            self.address()
        )
    }

    /// Real brokers are left alone.
    pub fn set_reachable(&self, is_reachable: bool) {
        const EVERY_BROKER: i32 = -1;
        match (self, is_reachable) {
            (Self::Mock(mock), true) => mock.broker_up(EVERY_BROKER).unwrap(),
            (Self::Mock(mock), false) => mock.broker_down(EVERY_BROKER).unwrap(),
            (Self::Tansu(server), true) => server.reconnect(),
            (Self::Tansu(server), false) => server.cut_off(),
            (Self::Real(..), _) => {}
        }
    }

    fn config(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", self.address()).clone()
    }

    pub fn create(&self, topic: &str, partitions: i32) {
        if let Self::Mock(mock) = self {
            return mock.create_topic(topic, partitions, 1).unwrap();
        }
        let (admin, topic): (AdminClient<_>, _) =
            (self.config().create().unwrap(), self.topic(topic));
        let topic = NewTopic::new(&topic, partitions, TopicReplication::Fixed(1));
        let answers =
            futures::executor::block_on(admin.create_topics([&topic], &AdminOptions::new()));
        answers.unwrap().remove(0).unwrap();
    }

    /// Records without a key are spread over all partitions.
    pub fn produce(&self, topic: &str, records: impl IntoIterator<Item = Record>) {
        let mut config = self.config();
        let producer: BaseProducer =
            config.set("sticky.partitioning.linger.ms", "0").create().unwrap();
        let topic = self.topic(topic);
        for (key, value) in records {
            let (key, payload) = (key.as_deref(), value.as_deref());
            producer.send(BaseRecord { key, payload, ..BaseRecord::to(&topic) }).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
    }

    /// All committed records, each partition's in order.
    pub fn consume(&self, topic: &str) -> Vec<Record> {
        let mut config = self.config();
        config.set("group.id", "test").set("enable.auto.commit", "false");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
        let (consumer, topic): (BaseConsumer, _) = (config.create().unwrap(), self.topic(topic));
        let metadata = consumer.fetch_metadata(Some(&topic), PATIENCE).unwrap();
        let partitions = metadata.topics()[0].partitions().iter().map(|it| it.id());
        let (mut unread, mut all) = (Vec::from_iter(partitions), TopicPartitionList::new());
        unread
            .iter()
            .for_each(|&it| all.add_partition_offset(&topic, it, Offset::Beginning).unwrap());
        consumer.assign(&all).unwrap();
        let text = |bytes: Option<&[u8]>| bytes.map(|it| String::from_utf8_lossy(it).into_owned());
        let mut records = Vec::new();
        while !unread.is_empty() {
            match consumer.poll(PATIENCE).unwrap() {
                Ok(message) => records.push((text(message.key()), text(message.payload()))),
                Err(KafkaError::PartitionEOF(partition)) => unread.retain(|&it| it != partition),
                Err(error) => panic!("{error}"),
            }
        }
        records
    }
}
