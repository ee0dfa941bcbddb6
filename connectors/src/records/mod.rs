//! What Kafka and Kinesis have in common: records with a key, a value and a time, which SQL and
//! typed jobs each turn into their own batches.

#[cfg(test)]
pub(crate) mod testing;
pub mod typed;

use std::sync::Arc;
use std::time::Duration;

use millrace_runtime::batch::Batch;
use millrace_runtime::time::Timestamp;
use millrace_runtime::{BadRow, Result};

use crate::format::Flaw;
use crate::messages::Messages;

/// How long a split must have had no backlog before time goes on without it, unless a source says
/// otherwise. It outlasts the pauses of a job upstream that commits at the default interval.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(15);

/// A header's name and value.
pub type Header = (String, Option<Vec<u8>>);

/// Consecutive records of one split. Each list has an item for every record.
pub struct Received<'a> {
    /// Where they are.
    pub places: Places<'a>,
    /// For Kinesis, the partition keys.
    pub keys: Vec<Option<&'a [u8]>>,
    /// `None` is a tombstone.
    pub values: Vec<Option<&'a [u8]>>,
    /// The times that producer or server gave them.
    pub timestamps: Vec<Option<Timestamp>>,
    /// Empty unless [`Unpack::reads_headers`].
    pub headers: Vec<Vec<Header>>,
}

/// Where received records are.
pub enum Places<'a> {
    /// In a Kafka partition.
    Offsets {
        /// The topic's name.
        topic: &'a str,
        /// The partition's number.
        partition: i32,
        /// Each record's offset.
        offsets: Vec<i64>,
        /// Whether the broker gave a record its time, and not the producer.
        are_stamped_on_append: Vec<bool>,
    },
    /// In a Kinesis shard.
    Sequence {
        /// The shard's id.
        shard: &'a str,
        /// Each record's sequence number; those that were sent as one share theirs.
        numbers: Vec<&'a str>,
    },
}

impl Received<'_> {
    /// The report of a record that cannot be read.
    pub fn bad_row(&self, split: &str, (index, flaw): (usize, Flaw)) -> BadRow {
        let place = match &self.places {
            Places::Offsets { offsets, .. } => format!("offset {}", offsets[index]),
            Places::Sequence { numbers, .. } => format!("sequence number {}", numbers[index]),
        };
        flaw.at(split, place, self.values[index].or(self.keys[index]).unwrap_or_default())
    }
}

/// Turns one split's records into rows.
pub trait Unpack: Send {
    /// The rows, and the records that cannot be read, by index.
    fn unpack(&mut self, records: &Received<'_>) -> Result<(Batch, Vec<(usize, Flaw)>)>;

    /// Whether [`Received::headers`] must be filled.
    fn reads_headers(&self) -> bool;
}

/// Makes an [`Unpack`] for each split.
pub type Unpackers = Arc<dyn Fn() -> Result<Box<dyn Unpack>> + Send + Sync>;

/// Records to write. Each list but `values` may also be empty.
#[derive(Default)]
pub struct Outgoing {
    /// For Kinesis, the partition keys.
    pub keys: Messages,
    /// `None` is a tombstone.
    pub values: Messages,
    /// Without one, a record gets the time at which it is sent.
    pub timestamps: Vec<Option<Timestamp>>,
    /// Only Kafka has them.
    pub headers: Vec<Vec<Header>>,
}

/// One of [`Outgoing`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Record<'a> {
    /// See [`Outgoing::keys`].
    pub key: Option<&'a [u8]>,
    /// See [`Outgoing::values`].
    pub value: Option<&'a [u8]>,
    /// See [`Outgoing::timestamps`].
    pub timestamp: Option<Timestamp>,
    /// See [`Outgoing::headers`].
    pub headers: &'a [Header],
}

impl Outgoing {
    /// The records from the index `first` on.
    pub fn records_from(&self, first: usize) -> impl Iterator<Item = Record<'_>> {
        (first..self.values.len()).map(|index| Record {
            key: self.keys.get(index),
            value: self.values.get(index),
            timestamp: self.timestamps.get(index).copied().flatten(),
            headers: self.headers.get(index).map_or(&[], Vec::as_slice),
        })
    }

    /// Adds the next of `values` for each record that has one, and a tombstone for each other.
    pub fn push_values(&mut self, values: &Messages, has_value: impl IntoIterator<Item = bool>) {
        let mut values = values.iter();
        for has_value in has_value {
            self.values.push(if has_value { values.next().flatten() } else { None });
        }
    }

    /// Removes all records, and keeps the memory.
    pub fn clear(&mut self) {
        self.keys.clear();
        self.values.clear();
        self.timestamps.clear();
        self.headers.clear();
    }
}

/// Turns one subtask's rows into records.
pub trait Pack: Send {
    /// Fills `out`, which is empty.
    fn pack(&mut self, batch: Batch, out: &mut Outgoing) -> Result<()>;
}

/// Makes a [`Pack`] for each subtask.
pub type Packers = Arc<dyn Fn() -> Result<Box<dyn Pack>> + Send + Sync>;
