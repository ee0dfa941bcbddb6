//! Arithmetic on decimals, with Flink's precision, scale and rounding.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array};
use arrow::compute::binary;
use arrow::datatypes::{DataType, i256};
use arrow::error::ArrowError;

use super::arithmetic::Operation;
use crate::expr::binding::{Binding, Call, Failure, Outcome};
use crate::expr::cast::{power_of_ten, rounded_quotient, strict_cast};
use crate::expr::columns::{Args, Decimal};
use crate::types::{MAX_PRECISION, decimal_digits, type_name};

/// Digits in all, and digits after the point.
type Digits = (i32, i32);

pub(super) fn decimal_type((precision, scale): Digits) -> DataType {
    DataType::Decimal128(precision as u8, scale as i8)
}

pub(super) fn overflow(result: &DataType) -> Failure {
    format!("numeric overflow of {}", type_name(result)).into()
}

/// The digits that the result needs, before they are limited to 38.
fn natural_digits(operation: Operation, left: Digits, right: Digits) -> Digits {
    let (left_whole, right_whole) = (left.0 - left.1, right.0 - right.1);
    let (whole, scale) = match operation {
        Operation::Add | Operation::Subtract => {
            (left_whole.max(right_whole) + 1, left.1.max(right.1))
        }
        Operation::Multiply => (left_whole + right_whole + 1, left.1 + right.1),
        Operation::Divide => (left_whole + right.1, (left.1 + right.0 + 1).max(6)),
        Operation::Remainder if left.1 == 0 && right.1 == 0 => (right_whole, 0),
        Operation::Remainder => (left_whole.min(right_whole), left.1.max(right.1)),
    };
    (whole + scale, scale)
}

/// Past 38 digits the fraction gives way, down to six digits.
fn limited((precision, scale): Digits) -> Digits {
    let most = i32::from(MAX_PRECISION);
    if precision <= most {
        return (precision, scale);
    }
    (most, (most - (precision - scale)).max(scale.min(6)))
}

pub(super) fn arithmetic(
    call: Call,
    operation: Operation,
    left: &DataType,
    right: &DataType,
) -> Outcome<Binding> {
    let divisor = right.clone();
    let (Some(left), Some(right)) = (decimal_digits(left), decimal_digits(right)) else {
        return Err(call.mismatch());
    };
    let natural = natural_digits(operation, left, right);
    let digits = limited(natural);
    let (params, result) = (vec![decimal_type(left), decimal_type(right)], decimal_type(digits));
    let (left_factor, right_factor) =
        (power_of_ten(right.1 - left.1), power_of_ten(left.1 - right.1));
    if operation == Operation::Remainder && left.1 == 0 && divisor.is_integer() {
        return call.kernel(params, divisor.clone(), move |args| {
            strict_cast(&checked(args, operation, (0, 0), 0, digits)?, &divisor)
        });
    }
    // With all its digits kept, a sum or product is exact and cannot overflow.
    let exact = natural == digits;
    call.kernel(params, result.clone(), move |args| match operation {
        Operation::Multiply if exact => unchecked(args, &result, i128::wrapping_mul),
        Operation::Add | Operation::Subtract if exact => {
            let right_factor =
                if operation == Operation::Add { right_factor } else { -right_factor };
            unchecked(args, &result, |left, right| {
                left.wrapping_mul(left_factor).wrapping_add(right.wrapping_mul(right_factor))
            })
        }
        _ => checked(args, operation, (left.1, right.1), natural.1, digits),
    })
}

fn unchecked(
    args: &Args,
    result: &DataType,
    apply: impl Fn(i128, i128) -> i128,
) -> Outcome<ArrayRef> {
    let (left, right) = (args.value(0)?, args.value(1)?);
    let (lefts, rights) = (Decimal::read(left)?, Decimal::read(right)?);
    let constant = |reader: &Decimal, is_constant: bool| is_constant.then(|| reader.get(0));
    let values: Decimal128Array =
        match (constant(&lefts, left.constant), constant(&rights, right.constant)) {
            (Some(None), _) | (_, Some(None)) => Decimal128Array::new_null(args.rows),
            (_, Some(Some(right))) => lefts.array.unary(|left| apply(left, right)),
            (Some(Some(left)), _) => rights.array.unary(|right| apply(left, right)),
            (None, None) => binary(lefts.array, rights.array, apply)?,
        };
    Ok(Arc::new(values.with_data_type(result.clone())))
}

/// Computes in 256 bits, rounds half up to the result's scale, and checks its precision.
fn checked(
    args: &Args,
    operation: Operation,
    (left_scale, right_scale): (i32, i32),
    natural_scale: i32,
    digits: Digits,
) -> Outcome<ArrayRef> {
    let ten_to = |exponent: i32| i256::from_i128(10).wrapping_pow(exponent.max(0) as u32);
    let (left_factor, right_factor) = match operation {
        Operation::Multiply => (i256::ONE, i256::ONE),
        Operation::Divide => (ten_to(digits.1 - left_scale + right_scale), i256::ONE),
        _ => (ten_to(right_scale - left_scale), ten_to(left_scale - right_scale)),
    };
    let (surplus, limit) = (ten_to(natural_scale - digits.1), power_of_ten(digits.0));
    let compute = |left: i128, right: i128| {
        let left = i256::from_i128(left).checked_mul(left_factor)?;
        let right = i256::from_i128(right).wrapping_mul(right_factor);
        let (dividend, divisor) = match operation {
            Operation::Add => (left.checked_add(right)?, surplus),
            Operation::Subtract => (left.checked_sub(right)?, surplus),
            Operation::Multiply => (left.wrapping_mul(right), surplus),
            Operation::Divide => (left, right),
            Operation::Remainder => (left.checked_rem(right)?, surplus),
        };
        rounded_quotient(dividend, divisor)?
            .to_i128()
            .filter(|value| (1 - limit..limit).contains(value))
    };
    let result = decimal_type(digits);
    let divides = matches!(operation, Operation::Divide | Operation::Remainder);
    let out = Decimal::builder(args.rows).with_data_type(result.clone());
    each_row!(args, out, |left: Decimal, right: Decimal| {
        if divides && right == 0 {
            return Err(ArrowError::DivideByZero.into());
        }
        Some(compute(left, right).ok_or_else(|| overflow(&result))?)
    })
}
