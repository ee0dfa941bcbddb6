//! Rows that wait for their turn, in memory or on disk.

use std::time::UNIX_EPOCH;

use millrace_runtime::Result;
use millrace_runtime::batch::BATCH_ROWS;
use millrace_runtime::encoding::{Reader, put_u32};
use millrace_runtime::keys::Key;
use millrace_runtime::state::{Cache, Queue, Store};
use millrace_runtime::time::Timestamp;

use crate::batch::{BATCH_BYTES, Packed};

/// A queue in the order of time, key group, given bytes and arrival. Each entry is those bytes, a
/// serial number, the payload and the length of the first.
pub struct RowQueue {
    queue: Queue,
    serial: u64,
    entry: Vec<u8>,
}

/// Entries that have left a [`RowQueue`].
#[derive(Default)]
pub struct Due {
    places: Vec<(Timestamp, u16)>,
    entries: Packed,
}

/// One of them, as it was pushed.
pub struct Queued<'a> {
    /// When it was due.
    pub time: Timestamp,
    /// Its key group.
    pub group: u16,
    /// What it was ordered by.
    pub order: &'a [u8],
    /// The parts of its payload, end to end.
    pub payload: &'a [u8],
}

impl RowQueue {
    /// The queue called `name`, with whatever was restored.
    pub fn open(store: &Store, name: &str) -> Self {
        // Counting on from the clock's nanoseconds puts this run's entries behind restored ones.
        let serial = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        Self { queue: Queue::open(store, name), serial, entry: Vec::new() }
    }

    /// Adds an entry. No `order` may be the start of another.
    pub fn push(
        &mut self,
        time: Timestamp,
        group: u16,
        order: &[u8],
        payload: &[&[u8]],
    ) -> Result<()> {
        self.serial += 1;
        self.entry.clear();
        self.entry.extend_from_slice(order);
        self.entry.extend_from_slice(&self.serial.to_be_bytes());
        payload.iter().for_each(|part| self.entry.extend_from_slice(part));
        put_u32(&mut self.entry, order.len() as u32);
        self.queue.push(time, group, &self.entry)
    }

    /// Adds an entry for a key, with a payload in two parts.
    pub fn push_keyed(
        &mut self,
        time: Timestamp,
        key: Key<'_>,
        order: &[u8],
        rest: [&[u8]; 2],
    ) -> Result<()> {
        let len = (key.bytes.len() as u32).to_le_bytes();
        self.push(time, key.group, order, &[&len, key.bytes, rest[0], rest[1]])
    }

    /// Removes a batch of the entries up to and including the time `last`, if there are any.
    pub fn take_due(&mut self, last: Timestamp) -> Result<Option<Due>> {
        let mut due = Due::default();
        self.queue.take_due(last, |time, group, entry| {
            due.places.push((time, group));
            due.entries.push(entry);
            due.entries.len() == BATCH_ROWS || due.entries.byte_len() >= BATCH_BYTES
        })?;
        Ok((!due.entries.is_empty()).then_some(due))
    }

    /// The queue as part of an operator's state.
    pub fn cache(&mut self) -> &mut dyn Cache {
        &mut self.queue
    }
}

impl Due {
    /// The entries in order.
    pub fn entries(&self) -> Result<Vec<Queued<'_>>> {
        let entries = self.places.iter().zip(self.entries.iter()).map(|(&(time, group), entry)| {
            let (front, back) = entry.split_at(entry.len().saturating_sub(4));
            let mut reader = Reader::new(front);
            let order = reader.bytes(Reader::new(back).u32()? as usize)?;
            reader.bytes(size_of::<u64>())?;
            Ok(Queued { time, group, order, payload: reader.rest() })
        });
        entries.collect()
    }
}

impl<'a> Queued<'a> {
    /// The key and the rest of an entry that [`RowQueue::push_keyed`] added.
    pub fn keyed(&self) -> Result<(Key<'a>, &'a [u8])> {
        let mut reader = Reader::new(self.payload);
        Ok((Key::in_group(self.group, reader.sized()?), reader.rest()))
    }
}
