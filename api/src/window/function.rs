//! Fits aggregates and reduce functions to the runtime's windows.

use std::marker::PhantomData;
use std::sync::Arc;

use millrace_runtime::batch::Batch;
use millrace_runtime::exchange::{Codec, Routes};
use millrace_runtime::keys::Keys;
use millrace_runtime::state::{Cells, Slot, Values};
use millrace_runtime::time::Calendar;
use millrace_runtime::window::{Accumulators, Closed, RowTimes, Window, WindowFunction};
use millrace_runtime::{Bytes, encoding};

use super::Windowed;
use crate::error::{EngineError, EngineResult, to_engine};
use crate::keyed::KeysOf;
use crate::records::{Records, RecordsCodec, Stamps};
use crate::{Aggregate, Data, Result, Stored};

/// What is done with a window's rows. `None` is the accumulator of no rows.
pub(super) trait Fold<T>: Send + Sync + 'static {
    type Accumulator: Stored;
    type Output: Data;
    const CAN_COMBINE: bool;

    fn kind(&self) -> String;
    fn add(&self, into: &mut Option<Self::Accumulator>, row: &T) -> Result<()>;
    fn merge(&self, into: &mut Self::Accumulator, other: &Self::Accumulator) -> Result<()>;
    fn result(&self, accumulator: Self::Accumulator) -> Result<Self::Output>;
}

pub(super) struct Aggregating<A>(pub A);

impl<T, A: Aggregate<T>> Fold<T> for Aggregating<A> {
    type Accumulator = A::Accumulator;
    type Output = A::Output;
    const CAN_COMBINE: bool = true;

    fn kind(&self) -> String {
        format!("aggregate ({})", self.0.kind())
    }

    #[inline]
    fn add(&self, into: &mut Option<A::Accumulator>, row: &T) -> Result<()> {
        self.0.add(into.get_or_insert_with(|| self.0.create()), row)
    }

    #[inline]
    fn merge(&self, into: &mut A::Accumulator, other: &A::Accumulator) -> Result<()> {
        self.0.merge(into, other)
    }

    #[inline]
    fn result(&self, accumulator: A::Accumulator) -> Result<A::Output> {
        self.0.result(accumulator)
    }
}

pub(super) struct Reducing<F>(pub F);

impl<T: Stored, F: Fn(T, T) -> T + Send + Sync + 'static> Fold<T> for Reducing<F> {
    type Accumulator = T;
    type Output = T;
    const CAN_COMBINE: bool = false;

    fn kind(&self) -> String {
        "reduction".into()
    }

    #[inline]
    fn add(&self, into: &mut Option<T>, row: &T) -> Result<()> {
        *into = Some(match into.take() {
            Some(total) => self.0(total, row.clone()),
            None => row.clone(),
        });
        Ok(())
    }

    fn merge(&self, into: &mut T, other: &T) -> Result<()> {
        *into = self.0(into.clone(), other.clone());
        Ok(())
    }

    fn result(&self, total: T) -> Result<T> {
        Ok(total)
    }
}

pub(super) struct Column<T, F: Fold<T>> {
    cells: Cells<F::Accumulator>,
    fold: Arc<F>,
}

impl<T: 'static, F: Fold<T>> Values for Column<T, F> {
    fn empty(&self) -> Self {
        Self { cells: Cells::default(), fold: self.fold.clone() }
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

impl<T: Data, F: Fold<T>> Accumulators for Column<T, F> {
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

pub(super) struct TypedFunction<K, T, F> {
    keys_of: KeysOf<T>,
    fold: Arc<F>,
    calendar: Calendar,
    codec: RecordsCodec<T>,
    key: PhantomData<fn() -> K>,
}

impl<K, T, F> TypedFunction<K, T, F> {
    pub fn new(keys_of: KeysOf<T>, fold: Arc<F>, calendar: Calendar) -> Self {
        Self { keys_of, fold, calendar, codec: RecordsCodec::default(), key: PhantomData }
    }
}

impl<K: Stored, T: Stored, F: Fold<T>> WindowFunction for TypedFunction<K, T, F> {
    type Accumulators = Column<T, F>;

    fn accumulators(&self) -> Column<T, F> {
        Column { cells: Cells::default(), fold: self.fold.clone() }
    }

    fn can_combine(&self) -> bool {
        F::CAN_COMBINE
    }

    fn keys(&self, rows: &Records<T>) -> EngineResult<Keys> {
        (self.keys_of)(rows)
    }

    fn times(&self, rows: &Records<T>) -> EngineResult<RowTimes> {
        let times = (0..rows.values.len()).map(|row| rows.stamps.time(row)).collect();
        Ok(RowTimes { times, carried: rows.stamps.carried.clone() })
    }

    fn select(&self, rows: &Records<T>, picks: &[u32]) -> EngineResult<Records<T>> {
        Ok(rows.select(picks))
    }

    fn results(&self, closed: Closed<Column<T, F>>) -> EngineResult<Batch> {
        let mut values = Vec::with_capacity(closed.windows.len());
        let mut bounds = (Window { start: 0, end: 0 }, 0, 0);
        let accumulators = closed.accumulators.cells.into_vec();
        for ((key, window), accumulator) in closed.keys.iter().zip(closed.windows).zip(accumulators)
        {
            if bounds.0 != window {
                let instant = |wall_time| self.calendar.closing_instant(wall_time) + 1;
                bounds = (window, instant(window.start), instant(window.end));
            }
            let accumulator =
                accumulator.ok_or_else(|| EngineError::Internal("a window is empty".into()))?;
            let value = self.fold.result(accumulator).map_err(to_engine)?;
            let key: K = encoding::decode(key.bytes)?;
            values.push(Windowed { key, start: bounds.1, end: bounds.2, value });
        }
        Ok(Batch::new(Records { values, stamps: Stamps::on_time(closed.times) }))
    }
}

impl<K: Stored, T: Stored, F: Fold<T>> Codec for TypedFunction<K, T, F> {
    type Rows = Records<T>;

    fn scatter(&self, rows: Records<T>, routes: &Routes) -> EngineResult<Vec<Records<T>>> {
        self.codec.scatter(rows, routes)
    }

    fn encode(&self, rows: &Records<T>, out: &mut Vec<u8>) -> EngineResult<()> {
        self.codec.encode(rows, out)
    }

    fn decode(&self, bytes: Bytes) -> EngineResult<Records<T>> {
        self.codec.decode(bytes)
    }
}
