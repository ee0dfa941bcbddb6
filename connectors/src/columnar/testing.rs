//! What the formats' tests share.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use chrono_tz::Tz;

use super::{Format, JsonOptions};
use crate::messages::Messages;

pub fn table<const N: usize>(columns: [(&str, DataType); N]) -> Schema {
    Schema::new(columns.map(|(name, data_type)| Field::new(name, data_type, true)).to_vec())
}

/// A column of every type that both JSON and CSV hold.
pub fn every_type() -> Schema {
    use DataType::*;
    table([
        ("b", Boolean),
        ("i", Int32),
        ("f", Float32),
        ("d", Float64),
        ("m", Decimal128(20, 8)),
        ("s", Utf8),
        ("y", Binary),
        ("dt", Date32),
        ("t", Time32(TimeUnit::Millisecond)),
        ("ts", Timestamp(TimeUnit::Nanosecond, None)),
        ("l", Timestamp(TimeUnit::Millisecond, Some("UTC".into()))),
        ("a", DataType::new_list(Utf8, true)),
        ("r", Struct(table([("x", Int32), ("z", Utf8)]).fields)),
    ])
}

pub fn read(
    format: &Format,
    table: &Schema,
    input: impl AsRef<[u8]>,
) -> Result<RecordBatch, String> {
    let all: Vec<_> = (0..table.fields().len()).collect();
    read_in_blocks(format, table, &all, input.as_ref(), usize::MAX)
}

/// Reads as a source does that gets `step` bytes at a time.
pub fn read_in_blocks(
    format: &Format,
    table: &Schema,
    projection: &[usize],
    input: &[u8],
    step: usize,
) -> Result<RecordBatch, String> {
    let mut decoder = format.decoder(table, projection, Tz::UTC).unwrap();
    let batches = crate::testing::read_strictly(&mut *decoder, input, step)?;
    let batches: Vec<_> = batches.into_iter().map(|columns| columns.rows).collect();
    Ok(concat_batches(&batches[0].schema(), &batches).unwrap())
}

pub fn write(format: &Format, rows: &RecordBatch) -> String {
    let mut out = Messages::lines();
    format.encoder(&rows.schema()).unwrap().encode(&rows.clone().into(), &mut out).unwrap();
    str::from_utf8(out.as_bytes()).unwrap().into()
}

pub fn json() -> Format {
    Format::Json(JsonOptions::default())
}

/// The rows as JSON without NULLs, separated by spaces; or the error.
pub fn shown(rows: Result<RecordBatch, String>) -> String {
    let terse = Format::Json(JsonOptions { omit_null_fields: true, ..Default::default() });
    rows.map_or_else(|bad| bad, |rows| write(&terse, &rows).trim_end().replace('\n', " "))
}
