//! Values to text, shared by every format.

mod number;
mod time;

use arrow::array::{Array, AsArray, BinaryArray, StringArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, Time32MillisecondType, TimeUnit, TimestampMicrosecondType, TimestampMillisecondType,
    TimestampNanosecondType, TimestampSecondType,
};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::FormatError;
use super::types::{fraction_digits, unsupported};
use crate::syntax::append_part;

/// The choices in spelling a value.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// `T` instead of a space between date and time.
    pub iso_timestamps: bool,
    /// `100.00` instead of `1E+2`.
    pub plain_decimals: bool,
}

/// Spells the values of an array whose type is not nested.
pub struct Cells<'a> {
    nulls: Option<&'a NullBuffer>,
    values: Values<'a>,
    style: Style,
}

enum Values<'a> {
    Null,
    Boolean(&'a BooleanBuffer),
    TinyInt(&'a [i8]),
    SmallInt(&'a [i16]),
    Int(&'a [i32]),
    BigInt(&'a [i64]),
    Float(&'a [f32]),
    Double(&'a [f64]),
    Decimal(&'a [i128], i8),
    Text(&'a StringArray),
    Binary(&'a BinaryArray),
    Date(&'a [i32]),
    Time(&'a [i32]),
    Timestamp { ticks: &'a [i64], digits: usize, instants: bool, last: time::LastMinute },
}

impl<'a> Cells<'a> {
    /// Fails, naming the `column`, if the array's type has no spelling.
    pub fn new(column: &str, array: &'a dyn Array, style: Style) -> Result<Self, FormatError> {
        let values = match array.data_type() {
            DataType::Null => Values::Null,
            DataType::Boolean => Values::Boolean(array.as_boolean().values()),
            DataType::Int8 => Values::TinyInt(array.as_primitive::<Int8Type>().values()),
            DataType::Int16 => Values::SmallInt(array.as_primitive::<Int16Type>().values()),
            DataType::Int32 => Values::Int(array.as_primitive::<Int32Type>().values()),
            DataType::Int64 => Values::BigInt(array.as_primitive::<Int64Type>().values()),
            DataType::Float32 => Values::Float(array.as_primitive::<Float32Type>().values()),
            DataType::Float64 => Values::Double(array.as_primitive::<Float64Type>().values()),
            DataType::Decimal128(_, scale) => {
                Values::Decimal(array.as_primitive::<Decimal128Type>().values(), *scale)
            }
            DataType::Utf8 => Values::Text(array.as_string()),
            DataType::Binary => Values::Binary(array.as_binary()),
            DataType::Date32 => Values::Date(array.as_primitive::<Date32Type>().values()),
            DataType::Time32(TimeUnit::Millisecond) => {
                Values::Time(array.as_primitive::<Time32MillisecondType>().values())
            }
            DataType::Timestamp(unit, zone) => Values::Timestamp {
                ticks: ticks(array, *unit),
                digits: fraction_digits(*unit) as usize,
                instants: zone.is_some(),
                last: time::LastMinute::default(),
            },
            other => return Err(unsupported(column, other)),
        };
        Ok(Self { nulls: array.nulls(), values, style })
    }

    /// Whether the row has no value.
    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        matches!(self.values, Values::Null) || self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    /// Whether the values are numbers or booleans.
    #[inline]
    pub fn are_numbers(&self) -> bool {
        use Values::*;
        !matches!(self.values, Text(_) | Binary(_) | Date(_) | Time(_) | Timestamp { .. })
    }

    /// Whether JSON can write the value without quotes.
    #[inline]
    pub(super) fn is_literal(&self, row: usize) -> bool {
        match self.values {
            Values::Float(values) => values[row].is_finite(),
            Values::Double(values) => values[row].is_finite(),
            _ => self.are_numbers(),
        }
    }

    /// The value, if the array holds text. No other spelling has a character that needs escaping.
    #[inline]
    pub(super) fn text(&self, row: usize) -> Option<&'a [u8]> {
        match self.values {
            Values::Text(texts) => Some(texts.value(row).as_bytes()),
            _ => None,
        }
    }

    /// The text of all values together; empty unless the array holds text.
    pub(super) fn all_text(&self) -> &'a [u8] {
        let Values::Text(texts) = self.values else { return &[] };
        let ends = texts.value_offsets();
        &texts.value_data()[ends[0] as usize..ends[ends.len() - 1] as usize]
    }

    pub(super) fn are_timestamps(&self) -> bool {
        matches!(self.values, Values::Timestamp { .. })
    }

    /// Appends a value that is not NULL, without quotes or escapes.
    #[inline(always)]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        match self.values {
            Values::BigInt(values) => number::integer(values[row], out),
            Values::Text(texts) => {
                let ends = texts.value_offsets();
                append_part(texts.value_data(), ends[row] as usize..ends[row + 1] as usize, out)
            }
            _ => self.write_any(row, out),
        }
    }

    #[inline(never)]
    fn write_any(&self, row: usize, out: &mut Vec<u8>) {
        match self.values {
            Values::Null => {}
            Values::Boolean(bits) => {
                out.extend(if bits.value(row) { "true" } else { "false" }.bytes())
            }
            Values::TinyInt(values) => number::integer(values[row].into(), out),
            Values::SmallInt(values) => number::integer(values[row].into(), out),
            Values::Int(values) => number::integer(values[row].into(), out),
            Values::BigInt(values) => number::integer(values[row], out),
            Values::Float(values) => number::float(values[row], out),
            Values::Double(values) => number::float(values[row], out),
            Values::Decimal(values, scale) => {
                number::decimal(values[row], scale, self.style.plain_decimals, out)
            }
            Values::Text(texts) => out.extend_from_slice(texts.value(row).as_bytes()),
            Values::Binary(bytes) => out.extend(BASE64_STANDARD.encode(bytes.value(row)).bytes()),
            Values::Date(days) => time::date(days[row].into(), out),
            Values::Time(millis) => time::time_of_day(millis[row], out),
            Values::Timestamp { ticks, digits, instants, ref last } => {
                let separator = if self.style.iso_timestamps { b'T' } else { b' ' };
                match digits {
                    0 => time::timestamp::<0>(ticks[row], separator, last, out),
                    3 => time::timestamp::<3>(ticks[row], separator, last, out),
                    6 => time::timestamp::<6>(ticks[row], separator, last, out),
                    _ => time::timestamp::<9>(ticks[row], separator, last, out),
                }
                if instants {
                    out.push(b'Z');
                }
            }
        }
    }
}

fn ticks(array: &dyn Array, unit: TimeUnit) -> &[i64] {
    match unit {
        TimeUnit::Second => array.as_primitive::<TimestampSecondType>().values(),
        TimeUnit::Millisecond => array.as_primitive::<TimestampMillisecondType>().values(),
        TimeUnit::Microsecond => array.as_primitive::<TimestampMicrosecondType>().values(),
        TimeUnit::Nanosecond => array.as_primitive::<TimestampNanosecondType>().values(),
    }
}
