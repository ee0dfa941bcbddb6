//! A column of any serde type.

use std::cell::Cell;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Slot, Values};
use crate::{Result, encoding};

const SAMPLES: usize = 64;
/// The bytes that may be encoded for sampling, on average, each time the size is asked.
const SAMPLED_BYTES_PER_CALL: usize = 4096;

/// One optional `T` in each slot.
pub struct Cells<T> {
    cells: Vec<Option<T>>,
    /// A value's heap memory cannot be measured, so it is estimated from its encoded size.
    heap_bytes_per_slot: Cell<usize>,
    calls_until_sample: Cell<usize>,
}

impl<T> Default for Cells<T> {
    fn default() -> Self {
        Self { cells: Vec::new(), heap_bytes_per_slot: 0.into(), calls_until_sample: 0.into() }
    }
}

impl<T> Cells<T> {
    /// The slot's value.
    #[inline]
    pub fn get(&self, slot: Slot) -> Option<&T> {
        self.cells[slot as usize].as_ref()
    }

    /// The slot's value, to change; `None` vacates it.
    #[inline]
    pub fn get_mut(&mut self, slot: Slot) -> &mut Option<T> {
        &mut self.cells[slot as usize]
    }
}

impl<T: Serialize> Cells<T> {
    fn sample(&self) {
        let samples = self.cells.iter().step_by(self.cells.len().div_ceil(SAMPLES).max(1));
        let (count, mut bytes) = (samples.len().max(1), Vec::new());
        // A value that cannot be encoded is reported when it is stored.
        samples.flatten().for_each(|value| _ = encoding::encode(value, &mut bytes));
        // Varints, spare capacity and the allocator make a value larger than its encoding.
        self.heap_bytes_per_slot.set(3 * bytes.len() / count);
        self.calls_until_sample.set(bytes.len() / SAMPLED_BYTES_PER_CALL);
    }
}

impl<T: Serialize + DeserializeOwned + 'static> Values for Cells<T> {
    fn empty(&self) -> Self {
        Self::default()
    }

    #[inline]
    fn grow(&mut self, len: usize) {
        self.cells.resize_with(len, || None);
    }

    #[inline]
    fn is_vacant(&self, slot: Slot) -> bool {
        self.get(slot).is_none()
    }

    fn take(&mut self, slots: &[Slot]) -> Self {
        let cells = slots.iter().map(|&slot| self.get_mut(slot).take()).collect();
        Self { cells, ..Self::default() }
    }

    #[inline]
    fn encode(&self, slot: Slot, out: &mut Vec<u8>) -> Result<()> {
        self.get(slot).map_or(Ok(()), |value| encoding::encode(value, out))
    }

    #[inline]
    fn decode(&mut self, slot: Slot, bytes: &[u8]) -> Result<()> {
        *self.get_mut(slot) = Some(encoding::decode(bytes)?);
        Ok(())
    }

    fn byte_size(&self) -> usize {
        if std::mem::needs_drop::<T>() {
            match self.calls_until_sample.get() {
                0 => self.sample(),
                calls => self.calls_until_sample.set(calls - 1),
            }
        }
        self.cells.capacity() * size_of::<Option<T>>()
            + self.cells.len() * self.heap_bytes_per_slot.get()
    }
}
