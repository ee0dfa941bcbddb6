//! `error_stream`: the rows that a job could not read or compute, and those that came late.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch, StringArray, TimestampMillisecondArray};
use arrow::datatypes::{DataType, Field, Fields, Schema};
use chrono_tz::Tz;
use millrace_connectors::columnar::{Format, JsonOptions};
use millrace_connectors::messages::Messages;
use millrace_runtime::{BadRow, Result, time};

use super::interval_as_text;
use crate::batch::{Changes, record_batch, show_row};
use crate::types::timestamp;

/// The table's name.
pub const ERROR_STREAM: &str = "error_stream";

/// Why a row is in `error_stream`.
#[derive(Clone, Copy, Debug)]
pub enum Rejection {
    /// A source could not read it.
    Unreadable,
    /// An expression failed for it.
    Failed,
    /// It came after its watermark.
    Late,
}

/// The table's columns, under the names of Kinesis Data Analytics where that has them.
pub fn error_fields(zone: Tz) -> Fields {
    let text = ["error_name", "origin", "split", "place", "field", "message", "data_row"];
    let text = text.map(|name| (name, DataType::Utf8));
    let columns = [("error_time", timestamp(3, Some(zone)))].into_iter().chain(text);
    columns
        .chain([("raw", DataType::Binary)])
        .map(|(name, it)| Field::new(name, it, true))
        .collect()
}

/// Rows of the table. `origin` is the table or operator that gave them up.
pub fn error_rows(why: Rejection, origin: &str, rows: &[BadRow], zone: Tz) -> Result<Changes> {
    let name = match why {
        Rejection::Unreadable => "BAD_ROW",
        Rejection::Failed => "FAILED_EXPRESSION",
        Rejection::Late => "LATE_ROW",
    };
    let same = |text: &str| Arc::new(StringArray::new_repeated(text, rows.len()));
    let each = |part: fn(&BadRow) -> &str| {
        Arc::new(StringArray::from_iter(
            rows.iter().map(|row| Some(part(row)).filter(|it| !it.is_empty())),
        ))
    };
    let columns: Vec<ArrayRef> = vec![
        Arc::new(
            TimestampMillisecondArray::from_value(time::now(), rows.len())
                .with_timezone(zone.name()),
        ),
        same(name),
        same(origin),
        each(|row| &row.split),
        each(|row| &row.place),
        each(|row| row.field.as_deref().unwrap_or_default()),
        each(|row| &row.cause),
        Arc::new(StringArray::from_iter_values(
            rows.iter().map(|row| String::from_utf8_lossy(&row.raw)),
        )),
        Arc::new(BinaryArray::from_iter_values(rows.iter().map(|row| &row.raw))),
    ];
    record_batch(Arc::new(Schema::new(error_fields(zone))), columns, rows.len())
        .map(Changes::inserts)
}

/// Rows that have been read, each given up for `cause`, with their columns as JSON.
pub fn bad_rows_of(rows: &RecordBatch, cause: &str) -> Result<Vec<BadRow>> {
    let columns = Vec::from_iter(rows.columns().iter().map(interval_as_text));
    let fields = rows.schema_ref().fields().iter().zip(&columns);
    let fields =
        fields.map(|(field, column)| Field::new(field.name(), column.data_type().clone(), true));
    let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
    let json = Format::Json(JsonOptions { plain_decimals: true, ..JsonOptions::default() });
    let mut texts = Messages::default();
    match json.encoder(&schema) {
        Ok(mut encoder) => {
            encoder.encode(&record_batch(schema, columns, rows.num_rows())?.into(), &mut texts)?
        }
        // An interval inside an array, for one, has no form in JSON.
        Err(_) => (0..rows.num_rows())
            .for_each(|row| texts.push(show_row(rows, row).as_ref().map(String::as_bytes))),
    }
    let bad_row = |raw: Option<&[u8]>| BadRow {
        split: String::new(),
        place: String::new(),
        field: None,
        cause: cause.to_owned(),
        raw: raw.unwrap_or_default().to_vec(),
    };
    Ok(texts.iter().map(bad_row).collect())
}
