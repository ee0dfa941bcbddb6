//! The values of interval literals.

use datafusion_common::{Result, plan_datafusion_err};
use sqlparser::ast::{self, Expr, Value};

use crate::expr::cast::parse_decimal;
use crate::expr::time::Unit;

/// A length of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interval {
    /// Days, hours, minutes and seconds.
    Millis(i64),
    /// Years and months.
    Months(i32),
}

/// The value of `INTERVAL '1 02:30' DAY TO MINUTE`, `INTERVAL '5' SECOND` or `INTERVAL '5 seconds'`.
pub fn interval_value(interval: &ast::Interval) -> Result<Interval> {
    read(interval).ok_or_else(|| {
        plan_datafusion_err!(
            "{interval} is not a valid interval; write it like INTERVAL '90' SECOND or \
             INTERVAL '1 02:30' DAY TO MINUTE, in whole milliseconds"
        )
    })
}

fn read(interval: &ast::Interval) -> Option<Interval> {
    let Expr::Value(value) = interval.value.as_ref() else { return None };
    let (Value::SingleQuotedString(text) | Value::Number(text, _)) = &value.value else {
        return None;
    };
    let unit = |field: &ast::DateTimeField| Unit::named(&field.to_string()).ok();
    let Some(first) = &interval.leading_field else {
        let words: Vec<_> = text.split_whitespace().collect();
        let terms = words.chunks(2).map(|term| Some((term[0], Unit::named(term.get(1)?).ok()?)));
        return sum(terms.collect::<Option<Vec<_>>>()?, 1);
    };
    let units = units_between(unit(first)?, unit(interval.last_field.as_ref().unwrap_or(first))?)?;
    let text = text.trim();
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let amounts: Vec<_> = text.split([' ', ':', '-']).collect();
    (amounts.len() == units.len()).then(|| sum(amounts.into_iter().zip(units), sign))?
}

fn units_between(first: Unit, last: Unit) -> Option<Vec<Unit>> {
    if first == last {
        return Some(vec![first]);
    }
    let order = [Unit::Year, Unit::Month, Unit::Day, Unit::Hour, Unit::Minute, Unit::Second];
    let position = |unit| order.iter().position(|known| *known == unit);
    order.get(position(first)?..=position(last)?).map(<[Unit]>::to_vec)
}

/// Adds up terms that are all of months or all of fixed lengths.
fn sum<'a>(terms: impl IntoIterator<Item = (&'a str, Unit)>, sign: i128) -> Option<Interval> {
    const SCALE: i128 = 1_000_000_000;
    let (mut months, mut millis) = (None::<i128>, None::<i128>);
    for (amount, unit) in terms {
        let (total, size) = match unit.months() {
            Some(size) => (&mut months, size),
            None => (&mut millis, unit.millis()?),
        };
        let scaled = parse_decimal(amount, 28, 9)?.checked_mul(size.into())?;
        let whole = (scaled % SCALE == 0).then_some(scaled / SCALE)?;
        *total = Some(total.unwrap_or(0).checked_add(sign * whole)?);
    }
    match (months, millis) {
        (Some(months), None) => months.try_into().ok().map(Interval::Months),
        (None, Some(millis)) => millis.try_into().ok().map(Interval::Millis),
        _ => None,
    }
}
