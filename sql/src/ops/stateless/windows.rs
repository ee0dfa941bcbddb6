//! A copy of each row for each of its windows.

use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMillisecondArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, SchemaRef};
use millrace_runtime::batch::Batch;
use millrace_runtime::operator::{Operator, Output};
use millrace_runtime::time::Calendar;
use millrace_runtime::window::{Aligned, Window, check_time};
use millrace_runtime::{Error, Result, async_trait};

use super::{in_batches, rows};
use crate::batch::Changes;
use crate::ops::lateness::EventTimes;

/// Adds the window's start, end and time.
#[derive(Clone)]
pub(crate) struct AssignWindows {
    pub windows: Aligned,
    pub calendar: Calendar,
    pub time: usize,
    pub output: SchemaRef,
}

#[async_trait(?Send)]
impl Operator for AssignWindows {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let changes: Changes = batch.downcast()?;
        let times = EventTimes::of(&changes, self.time)?;
        let wall_times =
            (0..changes.len()).map(|row| check_time(self.calendar.wall_time(times.millis(row))));
        let wall_times = wall_times.collect::<Result<Vec<_>>>()?;
        let windows = self.windows;
        let pairs = rows(changes.len()).flat_map(|row| {
            windows.containing(wall_times[row as usize]).map(move |window| (row, window))
        });
        for pairs in in_batches(pairs) {
            let (picks, windows): (Vec<u32>, Vec<Window>) = pairs.into_iter().unzip();
            let one_each = picks.iter().copied().eq(rows(changes.len()));
            let copies = if one_each { changes.clone() } else { changes.take(&picks)? };
            let mut columns = copies.rows.columns().to_vec();
            columns.push(Arc::new(TimestampMillisecondArray::from_iter_values(
                windows.iter().map(|it| it.start),
            )));
            columns.push(Arc::new(TimestampMillisecondArray::from_iter_values(
                windows.iter().map(|it| it.end),
            )));
            columns.push(self.window_times(&windows)?);
            out.emit(copies.with_columns(self.output.clone(), columns)?.into()).await?;
        }
        Ok(())
    }
}

impl AssignWindows {
    fn window_times(&self, windows: &[Window]) -> Result<ArrayRef> {
        let data_type = self.output.field(self.output.fields().len() - 1).data_type();
        let zone = if let DataType::Timestamp(_, zone) = data_type { zone.clone() } else { None };
        let instants = windows.iter().map(|window| self.calendar.closing_instant(window.end));
        let instants =
            TimestampMillisecondArray::from_iter_values(instants).with_timezone_opt(zone);
        cast_with_options(
            &instants,
            data_type,
            &CastOptions { safe: false, ..CastOptions::default() },
        )
        .map_err(|_| {
            Error::Value("a window ends later than its time column's type can hold".into())
        })
    }
}
