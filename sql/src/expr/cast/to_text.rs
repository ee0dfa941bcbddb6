//! Casts to strings, in Flink's spelling.

use std::fmt::{LowerExp, Write};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Float32Type};
use chrono::Datelike;

use super::{impossible, strict_cast};
use crate::expr::binding::Outcome;
use crate::expr::columns::{
    Args, Bool, Bytes, Decimal, Double, Finish, Long, Millis, Months, Number, Text, Value, strings,
};
use crate::expr::time::{Local, Moment, push_digits};
use crate::types::fraction_digits;

type Float<'a> = Number<'a, Float32Type>;

/// Runs `$write`, which appends one value to `$text`, for each row.
macro_rules! spell {
    ($array:expr, |$text:ident, $value:ident: $kind:ident| $write:expr) => {{
        let args = Args { rows: $array.len(), values: &[Value::column(Arc::clone($array))] };
        each_row!(args, Text::builder(args.rows), buffer = String::new(), |$value: $kind| {
            buffer.clear();
            let $text = &mut buffer;
            $write;
            Some(&buffer)
        })
    }};
}

pub(super) fn cast(array: &ArrayRef) -> Outcome<ArrayRef> {
    match array.data_type() {
        DataType::Utf8 => Ok(Arc::clone(array)),
        DataType::Null => Ok(Arc::new(StringArray::new_null(array.len()))),
        DataType::Boolean => {
            spell!(array, |text, value: Bool| text.push_str(if value { "TRUE" } else { "FALSE" }))
        }
        DataType::Float32 => spell!(array, |text, value: Float| push_float(text, value)?),
        DataType::Float64 => spell!(array, |text, value: Double| push_float(text, value)?),
        DataType::Decimal128(_, scale) => {
            spell!(array, |text, value: Decimal| push_decimal(text, value, *scale))
        }
        DataType::Binary => {
            spell!(array, |text, value: Bytes| text.push_str(&String::from_utf8_lossy(value)))
        }
        DataType::Date32 => spell!(array, |text, value: Local| push_date(text, value)?),
        DataType::Time32(_) => spell!(array, |text, value: Local| {
            push_time(text, value, if value.nanos == 0 { 0 } else { 3 })
        }),
        DataType::Timestamp(unit, _) => spell!(array, |text, value: Local| {
            push_timestamp(text, value, fraction_digits(*unit))?
        }),
        DataType::Duration(_) => spell!(array, |text, millis: Millis| push_day_time(text, millis)?),
        DataType::Interval(_) => spell!(array, |text, months: Months| {
            let (sign, months) = (if months < 0 { '-' } else { '+' }, months.unsigned_abs());
            write!(text, "{sign}{}-{:02}", months / 12, months % 12)?
        }),
        DataType::List(_) | DataType::Map(..) | DataType::Struct(_) => nested(array),
        integer if integer.is_integer() => {
            let longs = &strict_cast(array, &DataType::Int64)?;
            spell!(longs, |text, value: Long| text.push_str(itoa::Buffer::new().format(value)))
        }
        other => Err(impossible(other, &DataType::Utf8)),
    }
}

/// As Java does: `100.0`, `0.001`, and with an exponent outside that, `1.0E7` and `1.0E-4`.
fn push_float<T>(out: &mut String, value: T) -> Outcome<()>
where
    T: Copy + Into<f64> + LowerExp + std::fmt::Debug,
{
    let wide: f64 = value.into();
    if wide.is_infinite() {
        out.push_str(if wide < 0.0 { "-Infinity" } else { "Infinity" });
    } else if wide.is_nan() || wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) {
        write!(out, "{value:?}")?;
    } else {
        let start = out.len();
        write!(out, "{value:e}")?;
        let exponent = out.rfind('e').unwrap_or(start);
        let marker = if out[start..].contains('.') { "E" } else { ".0E" };
        out.replace_range(exponent..=exponent, marker);
    }
    Ok(())
}

pub(super) fn push_decimal(out: &mut String, unscaled: i128, scale: i8) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(unscaled.unsigned_abs());
    let scale = usize::from(scale.unsigned_abs());
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.push_str(if unscaled < 0 { "-" } else { "" });
    out.push_str(if whole.is_empty() { "0" } else { whole });
    if scale > 0 {
        out.push('.');
        (fraction.len()..scale).for_each(|_| out.push('0'));
        out.push_str(fraction);
    }
}

fn push_date(out: &mut String, moment: Moment) -> Outcome<()> {
    let date = moment.date()?;
    out.push_str(if date.year() < 0 { "-" } else { "" });
    push_digits(out, date.year().unsigned_abs(), 4);
    for part in [date.month(), date.day()] {
        out.push('-');
        push_digits(out, part, 2);
    }
    Ok(())
}

fn push_time(out: &mut String, moment: Moment, digits: u32) {
    let second = moment.second_of_day();
    push_digits(out, second / 3_600, 2);
    for part in [second / 60 % 60, second % 60] {
        out.push(':');
        push_digits(out, part, 2);
    }
    if digits > 0 {
        out.push('.');
        push_digits(out, moment.nanos / 10_u32.pow(9 - digits), digits as usize);
    }
}

/// `2026-03-01 12:00:00.000`, with `digits` after the point.
pub(in crate::expr) fn push_timestamp(out: &mut String, at: Moment, digits: u32) -> Outcome<()> {
    push_date(out, at)?;
    out.push(' ');
    push_time(out, at, digits);
    Ok(())
}

fn push_day_time(out: &mut String, millis: i64) -> Outcome<()> {
    let length = Moment::from_nanos(i128::from(millis).abs() * 1_000_000).ok_or("overflow")?;
    write!(out, "{}{} ", if millis < 0 { '-' } else { '+' }, length.days())?;
    push_time(out, length, 3);
    Ok(())
}

/// `[1, 2]`, `{a=1, b=2}` or `(1, a)`.
fn nested(array: &ArrayRef) -> Outcome<ArrayRef> {
    let (brackets, children, offsets) = match (array.as_list_opt::<i32>(), array.as_map_opt()) {
        (Some(list), _) => (['[', ']'], vec![list.values()], Some(list.offsets())),
        (_, Some(map)) => (['{', '}'], vec![map.keys(), map.values()], Some(map.offsets())),
        _ => (['(', ')'], array.as_struct().columns().iter().collect(), None),
    };
    let between_children = if offsets.is_some() { "=" } else { ", " };
    let children = children.into_iter().map(cast).collect::<Outcome<Vec<_>>>()?;
    let children = children.iter().map(strings).collect::<Outcome<Vec<_>>>()?;
    let (mut out, mut text) = (Text::builder(array.len()), String::new());
    for row in 0..array.len() {
        let items = offsets.map_or(row..row + 1, |at| at[row] as usize..at[row + 1] as usize);
        text.clear();
        text.push(brackets[0]);
        for item in items.clone() {
            text.push_str(if item > items.start { ", " } else { "" });
            for (index, child) in children.iter().enumerate() {
                text.push_str(if index > 0 { between_children } else { "" });
                text.push_str(if child.is_valid(item) { child.value(item) } else { "NULL" });
            }
        }
        text.push(brackets[1]);
        out.append_option(array.is_valid(row).then_some(&text));
    }
    out.into_array()
}
