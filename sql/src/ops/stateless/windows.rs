//! A copy of each row for each of its windows.

use std::sync::Arc;

use arrow::array::TimestampMillisecondArray;
use arrow::datatypes::SchemaRef;
use millrace_runtime::batch::Batch;
use millrace_runtime::operator::{Operator, Output};
use millrace_runtime::time::Calendar;
use millrace_runtime::window::{Aligned, Window, check_time};
use millrace_runtime::{Result, async_trait};

use super::{in_batches, rows, timestamps};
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
            let instants =
                windows.iter().map(|window| Some(self.calendar.closing_instant(window.end)));
            columns.push(timestamps(instants.collect(), columns[self.time].data_type())?);
            out.emit(copies.with_columns(self.output.clone(), columns)?.into()).await?;
        }
        Ok(())
    }
}
