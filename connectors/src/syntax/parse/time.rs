//! Dates, times of day and timestamps.

use chrono::{Month, NaiveDate};

use super::number::{decimal, digits};
use super::{Conventions, DateOrder, EpochUnit, Parsed};

pub(super) const NOT_A_DATE: &str = "write the year first, as in 2026-03-31, or declare STRING and convert it \
                          with TO_DATE or TO_TIMESTAMP and a pattern";
const NOT_A_TIME: &str = "write the time as in 23:59:59.999";
const EPOCH_NUMBER: &str = "a number could count seconds or milliseconds; set 'epoch-unit' to \
                            's', 'ms', 'us' or 'ns', or declare BIGINT";
const DAY_OR_MONTH: &str = "such dates can start with the day or with the month; set 'date-order' \
                            to 'day-first' or 'month-first'";
const SECONDS_PER_DAY: i64 = 86_400;
const YEARS_0_TO_9999: std::ops::Range<i64> = -62_167_219_200..253_402_300_800;
pub(super) const POWERS_OF_TEN: [i64; 10] =
    [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000, 1_000_000_000];

/// Days since 1970. A time of midnight may follow, as spreadsheets write it.
pub fn date(text: &[u8], order: Option<DateOrder>) -> Parsed<i64> {
    let (days, rest) = leading_date(text, order)?;
    match time_after_date(rest, 9)? {
        (0, 0, []) => Ok(days),
        _ => Err("it has a time of day; declare TIMESTAMP"),
    }
}

/// Milliseconds since midnight.
pub fn time_of_day(text: &[u8]) -> Parsed<i64> {
    match leading_time(text, 3) {
        Some((seconds, millis, [])) => Ok(seconds * 1000 + millis),
        _ => Err(NOT_A_TIME),
    }
}

/// A time as it is written.
pub struct Moment {
    /// The reading of the clock, in seconds since 1970.
    pub seconds: i64,
    /// The fraction of a second, in as many digits as were asked for.
    pub fraction: i64,
    /// Seconds east of UTC, if the text says.
    pub offset: Option<i64>,
}

/// A date with or without a time of day, or a number since 1970.
pub fn moment(text: &[u8], digits: usize, conventions: Conventions) -> Parsed<Moment> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let is_number = unsigned.splitn(2, |&byte| byte == b'.').flatten().all(u8::is_ascii_digit);
    if is_number {
        let scale = match conventions.epoch_unit.ok_or(EPOCH_NUMBER)? {
            EpochUnit::Seconds => 9,
            EpochUnit::Milliseconds => 6,
            EpochUnit::Microseconds => 3,
            EpochUnit::Nanoseconds => 0,
        };
        let nanos = decimal(text, 38, scale)?;
        let seconds = i64::try_from(nanos.div_euclid(1_000_000_000)).ok();
        let seconds = seconds.filter(|seconds| YEARS_0_TO_9999.contains(seconds));
        return Ok(Moment {
            seconds: seconds.ok_or("it lies beyond the year 9999; check 'epoch-unit'")?,
            fraction: nanos.rem_euclid(1_000_000_000) as i64 / POWERS_OF_TEN[9 - digits],
            offset: Some(0),
        });
    }
    let (days, rest) = leading_date(text, conventions.date_order)?;
    let (time, fraction, suffix) = time_after_date(rest, digits)?;
    Ok(Moment { seconds: days * SECONDS_PER_DAY + time, fraction, offset: offset(suffix)? })
}

/// The number of `widths` digits that `text` starts with.
fn leading_number(text: &[u8], widths: std::ops::RangeInclusive<usize>) -> Option<(u32, &[u8])> {
    let (digits, rest) = digits(text);
    let value = || digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'));
    widths.contains(&digits.len()).then(|| (value(), rest))
}

fn leading_date(text: &[u8], order: Option<DateOrder>) -> Parsed<(i64, &[u8])> {
    let parts = || {
        let (year, [separator @ (b'-' | b'/' | b'.'), rest @ ..]) = leading_number(text, 4..=4)?
        else {
            return None;
        };
        let (month, rest) = leading_number(rest, 1..=2)?;
        let (day, rest) = leading_number(rest.strip_prefix(&[*separator])?, 1..=2)?;
        Some((year, month, day, rest))
    };
    let (year, month, day, rest) = match parts().or_else(|| date_with_month_name(text)) {
        Some(parts) => parts,
        None => {
            let (first, second, year, rest) = date_with_year_last(text).ok_or(NOT_A_DATE)?;
            match order.ok_or(DAY_OR_MONTH)? {
                DateOrder::DayFirst => (year, second, first, rest),
                DateOrder::MonthFirst => (year, first, second, rest),
            }
        }
    };
    let date = NaiveDate::from_ymd_opt(year as i32, month, day).ok_or("there is no such day")?;
    Ok((date.to_epoch_days().into(), rest))
}

/// The three numbers of `01/02/2026`, and the rest.
fn date_with_year_last(text: &[u8]) -> Option<(u32, u32, u32, &[u8])> {
    let (first, [separator @ (b'-' | b'/' | b'.'), rest @ ..]) = leading_number(text, 1..=2)?
    else {
        return None;
    };
    let (second, rest) = leading_number(rest, 1..=2)?;
    let (year, rest) = leading_number(rest.strip_prefix(&[*separator])?, 4..=4)?;
    Some((first, second, year, rest))
}

/// Year, month and day of `31 Mar 2026`, `31-MAR-2026` or `March 31, 2026`, and the rest.
fn date_with_month_name(text: &[u8]) -> Option<(u32, u32, u32, &[u8])> {
    fn gap(text: &[u8]) -> &[u8] {
        &text[text.iter().take_while(|byte| b" ,-.".contains(byte)).count()..]
    }
    fn month(text: &[u8]) -> Option<(u32, &[u8])> {
        let (name, rest) =
            text.split_at(text.iter().take_while(|b| b.is_ascii_alphabetic()).count());
        Some((str::from_utf8(name).ok()?.parse::<Month>().ok()?.number_from_month(), rest))
    }
    let (month, day, rest) = match leading_number(text, 1..=2) {
        Some((day, rest)) => month(gap(rest)).map(|(month, rest)| (month, day, rest))?,
        None => {
            let (month, rest) = month(text)?;
            leading_number(gap(rest), 1..=2).map(|(day, rest)| (month, day, rest))?
        }
    };
    leading_number(gap(rest), 4..=4).map(|(year, rest)| (year, month, day, rest))
}

fn time_after_date(text: &[u8], digits: usize) -> Parsed<(i64, i64, &[u8])> {
    match text {
        [] => Ok((0, 0, text)),
        [b' ' | b'T' | b't', rest @ ..] => leading_time(rest, digits).ok_or(NOT_A_TIME),
        _ => Err(NOT_A_DATE),
    }
}

/// Seconds since midnight, the fraction of a second in `digits` digits, and the rest.
fn leading_time(text: &[u8], digits: usize) -> Option<(i64, i64, &[u8])> {
    let (hour, rest) = leading_number(text, 1..=2)?;
    let (minute, rest) = leading_number(rest.strip_prefix(b":")?, 2..=2)?;
    let (second, fraction, rest) = leading_seconds(rest, digits).unwrap_or((0, 0, rest));
    let (hour, rest) = match rest.trim_ascii_start() {
        [half @ (b'A' | b'a' | b'P' | b'p'), b'M' | b'm', rest @ ..]
            if (1..=12).contains(&hour) =>
        {
            (hour % 12 + if matches!(half, b'P' | b'p') { 12 } else { 0 }, rest)
        }
        _ => (hour, rest),
    };
    (hour < 24 && minute < 60)
        .then(|| (i64::from(hour * 3600 + minute * 60) + second, fraction, rest))
}

/// Reads `:59.999`. Digits beyond the column's precision are dropped.
#[inline]
pub(super) fn leading_seconds(text: &[u8], precision: usize) -> Option<(i64, i64, &[u8])> {
    let [b':', tens @ b'0'..=b'5', ones @ b'0'..=b'9', rest @ ..] = text else { return None };
    let second = i64::from((tens - b'0') * 10 + (ones - b'0'));
    let [b'.' | b',', rest @ ..] = rest else { return Some((second, 0, rest)) };
    let (mut fraction, mut count) = (0, 0);
    while let Some(digit @ b'0'..=b'9') = rest.get(count) {
        if count < precision {
            fraction = fraction * 10 + i64::from(digit - b'0');
        }
        count += 1;
    }
    Some((second, fraction * POWERS_OF_TEN[precision.saturating_sub(count)], &rest[count..]))
}

/// Seconds east of UTC, if the text says.
fn offset(text: &[u8]) -> Parsed<Option<i64>> {
    const NOT_AN_OFFSET: &str =
        "write the time as in 23:59:59.999, followed by nothing, Z or an offset such as +09:00";
    let (sign, hours, minutes) = match *text.trim_ascii_start() {
        [] => return Ok(None),
        [b'Z' | b'z'] | [b'U', b'T', b'C'] | [b'G', b'M', b'T'] => return Ok(Some(0)),
        [sign, a, b] => (sign, [a, b], *b"00"),
        [sign, a, b, c, d] | [sign, a, b, b':', c, d] => (sign, [a, b], [c, d]),
        _ => return Err(NOT_AN_OFFSET),
    };
    match (sign, leading_number(&hours, 2..=2), leading_number(&minutes, 2..=2)) {
        (b'+' | b'-', Some((hours @ 0..=18, _)), Some((minutes @ 0..60, _))) => {
            let seconds = i64::from(hours * 3600 + minutes * 60);
            Ok(Some(if sign == b'-' { -seconds } else { seconds }))
        }
        _ => Err(NOT_AN_OFFSET),
    }
}
