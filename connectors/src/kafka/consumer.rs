//! The one consumer that all of a process's readers of a source share.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use millrace_runtime::{Error, Result};
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::brokers::connect;
use super::faults::{Faults, TIMEOUT};

/// Queues are for each partition, so librdkafka's sizes would multiply. Its pause after a queue
/// was full would starve one this short, and so would its long wait for quiet partitions, during
/// which it fetches no others from their broker.
pub(super) const DEFAULTS: [(&str, &str); 9] = [
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
    ("fetch.max.bytes", "52428800"),
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.wait.max.ms", "50"),
    ("queued.max.messages.kbytes", "2048"),
    // librdkafka assigns nothing without one. This one is neither joined nor committed to.
    ("group.id", "millrace"),
];
const REQUEST_BYTES: u32 = 1 << 20;
const EVENT_PATIENCE: Duration = Duration::from_millis(500);

/// A topic and the number of one of its partitions.
pub(super) type Partition = (String, i32);
pub(super) type Offsets = BTreeMap<Partition, i64>;

#[derive(Clone)]
pub(super) struct Consumer(Arc<BaseConsumer<Faults>>);

impl Consumer {
    pub fn new(config: &ClientConfig) -> Result<Self> {
        // A table's limit for writing comes here too, and librdkafka would compare it with a fetch's.
        let fetch_bytes = config.get("fetch.max.bytes").and_then(|it| it.parse().ok());
        let request_bytes = fetch_bytes.map_or(REQUEST_BYTES, |it| REQUEST_BYTES.min(it));
        let mut config = config.clone();
        let consumer =
            Arc::new(connect(config.set("message.max.bytes", request_bytes.to_string()))?);
        let weak = Arc::downgrade(&consumer);
        let thread = std::thread::Builder::new().name("kafka".into()).spawn(|| serve_events(weak));
        thread.map_err(|cause| Error::Unavailable(format!("cannot start a thread: {cause}")))?;
        Ok(Self(consumer))
    }

    pub fn explain(&self, action: &str, error: &KafkaError) -> Error {
        self.0.context().explain(action, error)
    }

    /// The partitions of `topic`, or of all topics; none if it does not exist.
    pub fn partitions(&self, topic: Option<&str>) -> Result<Vec<Partition>> {
        let action = topic.map_or("list the topics".into(), |topic| format!("look up `{topic}`"));
        let metadata =
            self.0.fetch_metadata(topic, TIMEOUT).map_err(|e| self.explain(&action, &e))?;
        let mut partitions = Vec::new();
        for found in metadata.topics() {
            match found.error().map(Into::into) {
                None | Some(rdkafka::error::RDKafkaErrorCode::UnknownTopicOrPartition) => {}
                Some(_) if topic.is_none() => {}
                Some(code) => return Err(self.explain(&action, &KafkaError::MetadataFetch(code))),
            }
            partitions
                .extend(found.partitions().iter().map(|it| (found.name().to_owned(), it.id())));
        }
        Ok(partitions)
    }

    /// The offsets at `Beginning`, at `End`, or at the time that an `Offset` holds. A partition
    /// with no record from that time on is left out.
    pub fn offsets_at(&self, partitions: &[Partition], time: Offset) -> Result<Offsets> {
        let answer = list(partitions.iter().map(|partition| (partition, time)))
            .and_then(|asked| self.0.offsets_for_times(asked, TIMEOUT));
        answer.and_then(concrete).map_err(|error| self.explain("look up offsets", &error))
    }

    /// The offset at the `Beginning` or `End` of one partition.
    pub fn offset_at(&self, partition: &Partition, edge: Offset) -> Result<i64> {
        offset_of(&self.offsets_at(std::slice::from_ref(partition), edge)?, partition)
    }

    /// The offsets that the group has committed, where it has any.
    pub fn committed(&self, partitions: &[Partition]) -> Result<Offsets> {
        let answer = list(partitions.iter().map(|partition| (partition, Offset::Invalid)))
            .and_then(|asked| self.0.committed_offsets(asked, TIMEOUT));
        answer.and_then(concrete).map_err(|error| self.explain("read the group's offsets", &error))
    }

    pub fn commit(&self, offsets: &Offsets) -> Result<()> {
        list(offsets.iter().map(|(partition, &offset)| (partition, Offset::Offset(offset))))
            .and_then(|offsets| self.0.commit(&offsets, CommitMode::Sync))
            .map_err(|error| self.explain("commit the group's offsets", &error))
    }

    /// Starts to fetch a partition into a queue of its own.
    pub fn fetch(&self, partition: &Partition, from: Offset) -> Result<Fetch> {
        let (topic, number) = partition;
        let refusal = |error| self.explain(&format!("read `{topic}`"), &error);
        let assignment = list([(partition, from)]).map_err(refusal)?;
        // In this order no record can reach the shared queue.
        let queue = self.0.split_partition_queue(topic, *number);
        let queue = queue.ok_or_else(|| Error::Invalid(format!("`{topic}` is no topic's name")))?;
        self.0.incremental_assign(&assignment).map_err(refusal)?;
        Ok(Fetch { queue, consumer: self.clone(), assignment })
    }
}

/// A partition that is being fetched.
pub(super) struct Fetch {
    pub queue: PartitionQueue<Faults>,
    pub consumer: Consumer,
    assignment: TopicPartitionList,
}

impl Drop for Fetch {
    fn drop(&mut self) {
        let _ = self.consumer.0.incremental_unassign(&self.assignment);
    }
}

/// Errors reach the context only while someone polls.
fn serve_events(consumer: Weak<BaseConsumer<Faults>>) {
    while let Some(consumer) = consumer.upgrade() {
        let _ = consumer.poll(EVENT_PATIENCE);
    }
}

/// For lookups that answer for every partition.
pub(super) fn offset_of(offsets: &Offsets, partition: &Partition) -> Result<i64> {
    offsets.get(partition).copied().ok_or_else(|| {
        Error::Unavailable(format!("Kafka gave no offset for {}-{}", partition.0, partition.1))
    })
}

fn list<'a>(
    entries: impl IntoIterator<Item = (&'a Partition, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for ((topic, number), offset) in entries {
        list.add_partition(topic, *number).set_offset(offset)?;
    }
    Ok(list)
}

fn concrete(list: TopicPartitionList) -> KafkaResult<Offsets> {
    let mut offsets = Offsets::new();
    for entry in list.elements() {
        entry.error()?;
        if let Offset::Offset(offset) = entry.offset() {
            offsets.insert((entry.topic().to_owned(), entry.partition()), offset);
        }
    }
    Ok(offsets)
}
