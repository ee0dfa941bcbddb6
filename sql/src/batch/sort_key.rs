//! Bytes that compare as values do. Checkpoints depend on this format.
//!
//! A value is a byte that places nulls, and then: a number big-endian with its sign flipped; text
//! with 255 after each zero byte and two zeros at its end; a `ROW`'s fields; or each element of a
//! collection behind a 1, and a 0. No key is the start of another, so keys can be concatenated.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use millrace_runtime::Result;

use super::Packed;
use super::encode::{Cells, Column, span, with_width};

const NULL_FIRST: u8 = 0;
const PRESENT: u8 = 1;
const NULL_LAST: u8 = 2;

/// A column to sort by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SortKey {
    /// The column's index.
    pub column: usize,
    /// Whether larger values come first.
    pub descending: bool,
    /// Whether nulls come before all values, in either direction.
    pub nulls_first: bool,
}

impl std::fmt::Display for SortKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let direction = if self.descending { "descending" } else { "ascending" };
        let nulls = if self.nulls_first { "first" } else { "last" };
        write!(f, "{} {direction} nulls {nulls}", self.column)
    }
}

/// For each row, bytes whose order is that of `order`. NaN is the largest number.
pub fn encode_sort_keys(rows: &RecordBatch, order: &[SortKey]) -> Result<Packed> {
    let columns = order.iter().map(|key| Ordered::new(rows.column(key.column), key));
    Ok(concatenate(&columns.collect::<Result<Vec<_>>>()?, rows.num_rows()))
}

fn concatenate(columns: &[Ordered], len: usize) -> Packed {
    let mut lengths = vec![0; len];
    columns.iter().for_each(|column| column.measure(&mut lengths));
    let mut keys = Packed::zeroed(&lengths);
    let mut cursors = lengths;
    cursors.copy_from_slice(&keys.offsets[..len]);
    columns.iter().for_each(|column| column.write(&mut cursors, &mut keys.bytes));
    keys
}

#[derive(Clone, Copy)]
enum Number {
    Unsigned,
    Signed,
    Float,
}

/// A column whose sized cells are in ascending order already.
struct Ordered {
    column: Column,
    number: Number,
    null: u8,
    /// All ones to descend.
    invert: u8,
}

impl Ordered {
    fn new(array: &ArrayRef, key: &SortKey) -> Result<Self> {
        let sized = |values| -> Result<_> {
            Ok(Column { nulls: array.logical_nulls(), cells: Cells::of(values)? })
        };
        let column = match array.data_type() {
            DataType::Utf8 => {
                sized(escaped(array.as_string::<i32>().iter().map(|it| it.map(str::as_bytes))))?
            }
            DataType::Binary => sized(escaped(array.as_binary::<i32>().iter()))?,
            DataType::Struct(_) => sized(members(array.as_struct().columns(), array.len())?)?,
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                sized(collections(list.offsets(), list.values())?)?
            }
            DataType::Map(..) => {
                sized(collections(array.as_map().offsets(), array.as_map().entries())?)?
            }
            _ => Column::new(array, true)?,
        };
        let number = match array.data_type() {
            float if float.is_floating() => Number::Float,
            unsigned if unsigned.is_unsigned_integer() => Number::Unsigned,
            _ => Number::Signed,
        };
        let null = if key.nulls_first { NULL_FIRST } else { NULL_LAST };
        Ok(Self { column, number, null, invert: if key.descending { u8::MAX } else { 0 } })
    }

    fn measure(&self, lengths: &mut [usize]) {
        for (row, length) in lengths.iter_mut().enumerate() {
            *length += 1 + match &self.column.cells {
                _ if self.column.is_null(row) => 0,
                Cells::Fixed { width, .. } => *width,
                Cells::Sized { offsets, .. } => span(&offsets[row..]).len(),
            };
        }
    }

    fn write(&self, cursors: &mut [usize], out: &mut [u8]) {
        match &self.column.cells {
            Cells::Fixed { width, bytes } => {
                with_width!(width, write_numbers(self, bytes, cursors, out));
            }
            Cells::Sized { offsets, bytes } => {
                for (row, cursor) in cursors.iter_mut().enumerate() {
                    self.write_cell(row, &bytes[span(&offsets[row..])], cursor, out);
                }
            }
        }
    }

    #[inline(always)]
    fn write_cell(&self, row: usize, ascending: &[u8], cursor: &mut usize, out: &mut [u8]) {
        if self.column.is_null(row) {
            out[*cursor] = self.null;
        } else {
            let cell = &mut out[*cursor..][..=ascending.len()];
            cell[0] = PRESENT;
            cell[1..].iter_mut().zip(ascending).for_each(|(to, from)| *to = from ^ self.invert);
            *cursor += ascending.len();
        }
        *cursor += 1;
    }
}

fn write_numbers<const WIDTH: usize>(
    column: &Ordered,
    bytes: &[u8],
    cursors: &mut [usize],
    out: &mut [u8],
) {
    for (row, (cursor, value)) in cursors.iter_mut().zip(bytes.as_chunks::<WIDTH>().0).enumerate() {
        let mut value = *value;
        value.reverse();
        match column.number {
            Number::Unsigned => {}
            Number::Float if value[0] & 0x80 != 0 => value = value.map(|byte| !byte),
            Number::Signed | Number::Float => value[0] ^= 0x80,
        }
        column.write_cell(row, &value, cursor, out);
    }
}

fn escaped<'a>(values: impl Iterator<Item = Option<&'a [u8]>>) -> Packed {
    let mut escaped = Packed::default();
    for value in values {
        escaped.push_with(|out| {
            let mut rest = value.unwrap_or_default();
            while let Some(zero) = memchr::memchr(0, rest) {
                out.extend_from_slice(&rest[..=zero]);
                out.push(u8::MAX);
                rest = &rest[zero + 1..];
            }
            out.extend_from_slice(rest);
            out.extend_from_slice(&[0, 0]);
        });
    }
    escaped
}

/// Within a nested value, nulls are smallest.
fn members(columns: &[ArrayRef], len: usize) -> Result<Packed> {
    let key = SortKey { column: 0, descending: false, nulls_first: true };
    let columns = columns.iter().map(|column| Ordered::new(column, &key));
    Ok(concatenate(&columns.collect::<Result<Vec<_>>>()?, len))
}

fn collections(offsets: &[i32], elements: &dyn Array) -> Result<Packed> {
    let used = span(&[offsets[0], offsets[offsets.len() - 1]]);
    let elements = members(&[elements.slice(used.start, used.len())], used.len())?;
    let mut values = Packed::default();
    for ends in offsets.windows(2) {
        values.push_with(|out| {
            for index in span(ends) {
                out.push(1);
                out.extend_from_slice(elements.get(index - used.start));
            }
            out.push(0);
        });
    }
    Ok(values)
}
