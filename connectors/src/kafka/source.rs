//! Reads topics, with a split for each partition.

use std::sync::mpsc;
use std::time::Duration;

use millrace_runtime::source::{Crowding, Discovery, Listing, Source, Split, SplitReader};
use millrace_runtime::{Error, Result};
use parking_lot::Mutex;

use super::consumer::{self, Consumer, Offsets, offset_of};
use super::listing::{self, Position, partition_of};
use super::reader::PartitionReader;
use super::{Bound, Brokers, Topics};
use crate::records::{IDLE_TIMEOUT, Unpackers};
use crate::remote;

const DISCOVERY_INTERVAL: Duration = Duration::from_secs(10);
/// How long a job's end may wait for its last offsets to reach the group.
const LAST_COMMIT_PATIENCE: Duration = Duration::from_secs(2);

/// What a source reads, and how.
#[derive(Debug, Clone)]
pub struct Subscription {
    /// The cluster.
    pub brokers: Brokers,
    /// The topics.
    pub topics: Topics,
    /// Gets the offsets of each completed checkpoint, for lag monitors and for other jobs.
    pub group: Option<String>,
    /// For the partitions that exist when the job first starts. Later ones are read whole.
    pub start: Bound,
    /// Makes the source bounded.
    pub end: Option<Bound>,
    /// The time between looks for new partitions; with none, they are found at each start only.
    pub discovery_interval: Option<Duration>,
    /// After this long without a backlog, a partition no longer holds time back.
    pub idle_timeout: Option<Duration>,
    /// The most records to read in a second, in total across subtasks.
    pub rows_per_second: Option<u64>,
}

impl Subscription {
    /// All records of `topics`, without end.
    pub fn new(brokers: Brokers, topics: Topics) -> Self {
        Self {
            brokers,
            topics,
            group: None,
            start: Bound::Earliest,
            end: None,
            discovery_interval: Some(DISCOVERY_INTERVAL),
            idle_timeout: Some(IDLE_TIMEOUT),
            rows_per_second: None,
        }
    }

    /// Refuses what contradicts itself.
    pub fn check(&self) -> Result<()> {
        let mut bounds = self.end.iter().chain([&self.start]);
        if self.group.is_none() && bounds.any(|bound| matches!(bound, Bound::Committed(_))) {
            return Err(Error::Invalid(
                "a group's offsets are asked for, but no group is named".into(),
            ));
        }
        match &self.topics {
            Topics::Named(topics) => topics.iter().try_for_each(|topic| check_topic(topic)),
            Topics::Matching(_) => Ok(()),
        }
    }
}

/// Refuses a name that Kafka would.
pub(super) fn check_topic(topic: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..250).contains(&topic.len()) && topic.bytes().all(is_allowed) {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "`{topic}` is no topic's name, which has up to 249 letters, digits, `.`, `_` and `-`"
    )))
}

/// The source. It connects when it is first used.
pub struct KafkaSource {
    subscription: Subscription,
    unpackers: Unpackers,
    consumer: Mutex<Option<Consumer>>,
}

impl KafkaSource {
    /// `unpackers` decide the type of its batches.
    pub fn new(subscription: Subscription, unpackers: Unpackers) -> Self {
        Self { subscription, unpackers, consumer: Mutex::default() }
    }

    fn consumer(&self) -> Result<Consumer> {
        let mut shared = self.consumer.lock();
        if let Some(consumer) = &*shared {
            return Ok(consumer.clone());
        }
        let mut config = self.subscription.brokers.config(&consumer::DEFAULTS)?;
        self.subscription.group.iter().for_each(|group| _ = config.set("group.id", group));
        Ok(shared.insert(Consumer::new(&config)?).clone())
    }

    fn commit(&self, positions: &[(&str, &[u8])]) -> Result<()> {
        let (mut offsets, mut is_last) = (Offsets::new(), true);
        for (split, position) in positions {
            let position = Position::decode(position)?;
            offsets.insert(partition_of(split)?, position.next);
            is_last &= position.has_ended;
        }
        let (consumer, (done, outcome)) = (self.consumer()?, mpsc::channel::<()>());
        remote::runtime()?.spawn_blocking(move || {
            if let Err(error) = consumer.commit(&offsets) {
                tracing::warn!("{error}; results do not depend on them");
            }
            drop(done);
        });
        if is_last {
            let _ = outcome.recv_timeout(LAST_COMMIT_PATIENCE);
        }
        Ok(())
    }
}

impl Source for KafkaSource {
    fn splits(&self, listing: &Listing<'_>) -> Result<Vec<Split>> {
        self.subscription.check()?;
        listing::new_splits(&self.consumer()?, &self.subscription, listing)
    }

    fn discovery(&self) -> Option<Discovery> {
        let interval = self.subscription.discovery_interval.unwrap_or(Duration::MAX);
        self.subscription.end.is_none().then(|| Discovery::every(interval))
    }

    fn open(&self, split: &str, position: Option<&[u8]>) -> Result<Box<dyn SplitReader>> {
        let (consumer, partition) = (self.consumer()?, partition_of(split)?);
        let mut position = Position::decode(position.unwrap_or_default())?;
        // Only the rerun of a finished job opens it again, to learn whether there is more by now.
        if let Some(end) = self.subscription.end.as_ref().filter(|_| position.has_ended) {
            let ends = listing::ends(&consumer, std::slice::from_ref(&partition), end)?;
            position =
                Position { end: offset_of(&ends, &partition)?, has_ended: false, ..position };
        }
        let (unpack, idle_timeout) = ((self.unpackers)()?, self.subscription.idle_timeout);
        Ok(Box::new(PartitionReader::open(&consumer, partition, position, unpack, idle_timeout)?))
    }

    fn checkpoint_completed(&self, positions: &[(&str, &[u8])]) {
        if self.subscription.group.is_some()
            && !positions.is_empty()
            && let Err(error) = self.commit(positions)
        {
            tracing::warn!("the group's offsets are not committed: {error}");
        }
    }

    fn rows_per_second(&self) -> Option<u64> {
        self.subscription.rows_per_second
    }

    fn when_crowded(&self) -> Crowding {
        Crowding::StayOpen
    }
}
