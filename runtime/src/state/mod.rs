//! Keyed state: decoded values in hash tables, written back to RocksDB.
//!
//! A [`Table`] maps keys to slots in a column of [`Values`], which the operator updates in place.
//! Changed slots are written at a barrier or when memory is short, so an entry that is born and
//! dropped in between never reaches disk. [`Scopes`] is a table for each of many times, such as
//! window ends; [`Timers`] is a queue. All three may be far larger than memory.

mod bags;
mod budget;
mod cells;
mod changes;
mod cursor;
mod database;
mod expiry;
mod filter;
mod index;
mod lists;
mod queue;
mod runs;
mod scan;
mod schema;
mod scopes;
mod shard;
mod store;
mod table;
#[cfg(test)]
mod tests;
mod time_bags;
mod timer_bucket;
mod timers;
mod writer;

pub use bags::{Bags, Place};
pub(crate) use budget::Budget;
pub use cells::Cells;
pub use changes::{Change, Changes};
pub(crate) use database::{Frozen, Inheritance};
pub use expiry::Expiry;
pub use index::KeyIndex;
pub use lists::{Appendable, Lists};
pub use queue::Queue;
pub use runs::{Merge, Runs};
pub use scan::{Entries, Scan};
pub(crate) use schema::Rewrites;
pub use schema::{Content, Convert, Migration, each_item};
pub use scopes::Scopes;
pub(crate) use shard::ShardImage;
pub use store::Store;
pub use table::Table;
pub use time_bags::{Bag, Found, TimeBags};
pub use timers::Timers;

use crate::Result;

/// The place of one key's value in a column of [`Values`].
pub type Slot = u32;

/// Reads a value for each item and throws it away, which leaves it in the processor's cache. No
/// read waits for another, so many are under way at once.
#[inline]
pub fn warm<I, T>(items: impl IntoIterator<Item = I>, read: impl Fn(I) -> T) {
    items.into_iter().for_each(|item| _ = std::hint::black_box(read(item)));
}

/// A column of values, in whatever layout suits the operator.
pub trait Values: Sized + 'static {
    /// A column of the same kind without slots.
    fn empty(&self) -> Self;

    /// Grows to `len` slots; the new ones are vacant.
    fn grow(&mut self, len: usize);

    /// Whether the slot holds nothing worth storing. Vacating a slot deletes its key.
    fn is_vacant(&self, slot: Slot) -> bool;

    /// Reads ahead for slots that are about to be used; see [`warm`].
    fn warm(&self, slots: &[Slot]) {
        warm(slots, |&slot| self.is_vacant(slot));
    }

    /// Moves the values of distinct `slots` into a new column, in that order, and vacates them.
    fn take(&mut self, slots: &[Slot]) -> Self;

    /// Appends a slot's value to `out`.
    fn encode(&self, slot: Slot, out: &mut Vec<u8>) -> Result<()>;

    /// Fills a vacant slot with what [`Self::encode`] wrote.
    fn decode(&mut self, slot: Slot, bytes: &[u8]) -> Result<()>;

    /// Appends to `out` what must be stored to bring the disk up to date with a slot.
    fn encode_change(&mut self, slot: Slot, out: &mut Vec<u8>) -> Result<Change> {
        self.encode(slot, out).map(|()| Change::Put)
    }

    /// Roughly the memory held. This is asked after every batch, so it must not visit every slot.
    fn byte_size(&self) -> usize;
}

/// State that the engine checkpoints and evicts.
pub trait Cache {
    /// Does the upkeep that is due between two calls of the operator, and says roughly how much
    /// memory is held.
    fn tidy(&mut self) -> usize;

    /// Adds all that the disk does not have yet to `changes`.
    fn write_back(&mut self, changes: &mut Changes) -> Result<()>;

    /// Frees what it can of the memory whose content the disk has.
    fn shed(&mut self) {}

    /// Frees the memory, after a write-back.
    fn evict(&mut self);
}
