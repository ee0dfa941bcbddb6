//! Combining rows by key ahead of a shuffle, for as long as that shrinks the data.

use std::collections::BTreeMap;

use super::{Accumulators, Partials};
use crate::Result;
use crate::batch::{BATCH_ROWS, Rows};
use crate::exchange::Keyed;
use crate::keys::Keys;
use crate::state::{KeyIndex, Slot};
use crate::time::Timestamp;

/// Beyond this a combiner's tables fall out of the processor's caches.
const MAX_BYTES: usize = 16 << 20;
/// How many rows it takes to judge whether combining pays.
const TRIAL_ROWS: usize = 2 * BATCH_ROWS;
/// After a failed trial, this many times its rows pass uncombined.
const PAUSE_FACTOR: usize = 16;

struct Held<A> {
    index: KeyIndex,
    partials: Partials<A>,
    bytes: usize,
}

/// Accumulates rows by scope and key. It is not state: drain it ahead of every barrier.
pub struct Combiner<A> {
    prototype: A,
    held: BTreeMap<Timestamp, Held<A>>,
    bytes: usize,
    max_bytes: usize,
    /// The rows that went in, and the accumulators that came out, in the current trial.
    trial: (usize, usize),
    paused_rows: usize,
}

impl<A: Accumulators> Combiner<A> {
    /// `prototype` is an empty column; `budget` is in bytes.
    pub fn new(prototype: A, budget: usize) -> Self {
        let (held, max_bytes) = (BTreeMap::new(), budget.min(MAX_BYTES));
        Self { prototype, held, bytes: 0, max_bytes, trial: (0, 0), paused_rows: 0 }
    }

    /// Takes the rows at `picks`, and returns whatever should be sent now. `keys` has a key for
    /// each of `rows`.
    pub fn add(
        &mut self,
        scope: Timestamp,
        keys: &Keys,
        rows: &A::Rows,
        picks: &[u32],
    ) -> Result<Vec<Keyed<Partials<A>>>> {
        let empty =
            || Partials { scope, accumulators: self.prototype.empty(), row_counts: Vec::new() };
        if self.paused_rows > 0 {
            self.paused_rows = self.paused_rows.saturating_sub(picks.len());
            let mut partials = Partials { row_counts: vec![1; picks.len()], ..empty() };
            partials.accumulators.grow(picks.len());
            partials.accumulators.add(&Vec::from_iter(0..picks.len() as Slot), rows, picks)?;
            let keys = if picks.len() == keys.len() { keys.clone() } else { keys.select(picks) };
            return Ok(vec![Keyed { keys, rows: partials }]);
        }
        let fresh = || Held { index: KeyIndex::default(), partials: empty(), bytes: 0 };
        let Held { index, partials, bytes } = self.held.entry(scope).or_insert_with(fresh);
        let slots = index.insert_all(keys.picked(picks));
        partials.accumulators.grow(index.keys().len());
        partials.accumulators.add(&slots, rows, picks)?;
        partials.row_counts.resize(index.keys().len(), 0);
        for slot in slots {
            let count = &mut partials.row_counts[slot as usize];
            *count = count.saturating_add(1);
        }
        self.bytes -= std::mem::replace(bytes, index.byte_size() + partials.byte_size());
        self.bytes += *bytes;
        Ok(if self.bytes > self.max_bytes {
            self.drain_through(Timestamp::MAX)
        } else {
            Vec::new()
        })
    }

    /// Removes what is held for every scope up to and including `last`.
    pub fn drain_through(&mut self, last: Timestamp) -> Vec<Keyed<Partials<A>>> {
        let mut batches = Vec::new();
        while let Some(entry) = self.held.first_entry().filter(|entry| *entry.key() <= last) {
            let Held { index, mut partials, bytes } = entry.remove();
            self.bytes -= bytes;
            self.trial.0 += partials.row_counts.iter().map(|&rows| rows as usize).sum::<usize>();
            self.trial.1 += partials.row_count();
            for slots in Vec::from_iter(0..partials.row_count() as Slot).chunks(BATCH_ROWS) {
                batches
                    .push(Keyed { keys: index.keys().select(slots), rows: partials.take(slots) });
            }
        }
        if self.trial.0 >= TRIAL_ROWS {
            let (rows, accumulators) = std::mem::take(&mut self.trial);
            if accumulators > rows / 2 {
                self.paused_rows = rows * PAUSE_FACTOR;
            }
        }
        batches
    }
}
