//! One column whose value is the whole line or message.

use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use chrono_tz::Tz;
use millrace_runtime::Result;

use super::column::{Rows, Values};
use super::{Columns, FormatError, type_name, unbuildable};
use crate::format::{BadInput, Block, Decoder, Flaw, Progress};
use crate::messages::{EncodeMessages, Messages};
use crate::syntax::{read_lines, utf8};

/// How the `raw` format holds a number.
#[derive(Clone, Copy, Debug, Default)]
pub struct RawOptions {
    /// Whether its least significant byte comes first.
    pub little_endian: bool,
}

impl RawOptions {
    /// Turns the bytes of a number from little-endian to the format's order, or back.
    fn reorder(self, bytes: &mut [u8]) {
        if !self.little_endian {
            bytes.reverse();
        }
    }
}

/// The table's column, which may be a number only in messages: its bytes could be a line break.
pub fn only_column(table: &Schema, in_messages: bool) -> Result<&FieldRef, FormatError> {
    let [field] = &table.fields()[..] else {
        let count = table.fields().len();
        return Err(FormatError(format!(
            "the raw format holds one column, and the table has {count}"
        )));
    };
    match field.data_type() {
        DataType::Utf8 | DataType::Binary => Ok(field),
        number if in_messages && (number.is_integer() || number.is_floating()) => Ok(field),
        other => Err(FormatError(format!(
            "the raw format cannot hold column `{}` of type {}; declare STRING or BYTES",
            field.name(),
            type_name(other)
        ))),
    }
}

pub struct RawDecoder {
    schema: SchemaRef,
    rows: Rows,
    options: RawOptions,
}

impl RawDecoder {
    pub fn new(read: Schema, options: RawOptions) -> Result<Self, FormatError> {
        Ok(Self { rows: Rows::new(read.fields(), Tz::UTC)?, schema: Arc::new(read), options })
    }
}

impl Decoder<Columns> for RawDecoder {
    fn read(&mut self, block: Block<'_>) -> Result<Progress, BadInput> {
        read_lines(&block, |line| self.read_message(line))
    }

    fn read_message(&mut self, message: &[u8]) -> Result<(), Flaw> {
        if let [column] = &mut self.rows.columns[..] {
            let mut number = [0; 8];
            if let Some(width) = column.field.data_type().primitive_width() {
                if message.len() != width {
                    return Err(column
                        .mismatch(message, &format!("it takes {width} bytes"))
                        .into());
                }
                number[..width].copy_from_slice(message);
                self.options.reorder(&mut number[..width]);
            }
            let bits = u64::from_le_bytes(number);
            match &mut column.values {
                Values::Binary(ends, bytes) => {
                    bytes.extend_from_slice(message);
                    ends.push(bytes.len());
                }
                Values::Integer { values, .. } => {
                    let unused = 64 - 8 * message.len();
                    values.push((bits << unused).cast_signed() >> unused);
                }
                Values::Float(values) => values.push(f32::from_bits(bits as u32).into()),
                Values::Double(values) => values.push(f64::from_bits(bits)),
                _ => column.push_text(utf8(message)?.as_bytes())?,
            }
        }
        self.rows.len += 1;
        Ok(())
    }

    fn row_count(&self) -> usize {
        self.rows.len
    }

    fn truncate(&mut self, rows: usize) {
        self.rows.truncate(rows);
    }

    fn take(&mut self) -> Result<Columns> {
        self.rows.finish(&self.schema).map(Columns::from).map_err(unbuildable)
    }
}

/// NULL becomes a tombstone, or an empty line.
impl EncodeMessages<Columns> for RawOptions {
    fn encode(&mut self, columns: &Columns, out: &mut Messages) -> Result<()> {
        let column = columns.rows.column(0);
        if let Some(texts) = column.as_string_opt::<i32>() {
            texts.iter().for_each(|text| out.push(text.map(str::as_bytes)));
        } else if let Some(values) = column.as_binary_opt::<i32>() {
            values.iter().for_each(|bytes| out.push(bytes));
        } else {
            let (data, width) =
                (column.to_data(), column.data_type().primitive_width().unwrap_or(1));
            let numbers = data.buffers()[0].chunks(width).skip(data.offset());
            for (row, native) in numbers.take(data.len()).enumerate() {
                let number = &mut [0; 8][..width];
                number.copy_from_slice(native);
                self.reorder(number);
                out.push(data.is_valid(row).then_some(number));
            }
        }
        Ok(())
    }
}
