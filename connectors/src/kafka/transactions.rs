//! The commit protocol's steps on real brokers.

use std::time::{Duration, Instant};

use millrace_runtime::{Error, Result};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::Producer as _;
use rdkafka::{Message, Offset};

use super::Target;
use super::brokers::connect;
use super::commit::{Cluster, Marker, Markers, Session};
use super::consumer::{self, Consumer};
use super::faults::{Faults, TIMEOUT, once_created};
use super::producer::{POLL_INTERVAL, Producer};
use crate::records::Record;
use crate::remote;

/// All markers go to one partition, so that adding more cannot move an id's.
const MARKER_PARTITION: i32 = 0;
/// Only closed segments are compacted, and every start of a job reads the whole topic.
const MARKER_SEGMENT_BYTES: &str = "52428800";
const SETTLING_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Transactions {
    pub target: Target,
    pub marker_topic: String,
}

impl Transactions {
    fn consumer(&self, isolation: &str) -> Result<Consumer> {
        let mut config = self.target.brokers.config(&consumer::DEFAULTS)?;
        // The end of a partition is reported by the first fetch that waits in vain.
        Consumer::new(config.set("isolation.level", isolation).set("fetch.wait.max.ms", "10"))
    }

    pub fn create_marker_topic(&self) -> Result<()> {
        let consumer = self.consumer("read_uncommitted")?;
        if !consumer.partitions(Some(&self.marker_topic))?.is_empty() {
            return Ok(());
        }
        let admin: AdminClient<Faults> = connect(&self.target.brokers.config(&[])?)?;
        let topic = NewTopic::new(&self.marker_topic, 1, TopicReplication::Fixed(-1))
            .set("cleanup.policy", "compact")
            .set("segment.bytes", MARKER_SEGMENT_BYTES);
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
        let answers = admin.create_topics([&topic], &options);
        let error = match remote::block_on(async { Ok(answers.await) })?.as_deref() {
            Ok([Err((_, code))]) if *code != Code::TopicAlreadyExists => KafkaError::AdminOp(*code),
            Ok(_) => {
                let partition = (self.marker_topic.clone(), MARKER_PARTITION);
                return once_created(|| consumer.offset_at(&partition, Offset::End)).map(drop);
            }
            Err(error) => error.clone(),
        };
        let action = format!(
            "create `{}`, the compacted topic that exactly-once output needs,",
            self.marker_topic
        );
        Err(consumer.explain(&action, &error))
    }

    fn read_markers(&self, consumer: &Consumer) -> Result<Markers> {
        let fetch =
            consumer.fetch(&(self.marker_topic.clone(), MARKER_PARTITION), Offset::Beginning)?;
        let mut markers = Markers::new();
        loop {
            match fetch.queue.poll(TIMEOUT).unwrap_or(Err(KafkaError::NoMessageReceived)) {
                Err(KafkaError::PartitionEOF(_)) => return Ok(markers),
                Err(error) => {
                    return Err(consumer.explain(&format!("read `{}`", self.marker_topic), &error));
                }
                Ok(message) => {
                    let id =
                        String::from_utf8_lossy(message.key().unwrap_or_default()).into_owned();
                    match message.payload() {
                        Some(value) => markers.insert(id, self.parse(value)?),
                        None => markers.remove(&id),
                    };
                }
            }
        }
    }

    fn parse(&self, value: &[u8]) -> Result<Marker> {
        let (epoch, sequence, offset) = serde_json::from_slice(value).map_err(|_| {
            Error::Invalid(format!(
                "`{}` holds a record that is no commit marker. Give the sink a topic for its \
                 markers that nothing else writes to",
                self.marker_topic
            ))
        })?;
        Ok(Marker { epoch, sequence, offset })
    }
}

impl Cluster for Transactions {
    type Session = Transactor;

    fn fence(&self, id: &str, subtask: usize) -> Result<Transactor> {
        let producer = Producer::new(&self.target, subtask, Some(id))?;
        producer.call(&format!("take over the transactional id `{id}`"), |it| {
            it.init_transactions(TIMEOUT)
        })?;
        Ok(Transactor { producer, id: id.into(), marker_topic: self.marker_topic.clone() })
    }

    /// A reader of committed records stops at the first open transaction, though it be another
    /// job's, and a marker may lie beyond that. So all that are open now must end first.
    fn committed_markers(&self) -> Result<Markers> {
        let partition = (self.marker_topic.clone(), MARKER_PARTITION);
        let end = self.consumer("read_uncommitted")?.offset_at(&partition, Offset::End)?;
        let (consumer, started) = (self.consumer("read_committed")?, Instant::now());
        while consumer.offset_at(&partition, Offset::End)? < end {
            if started.elapsed() > TIMEOUT {
                let topic = &self.marker_topic;
                return Err(Error::Unavailable(format!(
                    "a transaction in `{topic}` is still open"
                )));
            }
            std::thread::sleep(SETTLING_PAUSE);
        }
        self.read_markers(&consumer)
    }

    fn attempted_markers(&self) -> Result<Markers> {
        let consumer = self.consumer("read_uncommitted")?;
        // Asking also finds the partition's leader, without which a fetch starts half a second late.
        match consumer.offset_at(&(self.marker_topic.clone(), MARKER_PARTITION), Offset::End)? {
            0 => Ok(Markers::new()),
            _ => self.read_markers(&consumer),
        }
    }
}

pub(super) struct Transactor {
    producer: Producer,
    id: String,
    marker_topic: String,
}

/// Every record is taken or fails within the transaction's timeout, so this ends.
fn wait_until(mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    while !holds()? {
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

impl Session for Transactor {
    fn begin(&mut self) -> Result<()> {
        self.producer.call("begin a transaction", |it| it.begin_transaction())
    }

    fn send(&mut self, record: Record<'_>) -> Result<()> {
        wait_until(|| self.producer.offer(record))
    }

    /// The marker follows the records, which keeps the shared topic's transactions short.
    fn commit(&mut self, Marker { epoch, sequence, offset }: Marker) -> Result<()> {
        let (producer, value) = (&self.producer, format!("[{epoch},{sequence},{offset}]"));
        let (key, value) = (Some(self.id.as_bytes()), Some(value.as_bytes()));
        let marker = Record { key, value, ..Record::default() };
        wait_until(|| producer.is_drained())?;
        wait_until(|| producer.offer_to(&self.marker_topic, Some(MARKER_PARTITION), marker))?;
        wait_until(|| producer.is_drained())?;
        producer.call("commit a transaction", |it| it.commit_transaction(TIMEOUT))
    }
}
