//! The fields of dates and times, and rounding to a unit.

use arrow::datatypes::DataType;
use chrono::{Datelike, NaiveDate};

use super::math::{Rounding, round};
use super::shifting::{is_interval, lengths_of, without_zone};
use crate::expr::binding::{Binding, Call, Functions, Outcome};
use crate::expr::columns::{Args, Long, Text, Value};
use crate::expr::time::{Local, Moment, MomentBuilder, SECONDS_PER_DAY, Unit, zone_of};
use crate::types::YEAR_MONTH;

pub(super) const FUNCTIONS: Functions = &[
    ("extract", extract),
    ("year", |call| field(call, "YEAR")),
    ("quarter", |call| field(call, "QUARTER")),
    ("month", |call| field(call, "MONTH")),
    ("week", |call| field(call, "WEEK")),
    ("dayofyear", |call| field(call, "DOY")),
    ("dayofmonth, day", |call| field(call, "DAY")),
    ("dayofweek", |call| field(call, "DOW")),
    ("hour", |call| field(call, "HOUR")),
    ("minute", |call| field(call, "MINUTE")),
    ("second", |call| field(call, "SECOND")),
    ("floor", |call| round_to(call, Rounding::Floor)),
    ("ceil, ceiling", |call| round_to(call, Rounding::Ceiling)),
];

#[derive(Clone, Copy)]
enum Field {
    /// Computed from the second of the day and the nanosecond.
    Clock(fn(u32, u32) -> i64),
    Calendar(fn(NaiveDate) -> i64),
    Epoch,
}

fn field_named(name: &str) -> Outcome<Field> {
    use Field::{Calendar, Clock};
    Ok(match name.to_ascii_uppercase().as_str() {
        "EPOCH" => Field::Epoch,
        "DOW" | "DAYOFWEEK" => Calendar(|date| date.weekday().number_from_sunday().into()),
        "ISODOW" => Calendar(|date| date.weekday().number_from_monday().into()),
        "DOY" | "DAYOFYEAR" => Calendar(|date| date.ordinal().into()),
        "ISOYEAR" => Calendar(|date| date.iso_week().year().into()),
        _ => match Unit::named(name)? {
            Unit::Nanosecond => Clock(|_, nanos| nanos.into()),
            Unit::Microsecond => Clock(|_, nanos| (nanos / 1_000).into()),
            Unit::Millisecond => Clock(|_, nanos| (nanos / 1_000_000).into()),
            Unit::Second => Clock(|second, _| (second % 60).into()),
            Unit::Minute => Clock(|second, _| (second / 60 % 60).into()),
            Unit::Hour => Clock(|second, _| (second / 3_600).into()),
            Unit::Day => Calendar(|date| date.day().into()),
            Unit::Week => Calendar(|date| date.iso_week().week().into()),
            Unit::Month => Calendar(|date| date.month().into()),
            Unit::Quarter => Calendar(|date| date.quarter().into()),
            Unit::Year => Calendar(|date| date.year().into()),
            Unit::Decade => Calendar(|date| (date.year() / 10).into()),
            Unit::Century => Calendar(|date| ((date.year() + 99) / 100).into()),
            Unit::Millennium => Calendar(|date| ((date.year() + 999) / 1_000).into()),
        },
    })
}

/// `field, time`.
fn extract(call: Call) -> Outcome<Binding> {
    let [_, time] = call.exactly()?;
    let name = call.word(0)?.to_owned();
    let mut binding = field(Call::new(vec![time], Vec::new(), call.zone), &name)?;
    binding.params.insert(0, Text::TYPE);
    Ok(binding)
}

/// The kernel reads the last argument, so that it serves both `HOUR(t)` and `EXTRACT`.
fn field(call: Call, name: &str) -> Outcome<Binding> {
    fn last<'a>(args: &Args<'a>) -> Args<'a> {
        Args { values: &args.values[args.values.len().saturating_sub(1)..], rows: args.rows }
    }
    let [time] = call.exactly()?;
    if is_interval(&time) {
        let (length, wraps_at) = interval_field(Unit::named(name)?, &time)?;
        return call.kernel(vec![time], Long::TYPE, move |args| {
            let lengths = [Value::column(lengths_of(&last(args).array(0)?)?)];
            let args = Args { values: &lengths, rows: args.rows };
            each_row!(args, Long::builder(args.rows), |all: Long| Some(all / length % wraps_at))
        });
    }
    let (params, field) = (call.accept(&[Local::param])?, field_named(name)?);
    if matches!((field, &time), (Field::Calendar(_), DataType::Time32(_))) {
        return Err(format!("a TIME has no {name}").into());
    }
    call.kernel(params, Long::TYPE, move |args| {
        let times = last(args).value(0)?;
        let times =
            if matches!(field, Field::Epoch) { without_zone(times)? } else { times.clone() };
        let args = Args { values: &[times], rows: args.rows };
        each_row!(args, Long::builder(args.rows), |time: Local| {
            Some(match field {
                Field::Clock(read) => read(time.second_of_day(), time.nanos),
                Field::Calendar(read) => read(time.date()?),
                Field::Epoch => time.seconds,
            })
        })
    })
}

/// The length of `unit` in an interval's own counts, and how many make the next larger unit.
fn interval_field(unit: Unit, interval: &DataType) -> Outcome<(i64, i64)> {
    let length = if *interval == YEAR_MONTH { unit.months() } else { unit.millis() };
    let wraps_at = match unit {
        Unit::Millisecond => 1_000,
        Unit::Second | Unit::Minute => 60,
        Unit::Hour => 24,
        Unit::Month => 12,
        _ => i64::MAX,
    };
    Ok((length.ok_or_else(|| format!("this interval has no {}", unit.name()))?, wraps_at))
}

/// `FLOOR` or `CEIL` of a number, or of `time, unit`.
fn round_to(call: Call, rounding: Rounding) -> Outcome<Binding> {
    if call.types.len() == 1 {
        return round(call, rounding);
    }
    let params = call.accept(&[Local::param, Text::param])?;
    let (unit, result) = (Unit::named(call.word(1)?)?, params[0].clone());
    let zone = zone_of(&result)?;
    // Within a day the offset is the time's own, which tells apart the two runs of a repeated hour.
    let keeps_offset = unit.nanos().is_some_and(|nanos| Some(nanos) < Unit::Day.nanos());
    call.kernel(params, result.clone(), move |args| {
        let args = Args { values: &[without_zone(args.value(0)?)?], rows: args.rows };
        each_row!(args, MomentBuilder::new(&result, args.rows)?.in_utc(), |utc: Local| {
            let time = utc.into_zone(zone);
            let (start, end) = enclosing(time, unit)?;
            let bound = if rounding == Rounding::Floor || start == time { start } else { end };
            Some(match keeps_offset {
                true => Moment { seconds: bound.seconds - (time.seconds - utc.seconds), ..bound },
                false => bound.out_of_zone(zone),
            })
        })
    })
}

/// The start of the `unit` that holds `time`, and the start of the next. Weeks start on Sunday.
fn enclosing(time: Moment, unit: Unit) -> Outcome<(Moment, Moment)> {
    let bounds = match (unit.nanos(), unit.months()) {
        (Some(nanos @ ..1_000_000_000), _) => {
            let start = Moment { nanos: time.nanos - time.nanos % nanos as u32, ..time };
            Moment::from_nanos(start.total_nanos() + i128::from(nanos)).map(|end| (start, end))
        }
        (Some(nanos), _) => {
            let length = nanos / 1_000_000_000;
            let first_sunday = if unit == Unit::Week { 3 * SECONDS_PER_DAY } else { 0 };
            let start = time.seconds - (time.seconds - first_sunday).rem_euclid(length);
            Some((Moment::from_seconds(start), Moment::from_seconds(start + length)))
        }
        (None, length) => {
            let length = length.unwrap_or(1);
            // Centuries and millennia are counted from the year 1.
            let origin = if matches!(unit, Unit::Century | Unit::Millennium) { 12 } else { 0 };
            let start = time.months()? - (time.months()? - origin).rem_euclid(length);
            first_day(start).zip(first_day(start + length))
        }
    };
    bounds.ok_or_else(|| "a time is out of range".into())
}

fn first_day(months: i64) -> Option<Moment> {
    let (year, month) = (months.div_euclid(12).try_into().ok()?, months.rem_euclid(12) as u32 + 1);
    NaiveDate::from_ymd_opt(year, month, 1).map(Moment::from_date)
}
