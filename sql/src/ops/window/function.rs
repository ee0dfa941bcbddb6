//! Presents SQL's rows and aggregates to the runtime's windows.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, SchemaRef};
use millrace_runtime::batch::Batch;
use millrace_runtime::exchange::{Codec, Routes};
use millrace_runtime::keys::Keys;
use millrace_runtime::state::Slot;
use millrace_runtime::time::{Calendar, Timestamp};
use millrace_runtime::window::{Closed, Preview, RowTimes, Window, WindowFunction, check_time};
use millrace_runtime::{Bytes, Error, Result};

use crate::aggregate::{Aggregates, Program};
use crate::batch::{
    Changes, ChangesCodec, OrEngineError, columns_at, decode_rows, encode_keys, record_batch,
    show_key, show_row,
};
use crate::ops::common::per_milli;
use crate::ops::lateness::EventTimes;

pub(super) enum Times {
    Column(usize),
    /// The instant that closes the row's own window, whose bounds are the last two keys.
    Closing {
        end: usize,
        calendar: Calendar,
    },
}

pub(super) struct Aggregation {
    pub program: Arc<Program>,
    pub keys: Vec<usize>,
    pub key_types: Vec<DataType>,
    pub times: Times,
    pub early: bool,
    pub output: SchemaRef,
}

impl Aggregation {
    fn rows(
        &self,
        keys: &Keys,
        windows: &[Window],
        times: &[Timestamp],
        results: Vec<ArrayRef>,
    ) -> Result<RecordBatch> {
        let bound_type =
            |back: usize| self.output.field(self.output.fields().len() - back).data_type();
        let mut columns = decode_rows(&self.key_types, keys.iter().map(|key| key.bytes))?;
        let bounds = match self.times {
            Times::Closing { .. } => columns.split_off(columns.len() - 2),
            Times::Column(_) => vec![
                timestamps(windows.iter().map(|window| window.start), bound_type(3))?,
                timestamps(windows.iter().map(|window| window.end), bound_type(2))?,
            ],
        };
        columns.extend(results.into_iter().chain(bounds));
        columns.push(timestamps(times.iter().copied(), bound_type(1))?);
        record_batch(self.output.clone(), columns, keys.len())
    }
}

fn timestamps(millis: impl Iterator<Item = Timestamp>, data_type: &DataType) -> Result<ArrayRef> {
    let ratio = if let DataType::Timestamp(unit, _) = data_type { per_milli(*unit) } else { 1 };
    let ticks = millis.map(|millis| millis.checked_mul(ratio)).collect::<Option<Vec<_>>>();
    let ticks = ticks.ok_or_else(|| {
        Error::Value(
            "a window ends too late for its time column's precision. Use a lower one".into(),
        )
    })?;
    arrow::compute::cast(&Int64Array::from(ticks), data_type).or_engine()
}

impl Codec for Aggregation {
    type Rows = Changes;

    fn scatter(&self, rows: Changes, routes: &Routes) -> Result<Vec<Changes>> {
        ChangesCodec.scatter(rows, routes)
    }

    fn concat(&self, parts: Vec<Changes>) -> Result<Vec<Changes>> {
        ChangesCodec.concat(parts)
    }

    fn encode(&self, rows: &Changes, out: &mut Vec<u8>) -> Result<()> {
        ChangesCodec.encode(rows, out)
    }

    fn decode(&self, bytes: Bytes) -> Result<Changes> {
        ChangesCodec.decode(bytes)
    }
}

impl WindowFunction for Aggregation {
    type Accumulators = Aggregates;

    fn accumulators(&self) -> Aggregates {
        self.program.aggregates()
    }

    fn can_combine(&self) -> bool {
        !self.early && !self.program.follows_arrival()
    }

    fn keys(&self, changes: &Changes) -> Result<Keys> {
        encode_keys(&columns_at(&changes.rows, &self.keys), changes.len())
    }

    fn show_key(&self, key: &[u8]) -> Option<String> {
        show_key(&self.key_types, key)
    }

    fn show_row(&self, changes: &Changes, row: usize) -> Option<String> {
        show_row(&changes.rows, row)
    }

    fn times(&self, changes: &Changes) -> Result<RowTimes> {
        let (Times::Column(column) | Times::Closing { end: column, .. }) = self.times;
        let column = EventTimes::of(changes, column)?;
        let mut times: Vec<_> = (0..changes.len()).map(|row| column.millis(row)).collect();
        if let Times::Closing { calendar, .. } = self.times {
            for ends in times.chunk_by_mut(|a, b| a == b) {
                ends.fill(calendar.closing_instant(check_time(ends[0])?));
            }
        }
        let carried = changes.carried.as_ref().map_or(Vec::new(), |carried| carried.to_vec());
        Ok(RowTimes { times, carried })
    }

    fn select(&self, changes: &Changes, picks: &[u32]) -> Result<Changes> {
        changes.take(picks)
    }

    fn results(&self, mut closed: Closed<Aggregates>) -> Result<Batch> {
        if self.early {
            return Ok(Changes::inserts(RecordBatch::new_empty(self.output.clone())).into());
        }
        let results = closed.accumulators.results(&Vec::from_iter(0..closed.keys.len() as Slot))?;
        Ok(Changes::inserts(self.rows(&closed.keys, &closed.windows, &closed.times, results)?)
            .into())
    }

    fn wants_previews(&self) -> bool {
        self.early
    }

    fn preview(&self, open: Preview<'_, Aggregates>) -> Result<Option<Batch>> {
        let results = open.accumulators.results(&open.slots)?;
        let rows = self.rows(&open.keys, &open.windows, &open.times, results)?;
        let retracted = BooleanBuffer::collect_bool(rows.num_rows(), |_| open.is_outdated);
        Ok(Some(Changes::new(rows, retracted).into()))
    }
}
