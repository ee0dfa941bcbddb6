//! Casts from strings. A string that does not convert becomes null.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array,
    Int64Array, StringArray,
};
use arrow::datatypes::DataType;

use super::{impossible, power_of_ten};
use crate::expr::binding::Outcome;
use crate::expr::columns::Finish;
use crate::expr::time::{Moment, MomentBuilder, read_time, read_timestamp, zone_of};

pub(super) fn cast(texts: &StringArray, to: &DataType) -> Outcome<ArrayRef> {
    fn read<T, A: FromIterator<Option<T>>>(
        texts: &StringArray,
        parse: impl Fn(&str) -> Option<T>,
    ) -> A {
        texts.iter().map(|text| parse(text?.trim_ascii())).collect()
    }
    Ok(match to {
        DataType::Binary => Arc::new(BinaryArray::from(texts.clone())),
        DataType::Boolean => Arc::new(read::<_, BooleanArray>(texts, parse_boolean)),
        DataType::Float32 => Arc::new(read::<f32, Float32Array>(texts, parse_float)),
        DataType::Float64 => Arc::new(read::<f64, Float64Array>(texts, parse_float)),
        &DataType::Decimal128(precision, scale) => {
            let values: Decimal128Array = read(texts, |text| parse_decimal(text, precision, scale));
            Arc::new(values.with_precision_and_scale(precision, scale)?)
        }
        DataType::Date32 | DataType::Time32(_) | DataType::Timestamp(..) => times(texts, to)?,
        _ if to.is_integer() => {
            arrow::compute::cast(&read::<_, Int64Array>(texts, parse_integer), to)?
        }
        _ => return Err(impossible(&DataType::Utf8, to)),
    })
}

fn parse_boolean(text: &str) -> Option<bool> {
    let is_any = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_true = is_any(["true", "t", "yes", "y", "1"]);
    (is_true || is_any(["false", "f", "no", "n", "0"])).then_some(is_true)
}

/// Takes Java's spellings: `NaN` and `Infinity` exactly so, and a final `d` or `f`.
fn parse_float<T: std::str::FromStr>(text: &str) -> Option<T> {
    let unsigned = text.trim_start_matches(['+', '-']);
    if unsigned.starts_with(char::is_alphabetic) {
        return matches!(unsigned, "NaN" | "Infinity").then(|| text.parse().ok())?;
    }
    text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text).parse().ok()
}

/// A fraction is allowed, and cut off.
fn parse_integer(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let whole = if matches!(whole, "" | "-") && !fraction.is_empty() { "0" } else { whole };
    whole.parse().ok().filter(|_| fraction.bytes().all(|byte| byte.is_ascii_digit()))
}

/// The unscaled value of `text` as a `DECIMAL(precision, scale)`, rounded half up.
pub(in crate::expr) fn parse_decimal(text: &str, precision: u8, scale: i8) -> Option<i128> {
    let (number, exponent) = match text.split_once(['e', 'E']) {
        Some((number, exponent)) => (number, exponent.parse::<i32>().ok()?),
        None => (text, 0),
    };
    let unsigned = number.strip_prefix(['+', '-']).unwrap_or(number);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    // How many digits remain before the place where the value is rounded.
    let mut wanted = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    let mut value = 0_i128;
    for byte in whole.bytes().chain(fraction.bytes()) {
        let digit = char::from(byte).to_digit(10)?;
        match wanted {
            1.. => value = value.checked_mul(10)?.checked_add(digit.into())?,
            0 => value = value.checked_add((digit >= 5).into())?,
            _ => {}
        }
        wanted -= 1;
    }
    if wanted > 0 && value != 0 {
        value = value.checked_mul(10_i128.checked_pow(wanted.try_into().ok()?)?)?;
    }
    let signed = if number.starts_with('-') { -value } else { value };
    (value < power_of_ten(precision.into())).then_some(signed)
}

fn times(texts: &StringArray, to: &DataType) -> Outcome<ArrayRef> {
    let zone = zone_of(to)?;
    let is_instant = matches!(to, DataType::Timestamp(_, Some(_)));
    let read = |text: &str| match to {
        DataType::Time32(_) => read_time(text),
        _ => match read_timestamp(text)? {
            (clock, None) => Some(clock.out_of_zone(zone)),
            (clock, Some(ahead)) if is_instant => {
                Some(Moment { seconds: clock.seconds - ahead, ..clock })
            }
            // A type without a zone has no use for an offset, and dropping it would shift the time.
            (_, Some(_)) => None,
        },
    };
    let mut out = MomentBuilder::new(to, texts.len())?.lenient().in_utc();
    texts.iter().for_each(|text| out.append_option(text.and_then(read)));
    out.into_array()
}
