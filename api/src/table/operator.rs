//! Runs rows through a table, and answers questions about it from outside.

use std::any::type_name;
use std::marker::PhantomData;
use std::sync::Arc;

use millrace_runtime::batch::{BATCH_ROWS, Batch};
use millrace_runtime::exchange::Keyed;
use millrace_runtime::keys::Key;
use millrace_runtime::operator::{LateRows, Operator, Output};
use millrace_runtime::state::Cache;
use millrace_runtime::time::{NO_WATERMARK, Timestamp};
use millrace_runtime::window::LATE_PORT;
use millrace_runtime::{async_trait, encoding};
use serde::Serialize;

use super::Entry;
use super::panes::Panes;
use crate::error::{EngineError, EngineResult, to_engine};
use crate::records::{Records, Stamps};
use crate::{Data, Result, Stored};

pub(super) struct TableOperator<K, T, V, F> {
    panes: Panes<V>,
    handle: Arc<F>,
    late_rows: LateRows,
    rows: PhantomData<fn(K, T)>,
}

impl<K, T, V, F> TableOperator<K, T, V, F> {
    pub fn new(panes: Panes<V>, handle: Arc<F>, late_rows: LateRows) -> Self {
        Self { panes, handle, late_rows, rows: PhantomData }
    }
}

/// Rows to emit, each with the row of the input whose time it keeps.
struct Results<U> {
    values: Vec<U>,
    origins: Vec<u32>,
}

impl<U: Data> Results<U> {
    fn new() -> Self {
        Self { values: Vec::new(), origins: Vec::new() }
    }

    fn extend(&mut self, origin: usize, values: impl IntoIterator<Item = U>) {
        self.values.extend(values);
        self.origins.resize(self.values.len(), origin as u32);
    }

    fn take(&mut self, stamps: &Stamps) -> Batch {
        let Self { values, origins } = std::mem::replace(self, Self::new());
        Batch::new(Records { values, stamps: stamps.select(&origins) })
    }
}

#[async_trait(?Send)]
impl<K: Stored, T: Stored, V: Stored, I, F> Operator for TableOperator<K, T, V, F>
where
    I: IntoIterator<Item: Data>,
    F: Fn(T, &mut Entry<'_, V>) -> Result<I>,
{
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> EngineResult<()> {
        let Keyed { keys, rows: Records::<T> { values, stamps } } = batch.downcast()?;
        self.panes.prefetch(&keys, &stamps)?;
        let (mut results, mut late) = (Results::new(), Results::new());
        let keeps_late_rows = out.is_read(LATE_PORT);
        for (row, (value, key)) in values.into_iter().zip(keys.iter()).enumerate() {
            if let Some(rows) = keys.ahead_of(row) {
                self.panes.warm(&keys, &stamps, rows);
            }
            let time = stamps.time(row);
            let carried = stamps.carried.get(row).copied().unwrap_or(NO_WATERMARK);
            let expired = self.panes.expired_for(time, carried)?;
            let may_miss = || self.panes.ends_around(time).next().is_some_and(|end| end <= expired);
            let copy = (keeps_late_rows && may_miss()).then(|| value.clone());
            let panes = &mut self.panes;
            let mut entry =
                Entry { panes, key, time, expired, missed_a_window: false, failure: None };
            let handled = (self.handle)(value, &mut entry);
            entry.failure.map_or(Ok(()), Err)?;
            results.extend(row, handled.map_err(to_engine)?);
            if entry.missed_a_window {
                // The row itself was given away, unless a side output wanted a copy.
                self.late_rows.add(1, || match &copy {
                    Some(copy) => encoding::show(copy),
                    None => {
                        Some(format!("key {} at {time}", encoding::show_encoded::<K>(key.bytes)?))
                    }
                });
                late.extend(row, copy);
            }
            if results.values.len() >= BATCH_ROWS {
                out.emit(results.take(&stamps)).await?;
            }
        }
        out.emit(results.take(&stamps)).await?;
        out.emit_to(LATE_PORT, late.take(&stamps)).await
    }

    async fn advance(&mut self, watermark: Timestamp, _: &mut Output) -> EngineResult<()> {
        self.panes.expire(watermark)
    }

    fn look_up(&mut self, key: Key<'_>) -> EngineResult<String> {
        let mut values = self.panes.all_of(key)?;
        let key = encoding::decode::<K>(key.bytes)?;
        let Some(cut) = self.panes.cut else {
            let value = values.pop().map_or_else(|| self.panes.default.clone(), |(_, value)| value);
            return to_json(&Plain { key, value });
        };
        let instant = |wall_time| cut.calendar.closing_instant(wall_time) + 1;
        let windows = values.into_iter().filter_map(|(end, value)| {
            let start = cut.windows.containing(end - 1).next()?.start;
            Some(Pane { start: instant(start), end: instant(end), value })
        });
        to_json(&InWindows { key, windows: windows.collect() })
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![&mut self.panes.scopes]
    }
}

#[derive(Serialize)]
struct Plain<K, V> {
    key: K,
    value: V,
}

#[derive(Serialize)]
struct InWindows<K, V> {
    key: K,
    windows: Vec<Pane<V>>,
}

#[derive(Serialize)]
struct Pane<V> {
    start: Timestamp,
    end: Timestamp,
    value: V,
}

fn to_json(answer: &impl Serialize) -> EngineResult<String> {
    serde_json::to_string(answer)
        .map_err(|cause| EngineError::Value(format!("the value has no form in JSON: {cause}")))
}

/// A key that JSON would spell as a string is taken as it stands, and any other as JSON.
pub(super) fn parse_key<K: Stored>(text: &str) -> EngineResult<Vec<u8>> {
    let key = serde_json::from_value::<K>(text.into()).or_else(|_| serde_json::from_str(text));
    let key = key.map_err(|cause| {
        EngineError::Invalid(format!(
            "`{text}` is no key of this table: {cause}. Write a {} as JSON",
            type_name::<K>()
        ))
    })?;
    let mut bytes = Vec::new();
    encoding::encode(&key, &mut bytes).map(|()| bytes)
}
