//! Delimited text.

mod decode;
mod encode;
mod header;
#[cfg(test)]
mod tests;

use arrow::datatypes::{DataType, Fields};
pub(super) use decode::CsvDecoder;
pub(super) use encode::CsvEncoder;

use super::FormatError;
use super::types::unsupported;

/// A field holds a single value, or an `ARRAY` or `ROW` of single values.
fn check_nesting(fields: &Fields) -> Result<(), FormatError> {
    let fits = |data_type: &DataType| match data_type {
        DataType::List(item) => !item.data_type().is_nested(),
        DataType::Struct(fields) => fields.iter().all(|field| !field.data_type().is_nested()),
        other => !other.is_nested(),
    };
    match fields.iter().find(|field| !fits(field.data_type())) {
        Some(field) => Err(unsupported(field.name(), field.data_type())),
        None => Ok(()),
    }
}
