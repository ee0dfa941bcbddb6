//! Functions that choose among their arguments.

use arrow::array::{Array, make_comparator};
use arrow::compute::{SortOptions, interleave, nullif};
use arrow::datatypes::DataType;

use super::comparison::{equal, shared_type};
use crate::expr::binding::{Binding, Body, Call, Functions, Outcome, unify};
use crate::expr::cast::strict_cast;
use crate::expr::columns::{Bool, Text, Value};

pub(super) const FUNCTIONS: Functions = &[
    ("$case", |call| case(call, 0)),
    ("$switch", |call| case(call, 1)),
    ("if", |call| call.exactly::<3>().and_then(|_| case(call, 0))),
    ("coalesce", coalesce),
    ("ifnull, nvl", |call| call.exactly::<2>().and_then(|_| coalesce(call))),
    ("nullif", null_if),
    ("greatest", |call| extreme(call, std::cmp::Ordering::Greater)),
    ("least", |call| extreme(call, std::cmp::Ordering::Less)),
    ("is_alpha", |call| check(call, |text| text.chars().all(char::is_alphabetic))),
    ("is_digit", |call| check(call, |text| text.bytes().all(|byte| byte.is_ascii_digit()))),
    ("is_decimal", |call| check(call, |text| text.parse::<f64>().is_ok())),
];

/// The type of a value chosen from several. Where strings are among them, all become strings.
fn result_type<'a>(values: impl Iterator<Item = &'a DataType> + Clone) -> Outcome<DataType> {
    let is_text = values.clone().any(|value| *value == DataType::Utf8)
        && values.clone().all(|value| !value.is_nested());
    if is_text { Ok(DataType::Utf8) } else { unify(values) }
}

/// `[operand,] when, then, …, otherwise`, where `operands` says whether there is one.
fn case(call: Call, operands: usize) -> Outcome<Binding> {
    let count = call.types.len();
    if count < operands + 3 || (count - operands).is_multiple_of(2) {
        return Err(call.mismatch());
    }
    let is_result = |at: usize| at == count - 1 || (at > operands && (at - operands) % 2 == 1);
    let of_kind = |results: bool| {
        let types = call.types.iter().enumerate();
        types.filter(move |(at, _)| is_result(*at) == results).map(|(_, data_type)| data_type)
    };
    let result = result_type(of_kind(true))?;
    let (test, body) = match operands {
        0 if of_kind(false).all(|when| Bool::param(when).is_some()) => (Bool::TYPE, Body::Case),
        0 => return Err("a condition must be a BOOLEAN".into()),
        _ => (shared_type(of_kind(false))?, Body::Switch),
    };
    let params = (0..count).map(|at| if is_result(at) { result.clone() } else { test.clone() });
    call.bind(params.collect(), result, body)
}

fn coalesce(call: Call) -> Outcome<Binding> {
    if call.types.is_empty() {
        return Err(call.mismatch());
    }
    let result = result_type(call.types.iter())?;
    let params = vec![result.clone(); call.types.len()];
    call.bind(params, result, Body::Coalesce)
}

fn null_if(call: Call) -> Outcome<Binding> {
    let [value, other] = call.exactly()?;
    let common = shared_type([&value, &other])?;
    call.kernel(vec![value.clone(), common.clone()], value, move |args| {
        let values = args.array(0)?;
        if values.data_type().is_null() {
            return Ok(values);
        }
        let same = equal(&Value::column(strict_cast(&values, &common)?), args.value(1)?)?;
        Ok(nullif(&values, &same)?)
    })
}

/// `GREATEST` or `LEAST`, which is null if any argument is.
fn extreme(call: Call, wanted: std::cmp::Ordering) -> Outcome<Binding> {
    if call.types.is_empty() {
        return Err(call.mismatch());
    }
    let common = unify(&call.types)?;
    let params = vec![common.clone(); call.types.len()];
    call.kernel(params, common, move |args| {
        let mut best = args.array(0)?;
        for index in 1..args.values.len() {
            let next = args.array(index)?;
            let options = SortOptions { descending: false, nulls_first: wanted.is_lt() };
            let order = make_comparator(&next, &best, options)?;
            let picks = (0..args.rows).map(|row| (usize::from(order(row, row) == wanted), row));
            best = interleave(&[&best, &next], &picks.collect::<Vec<_>>())?;
        }
        Ok(best)
    })
}

/// A test of a string, which is false for null and for the empty string.
fn check(call: Call, test: fn(&str) -> bool) -> Outcome<Binding> {
    let params = call.accept(&[Text::param])?;
    call.kernel(params, Bool::TYPE, move |args| {
        let texts = Text::read(args.value(0)?)?;
        let passes = |row| texts.get(row).is_some_and(|text| !text.is_empty() && test(text));
        let answers = arrow::buffer::BooleanBuffer::collect_bool(args.rows, passes);
        Ok(std::sync::Arc::new(arrow::array::BooleanArray::from(answers)))
    })
}
