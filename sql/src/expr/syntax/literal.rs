//! The types and values of literals.

use arrow::datatypes::DataType;
use datafusion_common::{Result, ScalarValue, plan_datafusion_err};

use crate::expr::cast::{fold_cast, parse_decimal};
use crate::types::{MAX_PRECISION, TIME, timestamp};

/// The literal that [`super::rewrite`] wrote as `$literal(kind, text)`.
pub(in crate::expr) fn literal_value(kind: &str, text: &str) -> Result<ScalarValue> {
    let parsed = |data_type| fold_cast(&text.into(), &data_type).ok();
    let value = match kind {
        "number" => number(text),
        "millis" => text.parse().ok().map(|millis| ScalarValue::DurationMillisecond(Some(millis))),
        "months" => text.parse().ok().map(|months| ScalarValue::IntervalYearMonth(Some(months))),
        "DATE" => parsed(DataType::Date32),
        "TIME" => parsed(TIME),
        _ => parsed(timestamp(fraction(text).len() as u64, None)),
    };
    value.ok_or_else(|| plan_datafusion_err!("'{text}' is not a valid {kind}"))
}

pub(super) fn fraction(text: &str) -> &str {
    text.split_once('.').map_or("", |(_, fraction)| fraction)
}

/// An integer is an `INT` if it fits, `1.10` is a `DECIMAL(3, 2)`, and `1e3` is a `DOUBLE`.
fn number(text: &str) -> Option<ScalarValue> {
    if let Ok(integer) = text.parse::<i64>() {
        return Some(i32::try_from(integer).map_or(integer.into(), ScalarValue::from));
    }
    if text.contains(['e', 'E']) {
        return text.parse().ok().filter(|value: &f64| value.is_finite()).map(ScalarValue::from);
    }
    let whole = text.split('.').next()?.trim_start_matches('-').trim_start_matches('0');
    let scale = u8::try_from(fraction(text).len()).ok().filter(|scale| *scale <= MAX_PRECISION)?;
    let precision = (whole.len().max(1) + usize::from(scale)).min(MAX_PRECISION.into()) as u8;
    let value = parse_decimal(text, precision, scale as i8)?;
    Some(ScalarValue::Decimal128(Some(value), precision, scale as i8))
}
