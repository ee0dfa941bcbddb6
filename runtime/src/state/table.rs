//! A map from keys to slots, cached in memory and written back to disk.

use std::ops::Range;

use super::changes::{Change, Changes, Prefix};
use super::filter::{Filter, Fingerprint};
use super::{Cache, KeyIndex, Scan, Slot, Store, Values, warm};
use crate::Result;
use crate::keys::{Key, Keys};

/// The slot holds what the disk has for its key.
const LOADED: u8 = 1;
/// The slot is in the list of changed ones.
const DIRTY: u8 = 2;
/// The disk may have the key, so vacating the slot takes a deletion.
const STORED: u8 = 4;

/// Tables smaller than this are not worth searching for vacant slots.
const MIN_SWEEP: usize = 1 << 16;
const KEYS_PER_READ: usize = 1024;

/// Keyed state, accessed a batch of keys at a time.
///
/// Slots stay valid until the operator's current call returns.
pub struct Table<V> {
    pub(super) store: Store,
    pub(super) prefix: Prefix,
    pub(super) index: KeyIndex,
    /// The values, by slot. Changes count only in slots that were located or touched in this call.
    pub values: V,
    flags: Vec<u8>,
    dirty: Vec<Slot>,
    /// The disk has nothing that is not in memory too.
    pub(super) is_resident: bool,
    pub(super) has_stored: bool,
    /// The keys that may be only on disk. Those of a restored table are not known.
    evicted: Option<Filter>,
    /// Keys were forgotten whose deletion may still be on its way to the disk.
    has_swept: bool,
    next_sweep: usize,
}

impl<V: Values> Table<V> {
    /// The table called `name`, with whatever was restored. `values` is an empty column.
    pub fn open(store: &Store, name: &str, values: V) -> Result<Self> {
        let prefix = Prefix { table: Store::table_id(name), scope: 0 };
        let stored = store.range(&prefix.bytes(), prefix.end())?;
        Ok(Self::new(
            store.clone(),
            prefix,
            values,
            stored.is_some_and(|entries| entries.key().is_some()),
        ))
    }

    pub(super) fn new(store: Store, prefix: Prefix, values: V, has_stored: bool) -> Self {
        Self {
            store,
            prefix,
            index: KeyIndex::default(),
            values,
            flags: Vec::new(),
            dirty: Vec::new(),
            is_resident: !has_stored,
            has_stored,
            evicted: (!has_stored).then(Filter::default),
            has_swept: false,
            next_sweep: MIN_SWEEP,
        }
    }

    /// The keys in memory, by slot.
    pub fn keys(&self) -> &Keys {
        self.index.keys()
    }

    /// The keys in memory and their values, both by slot.
    pub fn keys_and_values(&mut self) -> (&Keys, &mut V) {
        (self.index.keys(), &mut self.values)
    }

    /// A slot to update for each key, holding its value or else vacant.
    pub fn locate<'k>(&mut self, keys: impl Iterator<Item = Key<'k>>) -> Result<Vec<Slot>> {
        let slots = self.locate_unread(keys);
        self.load(&slots)?;
        Ok(slots)
    }

    /// The slot of each key that has a value, to read. To change one, [`Self::touch`] it.
    pub fn find<'k>(&mut self, keys: impl Iterator<Item = Key<'k>>) -> Result<Vec<Option<Slot>>> {
        let filled = |table: &Self, slot: Slot| Some(slot).filter(|&s| !table.values.is_vacant(s));
        let slots = match self.is_resident {
            true => self.index.get_all(keys),
            false => self.fetch(&keys.collect::<Vec<_>>())?,
        };
        if !self.index.is_small() {
            self.values.warm(&slots.iter().flatten().copied().collect::<Vec<_>>());
        }
        Ok(slots.into_iter().map(|slot| filled(self, slot?)).collect())
    }

    /// [`Self::locate`] for one key.
    #[inline]
    pub fn locate_one(&mut self, key: Key<'_>) -> Result<Slot> {
        let slot = self.index.insert(key);
        self.grow();
        self.touch(slot);
        self.load(&[slot]).map(|()| slot)
    }

    /// [`Self::find`] for one key.
    #[inline]
    pub fn find_one(&mut self, key: Key<'_>) -> Result<Option<Slot>> {
        match self.index.get(key) {
            Some(slot) if self.flags[slot as usize] & LOADED != 0 => {
                Ok(Some(slot).filter(|&slot| !self.values.is_vacant(slot)))
            }
            None if self.is_resident => Ok(None),
            _ => Ok(self.find(std::iter::once(key))?.pop().flatten()),
        }
    }

    /// Reads `keys` from the disk together, ahead of using them one by one.
    pub fn prefetch(&mut self, keys: &Keys) -> Result<()> {
        if self.is_resident { Ok(()) } else { self.find(keys.iter()).map(drop) }
    }

    /// Brings what is in memory for a range of `keys` into the processor's cache, just ahead of
    /// using them one by one. [`Keys::ahead_of`] gives the ranges.
    pub fn warm(&self, keys: &Keys, range: Range<usize>) {
        if !self.index.is_small() {
            self.warm_slots(&self.index.warm(keys.hashes(range)));
        }
    }

    fn warm_slots(&self, slots: &[Slot]) {
        warm(slots, |&slot| self.flags[slot as usize]);
        self.values.warm(slots);
    }

    /// Marks a slot as changed.
    #[inline]
    pub fn touch(&mut self, slot: Slot) {
        let flags = &mut self.flags[slot as usize];
        if *flags & DIRTY == 0 {
            *flags |= DIRTY;
            self.dirty.push(slot);
        }
    }

    /// Reads every entry in bounded pieces, wherever it is.
    pub fn scan(&mut self) -> Result<Scan<'_, V>> {
        if !self.is_resident {
            self.store.clone().write_back(&mut [self])?;
        }
        Scan::new(self)
    }

    /// Removes every entry.
    pub fn clear(&mut self) -> Result<()> {
        if self.has_stored {
            self.store.delete_range(self.prefix.bytes().to_vec(), self.prefix.end())?;
        }
        *self = Self::new(self.store.clone(), self.prefix, self.values.empty(), false);
        Ok(())
    }

    /// Like [`Self::locate`], but leaves what is on disk there.
    pub(super) fn locate_unread<'k>(&mut self, keys: impl Iterator<Item = Key<'k>>) -> Vec<Slot> {
        let slots = self.insert(keys);
        slots.iter().for_each(|&slot| self.touch(slot));
        slots
    }

    fn insert<'k>(&mut self, keys: impl Iterator<Item = Key<'k>>) -> Vec<Slot> {
        let slots = self.index.insert_all(keys);
        self.grow();
        if !self.index.is_small() {
            self.warm_slots(&slots);
        }
        slots
    }

    #[inline]
    fn grow(&mut self) {
        let len = self.index.keys().len();
        if len > self.flags.len() {
            self.values.grow(len);
            self.add_flags(len);
        }
    }

    fn add_flags(&mut self, len: usize) {
        if self.is_resident {
            return self.flags.resize(len, LOADED);
        }
        let new = (self.flags.len()..len).map(|slot| self.index.keys().get(slot));
        let flag = |may_be_stored| if may_be_stored { STORED } else { LOADED };
        self.flags.extend(self.may_be_evicted(new).into_iter().map(flag));
    }

    fn may_be_evicted<'k>(&self, keys: impl Iterator<Item = Key<'k>>) -> Vec<bool> {
        match &self.evicted {
            Some(filter) => filter.may_contain(&keys.map(Fingerprint::of).collect::<Vec<_>>()),
            None => vec![true; keys.count()],
        }
    }

    /// A loaded slot for each key, except for some that have no value.
    fn fetch(&mut self, keys: &[Key<'_>]) -> Result<Vec<Option<Slot>>> {
        let mut slots = self.index.get_all(keys.iter().copied());
        let mut missing: Vec<_> = (0..keys.len()).filter(|&at| slots[at].is_none()).collect();
        let mut verdicts = self.may_be_evicted(missing.iter().map(|&at| keys[at])).into_iter();
        missing.retain(|_| verdicts.next() == Some(true));
        for (&at, slot) in missing.iter().zip(self.insert(missing.iter().map(|&at| keys[at]))) {
            slots[at] = Some(slot);
        }
        self.load(&slots.iter().flatten().copied().collect::<Vec<_>>()).map(|()| slots)
    }

    fn load(&mut self, slots: &[Slot]) -> Result<()> {
        if self.is_resident || slots.iter().all(|&slot| self.flags[slot as usize] & LOADED != 0) {
            return Ok(());
        }
        let mut missing = slots.to_vec();
        missing.retain(|&slot| {
            let flags = &mut self.flags[slot as usize];
            std::mem::replace(flags, *flags | LOADED) & LOADED == 0
        });
        // Other writes are of keys that are still in memory, so a read need not wait for them.
        let was_appended_to = |&slot: &Slot| !self.values.is_vacant(slot);
        if std::mem::take(&mut self.has_swept) || missing.iter().any(was_appended_to) {
            self.store.settle()?;
        }
        // RocksDB shares more work among keys that are near each other.
        missing.sort_unstable_by_key(|&slot| self.index.keys().groups()[slot as usize]);
        for missing in missing.chunks(KEYS_PER_READ) {
            let Some(database) = self.store.database_as_it_is() else { break };
            let (mut bytes, mut ranges) = (Vec::new(), Vec::new());
            for key in self.index.keys().picked(missing) {
                let start = bytes.len();
                self.prefix.write_key(key.group, key.bytes, &mut bytes);
                ranges.push(start..bytes.len());
            }
            let keys: Vec<_> = ranges.into_iter().map(|range| &bytes[range]).collect();
            for (&slot, value) in missing.iter().zip(database.get_many(&keys)?) {
                match value {
                    Some(value) => self.values.decode(slot, &value)?,
                    None => self.flags[slot as usize] &= !STORED,
                }
            }
        }
        Ok(())
    }

    /// Forgets keys that have gone for good, so that churn alone never forces an eviction.
    fn sweep(&mut self) {
        let len = self.flags.len();
        let is_needed = |&slot: &Slot| {
            let flags = self.flags[slot as usize];
            !self.values.is_vacant(slot) || flags & (DIRTY | STORED) == DIRTY | STORED
        };
        let kept: Vec<Slot> = (0..len as Slot).filter(is_needed).collect();
        if kept.len() <= len / 2 {
            self.keep_only(&kept);
            self.has_swept = true;
        }
        self.next_sweep = (2 * self.flags.len()).max(MIN_SWEEP);
    }

    fn keep_only(&mut self, kept: &[Slot]) {
        let mut index = KeyIndex::with_capacity(kept.len());
        index.insert_all(self.index.keys().picked(kept));
        self.index = index;
        self.values = self.values.take(kept);
        self.flags = kept.iter().map(|&slot| self.flags[slot as usize]).collect();
        let is_dirty = |&slot: &Slot| self.flags[slot as usize] & DIRTY != 0;
        self.dirty = (0..kept.len() as Slot).filter(is_dirty).collect();
    }
}

impl<V: Values> Cache for Table<V> {
    fn tidy(&mut self) -> usize {
        if self.flags.len() >= self.next_sweep {
            self.sweep();
        }
        let bookkeeping = self.flags.capacity() + self.dirty.capacity() * size_of::<Slot>();
        self.index.byte_size() + self.values.byte_size() + bookkeeping
    }

    fn write_back(&mut self, changes: &mut Changes) -> Result<()> {
        for slot in self.dirty.drain(..) {
            let (key, flags) =
                (self.index.keys().get(slot as usize), &mut self.flags[slot as usize]);
            if !self.values.is_vacant(slot) {
                changes.push(self.prefix, key, |out| {
                    let change = self.values.encode_change(slot, out)?;
                    // A read can stop at a whole value, but must look for what an append follows.
                    Ok(if *flags & STORED == 0 { Change::Put } else { change })
                })?;
                *flags |= STORED;
                self.has_stored = true;
            } else if *flags & (STORED | LOADED) == STORED | LOADED {
                changes.push(self.prefix, key, |_| Ok(Change::Delete))?;
                *flags &= !STORED;
            }
            *flags &= !DIRTY;
        }
        Ok(())
    }

    fn shed(&mut self) {
        if self.dirty.len() == self.flags.len() && !self.dirty.is_empty() {
            return;
        }
        let slots = self.keys().iter().zip(&self.flags);
        let leaving = slots.filter(|(_, flags)| *flags & (DIRTY | STORED) == STORED);
        let leaving: Vec<_> = leaving.map(|(key, _)| Fingerprint::of(key)).collect();
        self.is_resident &= leaving.is_empty();
        if let Some(filter) = &mut self.evicted {
            filter.add(&leaving, self.store.budget());
        }
        let kept = std::mem::take(&mut self.dirty);
        self.keep_only(&kept);
        self.next_sweep = (2 * kept.len()).max(MIN_SWEEP);
    }

    fn evict(&mut self) {
        self.shed();
    }
}
