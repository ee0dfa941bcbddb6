//! Arithmetic on dates, times and intervals.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, TimeUnit};

use super::arithmetic::Operation;
use crate::expr::binding::{Binding, Call, Functions, Outcome, unify};
use crate::expr::cast::{relabel, strict_cast};
use crate::expr::columns::{Args, Double, Int, Long, Millis, Months, Text, Value};
use crate::expr::time::{Local, Moment, MomentBuilder, SECONDS_PER_DAY, Unit};
use crate::types::{DAY_TIME, YEAR_MONTH, timestamp};

pub(super) const FUNCTIONS: Functions =
    &[("timestampadd", timestamp_add), ("timestampdiff", timestamp_diff)];

pub(super) fn is_interval(data_type: &DataType) -> bool {
    [DAY_TIME, YEAR_MONTH].contains(data_type)
}

fn is_point(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Time32(_) | DataType::Timestamp(..))
}

/// An operator with a date, time or interval on at least one side.
pub(super) fn arithmetic(call: Call, operation: Operation) -> Outcome<Binding> {
    use Operation::{Add, Divide, Multiply, Subtract};
    let [left, right] = call.exactly()?;
    match operation {
        Add | Subtract if is_point(&left) && is_interval(&right) => shift(call, operation, 0),
        Add if is_interval(&left) && is_point(&right) => shift(call, operation, 1),
        Add | Subtract if is_interval(&left) && left == right => {
            call.kernel(vec![left, right.clone()], right, move |args| {
                Ok(operation.checked(args.value(0)?, args.value(1)?)?)
            })
        }
        Multiply | Divide if is_interval(&left) && right.is_numeric() => scale(call, operation, 0),
        Multiply if left.is_numeric() && is_interval(&right) => scale(call, operation, 1),
        Subtract if is_point(&left) && is_point(&right) => {
            Err("times cannot be subtracted; use TIMESTAMPDIFF(SECOND, earlier, later)".into())
        }
        _ => Err(call.mismatch()),
    }
}

/// `time ± interval`, where the time is the argument at `position`.
fn shift(call: Call, operation: Operation, position: usize) -> Outcome<Binding> {
    let (params, time) = (call.types.clone(), call.types[position].clone());
    let in_months = params[1 - position] == YEAR_MONTH;
    if in_months && matches!(time, DataType::Time32(_)) {
        return Err(call.mismatch());
    }
    let result = time.clone();
    let sign = if operation == Operation::Add { 1 } else { -1 };
    call.kernel(params, result.clone(), move |args| {
        let (times, interval) = (args.value(position)?, args.value(1 - position)?);
        if !in_months && matches!(time, DataType::Timestamp(TimeUnit::Millisecond, _)) {
            let counts = operation.checked(&as_counts(times)?, &as_counts(interval)?)?;
            return relabel(&counts, &result);
        }
        let args = Args { values: &[without_zone(times)?, interval.clone()], rows: args.rows };
        let out = MomentBuilder::new(&result, args.rows)?.in_utc();
        if in_months {
            return each_row!(args, out, |time: Local, months: Months| {
                Some(time.add_months(i64::from(months) * sign)?)
            });
        }
        // A date moves by the interval's whole days.
        let step = if time == DataType::Date32 { SECONDS_PER_DAY * 1_000 } else { 1 };
        each_row!(args, out, |time: Local, millis: Millis| {
            let millis = millis - millis % step;
            Some(add_nanos(time, i128::from(millis) * i128::from(sign) * 1_000_000)?)
        })
    })
}

fn as_counts(value: &Value) -> Outcome<Value> {
    Ok(Value { array: relabel(&value.array, &Long::TYPE)?, ..*value })
}

/// An instant as the clocks in UTC show it, since arithmetic ignores the job's zone.
pub(super) fn without_zone(value: &Value) -> Outcome<Value> {
    let DataType::Timestamp(unit, Some(_)) = value.array.data_type() else {
        return Ok(value.clone());
    };
    Ok(Value { array: relabel(&value.array, &DataType::Timestamp(*unit, None))?, ..*value })
}

fn add_nanos(time: Moment, nanos: i128) -> Outcome<Moment> {
    Moment::from_nanos(time.total_nanos() + nanos).ok_or_else(|| "a time is out of range".into())
}

/// `interval * number` or `interval / number`, where the interval is the argument at `position`.
fn scale(call: Call, operation: Operation, position: usize) -> Outcome<Binding> {
    let result = call.types[position].clone();
    let mut params = vec![Double::TYPE; 2];
    params[position] = result.clone();
    let counts = if result == DAY_TIME { Long::TYPE } else { Int::TYPE };
    call.kernel(params, result.clone(), move |args| {
        let lengths = lengths_of(&args.array(position)?)?;
        let args = Args {
            values: &[Value::column(lengths), args.value(1 - position)?.clone()],
            rows: args.rows,
        };
        let scaled = each_row!(args, Double::builder(args.rows), |length: Long, by: Double| {
            match operation {
                Operation::Divide if by == 0.0 => return Err("division by zero".into()),
                Operation::Divide => Some(length as f64 / by),
                _ => Some(length as f64 * by),
            }
        })?;
        Ok(arrow::compute::cast(&strict_cast(&scaled, &counts)?, &result)?)
    })
}

/// The milliseconds or months of each interval, as a `BIGINT`.
pub(super) fn lengths_of(intervals: &ArrayRef) -> Outcome<ArrayRef> {
    if *intervals.data_type() == DAY_TIME {
        return relabel(intervals, &Long::TYPE);
    }
    let args = Args { values: &[Value::column(Arc::clone(intervals))], rows: intervals.len() };
    each_row!(args, Long::builder(args.rows), |months: Months| Some(months.into()))
}

/// `unit, count, time`.
fn timestamp_add(call: Call) -> Outcome<Binding> {
    let params = call.accept(&[Text::param, Long::param, Local::param])?;
    let unit = Unit::named(call.word(0)?)?;
    let widens = params[2] == DataType::Date32
        && unit.nanos().is_some_and(|nanos| Some(nanos) < Unit::Day.nanos());
    let result = if widens { timestamp(6, None) } else { params[2].clone() };
    call.kernel(params, result.clone(), move |args| {
        let values = [args.value(1)?.clone(), without_zone(args.value(2)?)?];
        let args = Args { values: &values, rows: args.rows };
        let out = MomentBuilder::new(&result, args.rows)?.in_utc();
        each_row!(args, out, |count: Long, time: Local| {
            Some(match unit.nanos() {
                Some(nanos) => add_nanos(time, i128::from(count) * i128::from(nanos))?,
                None => time.add_months(count.saturating_mul(unit.months().unwrap_or(1)))?,
            })
        })
    })
}

/// `unit, from, to`: how many whole units lie between them.
fn timestamp_diff(call: Call) -> Outcome<Binding> {
    let given = call.accept(&[Text::param, Local::param, Local::param])?;
    let unit = Unit::named(call.word(0)?)?;
    let common = unify(&given[1..])?;
    let is_fine = unit.nanos().is_some_and(|nanos| nanos < 1_000_000_000);
    let result = if is_fine { Long::TYPE } else { Int::TYPE };
    call.kernel(vec![Text::TYPE, common.clone(), common], result.clone(), move |args| {
        let values = [without_zone(args.value(1)?)?, without_zone(args.value(2)?)?];
        let args = Args { values: &values, rows: args.rows };
        let counts = each_row!(args, Long::builder(args.rows), |from: Local, to: Local| {
            Some(match unit.nanos() {
                Some(nanos) => {
                    i64::try_from((to.total_nanos() - from.total_nanos()) / i128::from(nanos))
                        .map_err(|_| "numeric overflow of BIGINT")?
                }
                None => months_between(from, to)? / unit.months().unwrap_or(1),
            })
        })?;
        strict_cast(&counts, &result)
    })
}

fn months_between(from: Moment, to: Moment) -> Outcome<i64> {
    if to < from {
        return Ok(-months_between(to, from)?);
    }
    let months = to.months()? - from.months()?;
    Ok(months - i64::from(from.add_months(months)? > to))
}
