//! Turns a stream into a table, and a query's rows into a stream.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, TimestampMillisecondArray};
use arrow::datatypes::Schema;
use millrace::raw::{RawStream, Rows};
use millrace::{Data, Job, Stored, Stream, Timestamp};
use millrace_connectors::columnar::values::{RowReader, Shape, to_column};
use millrace_runtime::batch::Batch;
use millrace_runtime::{Error, Result};
use millrace_sql::batch::{Changes, record_batch};
use millrace_sql::expr::cast_array;
use millrace_sql::ops::lateness::EventTimes;
use millrace_sql::{Input, Selected};

/// Finds the row in an element of a stream, and says whether it is retracted.
type Unwrap<E, T> = fn(&E) -> (&T, bool);

pub(crate) fn to_table<E: Data, T: Stored>(
    name: &str,
    stream: &Stream<E>,
    retracts: bool,
    unwrap: Unwrap<E, T>,
) -> Result<Input> {
    let shape = Shape::of::<T>()?.into_row();
    let fields = to_column::<T>(&shape, [])?.as_struct().fields().clone();
    let raw = RawStream::from_typed(stream, &format!("{name} (columns)"), move |rows| {
        let Rows { values, times, carried } = rows;
        let rows = to_column(&shape, values.iter().map(|element| Some(unwrap(element).0)))?;
        let (fields, mut columns, _) = rows.as_struct().clone().into_parts();
        let mut fields = fields.to_vec();
        if !times.is_empty() {
            let times = TimestampMillisecondArray::from(times);
            fields.push(Input::time_field(None));
            columns.push(Arc::new(times));
        }
        let rows = record_batch(Arc::new(Schema::new(fields)), columns, values.len())?;
        let retracted = Vec::from_iter(values.iter().map(|element| unwrap(element).1));
        let carried = (!carried.is_empty()).then(|| carried.into());
        Ok(Changes { carried, ..Changes::new(rows, retracted) }.into())
    });
    let RawStream { outlet, has_time, is_bounded } = raw;
    Ok(Input { outlet, fields, has_time, retracts, is_bounded })
}

/// `wrap` makes an element of a row and of whether it is retracted.
pub(crate) fn to_stream<T: Stored, E: Data>(
    job: &Job,
    name: &str,
    Selected { outlet, schema, is_bounded, time_columns, .. }: Selected,
    wrap: fn(T, bool) -> E,
) -> Result<Stream<E>> {
    let shape = Shape::of::<T>()?.into_row();
    RowReader::of_rows(&shape, &RecordBatch::new_empty(schema), cast_array)?;
    let raw = RawStream { outlet, has_time: !time_columns.is_empty(), is_bounded };
    Ok(raw.into_typed(job, &format!("{name} (rows)"), move |batch: Batch| {
        let changes: Changes = batch.downcast()?;
        let mut reader = RowReader::of_rows(&shape, &changes.rows, cast_array)?;
        let read = |row| Ok(wrap(reader.read(row)?, changes.is_retraction(row)));
        let values = (0..changes.len()).map(read).collect::<Result<_>>()?;
        let times = event_times(&changes, &time_columns)?;
        let carried = changes.carried.filter(|_| !times.is_empty());
        Ok(Rows { values, times, carried: carried.map_or(Vec::new(), Vec::from) })
    }))
}

/// Each row's first time that is not null; an outer join leaves those of one side so.
fn event_times(changes: &Changes, columns: &[usize]) -> Result<Vec<Timestamp>> {
    if columns.is_empty() {
        return Ok(Vec::new());
    }
    let columns = columns.iter().map(|&column| EventTimes::nullable(changes, column));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let time = |row| {
        let column = columns.iter().find(|times| !times.is_null(row)).ok_or_else(|| {
            let advice = "Select the time of the join's other side too, or CAST this one";
            Error::Value(format!("a row's event time is NULL. {advice}"))
        })?;
        Ok(column.millis(row))
    };
    (0..changes.len()).map(time).collect()
}
