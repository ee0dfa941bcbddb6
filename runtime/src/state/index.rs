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
        let is_key = |&(hash, slot): &(u32, Slot)| {
            hash == key.hash && keys.bytes_of(slot as usize) == key.bytes
        };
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
            hash == key.hash && self.keys.bytes_of(slot as usize) == key.bytes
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

    /// The memory held.
    pub fn byte_size(&self) -> usize {
        self.table.allocation_size() + self.keys.byte_size()
    }
}
