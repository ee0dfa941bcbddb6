//! A column of byte strings that mostly grow, such as the rows on one side of a join.

use super::{Change, Slot, Table, Values, warm};
use crate::Result;
use crate::keys::Key;

/// A list of bytes in each slot. Only what was added since the last write-back is written, as one
/// chunk. An empty list is vacant.
#[derive(Default)]
pub struct Lists {
    lists: Vec<List>,
    heap_bytes: usize,
}

#[derive(Default)]
struct List {
    bytes: Vec<u8>,
    /// How many of the bytes the disk has, or `None` once they were edited.
    written: Option<u32>,
}

impl Lists {
    /// The slot's bytes.
    #[inline]
    pub fn get(&self, slot: Slot) -> &[u8] {
        &self.lists[slot as usize].bytes
    }

    /// Lets `write` add to the end of the slot's bytes; it must change no others.
    #[inline]
    pub fn append<R>(&mut self, slot: Slot, write: impl FnOnce(&mut Vec<u8>) -> R) -> R {
        let bytes = &mut self.lists[slot as usize].bytes;
        self.heap_bytes -= bytes.capacity();
        let outcome = write(bytes);
        self.heap_bytes += bytes.capacity();
        outcome
    }

    /// Whether the byte at `offset` is on disk, where the next write-back will leave it.
    #[inline]
    pub(super) fn is_written(&self, slot: Slot, offset: usize) -> bool {
        self.lists[slot as usize].written.is_some_and(|len| offset < len as usize)
    }

    /// Replaces the bytes from `offset` on, which counts as an edit only if the disk has them.
    #[inline]
    pub(super) fn overwrite(&mut self, slot: Slot, offset: usize, bytes: &[u8]) {
        if self.is_written(slot, offset) {
            self.lists[slot as usize].written = None;
        }
        self.lists[slot as usize].bytes[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Lets `change` do anything to the slot's bytes, all of which are then written again.
    pub fn edit<R>(&mut self, slot: Slot, change: impl FnOnce(&mut Vec<u8>) -> R) -> R {
        self.lists[slot as usize].written = None;
        self.append(slot, |bytes| {
            let outcome = change(bytes);
            if bytes.len() < bytes.capacity() / 4 {
                bytes.shrink_to_fit();
            }
            outcome
        })
    }
}

impl List {
    fn new() -> Self {
        Self { bytes: Vec::new(), written: Some(0) }
    }
}

impl Values for Lists {
    fn empty(&self) -> Self {
        Self::default()
    }

    fn grow(&mut self, len: usize) {
        self.lists.resize_with(len, List::new);
    }

    #[inline]
    fn is_vacant(&self, slot: Slot) -> bool {
        self.get(slot).is_empty()
    }

    fn warm(&self, slots: &[Slot]) {
        warm(slots, |&slot| self.is_vacant(slot));
        warm(slots, |&slot| (self.get(slot).first().copied(), self.get(slot).last().copied()));
    }

    fn take(&mut self, slots: &[Slot]) -> Self {
        let take = |&slot: &Slot| std::mem::take(&mut self.lists[slot as usize]);
        let lists: Vec<_> = slots.iter().map(take).collect();
        let heap_bytes = lists.iter().map(|list| list.bytes.capacity()).sum();
        self.heap_bytes -= heap_bytes;
        Self { lists, heap_bytes }
    }

    fn encode(&self, slot: Slot, out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(self.get(slot));
        Ok(())
    }

    /// The slot may hold additions that were made without reading it.
    fn decode(&mut self, slot: Slot, stored: &[u8]) -> Result<()> {
        let list = &mut self.lists[slot as usize];
        let written = std::mem::replace(&mut list.written, u32::try_from(stored.len()).ok());
        let written = written.map_or(0, |len| len as usize);
        self.append(slot, |bytes| *bytes = [stored, &bytes[written..]].concat());
        Ok(())
    }

    fn encode_change(&mut self, slot: Slot, out: &mut Vec<u8>) -> Result<Change> {
        let List { bytes, written } = &mut self.lists[slot as usize];
        let before = std::mem::replace(written, u32::try_from(bytes.len()).ok());
        out.extend_from_slice(&bytes[before.map_or(0, |len| len as usize)..]);
        Ok(if before.is_some() { Change::Append } else { Change::Put })
    }

    fn byte_size(&self) -> usize {
        self.lists.capacity() * size_of::<List>() + self.heap_bytes
    }
}

/// Values that can be added to without reading what the disk has of them.
pub trait Appendable: Values {}

impl Appendable for Lists {}

impl<V: Appendable> Table<V> {
    /// A slot for each key that is good only for adding to. This never reads the disk.
    pub fn locate_to_append<'k>(&mut self, keys: impl Iterator<Item = Key<'k>>) -> Vec<Slot> {
        self.locate_unread(keys)
    }
}
