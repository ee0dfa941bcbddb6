//! A column of multisets, such as the rows on one side of a join.
//!
//! A bag is a log of records in a [`Lists`], so a checkpoint writes only what was added. A record
//! is a `u32` (its length, shifted past two flags), the item's notes and the item. Removing an item
//! that the disk has appends a tombstone with the record's offset.

use hashbrown::HashMap;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::{Appendable, Change, Lists, Slot, Values, warm};
use crate::encoding::{Reader, put_i64, put_u32};
use crate::{Error, Result};

const HEADER: usize = 4;
const NOTE: usize = 8;
const DEAD: u32 = 1;
const TOMBSTONE: u32 = 2;
const FLAG_BITS: u32 = 2;
/// Larger bags get an index when something is first removed from them.
const MAX_SEARCHED: usize = 16;
const INDEX_BYTES_PER_ITEM: usize = 64;

/// Where an item is, until its bag is compacted or the operator's call returns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    /// The bag.
    pub slot: Slot,
    /// The record's start. In a bag that loses no items it never changes.
    pub offset: usize,
}

/// A multiset of byte strings in each slot. Each item has the same number of notes, which can be
/// changed and do not tell items apart. Adding and removing take constant time on average.
pub struct Bags {
    notes: usize,
    logs: Lists,
    tallies: Vec<Tally>,
    indexes: HashMap<Slot, Index>,
    indexed_items: usize,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    live: u32,
    dead: u32,
}

/// The offsets of live records, by their item's hash.
type Index = HashMap<u64, SmallVec<[usize; 1]>>;

#[inline]
fn header(log: &[u8], offset: usize) -> Option<u32> {
    log.get(offset..)?.first_chunk().copied().map(u32::from_le_bytes)
}

#[inline]
fn record_len(header: u32) -> usize {
    HEADER + (header >> FLAG_BITS) as usize
}

impl Bags {
    /// Bags whose items have `notes` notes each.
    pub fn new(notes: usize) -> Self {
        let (logs, indexes) = (Lists::default(), HashMap::new());
        Self { notes, logs, tallies: Vec::new(), indexes, indexed_items: 0 }
    }

    /// The number of items in a bag.
    #[inline]
    pub fn len(&self, slot: Slot) -> usize {
        self.tallies[slot as usize].live as usize
    }

    /// Adds an item, with as many of `notes` as items have.
    #[inline]
    pub fn add(&mut self, slot: Slot, notes: &[i64], item: &[u8]) -> Result<Place> {
        let len = self.notes * NOTE + item.len();
        if len >> (u32::BITS - FLAG_BITS) != 0 {
            return Err(Error::Value("a stored row is larger than the limit of 1 GiB".into()));
        }
        let offset = self.logs.append(slot, |log| {
            let offset = log.len();
            log.reserve(HEADER + len);
            put_u32(log, (len as u32) << FLAG_BITS);
            notes[..self.notes].iter().for_each(|&note| put_i64(log, note));
            log.extend_from_slice(item);
            offset
        });
        self.tallies[slot as usize].live += 1;
        if let Some(index) = self.indexes.get_mut(&slot) {
            index.entry(xxh3_64(item)).or_default().push(offset);
            self.indexed_items += 1;
        }
        Ok(Place { slot, offset })
    }

    /// The first item at or after the offset `cursor`, which starts at 0 and is moved past it.
    #[inline]
    pub fn next(&self, slot: Slot, cursor: &mut usize) -> Option<Place> {
        let log = self.logs.get(slot);
        loop {
            let (offset, header) = (*cursor, header(log, *cursor)?);
            *cursor += record_len(header);
            if header & DEAD == 0 {
                return Some(Place { slot, offset });
            }
        }
    }

    /// A bag's items, oldest first.
    pub fn places(&self, slot: Slot) -> impl Iterator<Item = Place> {
        let mut cursor = 0;
        std::iter::from_fn(move || self.next(slot, &mut cursor))
    }

    /// The item at `place`.
    #[inline]
    pub fn item(&self, place: Place) -> &[u8] {
        &self.record(place)[HEADER + self.notes * NOTE..]
    }

    /// One of an item's notes.
    #[inline]
    pub fn note(&self, place: Place, note: usize) -> i64 {
        i64::from_le_bytes(self.record(place)[HEADER..].as_chunks().0[note])
    }

    /// Changes a note. If the disk has the item already, its whole bag is written again.
    #[inline]
    pub fn set_note(&mut self, place: Place, note: usize, value: i64) {
        self.logs.overwrite(place.slot, place.offset + HEADER + note * NOTE, &value.to_le_bytes());
    }

    /// Removes one copy of `item`, and says whether there was any. Call [`Self::compact`] on the
    /// slot before the operator's call returns.
    pub fn remove(&mut self, slot: Slot, item: &[u8]) -> bool {
        let Some(offset) = self.unlist(slot, item) else { return false };
        let is_written = self.logs.is_written(slot, offset);
        let tally = &mut self.tallies[slot as usize];
        tally.live -= 1;
        tally.dead += 1 + u32::from(is_written);
        self.logs.append(slot, |log| {
            // The tombstone stands for this flag on disk.
            log[offset] |= DEAD as u8;
            if is_written {
                put_u32(log, (NOTE as u32) << FLAG_BITS | DEAD | TOMBSTONE);
                put_i64(log, offset as i64);
            }
        });
        true
    }

    /// Frees the room of removed items, if they are the larger part of the bag.
    pub fn compact(&mut self, slot: Slot) {
        let Tally { live, dead } = self.tallies[slot as usize];
        if dead > live {
            self.retain(slot, |_, _| true);
        }
    }

    /// Removes all of a bag's items.
    pub fn clear(&mut self, slot: Slot) {
        self.replace(slot, Vec::new(), 0);
    }

    /// Removes the items that `keep` refuses, and compacts the bag.
    pub fn retain(&mut self, slot: Slot, keep: impl Fn(&Self, Place) -> bool) {
        let (mut kept, mut live) = (Vec::new(), 0);
        for place in self.places(slot).filter(|&place| keep(self, place)) {
            kept.extend_from_slice(self.record(place));
            live += 1;
        }
        self.replace(slot, kept, live);
    }

    fn replace(&mut self, slot: Slot, records: Vec<u8>, live: u32) {
        self.drop_index(slot);
        self.logs.edit(slot, |log| *log = records);
        self.tallies[slot as usize] = Tally { live, dead: 0 };
    }

    #[inline]
    fn record(&self, place: Place) -> &[u8] {
        let log = self.logs.get(place.slot);
        &log[place.offset..][..header(log, place.offset).map_or(0, record_len)]
    }

    /// Finds a record of `item`, and takes it out of the index.
    fn unlist(&mut self, slot: Slot, item: &[u8]) -> Option<usize> {
        if !self.indexes.contains_key(&slot) {
            if self.len(slot) <= MAX_SEARCHED {
                return Some(self.places(slot).find(|&place| self.item(place) == item)?.offset);
            }
            let mut index = Index::with_capacity(self.len(slot));
            for place in self.places(slot) {
                index.entry(xxh3_64(self.item(place))).or_default().push(place.offset);
            }
            self.indexed_items += self.len(slot);
            self.indexes.insert(slot, index);
        }
        let hash = xxh3_64(item);
        let is_item = |&offset: &usize| self.item(Place { slot, offset }) == item;
        let position = self.indexes.get(&slot)?.get(&hash)?.iter().rposition(is_item)?;
        let index = self.indexes.get_mut(&slot)?;
        let offsets = index.get_mut(&hash)?;
        let offset = offsets.swap_remove(position);
        if offsets.is_empty() {
            index.remove(&hash);
        }
        self.indexed_items -= 1;
        Some(offset)
    }

    fn drop_index(&mut self, slot: Slot) {
        if self.indexes.remove(&slot).is_some() {
            self.indexed_items -= self.len(slot);
        }
    }
}

/// Applies a log's tombstones, and counts its records.
fn replay(log: &mut [u8]) -> Result<Tally> {
    let damaged = || Error::Internal("a stored bag is malformed".into());
    let (mut offset, mut records, mut dead) = (0, 0, 0);
    while offset < log.len() {
        let mut reader = Reader::new(&log[offset..]);
        let header = reader.u32()?;
        let mut body = Reader::new(reader.bytes(record_len(header) - HEADER)?);
        if header & TOMBSTONE != 0 {
            let target = body.i64()? as usize;
            let flags = log[..offset].get_mut(target).ok_or_else(damaged)?;
            dead += u32::from(*flags & DEAD as u8 == 0);
            *flags |= DEAD as u8;
        }
        records += 1;
        dead += header & DEAD;
        offset += record_len(header);
    }
    Ok(Tally { live: records - dead, dead })
}

impl Values for Bags {
    fn empty(&self) -> Self {
        Self::new(self.notes)
    }

    fn grow(&mut self, len: usize) {
        self.logs.grow(len);
        self.tallies.resize(len, Tally::default());
    }

    #[inline]
    fn is_vacant(&self, slot: Slot) -> bool {
        self.logs.is_vacant(slot)
    }

    fn warm(&self, slots: &[Slot]) {
        warm(slots, |&slot| self.len(slot));
        self.logs.warm(slots);
    }

    fn take(&mut self, slots: &[Slot]) -> Self {
        let take_tally = |&slot: &Slot| {
            self.drop_index(slot);
            std::mem::take(&mut self.tallies[slot as usize])
        };
        let tallies = slots.iter().map(take_tally).collect();
        Self { logs: self.logs.take(slots), tallies, ..self.empty() }
    }

    fn encode(&self, slot: Slot, out: &mut Vec<u8>) -> Result<()> {
        self.logs.encode(slot, out)
    }

    fn decode(&mut self, slot: Slot, bytes: &[u8]) -> Result<()> {
        self.logs.decode(slot, bytes)?;
        self.tallies[slot as usize] = self.logs.append(slot, |log| replay(log))?;
        Ok(())
    }

    fn encode_change(&mut self, slot: Slot, out: &mut Vec<u8>) -> Result<Change> {
        self.logs.encode_change(slot, out)
    }

    fn byte_size(&self) -> usize {
        self.logs.byte_size()
            + self.tallies.capacity() * size_of::<Tally>()
            + self.indexed_items * INDEX_BYTES_PER_ITEM
    }
}

impl Appendable for Bags {}
