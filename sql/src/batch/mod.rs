//! What SQL operators pass to each other, and the bytes in which they store it.
//!
//! Every edge carries [`Changes`]. State holds rows and keys in an encoding of our own, which is
//! frozen: [`encode_rows`] and [`encode_keys`] write it and [`decode_rows`] reads it.
//! [`encode_sort_keys`] gives bytes that compare as the values do.

mod changes;
mod decode;
mod encode;
mod packed;
mod show;
mod shuffle;
mod sort_key;
#[cfg(test)]
mod tests;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::error::ArrowError;
use millrace_runtime::{Error, Result};

pub use changes::Changes;
pub use decode::{decode_columns, decode_rows};
pub use encode::{encode_keys, encode_rows};
pub use packed::Packed;
pub use show::{show_columns, show_key, show_row};
pub use shuffle::{ChangesCodec, keyed, shuffle_by};
pub use sort_key::{SortKey, encode_sort_keys};

/// The size at which an operator should cut its output into another batch, however few its rows.
pub const BATCH_BYTES: usize = 2 << 20;

/// Turns Arrow's errors into the engine's.
pub trait OrEngineError<T> {
    /// Only a column that outgrows its offsets is the data's doing; all else is a bug.
    fn or_engine(self) -> Result<T>;
}

impl<T> OrEngineError<T> for Result<T, ArrowError> {
    fn or_engine(self) -> Result<T> {
        self.map_err(|error| match error {
            ArrowError::OffsetOverflowError(_) => too_large(),
            other => Error::Internal(other.to_string()),
        })
    }
}

fn too_large() -> Error {
    Error::Value("the values of one column in one batch are over the limit of 2 GiB".into())
}

fn unsupported(data_type: &DataType) -> Error {
    Error::Invalid(format!("values of type {data_type} cannot be stored or used as a key"))
}

/// A batch of `len` rows, which may have no columns.
pub fn record_batch(schema: SchemaRef, columns: Vec<ArrayRef>, len: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(len));
    RecordBatch::try_new_with_options(schema, columns, &options).or_engine()
}

/// The columns of `rows` at `indices`.
pub fn columns_at(rows: &RecordBatch, indices: &[usize]) -> Vec<ArrayRef> {
    indices.iter().map(|&index| rows.column(index).clone()).collect()
}

/// The type of each column.
pub fn types_of(schema: &Schema) -> Vec<DataType> {
    schema.fields().iter().map(|field| field.data_type().clone()).collect()
}

/// Types as they are named in the layout of stored state, which Arrow's own names could change.
pub fn describe_types<'a>(types: impl IntoIterator<Item = &'a DataType>) -> String {
    types.into_iter().map(crate::types::type_name).collect::<Vec<_>>().join(", ")
}
