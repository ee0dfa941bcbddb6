//! Finds a source's partitions, and the offsets between which each is read.

use std::collections::BTreeMap;

use millrace_runtime::encoding::Reader;
use millrace_runtime::source::{Listing, Split};
use millrace_runtime::time::Timestamp;
use millrace_runtime::{Error, Result};
use rdkafka::Offset;
use regex::Regex;

use super::Subscription;
use super::consumer::{Consumer, Offsets, Partition, offset_of};

/// The topics that a source reads.
#[derive(Debug, Clone)]
pub enum Topics {
    /// These, which must exist when the job starts.
    Named(Vec<String>),
    /// Those that [`Topics::matching`] describes, whenever they appear.
    Matching(Regex),
}

impl Topics {
    /// All topics whose whole name matches a regular expression, but Kafka's and Millrace's own.
    pub fn matching(pattern: &str) -> Result<Self> {
        let regex = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        regex
            .map(Self::Matching)
            .map_err(|cause| Error::Invalid(format!("the topic pattern is wrong: {cause}")))
    }

    /// A broker that is starting may not know a topic, so only at first is one missed for good.
    fn partitions(&self, consumer: &Consumer, is_first: bool) -> Result<Vec<Partition>> {
        match self {
            Self::Matching(pattern) => {
                let mut all = consumer.partitions(None)?;
                all.retain(|(topic, _)| pattern.is_match(topic) && !topic.starts_with("__"));
                Ok(all)
            }
            Self::Named(topics) => {
                let missing = if is_first { Error::Invalid } else { Error::Unavailable };
                let of_topic = |topic: &String| match consumer.partitions(Some(topic))? {
                    none if none.is_empty() => Err(missing(format!(
                        "Kafka has no topic `{topic}`. Create it, or correct its name"
                    ))),
                    partitions => Ok(partitions),
                };
                Ok(topics.iter().map(of_topic).collect::<Result<Vec<_>>>()?.concat())
            }
        }
    }
}

/// Where reading starts or ends. It is looked up once, when the job first starts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Bound {
    /// At the oldest record.
    Earliest,
    /// After the newest record.
    Latest,
    /// At the first record stamped at this time or later, and otherwise after the newest.
    Timestamp(Timestamp),
    /// At these offsets, by partition, in a single topic. Other partitions start at their oldest
    /// record, and end after their newest.
    Offsets(BTreeMap<i32, i64>),
    /// At the offsets that the source's group has committed. For a partition with none, at the
    /// bound given here, or else the job fails.
    Committed(Option<Box<Bound>>),
}

impl Bound {
    /// `unlisted` is where [`Self::Offsets`] puts other partitions.
    fn look_up(
        &self,
        consumer: &Consumer,
        partitions: &[Partition],
        unlisted: &Self,
    ) -> Result<Offsets> {
        let (mut found, otherwise) = match self {
            Self::Earliest => return consumer.offsets_at(partitions, Offset::Beginning),
            Self::Latest => return consumer.offsets_at(partitions, Offset::End),
            Self::Timestamp(time) => {
                // The end is taken first, or a record that came in between would be passed over.
                let mut offsets = consumer.offsets_at(partitions, Offset::End)?;
                offsets.extend(consumer.offsets_at(partitions, Offset::Offset(0.max(*time)))?);
                return Ok(offsets);
            }
            Self::Offsets(given) => {
                let given = |it: &Partition| Some((it.clone(), *given.get(&it.1)?));
                (partitions.iter().filter_map(given).collect(), Some(unlisted))
            }
            Self::Committed(otherwise) => (consumer.committed(partitions)?, otherwise.as_deref()),
        };
        let rest: Vec<_> =
            partitions.iter().filter(|it| !found.contains_key(*it)).cloned().collect();
        match (rest.first(), otherwise) {
            (None, _) => {}
            (Some(_), Some(bound)) => found.extend(bound.look_up(consumer, &rest, unlisted)?),
            (Some(partition), None) => {
                return Err(Error::Invalid(format!(
                    "the group has committed no offset for {}. Start at the earliest or the latest",
                    split_name(partition)
                )));
            }
        }
        Ok(found)
    }

    fn check(&self, partitions: &[Partition]) -> Result<()> {
        let Self::Offsets(given) = self else { return Ok(()) };
        if partitions.windows(2).any(|pair| pair[0].0 != pair[1].0) {
            return Err(Error::Invalid("offsets can be given for a single topic only".into()));
        }
        match given.keys().find(|&&number| partitions.iter().all(|it| it.1 != number)) {
            Some(number) => Err(Error::Invalid(format!(
                "an offset is given for partition {number}, which the topic does not have"
            ))),
            None => Ok(()),
        }
    }
}

/// Stored in checkpoints.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Position {
    pub next: i64,
    /// Exclusive, and `i64::MAX` if there is none.
    pub end: i64,
    pub has_ended: bool,
}

impl Position {
    pub fn encode(self) -> Vec<u8> {
        [&self.next.to_le_bytes()[..], &self.end.to_le_bytes(), &[self.has_ended.into()]].concat()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut bytes = Reader::new(bytes);
        let (next, end) = (i64::from_le_bytes(bytes.array()?), i64::from_le_bytes(bytes.array()?));
        Ok(Self { next, end, has_ended: bytes.array()? != [0] })
    }
}

pub(super) fn split_name((topic, number): &Partition) -> String {
    format!("{topic}-{number}")
}

pub(super) fn partition_of(split: &str) -> Result<Partition> {
    let parts = split.rsplit_once('-');
    let partition =
        parts.and_then(|(topic, number)| Some((topic.to_owned(), number.parse().ok()?)));
    partition.ok_or_else(|| Error::Checkpoint(format!("`{split}` is no Kafka partition")))
}

/// The partitions that the job does not know yet.
pub(super) fn new_splits(
    consumer: &Consumer,
    subscription: &Subscription,
    listing: &Listing<'_>,
) -> Result<Vec<Split>> {
    let mut partitions = subscription.topics.partitions(consumer, listing.is_first)?;
    partitions.sort();
    partitions.dedup();
    if listing.is_first {
        [&subscription.start]
            .into_iter()
            .chain(&subscription.end)
            .try_for_each(|it| it.check(&partitions))?;
    }
    partitions.retain(|partition| !listing.known.contains(&split_name(partition)));
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    let start = if listing.is_first { &subscription.start } else { &Bound::Earliest };
    let starts = start.look_up(consumer, &partitions, &Bound::Earliest)?;
    let ends = subscription.end.as_ref().map(|end| ends(consumer, &partitions, end)).transpose()?;
    let split = |partition| {
        let end = ends.as_ref().map_or(Ok(i64::MAX), |ends| offset_of(ends, partition))?;
        let position = Position { next: offset_of(&starts, partition)?, end, has_ended: false };
        Ok(Split { start: Some(position.encode()), ..Split::named(split_name(partition)) })
    };
    partitions.iter().map(split).collect()
}

/// No end lies in the future, so a reader that has fetched all there is has passed its end.
pub(super) fn ends(consumer: &Consumer, partitions: &[Partition], end: &Bound) -> Result<Offsets> {
    let ends = end.look_up(consumer, partitions, &Bound::Latest)?;
    let latest = consumer.offsets_at(partitions, Offset::End)?;
    for (partition, &end) in &ends {
        let latest = offset_of(&latest, partition)?;
        if end > latest {
            return Err(Error::Invalid(format!(
                "{} is to be read up to offset {end}, but ends at {latest}",
                split_name(partition)
            )));
        }
    }
    Ok(ends)
}
