//! What an aggregate function implements for one group, and the column that runs it for many.

use std::any::Any;
use std::mem::needs_drop;

use millrace_runtime::encoding::{self, Reader};
use millrace_runtime::state::Slot;
use millrace_runtime::window::SlidingSets;
use millrace_runtime::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::annex::{Owner, Owners};
use super::series::{Results, Series};

/// An aggregate function's logic for one group.
pub(super) trait Fold: Clone + Send + Sync + 'static {
    /// What is kept of a group. Checkpoints depend on its fields and their order.
    type State: Default + Serialize + DeserializeOwned + Send + Sync;

    /// Whether [`Self::add`] may be called with the weight 0, which saves a branch.
    const TAKES_NO_WEIGHT: bool = false;

    /// Adds the value at `row` if `weight` is 1, and removes it if that is -1.
    fn add(&self, state: &mut Self::State, values: &Series, row: usize, weight: i64);

    /// Adds all that `other` holds, as rows that came later.
    fn merge(&self, state: &mut Self::State, other: &Self::State);

    /// Like [`Self::merge`], for a group that may keep part of its state in an annex.
    fn merge_annexed(
        &self,
        state: &mut Self::State,
        other: &Self::State,
        _owner: &mut Owner<'_>,
    ) -> Result<()> {
        self.merge(state, other);
        Ok(())
    }

    fn result(&self, state: &Self::State, results: &mut Results);

    /// Whether all that was added has been removed.
    fn is_blank(state: &Self::State) -> bool;

    /// Roughly the memory that the state points to, in constant time.
    fn heap_bytes(_state: &Self::State) -> usize {
        0
    }
}

/// A point in a run of rows at which a group's results are taken.
#[derive(Debug, Clone, Copy)]
pub struct Read {
    /// How many of the rows have been added by then.
    pub after: usize,
    /// The group.
    pub slot: Slot,
}

/// Rows to add in order, and the results to take among them.
pub(super) struct Run<'a> {
    pub slots: &'a [Slot],
    pub values: &'a Series,
    pub reads: &'a [Read],
}

/// The state of one or more calls, for many groups.
pub(super) trait Accumulator: Any + Send + Sync {
    fn empty(&self) -> Box<dyn Accumulator>;

    fn grow(&mut self, len: usize);

    fn take(&mut self, slots: &[Slot]) -> Box<dyn Accumulator>;

    /// For each call, `weights` has a weight for each row, and `results` gets one for each read.
    fn run(&mut self, run: &Run<'_>, weights: &[Vec<i8>], results: &mut [Results]);

    /// Merges `from`'s groups at `picks` into those at `slots`.
    fn merge(
        &mut self,
        slots: &[Slot],
        from: &dyn Accumulator,
        picks: &[Slot],
        owners: Option<&mut Owners<'_>>,
    ) -> Result<()>;

    /// Empty counts for its sets, if it has any.
    fn sliding_sets(&self) -> Option<Sliding> {
        None
    }

    fn is_blank(&self, slot: Slot) -> bool;

    fn encode(&self, slot: Slot, out: &mut Vec<u8>) -> Result<()>;

    /// Like [`Self::encode`], but may leave out what was there at the last [`Self::mark`].
    fn encode_since_mark(&self, slot: Slot, out: &mut Vec<u8>) -> Result<()> {
        self.encode(slot, out)
    }

    /// Starts noting the group's changes afresh, or stops.
    fn mark(&mut self, _slot: Slot, _notes_changes: bool) {}

    /// Applies what one of the two ways of encoding wrote.
    fn decode(&mut self, slot: Slot, reader: &mut Reader<'_>) -> Result<()>;

    fn byte_size(&self) -> usize;
}

pub(super) type Sliding = Box<dyn SlidingSets<Box<dyn Accumulator>>>;

pub(super) fn same_kind<A: Accumulator>(other: &dyn Accumulator) -> Result<&A> {
    let other: &dyn Any = other;
    other.downcast_ref().ok_or_else(unlike)
}

pub(super) fn unlike() -> Error {
    Error::Internal("unlike aggregates were merged".into())
}

/// A column of `fold`'s states, without slots.
pub(super) fn column<F: Fold>(fold: F) -> Box<dyn Accumulator> {
    Box::new(Column { fold, states: Vec::new(), heap_bytes: 0 })
}

struct Column<F: Fold> {
    fold: F,
    states: Vec<F::State>,
    heap_bytes: usize,
}

impl<F: Fold> Column<F> {
    #[inline]
    fn change<R>(&mut self, slot: Slot, change: impl FnOnce(&F, &mut F::State) -> R) -> R {
        let state = &mut self.states[slot as usize];
        if !needs_drop::<F::State>() {
            return change(&self.fold, state);
        }
        self.heap_bytes -= F::heap_bytes(state);
        let outcome = change(&self.fold, state);
        self.heap_bytes += F::heap_bytes(state);
        outcome
    }

    #[inline]
    fn add(&mut self, run: &Run<'_>, weights: &[i8], rows: std::ops::Range<usize>) {
        let steps = run.slots[rows.clone()].iter().zip(&weights[rows.clone()]);
        for (row, (&slot, &weight)) in rows.zip(steps) {
            if F::TAKES_NO_WEIGHT || weight != 0 {
                self.change(slot, |fold, state| fold.add(state, run.values, row, weight.into()));
            }
        }
    }
}

impl<F: Fold> Accumulator for Column<F> {
    fn empty(&self) -> Box<dyn Accumulator> {
        column(self.fold.clone())
    }

    fn grow(&mut self, len: usize) {
        self.states.resize_with(len, Default::default);
    }

    fn take(&mut self, slots: &[Slot]) -> Box<dyn Accumulator> {
        let take = |&slot: &Slot| std::mem::take(&mut self.states[slot as usize]);
        let states: Vec<_> = slots.iter().map(take).collect();
        let heap_bytes = states.iter().map(F::heap_bytes).sum();
        self.heap_bytes -= heap_bytes;
        Box::new(Self { fold: self.fold.clone(), states, heap_bytes })
    }

    fn run(&mut self, run: &Run<'_>, weights: &[Vec<i8>], results: &mut [Results]) {
        let mut added = 0;
        for read in run.reads {
            self.add(run, &weights[0], added..read.after);
            added = read.after;
            self.fold.result(&self.states[read.slot as usize], &mut results[0]);
        }
        self.add(run, &weights[0], added..run.slots.len());
    }

    fn merge(
        &mut self,
        slots: &[Slot],
        from: &dyn Accumulator,
        picks: &[Slot],
        mut owners: Option<&mut Owners<'_>>,
    ) -> Result<()> {
        let from: &Self = same_kind(from)?;
        for (&slot, &pick) in slots.iter().zip(picks) {
            let other = &from.states[pick as usize];
            match &mut owners {
                Some(owners) => self.change(slot, |fold, state| {
                    fold.merge_annexed(state, other, &mut owners.of(pick))
                })?,
                None => self.change(slot, |fold, state| fold.merge(state, other)),
            }
        }
        Ok(())
    }

    fn is_blank(&self, slot: Slot) -> bool {
        F::is_blank(&self.states[slot as usize])
    }

    fn encode(&self, slot: Slot, out: &mut Vec<u8>) -> Result<()> {
        encoding::put_sized(out, |out| encoding::encode(&self.states[slot as usize], out))
    }

    fn decode(&mut self, slot: Slot, reader: &mut Reader<'_>) -> Result<()> {
        let stored = encoding::decode(reader.sized()?)?;
        self.change(slot, |_, state| *state = stored);
        Ok(())
    }

    fn byte_size(&self) -> usize {
        self.states.capacity() * size_of::<F::State>() + self.heap_bytes
    }
}
