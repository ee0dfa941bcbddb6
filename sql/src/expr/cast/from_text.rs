//! Casts from strings. A string that does not convert becomes null.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array,
    Int64Array, StringArray,
};
use arrow::datatypes::DataType;
use chrono_tz::Tz;
use millrace_connectors::columnar::{parse_boolean, parse_unscaled};

use super::impossible;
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
        DataType::Boolean => {
            Arc::new(read::<_, BooleanArray>(texts, |text| parse_boolean(text.as_bytes()).ok()))
        }
        DataType::Float32 => Arc::new(read::<f32, Float32Array>(texts, parse_float)),
        DataType::Float64 => Arc::new(read::<f64, Float64Array>(texts, parse_float)),
        &DataType::Decimal128(precision, scale) => {
            let values: Decimal128Array = read(texts, |text| parse_decimal(text, precision, scale));
            Arc::new(values.with_precision_and_scale(precision, scale)?)
        }
        DataType::Date32 | DataType::Time32(_) | DataType::Timestamp(..) => {
            parse_times(texts, to, None)?
        }
        _ if to.is_integer() => {
            arrow::compute::cast(&read::<_, Int64Array>(texts, parse_integer), to)?
        }
        _ => return Err(impossible(&DataType::Utf8, to)),
    })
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
    parse_unscaled(text.as_bytes(), precision, scale).ok()
}

/// A time with an offset becomes a reading of the clocks in `job_zone`, if `to` has no zone.
pub(in crate::expr) fn parse_times(
    texts: &StringArray,
    to: &DataType,
    job_zone: Option<Tz>,
) -> Outcome<ArrayRef> {
    let zone = zone_of(to)?;
    let is_instant = matches!(to, DataType::Timestamp(_, Some(_)));
    let read = |text: &str| match to {
        DataType::Time32(_) => read_time(text),
        _ => match read_timestamp(text)? {
            (clock, None) => Some(clock.out_of_zone(zone)),
            (clock, Some(ahead)) => {
                let utc = Moment { seconds: clock.seconds - ahead, ..clock };
                if is_instant { Some(utc) } else { job_zone.map(|zone| utc.into_zone(zone)) }
            }
        },
    };
    let mut out = MomentBuilder::new(to, texts.len())?.lenient().in_utc();
    texts.iter().for_each(|text| out.append_option(text.and_then(read)));
    out.into_array()
}
