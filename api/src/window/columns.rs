//! The accumulators of typed windows.

use std::marker::PhantomData;
use std::sync::Arc;

use millrace_runtime::encoding::{self, Reader};
use millrace_runtime::state::{Cells, Change, Lists, Slot, Values};
use millrace_runtime::window::Accumulators;

use super::fold::Fold;
use crate::error::{EngineError, EngineResult, to_engine};
use crate::records::Records;
use crate::{Data, Stored};

/// Accumulators that give typed results.
pub(super) trait Column<T: Data>: Accumulators<Rows = Records<T>> {
    type Output: Data;
    const CAN_COMBINE: bool;

    /// The result of a slot, which is vacated unless it must be `kept`.
    fn result(&mut self, slot: Slot, is_kept: bool) -> EngineResult<Self::Output>;
}

/// One accumulator of a fold in each slot.
pub(super) struct Folds<T, F: Fold<T>> {
    cells: Cells<F::Accumulator>,
    fold: Arc<F>,
}

impl<T: 'static, F: Fold<T>> Values for Folds<T, F> {
    fn empty(&self) -> Self {
        Self::new(self.fold.clone())
    }

    fn grow(&mut self, len: usize) {
        self.cells.grow(len);
    }

    fn is_vacant(&self, slot: Slot) -> bool {
        self.cells.is_vacant(slot)
    }

    fn take(&mut self, slots: &[Slot]) -> Self {
        Self { cells: self.cells.take(slots), fold: self.fold.clone() }
    }

    fn encode(&self, slot: Slot, out: &mut Vec<u8>) -> EngineResult<()> {
        self.cells.encode(slot, out)
    }

    fn decode(&mut self, slot: Slot, bytes: &[u8]) -> EngineResult<()> {
        self.cells.decode(slot, bytes)
    }

    fn byte_size(&self) -> usize {
        self.cells.byte_size()
    }
}

impl<T: Data, F: Fold<T>> Accumulators for Folds<T, F> {
    type Rows = Records<T>;

    fn add(&mut self, slots: &[Slot], rows: &Records<T>, picks: &[u32]) -> EngineResult<()> {
        slots.iter().zip(picks).try_for_each(|(&slot, &row)| {
            self.fold.add(self.cells.get_mut(slot), &rows.values[row as usize]).map_err(to_engine)
        })
    }

    fn merge(&mut self, slots: &[Slot], from: &Self, picks: &[Slot]) -> EngineResult<()> {
        for (&slot, &pick) in slots.iter().zip(picks) {
            match (self.cells.get_mut(slot), from.cells.get(pick)) {
                (Some(into), Some(other)) => self.fold.merge(into, other).map_err(to_engine)?,
                (vacant @ None, other) => *vacant = other.cloned(),
                (Some(_), None) => {}
            }
        }
        Ok(())
    }
}

impl<T, F: Fold<T>> Folds<T, F> {
    pub fn new(fold: Arc<F>) -> Self {
        Self { cells: Cells::default(), fold }
    }
}

impl<T: Data, F: Fold<T>> Column<T> for Folds<T, F> {
    type Output = F::Output;
    const CAN_COMBINE: bool = F::CAN_COMBINE;

    #[inline]
    fn result(&mut self, slot: Slot, is_kept: bool) -> EngineResult<F::Output> {
        let cell = self.cells.get_mut(slot);
        let accumulator = if is_kept { cell.clone() } else { cell.take() };
        let accumulator =
            accumulator.ok_or_else(|| EngineError::Internal("a window is empty".into()))?;
        self.fold.result(accumulator).map_err(to_engine)
    }
}

/// The encoded rows themselves, of which a checkpoint writes only the new ones.
pub(super) struct Buffers<T>(Lists, PhantomData<T>);

impl<T> Default for Buffers<T> {
    fn default() -> Self {
        Self(Lists::default(), PhantomData)
    }
}

impl<T: Stored> Values for Buffers<T> {
    fn empty(&self) -> Self {
        Self::default()
    }

    fn grow(&mut self, len: usize) {
        self.0.grow(len);
    }

    fn is_vacant(&self, slot: Slot) -> bool {
        self.0.is_vacant(slot)
    }

    fn warm(&self, slots: &[Slot]) {
        self.0.warm(slots);
    }

    fn take(&mut self, slots: &[Slot]) -> Self {
        Self(self.0.take(slots), PhantomData)
    }

    fn encode(&self, slot: Slot, out: &mut Vec<u8>) -> EngineResult<()> {
        self.0.encode(slot, out)
    }

    fn decode(&mut self, slot: Slot, bytes: &[u8]) -> EngineResult<()> {
        self.0.decode(slot, bytes)
    }

    fn encode_change(&mut self, slot: Slot, out: &mut Vec<u8>) -> EngineResult<Change> {
        self.0.encode_change(slot, out)
    }

    fn byte_size(&self) -> usize {
        self.0.byte_size()
    }
}

impl<T: Stored> Accumulators for Buffers<T> {
    type Rows = Records<T>;

    fn add(&mut self, slots: &[Slot], rows: &Records<T>, picks: &[u32]) -> EngineResult<()> {
        slots.iter().zip(picks).try_for_each(|(&slot, &row)| {
            let row = &rows.values[row as usize];
            self.0.append(slot, |list| encoding::put_sized(list, |out| encoding::encode(row, out)))
        })
    }

    fn merge(&mut self, slots: &[Slot], from: &Self, picks: &[Slot]) -> EngineResult<()> {
        for (&slot, &pick) in slots.iter().zip(picks) {
            self.0.append(slot, |list| list.extend_from_slice(from.0.get(pick)));
        }
        Ok(())
    }
}

impl<T: Stored> Column<T> for Buffers<T> {
    type Output = Vec<T>;
    const CAN_COMBINE: bool = true;

    fn result(&mut self, slot: Slot, _: bool) -> EngineResult<Vec<T>> {
        let (mut reader, mut rows) = (Reader::new(self.0.get(slot)), Vec::new());
        while !reader.rest().is_empty() {
            rows.push(encoding::decode(reader.sized()?)?);
        }
        Ok(rows)
    }
}
