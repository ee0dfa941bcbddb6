//! Numbers distinct keys.
//!
//! A lookup in a large table waits for memory twice, for the bucket and for the key. So a batch is
//! looked up in passes, each of which lets those waits overlap. That needs the address of a bucket,
//! which no library's table gives away.

use super::{Slot, warm};
use crate::keys::{KEYS_PER_PASS, Key, Keys};

/// Up to this many keys, a table and its values stay in the processor's nearer caches.
const CACHED_KEYS: usize = 8192;

/// Gives each distinct key the next slot, counting from 0.
#[derive(Debug, Clone, Default)]
pub struct KeyIndex {
    /// Probed linearly. Their number is 0 or a power of two, and at most half are taken.
    buckets: Vec<Bucket>,
    keys: Keys,
}

#[derive(Debug, Clone, Copy, Default)]
struct Bucket {
    /// The key's, so that growing and most mismatches need not visit the key.
    hash: u32,
    /// The key's slot plus one, or 0 in a free bucket.
    number: u32,
}

impl KeyIndex {
    /// Room for `keys` keys.
    pub fn with_capacity(keys: usize) -> Self {
        let buckets = vec![Bucket::default(); (2 * keys).next_power_of_two()];
        Self { buckets, keys: Keys::with_capacity(keys) }
    }

    /// The key's slot, which is new if the key is.
    #[inline]
    pub fn insert(&mut self, key: Key<'_>) -> Slot {
        if 2 * self.keys.len() + 2 > self.buckets.len() {
            self.double();
        }
        self.probe(key.hash, |slot| self.keys.has_at(slot as usize, key)).unwrap_or_else(|free| {
            self.keys.push(key);
            let number = self.keys.len() as u32;
            self.buckets[free] = Bucket { hash: key.hash, number };
            number - 1
        })
    }

    /// The key's slot, if it has one.
    #[inline]
    pub fn get(&self, key: Key<'_>) -> Option<Slot> {
        self.probe(key.hash, |slot| self.keys.has_at(slot as usize, key)).ok()
    }

    /// [`Self::insert`] for each key, and faster.
    pub fn insert_all<'k>(&mut self, keys: impl Iterator<Item = Key<'k>>) -> Vec<Slot> {
        if self.is_small() {
            return keys.map(|key| self.insert(key)).collect();
        }
        in_passes(keys, |keys, slots| {
            self.warm(keys.iter().map(Key::hash));
            slots.extend(keys.iter().map(|&key| self.insert(key)));
        })
    }

    /// [`Self::get`] for each key, and faster.
    pub fn get_all<'k>(&self, keys: impl Iterator<Item = Key<'k>>) -> Vec<Option<Slot>> {
        if self.is_small() {
            return keys.map(|key| self.get(key)).collect();
        }
        in_passes(keys, |keys, slots| {
            self.warm(keys.iter().map(Key::hash));
            slots.extend(keys.iter().map(|&key| self.get(key)));
        })
    }

    /// Whether reading ahead would gain nothing.
    #[inline]
    pub(super) fn is_small(&self) -> bool {
        self.keys.len() <= CACHED_KEYS
    }

    /// Reads ahead for keys with these hashes, and returns the slots that they probably have.
    pub(super) fn warm(&self, hashes: impl Iterator<Item = u32> + Clone) -> Vec<Slot> {
        let mask = self.buckets.len() - 1;
        warm(hashes.clone(), |hash| self.buckets[hash as usize & mask].number);
        let mut slots = Vec::with_capacity(hashes.size_hint().0);
        slots.extend(hashes.filter_map(|hash| self.probe(hash, |_| true).ok()));
        self.keys.warm(&slots);
        slots
    }

    /// The first slot with `hash` that is wanted, or else the free bucket where the search ended.
    #[inline]
    fn probe(&self, hash: u32, is_wanted: impl Fn(Slot) -> bool) -> Result<Slot, usize> {
        let (mask, mut at) = (self.buckets.len().wrapping_sub(1), hash as usize);
        loop {
            match self.buckets.get(at & mask) {
                None | Some(Bucket { number: 0, .. }) => return Err(at & mask),
                Some(bucket) if bucket.hash == hash && is_wanted(bucket.number - 1) => {
                    return Ok(bucket.number - 1);
                }
                Some(_) => at += 1,
            }
        }
    }

    #[cold]
    fn double(&mut self) {
        let doubled = vec![Bucket::default(); (2 * self.buckets.len()).max(8)];
        for bucket in std::mem::replace(&mut self.buckets, doubled) {
            if bucket.number != 0
                && let Err(free) = self.probe(bucket.hash, |_| false)
            {
                self.buckets[free] = bucket;
            }
        }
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
        (self.keys.len() >= self.buckets.len() / 8).then(|| {
            self.buckets.fill(Bucket::default());
            self.keys.clear();
            self
        })
    }

    /// The memory held.
    pub fn byte_size(&self) -> usize {
        size_of_val(&self.buckets[..]) + self.keys.byte_size()
    }
}

/// Collects what `look_up` makes of a few keys at a time.
fn in_passes<'k, T>(
    mut keys: impl Iterator<Item = Key<'k>>,
    mut look_up: impl FnMut(&[Key<'k>], &mut Vec<T>),
) -> Vec<T> {
    let mut found = Vec::with_capacity(keys.size_hint().0);
    let mut some = Vec::with_capacity(KEYS_PER_PASS);
    loop {
        some.clear();
        some.extend(keys.by_ref().take(KEYS_PER_PASS));
        if some.is_empty() {
            return found;
        }
        look_up(&some, &mut found);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn keys_are_numbered_as_by_a_map_even_when_hashes_collide() {
        let mut random = StdRng::seed_from_u64(1);
        let (mut index, mut model) = (KeyIndex::default(), HashMap::new());
        for _ in 0..60 {
            let batch: Vec<_> = (0..random.random_range(0..1500))
                .map(|_| random.random_range(0..50_000u32).to_le_bytes())
                .collect();
            let keys = || {
                batch.iter().map(|bytes| {
                    let mut key = Key::new(bytes);
                    key.hash &= 0xfffe;
                    key
                })
            };
            let known: Vec<_> = batch.iter().map(|bytes| model.get(bytes).copied()).collect();
            assert_eq!(index.get_all(keys()), known);
            let numbers = batch.iter().map(|&bytes| {
                let next = model.len() as Slot;
                *model.entry(bytes).or_insert(next)
            });
            assert_eq!(index.insert_all(keys()), numbers.collect::<Vec<_>>());
        }
        assert!(!index.is_small());
    }
}
