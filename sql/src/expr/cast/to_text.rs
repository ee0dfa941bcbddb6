//! Casts to strings, in Flink's spelling.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType;
use chrono::Datelike;
use millrace_connectors::columnar::{Cells, Style};

use super::impossible;
use crate::expr::binding::Outcome;
use crate::expr::columns::{Args, Bool, Bytes, Finish, Millis, Months, Text, Value, strings};
use crate::expr::time::{Local, Moment, push_digits};
use crate::types::fraction_digits;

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
        DataType::Binary => {
            spell!(array, |text, value: Bytes| text.push_str(&String::from_utf8_lossy(value)))
        }

        DataType::Time32(_) => spell!(array, |text, value: Local| {
            let is_exact = |digits: &u32| value.nanos % 10_u32.pow(9 - digits) == 0;
            push_time(text, value, (0..3).find(is_exact).unwrap_or(3))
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
        plain if plain.is_numeric() || *plain == DataType::Date32 => cells(array),
        other => Err(impossible(other, &DataType::Utf8)),
    }
}

/// Numbers and dates are spelled as in files.
fn cells(array: &ArrayRef) -> Outcome<ArrayRef> {
    let style = Style { plain_decimals: true, ..Style::default() };
    let cells = Cells::new("", array, style).map_err(|error| error.to_string())?;
    let (mut out, mut text) = (Text::builder(array.len()), Vec::new());
    for row in 0..array.len() {
        text.clear();
        let written = (!cells.is_null(row)).then(|| cells.write(row, &mut text));
        out.append_option(written.map(|()| String::from_utf8_lossy(&text)));
    }
    out.into_array()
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
