//! Recognises the expressions that a streaming plan gives a meaning of their own.

use datafusion_common::ScalarValue;
use datafusion_expr::Expr;

use super::time::Unit;

/// The name and arguments of a function call or arithmetic operation.
fn call(expr: &Expr) -> Option<(&str, &[Expr])> {
    match expr {
        Expr::Alias(alias) => call(&alias.expr),
        Expr::ScalarFunction(function) => Some((function.name(), &function.args)),
        _ => None,
    }
}

pub(super) fn scalar_integer(value: &ScalarValue) -> Option<i64> {
    match value {
        ScalarValue::Int8(value) => value.map(i64::from),
        ScalarValue::Int16(value) => value.map(i64::from),
        ScalarValue::Int32(value) => value.map(i64::from),
        ScalarValue::Int64(value) => *value,
        _ => None,
    }
}

/// The value of an integer literal.
pub fn integer_literal(expr: &Expr) -> Option<i64> {
    scalar_integer(expr.as_literal()?)
}

/// The milliseconds of a day-time interval literal, or of arithmetic on such literals.
pub fn interval_millis(expr: &Expr) -> Option<i64> {
    if let Some(ScalarValue::DurationMillisecond(millis)) = expr.as_literal() {
        return *millis;
    }
    match call(expr)? {
        ("$negate", [interval]) => interval_millis(interval)?.checked_neg(),
        ("+", [left, right]) => interval_millis(left)?.checked_add(interval_millis(right)?),
        ("-", [left, right]) => interval_millis(left)?.checked_sub(interval_millis(right)?),
        ("*", [left, right]) => match integer_literal(left) {
            Some(factor) => interval_millis(right)?.checked_mul(factor),
            None => interval_millis(left)?.checked_mul(integer_literal(right)?),
        },
        _ => None,
    }
}

/// Splits `time ± interval ± …` into `time` and the milliseconds added to it.
/// Any other expression is itself plus zero.
pub fn time_offset(expr: &Expr) -> (&Expr, i64) {
    let shifted = last_offset(expr).and_then(|(inner, millis)| {
        let (time, earlier) = time_offset(inner);
        Some((time, earlier.checked_add(millis)?))
    });
    shifted.unwrap_or((expr, 0))
}

fn last_offset(expr: &Expr) -> Option<(&Expr, i64)> {
    match call(expr)? {
        ("+", [left, right]) => match interval_millis(right) {
            Some(millis) => Some((left, millis)),
            None => Some((right, interval_millis(left)?)),
        },
        ("-", [time, interval]) => Some((time, interval_millis(interval)?.checked_neg()?)),
        ("timestampadd", [unit, count, time]) => {
            Some((time, unit_of(unit)?.millis()?.checked_mul(integer_literal(count)?)?))
        }
        _ => None,
    }
}

/// The time and the unit's milliseconds in `FLOOR(time TO unit)`, for units up to a day.
pub fn floor_to(expr: &Expr) -> Option<(&Expr, i64)> {
    let ("floor", [time, unit]) = call(expr)? else { return None };
    Some((time, unit_of(unit).filter(|unit| *unit != Unit::Week)?.millis()?))
}

/// The time and some milliseconds, if `expr` is the same throughout each stretch of that length:
/// a rounded time, a date, or a field of the calendar or the clock.
pub fn period_of(expr: &Expr) -> Option<(&Expr, i64)> {
    let (time, unit) = match call(expr)? {
        ("floor", [time, unit]) => (time, unit_of(unit)?),
        ("extract", [field, time]) => (time, unit_of_field(field.as_literal()?.try_as_str()??)?),
        ("$cast", [time, Expr::Literal(ScalarValue::Date32(_), _)]) => (time, Unit::Day),
        (field, [time]) => (time, unit_of_field(field)?),
        _ => return None,
    };
    // Longer periods are made of whole days.
    let day = Unit::Day.millis()?;
    Some((time, if unit.nanos().is_some() { unit.millis()?.min(day) } else { day }))
}

fn unit_of_field(name: &str) -> Option<Unit> {
    const OF_THE_DATE: [&str; 7] =
        ["dow", "dayofweek", "isodow", "doy", "dayofyear", "dayofmonth", "isoyear"];
    let is_of_the_date = OF_THE_DATE.iter().any(|field| field.eq_ignore_ascii_case(name));
    if is_of_the_date { Some(Unit::Day) } else { Unit::named(name).ok() }
}

/// The row and the name in `row.name`. The same form reads a map by a string literal.
pub fn field_access(expr: &Expr) -> Option<(&Expr, &str)> {
    let ("$item", [row, name]) = call(expr)? else { return None };
    Some((row, name.as_literal()?.try_as_str()??))
}

fn unit_of(expr: &Expr) -> Option<Unit> {
    Unit::named(expr.as_literal()?.try_as_str()??).ok()
}
