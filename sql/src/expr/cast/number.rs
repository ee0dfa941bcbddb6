//! Casts among numbers and booleans.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, i256};

use super::lenient_cast;
use crate::expr::binding::Outcome;
use crate::types::decimal_digits;

/// Ten to the power of `exponent`, which is at most 38.
pub(in crate::expr) fn power_of_ten(exponent: i32) -> i128 {
    10_i128.pow(exponent.clamp(0, 38) as u32)
}

/// `dividend / divisor`, with halves rounded away from zero. `None` if the divisor is zero.
pub(in crate::expr) fn rounded_quotient(dividend: i256, divisor: i256) -> Option<i256> {
    let half = divisor.wrapping_abs() >> 1_u8;
    let nudged = dividend.checked_add(if dividend.is_negative() { -half } else { half })?;
    match (nudged.to_i128(), divisor.to_i128()) {
        (Some(nudged), Some(divisor)) => nudged.checked_div(divisor).map(i256::from_i128),
        _ => nudged.checked_div(divisor),
    }
}

/// A value that does not fit becomes null. Fractions are cut off for an integer, and rounded
/// half up for a decimal.
pub(super) fn cast(array: &ArrayRef, to: &DataType) -> Outcome<ArrayRef> {
    use DataType::{Boolean, Decimal128, Float32, Float64, Int64};
    let from = array.data_type();
    let through = |step: &DataType| lenient_cast(&lenient_cast(array, step)?, to);
    match (from, to) {
        (Boolean, Decimal128(..)) => through(&Int64),
        (Decimal128(..), Boolean) => through(&Float64),
        // The digits that a float prints as are rounded, not its binary value: 1.005 gives 1.01.
        (Float32, Decimal128(..)) => through(&Float64),
        (Float64, Decimal128(..)) => through(&DataType::Utf8),
        (Decimal128(_, scale), Float64) => {
            let decimals = array.as_primitive::<Decimal128Type>();
            Ok(Arc::new(decimals.unary::<_, Float64Type>(|value| nearest_double(value, *scale))))
        }
        (Decimal128(..), Float32) => through(&Float64),
        (_, Decimal128(precision, scale)) if from.is_integer() && always_fits(from, to) => {
            let factor = power_of_ten((*scale).into());
            let integers = arrow::compute::cast(array, &Int64)?;
            let decimals: Decimal128Array =
                integers.as_primitive::<Int64Type>().unary(|value| i128::from(value) * factor);
            Ok(Arc::new(decimals.with_precision_and_scale(*precision, *scale)?))
        }
        _ => Ok(arrow::compute::cast(array, to)?),
    }
}

fn always_fits(from: &DataType, to: &DataType) -> bool {
    let whole = |side| decimal_digits(side).map(|(precision, scale)| precision - scale);
    whole(from) <= whole(to)
}

fn nearest_double(value: i128, scale: i8) -> f64 {
    // One division is correctly rounded when both of its operands are exact.
    if value.unsigned_abs() < 1 << f64::MANTISSA_DIGITS && scale <= 22 {
        return value as i64 as f64 / 10_f64.powi(scale.into());
    }
    format!("{value}e-{scale}").parse().unwrap_or(f64::NAN)
}
