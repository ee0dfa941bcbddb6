//! `+`, `-`, `*`, `/` and `%`. None of them wraps around or makes up a value.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Datum};
use arrow::compute::cast;
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Float64Type};
use arrow::error::ArrowError;

use super::{decimal, shifting};
use crate::expr::binding::{Binding, Call, Functions, Outcome, unify};
use crate::expr::cast::strict_cast;
use crate::expr::columns::{Args, Double, Value};

pub(super) const FUNCTIONS: Functions = &[
    ("+", |call| arithmetic(call, Operation::Add)),
    ("-", |call| arithmetic(call, Operation::Subtract)),
    ("*", |call| arithmetic(call, Operation::Multiply)),
    ("/", |call| arithmetic(call, Operation::Divide)),
    ("%, mod", |call| arithmetic(call, Operation::Remainder)),
    ("$negate", negate),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Operation {
    /// Arrow's kernel, which checks integers and intervals for overflow.
    pub fn checked(self, left: &dyn Datum, right: &dyn Datum) -> Result<ArrayRef, ArrowError> {
        match self {
            Self::Add => numeric::add(left, right),
            Self::Subtract => numeric::sub(left, right),
            Self::Multiply => numeric::mul(left, right),
            Self::Divide => numeric::div(left, right),
            Self::Remainder => numeric::rem(left, right),
        }
    }
}

fn arithmetic(call: Call, operation: Operation) -> Outcome<Binding> {
    let [left, right] = match call.exactly()? {
        [DataType::Null, DataType::Null] => [DataType::Int32, DataType::Int32],
        [DataType::Null, other] | [other, DataType::Null] if other.is_numeric() => {
            [other.clone(), other]
        }
        types => types,
    };
    if !left.is_numeric() || !right.is_numeric() {
        return shifting::arithmetic(call, operation);
    }
    let common = unify([&left, &right])?;
    if matches!(common, DataType::Decimal128(..)) {
        return decimal::arithmetic(call, operation, &left, &right);
    }
    let divides = matches!(operation, Operation::Divide | Operation::Remainder);
    let checks_zero = divides && common.is_floating();
    // A remainder is smaller than its divisor, so it has that type.
    let narrows = operation == Operation::Remainder && common.is_integer();
    let result = if narrows { right } else { common.clone() };
    call.kernel(vec![common.clone(), common], result.clone(), move |args| {
        if checks_zero {
            refuse_zero_divisor(args)?;
        }
        strict_cast(&operation.checked(args.value(0)?, args.value(1)?)?, &result)
    })
}

fn refuse_zero_divisor(args: &Args) -> Outcome<()> {
    let (dividends, divisors) = (args.value(0)?, args.value(1)?);
    let wide = cast(&divisors.array, &DataType::Float64)?;
    if !wide.as_primitive::<Float64Type>().values().contains(&0.0) {
        return Ok(());
    }
    let divisors = Value { array: Arc::clone(&wide), constant: divisors.constant };
    let divisors = Double::read(&divisors)?;
    let fails =
        |row| divisors.get(row) == Some(0.0) && dividends.array.is_valid(dividends.index(row));
    if (0..args.rows).any(fails) { Err(ArrowError::DivideByZero.into()) } else { Ok(()) }
}

fn negate(call: Call) -> Outcome<Binding> {
    let operand = match call.exactly()? {
        [DataType::Null] => DataType::Int32,
        [operand] if operand.is_numeric() || shifting::is_interval(&operand) => operand,
        _ => return Err(call.mismatch()),
    };
    call.kernel(vec![operand.clone()], operand, |args| Ok(numeric::neg(&args.array(0)?)?))
}
