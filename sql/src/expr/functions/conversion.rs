//! `CAST`, `TRY_CAST` and `TYPEOF`.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::DataType;

use super::strings::{MAX_LENGTH, first_chars};
use crate::expr::binding::{Binding, Call, Functions, Outcome};
use crate::expr::cast::{
    can_cast, impossible, lenient_cast, parse_times, relabel, strict_cast, verified,
};
use crate::expr::columns::{Args, Bytes, Long, Text, Value, strings};
use crate::types::{fraction_digits, type_name};

pub(super) const FUNCTIONS: Functions = &[
    ("$cast, $cast_like", |call| convert(call, true)),
    ("$try_cast", |call| convert(call, false)),
    ("typeof", type_of),
    // The planner's hook replaces these with a literal and with comparisons.
    ("$literal, $between, $overlaps", |call| Err(call.mismatch())),
];

const WHOLE_SECONDS: &str = "yyyy-MM-dd HH:mm:ss";

/// What a declared type says beyond its Arrow type.
#[derive(Clone, Copy)]
enum Size {
    Char(usize),
    Varchar(usize),
    Fraction(u32),
}

/// `value, a value of the target type[, size]`.
fn convert(call: Call, strict: bool) -> Outcome<Binding> {
    let [from, to, ..] = call.types.as_slice() else { return Err(call.mismatch()) };
    if !can_cast(from, to) {
        return Err(impossible(from, to));
    }
    let size = call.word(2).ok().and_then(|size| match size.split_once(' ')? {
        ("CHAR", length) => Some(Size::Char(length.parse().ok()?)),
        ("VARCHAR", length) => Some(Size::Varchar(length.parse().ok()?)),
        ("SHOWN", "0") => Some(Size::Varchar(WHOLE_SECONDS.len())),
        ("SHOWN", digits) => {
            Some(Size::Varchar(WHOLE_SECONDS.len() + 1 + digits.parse::<usize>().ok()?))
        }
        (_, digits) => Some(Size::Fraction(digits.parse().ok()?)),
    });
    if matches!(size, Some(Size::Char(length)) if length > MAX_LENGTH) {
        return Err(format!("a fixed length can be at most {MAX_LENGTH}").into());
    }
    // Only a cast that the user wrote has a size, and only that one knows the job's zone.
    let zone = size.and(Some(call.zone)).filter(|_| *from == Text::TYPE && to.is_temporal());
    let (params, to) = (call.types.clone(), to.clone());
    call.kernel(params, to.clone(), move |args| {
        let given = args.array(0)?;
        let values = match zone {
            Some(_) if strict => verified(&given, parse_times(strings(&given)?, &to, zone)?)?,
            Some(_) => parse_times(strings(&given)?, &to, zone)?,
            None if strict => strict_cast(&given, &to)?,
            None => lenient_cast(&given, &to)?,
        };
        match size {
            Some(size) => fit(values, size),
            None => Ok(values),
        }
    })
}

fn fit(values: ArrayRef, size: Size) -> Outcome<ArrayRef> {
    let (data_type, rows) = (values.data_type().clone(), values.len());
    match (size, &data_type) {
        (Size::Char(length) | Size::Varchar(length), DataType::Binary) => {
            let args = Args { values: &[Value::column(values)], rows };
            let padded = if matches!(size, Size::Char(_)) { length } else { 0 };
            each_row!(args, Bytes::builder(rows), |bytes: Bytes| {
                let mut bytes = bytes.to_vec();
                bytes.resize(bytes.len().clamp(padded, length), 0);
                Some(bytes)
            })
        }
        (Size::Char(length) | Size::Varchar(length), _) => {
            let args = Args { values: &[Value::column(values)], rows };
            let padded = if matches!(size, Size::Char(_)) { length } else { 0 };
            each_row!(args, Text::builder(rows), buffer = String::new(), |text: Text| {
                buffer.clear();
                buffer.push_str(first_chars(text, length));
                (buffer.chars().count()..padded).for_each(|_| buffer.push(' '));
                Some(&buffer)
            })
        }
        (Size::Fraction(digits), DataType::Time32(unit) | DataType::Timestamp(unit, _))
            if digits < fraction_digits(*unit) =>
        {
            let step = 10_i64.pow(fraction_digits(*unit) - digits);
            let args = Args { values: &[Value::column(relabel(&values, &Long::TYPE)?)], rows };
            let cut = each_row!(args, Long::builder(rows), |ticks: Long| {
                ticks.checked_sub(ticks.rem_euclid(step))
            })?;
            let narrow = matches!(data_type, DataType::Time32(_));
            let cut = if narrow { strict_cast(&cut, &DataType::Int32)? } else { cut };
            Ok(arrow::compute::cast(&cut, &data_type)?)
        }
        _ => Ok(values),
    }
}

fn type_of(call: Call) -> Outcome<Binding> {
    let [value] = call.exactly()?;
    let name = type_name(&value);
    call.kernel(vec![value], Text::TYPE, move |args| {
        Ok(Arc::new(StringArray::new_repeated(&name, args.rows)))
    })
}
