//! Rows and keys as text, for samples and diagnoses.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::decode_rows;

/// The columns of a row at `indices`, such as `uri = '/', amount = 7`.
pub fn show_columns(
    rows: &RecordBatch,
    indices: impl IntoIterator<Item = usize>,
    row: usize,
) -> Option<String> {
    let named = indices.into_iter().map(|index| {
        let name = rows.schema_ref().field(index).name();
        Some(format!("{name} = {}", show_value(rows.column(index), row)?))
    });
    listed(named)
}

/// All columns of a row.
pub fn show_row(rows: &RecordBatch, row: usize) -> Option<String> {
    show_columns(rows, 0..rows.num_columns(), row)
}

/// The values of an encoded key.
pub fn show_key(types: &[DataType], key: &[u8]) -> Option<String> {
    listed(decode_rows(types, [key]).ok()?.iter().map(|column| show_value(column, 0)))
}

fn listed(parts: impl Iterator<Item = Option<String>>) -> Option<String> {
    let parts = parts.collect::<Option<Vec<_>>>()?;
    Some(if parts.is_empty() { "()".into() } else { parts.join(", ") })
}

fn show_value(column: &ArrayRef, row: usize) -> Option<String> {
    let options = FormatOptions::new().with_null("NULL");
    let text = ArrayFormatter::try_new(column, &options).ok()?.value(row).try_to_string().ok()?;
    let is_text = column.data_type() == &DataType::Utf8 && column.is_valid(row);
    Some(if is_text { format!("'{}'", text.replace('\'', "''")) } else { text })
}
