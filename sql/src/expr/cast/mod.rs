//! `CAST` and `TRY_CAST`, and the casts that are implied.

mod from_text;
mod nested;
mod number;
mod to_text;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::datatypes::DataType;
use datafusion_common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion_expr::{Expr, ExprSchemable, lit};

pub(super) use from_text::{parse_decimal, parse_times};
pub(super) use number::{power_of_ten, rounded_quotient};
pub(super) use to_text::push_timestamp;

use super::binding::{Failure, Outcome};
use super::builtin::operator;
use super::columns::{Value, strings};
use super::time::{Local, MomentBuilder};
use crate::types::{map_parts, type_name};

/// `expr` as a value of the type `to`, by the rules of `CAST`.
pub fn cast(expr: Expr, to: &DataType, schema: &DFSchema) -> Result<Expr> {
    let from = expr.get_type(schema)?;
    if from == *to {
        return Ok(expr);
    }
    if !can_cast(&from, to) {
        return plan_err!("{}", impossible(&from, to).0);
    }
    if let Some(Ok(value)) = expr.as_literal().map(|value| fold_cast(value, to)) {
        return Ok(lit(value));
    }
    Ok(operator("$cast")?.call(vec![expr, lit(ScalarValue::try_new_null(to)?)]))
}

/// `expr` as the value of a column of the type `to`. Refuses what needs an explicit `CAST`.
pub fn assign(expr: Expr, to: &DataType, schema: &DFSchema) -> Result<Expr> {
    let from = expr.get_type(schema)?;
    if !all_parts(&from, to, can_assign) {
        let (from, to) = (type_name(&from), type_name(to));
        return plan_err!("a column of type {to} does not take a value of type {from}; CAST it");
    }
    cast(expr, to, schema)
}

/// The values of `array` as the type `to`, or why one of them cannot be cast.
pub fn cast_array(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, String> {
    strict_cast(array, to).map_err(|failure| failure.0)
}

pub(super) fn fold_cast(value: &ScalarValue, to: &DataType) -> Outcome<ScalarValue> {
    Ok(ScalarValue::try_from_array(&strict_cast(&value.to_array()?, to)?, 0)?)
}

pub(super) fn can_cast(from: &DataType, to: &DataType) -> bool {
    all_parts(from, to, |from, to| {
        use DataType::{Binary, Boolean, Date32, Time32, Timestamp, Utf8};
        let counts = |side: &DataType| side.is_numeric() || *side == Boolean;
        match (from, to) {
            (_, Utf8) | (Timestamp(..), Date32 | Time32(_) | Timestamp(..)) => true,
            (Date32 | Time32(_), Timestamp(..)) => true,
            (Utf8, _) => counts(to) || matches!(to, Binary | Date32 | Time32(_) | Timestamp(..)),
            _ => counts(from) && counts(to),
        }
    })
}

/// Narrowing an integer is allowed, since a value that does not fit is an error and never cut.
fn can_assign(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Timestamp(..), DataType::Timestamp(..) | DataType::Date32) => true,
        _ if to.is_integer() => from.is_integer(),
        _ => from.is_numeric() && to.is_numeric(),
    }
}

/// Whether `allowed` holds between the matching parts of two types, where they differ.
fn all_parts(from: &DataType, to: &DataType, allowed: fn(&DataType, &DataType) -> bool) -> bool {
    if let (Some(from), Some(to)) = (map_parts(from), map_parts(to)) {
        return all_parts(from.0, to.0, allowed) && all_parts(from.1, to.1, allowed);
    }
    match (from, to) {
        (DataType::Null, _) => true,
        (DataType::List(from), DataType::List(to)) => {
            all_parts(from.data_type(), to.data_type(), allowed)
        }
        (DataType::Struct(from), DataType::Struct(to)) => {
            let mut pairs = from.iter().zip(to);
            from.len() == to.len()
                && pairs.all(|(from, to)| all_parts(from.data_type(), to.data_type(), allowed))
        }
        _ => from == to || allowed(from, to),
    }
}

pub(super) fn impossible(from: &DataType, to: &DataType) -> Failure {
    let advice = match (from, to) {
        (_, DataType::Timestamp(..)) if from.is_numeric() => "; use TO_TIMESTAMP_LTZ(number, 3)",
        (DataType::Timestamp(..), _) if to.is_numeric() => "; use EXTRACT(EPOCH FROM time)",
        _ => "",
    };
    format!("{} cannot be cast to {}{advice}", type_name(from), type_name(to)).into()
}

/// `CAST`: a value that does not convert is an error.
pub(super) fn strict_cast(array: &ArrayRef, to: &DataType) -> Outcome<ArrayRef> {
    if to.is_nested() && array.data_type() != to && !array.data_type().is_null() {
        return nested::cast(array, to);
    }
    verified(array, lenient_cast(array, to)?)
}

/// `result`, unless it has a null where `array` has a value.
pub(super) fn verified(array: &ArrayRef, result: ArrayRef) -> Outcome<ArrayRef> {
    if result.logical_null_count() == array.logical_null_count() {
        return Ok(result);
    }
    let failed = (0..array.len()).find(|row| array.is_valid(*row) && result.is_null(*row));
    let text = to_text::cast(&array.slice(failed.unwrap_or_default(), 1))?;
    let shown: String = strings(&text)?.value(0).chars().take(100).collect();
    Err(format!("'{shown}' cannot be cast to {}", type_name(result.data_type())).into())
}

/// `TRY_CAST`: a value that does not convert becomes null.
pub(super) fn lenient_cast(array: &ArrayRef, to: &DataType) -> Outcome<ArrayRef> {
    use DataType::{Null, Timestamp, Utf8};
    match (array.data_type(), to) {
        (from, _) if from == to => Ok(Arc::clone(array)),
        (Null, _) => Ok(new_null_array(to, array.len())),
        (_, Utf8) => to_text::cast(array),
        (Utf8, _) => from_text::cast(strings(array)?, to),
        _ if to.is_nested() => nested::cast_each(array, to),
        // An instant stays the same instant, even in an hour that the clocks repeat.
        (Timestamp(unit, Some(_)), Timestamp(_, Some(_))) => {
            let utc = relabel(array, &Timestamp(*unit, None))?;
            convert_time(utc, MomentBuilder::new(to, array.len())?.in_utc())
        }
        (from, _) if from.is_temporal() => {
            convert_time(Arc::clone(array), MomentBuilder::new(to, array.len())?)
        }
        _ => number::cast(array, to),
    }
}

/// The same 64-bit counts under another type.
pub(super) fn relabel(array: &ArrayRef, to: &DataType) -> Outcome<ArrayRef> {
    let counts = arrow::compute::cast(array, &DataType::Int64)?;
    Ok(arrow::compute::cast(&counts, to)?)
}

fn convert_time(array: ArrayRef, out: MomentBuilder) -> Outcome<ArrayRef> {
    let args = super::columns::Args { rows: array.len(), values: &[Value::column(array)] };
    each_row!(args, out.lenient(), |moment: Local| Some(moment))
}
