//! Fits typed keys, rows and results to the runtime's windows.

use std::marker::PhantomData;

use millrace_runtime::batch::Batch;
use millrace_runtime::exchange::{Codec, Routes};
use millrace_runtime::keys::Keys;
use millrace_runtime::state::Slot;
use millrace_runtime::time::{Calendar, Timestamp};
use millrace_runtime::window::{Closed, Preview, RowTimes, Window, WindowFunction};
use millrace_runtime::{Bytes, encoding};

use super::Windowed;
use super::columns::Column;
use crate::error::EngineResult;
use crate::keyed::KeysOf;
use crate::records::{Records, RecordsCodec, Stamps};
use crate::{Data, Stored};

pub(super) struct TypedFunction<K, T, C> {
    pub keys_of: KeysOf<T>,
    pub empty_column: Box<dyn Fn() -> C + Send + Sync>,
    pub calendar: Calendar,
    /// If set, results are `Option`s and come as windows change: `None` takes one back.
    pub emits_changes: bool,
    pub key: PhantomData<fn() -> K>,
}

/// A window's bounds as instants.
pub(super) fn instants(calendar: Calendar, window: Window) -> (Timestamp, Timestamp) {
    let instant = |wall_time| calendar.closing_instant(wall_time) + 1;
    (instant(window.start), instant(window.end))
}

impl<K: Stored, T, C> TypedFunction<K, T, C> {
    fn rows<V: Data>(
        &self,
        keys: &Keys,
        (windows, times): (Vec<Window>, Vec<Timestamp>),
        mut value: impl FnMut(usize) -> EngineResult<V>,
    ) -> EngineResult<Batch> {
        let mut values = Vec::with_capacity(windows.len());
        let (mut last, mut bounds) = (None, (0, 0));
        for (row, (key, window)) in keys.iter().zip(windows).enumerate() {
            if last.replace(window) != Some(window) {
                bounds = instants(self.calendar, window);
            }
            let key: K = encoding::decode(key.bytes)?;
            values.push(Windowed { key, start: bounds.0, end: bounds.1, value: value(row)? });
        }
        Ok(Batch::new(Records { values, stamps: Stamps::on_time(times) }))
    }
}

impl<K: Stored, T: Stored, C: Column<T>> WindowFunction for TypedFunction<K, T, C> {
    type Accumulators = C;

    fn accumulators(&self) -> C {
        (self.empty_column)()
    }

    fn can_combine(&self) -> bool {
        C::CAN_COMBINE && !self.emits_changes
    }

    fn keys(&self, rows: &Records<T>) -> EngineResult<Keys> {
        (self.keys_of)(rows)
    }

    fn show_key(&self, key: &[u8]) -> Option<String> {
        encoding::show_encoded::<K>(key)
    }

    fn show_row(&self, rows: &Records<T>, row: usize) -> Option<String> {
        encoding::show(&rows.values[row])
    }

    fn times(&self, rows: &Records<T>) -> EngineResult<RowTimes> {
        let times = (0..rows.values.len()).map(|row| rows.stamps.time(row)).collect();
        Ok(RowTimes { times, carried: rows.stamps.carried.clone() })
    }

    fn select(&self, rows: &Records<T>, picks: &[u32]) -> EngineResult<Records<T>> {
        Ok(rows.select(picks))
    }

    fn results(&self, closed: Closed<C>) -> EngineResult<Batch> {
        let Closed { keys, windows, times, mut accumulators } = closed;
        if self.emits_changes {
            return Ok(Batch::new(Records::<()>::default()));
        }
        self.rows(&keys, (windows, times), |row| accumulators.result(row as Slot, false))
    }

    fn wants_previews(&self) -> bool {
        self.emits_changes
    }

    fn preview(&self, open: Preview<'_, C>) -> EngineResult<Option<Batch>> {
        let Preview { keys, windows, times, slots, accumulators, is_outdated } = open;
        let value =
            |row: usize| (!is_outdated).then(|| accumulators.result(slots[row], true)).transpose();
        self.rows(&keys, (windows, times), value).map(Some)
    }
}

impl<K: Stored, T: Stored, C: Column<T>> Codec for TypedFunction<K, T, C> {
    type Rows = Records<T>;

    fn scatter(&self, rows: Records<T>, routes: &Routes) -> EngineResult<Vec<Records<T>>> {
        RecordsCodec::default().scatter(rows, routes)
    }

    fn concat(&self, parts: Vec<Records<T>>) -> EngineResult<Vec<Records<T>>> {
        RecordsCodec::default().concat(parts)
    }

    fn encode(&self, rows: &Records<T>, out: &mut Vec<u8>) -> EngineResult<()> {
        RecordsCodec::default().encode(rows, out)
    }

    fn decode(&self, bytes: Bytes) -> EngineResult<Records<T>> {
        RecordsCodec::default().decode(bytes)
    }
}
