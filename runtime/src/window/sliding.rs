//! Sets that follow overlapping windows, gaining and losing a slice at a time.

use super::blocks::{Merged, read};
use super::{Accumulators, Aligned, Window};
use crate::Result;
use crate::state::{Cache, Changes, KeyIndex, Scopes, Slot, Table};

/// Keys that have left are forgotten once there are this many, and more than are left.
const MIN_GONE_KEYS: usize = if cfg!(test) { 2 } else { 1024 };

/// Counts of the members of the sets in accumulators `A`, for many keys. Merging a set costs as
/// much as its members, so doing it for every window would cost a row as many times as windows hold it.
pub trait SlidingSets<A> {
    /// An empty column whose merges leave the sets out.
    fn without_sets(&self) -> A;

    /// Grows to `len` slots.
    fn grow(&mut self, len: usize);

    /// Counts the members of `from`'s sets at `picks` at `slots`, with the weight 1 or -1.
    fn count(&mut self, slots: &[Slot], from: &A, picks: &[Slot], weight: i8) -> Result<()>;

    /// Gives the `slots` of a column without sets the results of the sets at `picks`.
    fn complete(&self, picks: &[Slot], into: &mut A, slots: &[Slot]) -> Result<()>;

    /// Roughly the memory held.
    fn byte_size(&self) -> usize;
}

/// Holds the slices that the last window shares with the next.
pub(super) struct Slider<A> {
    windows: Aligned,
    prototype: A,
    index: KeyIndex,
    /// None if the accumulators have no sets, or windows overlap too little to gain.
    sets: Option<Box<dyn SlidingSets<A>>>,
    /// From the next window's start to the last one's end.
    held: Option<Window>,
}

impl<A: Accumulators> Slider<A> {
    pub fn new(windows: Aligned, prototype: A) -> Self {
        let sets = prototype.sliding_sets().filter(|_| windows.overlap() > 2);
        Self { windows, prototype, index: KeyIndex::default(), sets, held: None }
    }

    pub fn has_sets(&self) -> bool {
        self.sets.is_some()
    }

    /// An empty column to merge a window's slices into, ahead of [`Self::complete`].
    pub fn column(&self) -> A {
        self.sets.as_ref().map_or_else(|| self.prototype.empty(), |sets| sets.without_sets())
    }

    /// Gives a closed window the results of its sets.
    pub fn complete(
        &mut self,
        window: Window,
        (slices, singles): (&mut Scopes<A>, &mut Scopes<A>),
        merged: &mut Merged<A>,
    ) -> Result<()> {
        if self.sets.is_none() {
            return Ok(());
        }
        let held = self.held.filter(|held| held.start == window.start);
        if held.is_none() {
            self.evict();
        }
        let new = held.map_or(window.start, |held| held.end) + 1..=window.end;
        slices.range(new).try_for_each(|(_, table)| self.count(table, 1))?;
        singles.range(..=window.end).try_for_each(|(_, table)| self.count(table, 1))?;
        let picks = self.index.insert_all(merged.index.keys().iter());
        if let Some(sets) = &self.sets {
            let slots = merged.slots();
            sets.complete(&picks, &mut merged.accumulators, &slots)?;
        }

        let is_lean = self.index.keys().len() < 2 * picks.len() + MIN_GONE_KEYS;
        let next = self.windows.first_ending_after(window.end);
        let Some(next) = next.filter(|next| next.start < window.end && is_lean) else {
            self.evict();
            return Ok(());
        };
        self.held = Some(Window { start: next.start, end: window.end });
        let leaving = slices.range(window.start + 1..next.start + 1);
        leaving.chain(singles.range(..=window.end)).try_for_each(|(_, table)| self.count(table, -1))
    }

    fn count(&mut self, table: &mut Table<A>, weight: i8) -> Result<()> {
        let Some(sets) = &mut self.sets else { return Ok(()) };
        read(table, |entries| {
            let slots = self.index.insert_all(entries.keys.picked(entries.slots));
            sets.grow(self.index.keys().len());
            sets.count(&slots, entries.values, entries.slots, weight)
        })
    }
}

/// Nothing is stored, since the slices can be counted again.
impl<A: Accumulators> Cache for Slider<A> {
    fn tidy(&mut self) -> usize {
        self.sets.as_ref().map_or(0, |sets| sets.byte_size() + self.index.byte_size())
    }

    fn write_back(&mut self, _: &mut Changes) -> Result<()> {
        Ok(())
    }

    fn evict(&mut self) {
        *self = Self::new(self.windows, self.prototype.empty());
    }
}
