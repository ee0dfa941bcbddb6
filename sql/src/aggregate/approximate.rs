//! `APPROX_COUNT_DISTINCT`: a set of hashes while that is small, and then a HyperLogLog sketch.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::fold::Fold;
use super::series::{Results, Series};

const INDEX_BITS: u32 = 14;
/// The standard error is 1.04 over the root of this, or 0.8%.
const REGISTERS: usize = 1 << INDEX_BITS;
/// As many hashes as take the registers' room.
const MAX_HASHES: usize = REGISTERS / 8;
const MAX_RANK: usize = (64 - INDEX_BITS + 1) as usize;

#[derive(Clone)]
pub(super) struct ApproximateCount {
    pub of_words: bool,
}

#[derive(Default, Clone, Serialize, Deserialize)]
pub(super) struct Sketch {
    /// In order. Empty once there are registers.
    hashes: Vec<u64>,
    registers: Vec<u8>,
    /// How many registers hold each rank, so that an estimate need not visit them.
    histogram: Vec<u32>,
}

impl Sketch {
    fn insert(&mut self, hash: u64) {
        if !self.registers.is_empty() {
            let rank = (hash << INDEX_BITS | 1 << (INDEX_BITS - 1)).leading_zeros() + 1;
            self.raise((hash >> (64 - INDEX_BITS)) as usize, rank as u8);
        } else if let Err(place) = self.hashes.binary_search(&hash) {
            self.hashes.insert(place, hash);
            self.outgrow_hashes();
        }
    }

    fn outgrow_hashes(&mut self) {
        if self.hashes.len() <= MAX_HASHES {
            return;
        }
        self.registers = vec![0; REGISTERS];
        self.histogram = vec![0; MAX_RANK + 1];
        self.histogram[0] = REGISTERS as u32;
        std::mem::take(&mut self.hashes).into_iter().for_each(|hash| self.insert(hash));
    }

    fn raise(&mut self, index: usize, rank: u8) {
        let register = &mut self.registers[index];
        if rank > *register {
            self.histogram[usize::from(*register)] -= 1;
            self.histogram[usize::from(rank)] += 1;
            *register = rank;
        }
    }

    /// Ertl's estimator, which has no bias to correct while many registers are still empty. His
    /// term for full registers matters only near 2^64 values, and is left out.
    fn estimate(&self) -> f64 {
        let [empty, ranked @ ..] = &self.histogram[..] else { return self.hashes.len() as f64 };
        let registers = REGISTERS as f64;
        let of_ranked = ranked.iter().rev().fold(0.0, |sum, &count| (sum + f64::from(count)) / 2.0);
        let mut power = f64::from(*empty) / registers;
        let (mut of_empty, mut factor) = (power, 1.0);
        while power > 0.0 && factor < 1e18 {
            power *= power;
            of_empty += power * factor;
            factor *= 2.0;
        }
        registers * registers / (2.0 * std::f64::consts::LN_2 * (of_ranked + registers * of_empty))
    }
}

impl Fold for ApproximateCount {
    type State = Sketch;

    #[inline]
    fn add(&self, sketch: &mut Sketch, values: &Series, row: usize, _: i64) {
        sketch.insert(match self.of_words {
            true => xxh3_64(&values.words[row].to_le_bytes()),
            false => xxh3_64(values.blobs.get(row)),
        });
    }

    fn merge(&self, sketch: &mut Sketch, other: &Sketch) {
        match (sketch.registers.is_empty(), other.registers.is_empty()) {
            (true, true) => {
                sketch.hashes.extend(&other.hashes);
                // The stable sort finds the two sorted runs, and only merges them.
                sketch.hashes.sort();
                sketch.hashes.dedup();
                sketch.outgrow_hashes();
            }
            (true, false) => {
                let own = std::mem::replace(sketch, other.clone());
                own.hashes.into_iter().for_each(|hash| sketch.insert(hash));
            }
            (false, true) => other.hashes.iter().for_each(|&hash| sketch.insert(hash)),
            (false, false) => {
                sketch.histogram.fill(0);
                let pairs = sketch.registers.iter_mut().zip(&other.registers);
                pairs.for_each(|(own, &other)| *own = other.max(*own));
                sketch.registers.iter().for_each(|&rank| sketch.histogram[usize::from(rank)] += 1);
            }
        }
    }

    fn result(&self, sketch: &Sketch, results: &mut Results) {
        results.push_word(Some(sketch.estimate().round() as i64));
    }

    fn is_blank(sketch: &Sketch) -> bool {
        sketch.hashes.is_empty() && sketch.registers.is_empty()
    }

    #[inline]
    fn heap_bytes(sketch: &Sketch) -> usize {
        sketch.hashes.capacity() * size_of::<u64>() + sketch.registers.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_is_close_at_every_size_and_the_same_however_it_was_combined() {
        let fold = ApproximateCount { of_words: true };
        for count in [0, 1, 2048, 2049, 5_000, 40_000, 300_000] {
            let values = Series { words: (0..count as i64).collect(), ..Series::default() };
            let sketch_of = |rows: std::ops::Range<usize>| {
                let mut sketch = Sketch::default();
                rows.for_each(|row| fold.add(&mut sketch, &values, row, 1));
                sketch
            };
            let estimate = sketch_of(0..count).estimate();
            let allowed = if count <= MAX_HASHES { 0.0 } else { 0.025 * count as f64 };
            assert!((estimate - count as f64).abs() <= allowed, "{estimate} for {count}");

            let mut merged = sketch_of(0..count / 3);
            fold.merge(&mut merged, &sketch_of(count / 4..count));
            assert_eq!(merged.estimate(), estimate);
        }
    }
}
