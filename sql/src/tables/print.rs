//! The `print` connector: a line such as `+I[1, a]` for each change.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use millrace_connectors::columnar::{Cells, FormatError, Style};
use millrace_connectors::format::encoders;
use millrace_connectors::messages::{EncodeMessages, Messages};
use millrace_connectors::print::PrintSink;
use millrace_runtime::sink::Sink;

use super::TableError;
use super::options::Options;
use crate::batch::Changes;
use crate::expr::cast_array;

#[derive(Clone, Debug)]
pub(super) struct Print {
    prefix: String,
    standard_error: bool,
}

impl Print {
    pub fn new(options: &mut Options) -> Result<Self, TableError> {
        Ok(Self {
            prefix: options
                .text("print-identifier")
                .map(|name| format!("{name}> "))
                .unwrap_or_default(),
            standard_error: options.is_on("standard-error")?,
        })
    }

    pub fn sink(&self) -> Arc<dyn Sink> {
        let table = self.clone();
        let encoders = encoders::<Changes, Changes>(move || Ok(Box::new(table.clone())));
        Arc::new(PrintSink::new(encoders, self.standard_error))
    }
}

impl EncodeMessages<Changes> for Print {
    fn encode(&mut self, changes: &Changes, out: &mut Messages) -> millrace_runtime::Result<()> {
        Ok(write_lines(&self.prefix, changes, out)?)
    }
}

pub(super) fn write_lines(
    prefix: &str,
    changes: &Changes,
    out: &mut Messages,
) -> Result<(), FormatError> {
    (0..changes.len()).try_for_each(|row| {
        out.push_with(|out| {
            out.extend(prefix.bytes());
            out.extend(if changes.is_retraction(row) { b"-D" } else { b"+I" });
            write_fields(changes.rows.columns(), row, out)
        })
    })
}

fn write_fields(columns: &[ArrayRef], row: usize, out: &mut Vec<u8>) -> Result<(), FormatError> {
    write_all(*b"[]", columns, out, |column, out| write_value(column, row, out))
}

/// Appends a value as people read it: `[a, b]` for an array or row, `{k=v}` for a map, and text
/// without quotes.
pub fn write_value(array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Result<(), FormatError> {
    let range = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
    match array.data_type() {
        data_type if data_type.is_null() || array.is_null(row) => out.extend(b"null"),
        DataType::Struct(_) => write_fields(array.as_struct().columns(), row, out)?,
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            write_all(*b"[]", range(list.value_offsets()), out, |item, out| {
                write_value(list.values(), item, out)
            })?
        }
        DataType::Map(..) => {
            let map = array.as_map();
            write_all(*b"{}", range(map.value_offsets()), out, |entry, out| {
                write_value(map.keys(), entry, out)?;
                out.push(b'=');
                write_value(map.values(), entry, out)
            })?
        }
        DataType::Duration(_) | DataType::Interval(_) => {
            Cells::new("", &interval_as_text(&array.slice(row, 1)), Style::default())?.write(0, out)
        }
        _ => Cells::new("", array, Style { iso_timestamps: false, plain_decimals: true })?
            .write(row, out),
    }
    Ok(())
}

/// Intervals, which no format holds, as `CAST` spells them; any other column as it is.
pub fn interval_as_text(column: &ArrayRef) -> ArrayRef {
    let is_interval = matches!(column.data_type(), DataType::Duration(_) | DataType::Interval(_));
    let text = is_interval.then(|| cast_array(column, &DataType::Utf8).ok());
    text.flatten().unwrap_or_else(|| column.clone())
}

fn write_all<T>(
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>) -> Result<(), FormatError>,
) -> Result<(), FormatError> {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.extend(b", ");
        }
        write(item, out)?;
    }
    out.push(close);
    Ok(())
}
