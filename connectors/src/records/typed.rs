//! Records as the values of a typed job.

use std::sync::Arc;

use millrace_runtime::Result;
use millrace_runtime::batch::Batch;
use millrace_runtime::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Header, Outgoing, Pack, Packers, Places, Received, Unpack, Unpackers};
use crate::format::Flaw;
use crate::messages::{DecodeMessages, EncodeMessages, Messages, Unpacked};
use crate::typed::{Reading, Writing};

/// A Kafka or Kinesis record with all that surrounds its value.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message<T> {
    /// For Kinesis, the partition key.
    pub key: Option<Vec<u8>>,
    /// `None` is a tombstone, which only Kafka has.
    pub value: Option<T>,
    /// Kafka's timestamp, or the time at which Kinesis took the record.
    pub timestamp: Option<Timestamp>,
    /// Names and values, which only Kafka has.
    pub headers: Vec<Header>,
    /// Where it was read. A sink ignores this.
    pub place: Option<Place>,
}

/// Where a [`Message`] was read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    /// In a topic.
    Kafka {
        /// The topic's name.
        topic: String,
        /// The partition's number.
        partition: i32,
        /// The record's place in the partition.
        offset: i64,
    },
    /// In a stream.
    Kinesis {
        /// The shard's id.
        shard: String,
        /// The record's place in the shard.
        sequence_number: String,
    },
}

impl<T> Message<T> {
    /// A value with nothing around it.
    pub fn new(value: T) -> Self {
        Self { key: None, value: Some(value), timestamp: None, headers: Vec::new(), place: None }
    }

    /// The same message with a key.
    pub fn with_key(self, key: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// The deletion of `key` from a compacted topic.
    pub fn tombstone(key: impl Into<Vec<u8>>) -> Self {
        Self {
            key: Some(key.into()),
            value: None,
            timestamp: None,
            headers: Vec::new(),
            place: None,
        }
    }
}

/// For batches of `Vec<T>`. Tombstones give no row.
pub fn read_values<T: Clone + Send + 'static>(format: Reading<T>) -> Unpackers {
    Arc::new(move || Ok(Box::new(ReadValues(format.messages()))))
}

/// For batches of `Vec<Message<T>>`.
pub fn read_messages<T: Clone + Send + 'static>(format: Reading<T>) -> Unpackers {
    Arc::new(move || Ok(Box::new(ReadMessages(format.messages()))))
}

/// For batches of `Vec<T>`.
pub fn write_values<T: Clone + Send + 'static>(format: Writing<T>) -> Packers {
    Arc::new(move || Ok(Box::new(WriteValues(format.messages()))))
}

/// For batches of `Vec<Message<T>>`.
pub fn write_messages<T: Clone + Send + 'static>(format: Writing<T>) -> Packers {
    Arc::new(move || Ok(Box::new(WriteMessages(format.messages()))))
}

struct ReadValues<T>(Box<dyn DecodeMessages<Vec<T>>>);

impl<T: Clone + Send + 'static> Unpack for ReadValues<T> {
    fn unpack(&mut self, records: &Received<'_>) -> Result<(Batch, Vec<(usize, Flaw)>)> {
        let Unpacked { rows, bad, .. } = self.0.decode(&records.values)?;
        Ok((Batch::new(rows), bad))
    }

    fn reads_headers(&self) -> bool {
        false
    }
}

struct ReadMessages<T>(Box<dyn DecodeMessages<Vec<T>>>);

impl<T: Clone + Send + 'static> Unpack for ReadMessages<T> {
    fn unpack(&mut self, records: &Received<'_>) -> Result<(Batch, Vec<(usize, Flaw)>)> {
        let Unpacked { rows, origins, bad } = self.0.decode(&records.values)?;
        let mut rows = rows.into_iter().zip(origins).peekable();
        let mut messages = Vec::with_capacity(records.values.len());
        for (index, bytes) in records.values.iter().enumerate() {
            if bytes.is_none() {
                messages.push(surround(None, records, index));
            }
            while let Some((row, _)) = rows.next_if(|(_, origin)| *origin as usize == index) {
                messages.push(surround(Some(row), records, index));
            }
        }
        Ok((Batch::new(messages), bad))
    }

    fn reads_headers(&self) -> bool {
        true
    }
}

fn surround<T>(value: Option<T>, records: &Received<'_>, index: usize) -> Message<T> {
    let place = match &records.places {
        Places::Offsets { topic, partition, offsets, .. } => {
            Place::Kafka { topic: (*topic).into(), partition: *partition, offset: offsets[index] }
        }
        Places::Sequence { shard, numbers } => {
            Place::Kinesis { shard: (*shard).into(), sequence_number: numbers[index].into() }
        }
    };
    Message {
        key: records.keys[index].map(Vec::from),
        value,
        timestamp: records.timestamps[index],
        headers: records.headers.get(index).cloned().unwrap_or_default(),
        place: Some(place),
    }
}

struct WriteValues<T>(Box<dyn EncodeMessages<Vec<T>>>);

impl<T: Clone + Send + 'static> Pack for WriteValues<T> {
    fn pack(&mut self, batch: Batch, out: &mut Outgoing) -> Result<()> {
        self.0.encode(&batch.downcast()?, &mut out.values)
    }
}

struct WriteMessages<T>(Box<dyn EncodeMessages<Vec<T>>>);

impl<T: Clone + Send + 'static> Pack for WriteMessages<T> {
    fn pack(&mut self, batch: Batch, out: &mut Outgoing) -> Result<()> {
        let (mut rows, mut has_value) = (Vec::new(), Vec::new());
        for Message { key, value, timestamp, headers, .. } in batch.downcast::<Vec<Message<T>>>()? {
            out.keys.push(key.as_deref());
            out.timestamps.push(timestamp);
            out.headers.push(headers);
            has_value.push(value.is_some());
            rows.extend(value);
        }
        let mut encoded = Messages::default();
        self.0.encode(&rows, &mut encoded)?;
        out.push_values(&encoded, has_value);
        Ok(())
    }
}
