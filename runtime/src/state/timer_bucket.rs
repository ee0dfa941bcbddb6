//! The timers of one time, while they wait in memory.

use super::KeyIndex;
use crate::keys::{KEYS_PER_PASS, Key, Keys};

/// Keys in no order.
#[derive(Default)]
pub(super) struct Bucket {
    keys: KeyIndex,
    /// How many of them, from the first, the database has.
    written: usize,
    /// Not among them yet, since a large index is faster to add to in bulk.
    recent: Keys,
    /// By slot, up to the last that was cancelled. The index cannot forget a single key.
    is_cancelled: Vec<bool>,
    cancelled: usize,
}

impl Bucket {
    pub fn byte_size(&self) -> usize {
        2 * size_of::<Self>()
            + self.keys.byte_size()
            + self.recent.byte_size()
            + self.is_cancelled.capacity()
    }

    pub fn is_empty(&self) -> bool {
        self.keys.keys().len() + self.recent.len() == self.cancelled
    }

    /// Says whether this brings back a cancelled key that the database has.
    #[inline]
    pub fn insert(&mut self, key: Key<'_>) -> bool {
        if self.cancelled == 0 && !self.keys.is_small() {
            self.recent.push(key);
            if self.recent.len() == KEYS_PER_PASS {
                self.index_recent();
            }
            return false;
        }
        let slot = self.keys.insert(key) as usize;
        let was_cancelled = self.is_cancelled.get_mut(slot).is_some_and(std::mem::take);
        self.cancelled -= usize::from(was_cancelled);
        was_cancelled && slot < self.written
    }

    /// Says whether the key was here and in the database.
    pub fn cancel(&mut self, key: Key<'_>) -> bool {
        self.index_recent();
        let Some(slot) = self.keys.get(key).map(|slot| slot as usize) else { return false };
        let was_written = slot < self.written;
        self.is_cancelled.resize(self.is_cancelled.len().max(slot + 1), false);
        self.cancelled += usize::from(!std::mem::replace(&mut self.is_cancelled[slot], true));
        if 2 * self.cancelled > self.keys.keys().len() {
            self.settle();
        }
        was_written
    }

    /// The keys, and how many of them, from the first, the database has.
    pub fn into_keys(mut self) -> (KeyIndex, usize) {
        self.settle();
        (self.keys, self.written)
    }

    /// The keys that the database lacks, which from now on count as written. Settle first.
    pub fn take_unwritten(&mut self) -> impl Iterator<Item = Key<'_>> {
        let keys = self.keys.keys();
        (std::mem::replace(&mut self.written, keys.len())..keys.len()).map(|slot| keys.get(slot))
    }

    /// Leaves exactly the keys that are set in the index.
    pub fn settle(&mut self) {
        self.index_recent();
        if self.cancelled == 0 {
            return;
        }
        let old = std::mem::take(self);
        for (slot, key) in old.keys.keys().iter().enumerate() {
            if old.is_cancelled.get(slot) != Some(&true) {
                self.keys.insert(key);
                self.written += usize::from(slot < old.written);
            }
        }
    }

    fn index_recent(&mut self) {
        if !self.recent.is_empty() {
            self.keys.insert_all(self.recent.iter());
            self.recent.clear();
        }
    }
}
