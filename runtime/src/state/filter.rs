//! Remembers which keys have left memory, so that a new key needs no read from the disk.

use std::sync::Arc;

use super::Budget;
use super::budget::Grant;
use crate::keys::Key;

/// With [`BITS_PER_KEY`], a full layer takes one absent key in two hundred for present.
const KEYS_PER_WORD: usize = 4;
const BITS_PER_KEY: u32 = 5;
/// Each layer costs a lookup, so there should be few.
const GROWTH: usize = 4;

/// A Bloom filter with all of a key's bits in one word, which grows by layers. When the budget
/// allows no more, the last layer is overfilled, and absent keys pass for present more often.
#[derive(Default)]
pub(super) struct Filter {
    layers: Vec<Layer>,
    /// For how many more keys the last layer was made.
    room: usize,
}

struct Layer {
    words: Vec<u64>,
    _grant: Grant,
}

/// What the filter knows of a key.
#[derive(Clone, Copy)]
pub(super) struct Fingerprint {
    place: u32,
    bits: u64,
}

impl Fingerprint {
    #[inline]
    pub fn of(key: Key<'_>) -> Self {
        let both = u64::from(key.hash()) << 16 | u64::from(key.group);
        let mixed = both.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let bit = |number: u32| 1_u64 << (mixed >> (u64::BITS - 6 * number) & 63);
        Self { place: key.hash(), bits: (1..=BITS_PER_KEY).map(bit).fold(0, |all, bit| all | bit) }
    }

    #[inline]
    fn word_among(self, words: usize) -> usize {
        ((u64::from(self.place) * words as u64) >> u32::BITS) as usize
    }
}

impl Filter {
    /// Adds keys, with more memory from `budget` if need be.
    pub fn add(&mut self, keys: &[Fingerprint], budget: &Arc<Budget>) {
        let known = self.may_contain(keys);
        let new = known.iter().filter(|&&is_known| !is_known).count();
        if new > self.room {
            self.grow(new, budget);
        }
        self.room = self.room.saturating_sub(new);
        let Some(Layer { words, .. }) = self.layers.last_mut() else { return };
        let len = words.len();
        for (key, _) in keys.iter().zip(known).filter(|(_, is_known)| !is_known) {
            words[key.word_among(len)] |= key.bits;
        }
    }

    /// For each key, `false` only if it was never added.
    pub fn may_contain(&self, keys: &[Fingerprint]) -> Vec<bool> {
        let mut found = vec![false; keys.len()];
        // Without branches, the waits for memory overlap.
        for Layer { words, .. } in &self.layers {
            for (key, found) in keys.iter().zip(&mut found) {
                *found |= words[key.word_among(words.len())] & key.bits == key.bits;
            }
        }
        found
    }

    fn grow(&mut self, keys: usize, budget: &Arc<Budget>) {
        let last = self.layers.last().map_or(0, |layer| layer.words.len());
        let wanted = GROWTH * last.max(keys.div_ceil(KEYS_PER_WORD));
        let grant = budget.grant(wanted * size_of::<u64>());
        let len = (grant.bytes / size_of::<u64>()).max(1);
        if len > last / 2 {
            self.layers.push(Layer { words: vec![0; len], _grant: grant });
            self.room = len * KEYS_PER_WORD;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    fn keys(numbers: Range<u32>) -> Vec<Fingerprint> {
        numbers.map(|number| Fingerprint::of(Key::new(&number.to_le_bytes()))).collect()
    }

    #[test]
    fn no_key_is_forgotten_and_few_are_imagined_within_the_budget() {
        for (bytes, most_imagined) in [(1 << 30, 2_000), (1 << 20, 25_000), (0, 100_000)] {
            let (budget, mut filter) = (Budget::new(bytes), Filter::default());
            keys(0..100_000).chunks(1000).for_each(|keys| filter.add(keys, &budget));
            assert!(!filter.may_contain(&keys(0..100_000)).contains(&false));
            let imagined = filter.may_contain(&keys(100_000..200_000)).into_iter().filter(|&it| it);
            assert!(imagined.count() <= most_imagined, "{bytes}");
            let words: usize = filter.layers.iter().map(|layer| layer.words.len()).sum();
            assert!(words <= (bytes / 64).max(1));
        }
    }
}
