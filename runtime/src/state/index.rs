//! Numbers distinct keys.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::Slot;
use crate::keys::{Key, Keys};

/// Gives each distinct key the next slot, counting from 0.
#[derive(Debug, Clone, Default)]
pub struct KeyIndex {
    /// With each slot its key's hash, so that growing and most mismatches need not visit the key.
    table: HashTable<(u32, Slot)>,
    keys: Keys,
}

/// hashbrown uses both ends of a 64-bit hash.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl KeyIndex {
    /// Room for `keys` keys.
    pub fn with_capacity(keys: usize) -> Self {
        Self { table: HashTable::with_capacity(keys), keys: Keys::with_capacity(keys) }
    }

    /// The key's slot, which is new if the key is.
    #[inline]
    pub fn insert(&mut self, key: Key<'_>) -> Slot {
        let keys = &mut self.keys;
        let is_key =
            |&(hash, slot): &(u32, Slot)| hash == key.hash && keys.has_at(slot as usize, key);
        match self.table.entry(widen(key.hash), is_key, |&(hash, _)| widen(hash)) {
            Entry::Occupied(entry) => entry.get().1,
            Entry::Vacant(entry) => {
                let slot = keys.len() as Slot;
                keys.push(key);
                entry.insert((key.hash, slot));
                slot
            }
        }
    }

    /// The key's slot, if it has one.
    #[inline]
    pub fn get(&self, key: Key<'_>) -> Option<Slot> {
        let found = self.table.find(widen(key.hash), |&(hash, slot)| {
            hash == key.hash && self.keys.has_at(slot as usize, key)
        });
        found.map(|&(_, slot)| slot)
    }

    /// The keys, by slot.
    #[inline]
    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    /// The keys, by slot.
    pub fn into_keys(self) -> Keys {
        self.keys
    }

    /// Removes all keys and keeps the memory, unless far less of it was needed.
    pub(super) fn recycle(mut self) -> Option<Self> {
        let is_well_used = self.table.len() >= self.table.capacity() / 4;
        self.table.clear();
        self.keys.clear();
        is_well_used.then_some(self)
    }

    /// The memory held.
    pub fn byte_size(&self) -> usize {
        self.table.allocation_size() + self.keys.byte_size()
    }
}
