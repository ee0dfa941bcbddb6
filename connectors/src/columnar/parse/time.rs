//! Dates, times of day and timestamps.

use arrow::datatypes::TimeUnit;
use chrono::{DateTime, Month, NaiveDate, Offset, TimeDelta, TimeZone};
use chrono_tz::Tz;

use super::Parsed;
use super::number::digits;
use crate::columnar::types::fraction_digits;

const NOT_A_DATE: &str = "write the year first, as in 2026-03-31, or declare STRING and convert it \
                          with TO_DATE or TO_TIMESTAMP and a pattern";
const NOT_A_TIME: &str = "write the time as in 23:59:59.999";
const EPOCH_NUMBER: &str = "a number could count seconds or milliseconds; declare BIGINT and \
                            convert it with TO_TIMESTAMP_LTZ";
const SECONDS_PER_DAY: i64 = 86_400;
const POWERS_OF_TEN: [i64; 10] =
    [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000, 1_000_000_000];

/// Since 1973 every zone has changed its offset on whole minutes only.
const WHOLE_MINUTE_ZONES_SINCE: i64 = 100_000_000;

/// Days since 1970. A time of midnight may follow, as spreadsheets write it.
pub fn date(text: &[u8]) -> Parsed<i64> {
    let (days, rest) = leading_date(text)?;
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

/// Reads the timestamps of one column. Neighbouring rows mostly share their minute, so the calendar
/// and the zone are consulted only when it changes.
pub struct TimestampParser {
    digits: usize,
    zone: Tz,
    /// Whether the column holds instants (`TIMESTAMP_LTZ`) rather than readings of a clock.
    instants: bool,
    last: Option<Minute>,
}

struct Minute {
    /// `2026-03-31 23:59`
    text: [u8; 16],
    /// What follows the seconds: nothing, `Z` or an offset.
    suffix: Vec<u8>,
    start: i64,
}

impl TimestampParser {
    pub fn new(unit: TimeUnit, instants: bool, zone: Tz) -> Self {
        Self { digits: fraction_digits(unit), zone, instants, last: None }
    }

    #[inline]
    pub fn parse(&mut self, text: &[u8]) -> Parsed<i64> {
        if let Some(last) = &self.last
            && let Some((minute, rest)) = text.split_first_chunk()
            && *minute == last.text
            && let Some((second, fraction, suffix)) = leading_seconds(rest, self.digits)
            && suffix.iter().eq(&last.suffix)
        {
            return self.ticks(last.start + second, fraction);
        }
        self.parse_new_minute(text)
    }

    fn parse_new_minute(&mut self, text: &[u8]) -> Parsed<i64> {
        if text.iter().all(u8::is_ascii_digit) {
            return Err(EPOCH_NUMBER);
        }
        let (days, rest) = leading_date(text)?;
        let (time, fraction, suffix) = time_after_date(rest, self.digits)?;
        let written = days * SECONDS_PER_DAY + time;
        let seconds = self.convert(written, offset(suffix)?).ok_or(NOT_A_DATE)?;
        if let Some((minute, rest)) = text.split_first_chunk::<16>()
            && minute[13] == b':'
            && leading_seconds(rest, self.digits).is_some()
            && seconds > WHOLE_MINUTE_ZONES_SINCE
        {
            let start = seconds - time % 60;
            self.last = Some(Minute { text: *minute, suffix: suffix.to_vec(), start });
        }
        self.ticks(seconds, fraction)
    }

    /// From the written clock reading and offset to what the column holds, in seconds.
    fn convert(&self, written: i64, offset: Option<i64>) -> Option<i64> {
        let clock = |seconds| DateTime::from_timestamp(seconds, 0).map(|time| time.naive_utc());
        let offset_at =
            |utc| i64::from(self.zone.offset_from_utc_datetime(&utc).fix().local_minus_utc());
        Some(match (offset, self.instants) {
            (None, false) => written,
            (Some(offset), true) => written - offset,
            (Some(offset), false) => written - offset + offset_at(clock(written - offset)?),
            (None, true) => match self.zone.from_local_datetime(&clock(written)?).earliest() {
                Some(instant) => instant.timestamp(),
                // The clocks skipped this reading: it keeps the offset from before they did.
                None => written - offset_at(clock(written)? - TimeDelta::days(1)),
            },
        })
    }

    #[inline]
    fn ticks(&self, seconds: i64, fraction: i64) -> Parsed<i64> {
        let ticks = seconds.checked_mul(POWERS_OF_TEN[self.digits]);
        (ticks.and_then(|ticks| ticks.checked_add(fraction)))
            .ok_or("nanoseconds reach from 1678 to 2261 only; declare TIMESTAMP(6)")
    }
}

/// The number of `widths` digits that `text` starts with.
fn leading_number(text: &[u8], widths: std::ops::RangeInclusive<usize>) -> Option<(u32, &[u8])> {
    let (digits, rest) = digits(text);
    let value = || digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'));
    widths.contains(&digits.len()).then(|| (value(), rest))
}

fn leading_date(text: &[u8]) -> Parsed<(i64, &[u8])> {
    let parts = || {
        let (year, [separator @ (b'-' | b'/' | b'.'), rest @ ..]) = leading_number(text, 4..=4)?
        else {
            return None;
        };
        let (month, rest) = leading_number(rest, 1..=2)?;
        let (day, rest) = leading_number(rest.strip_prefix(&[*separator])?, 1..=2)?;
        Some((year, month, day, rest))
    };
    let (year, month, day, rest) =
        parts().or_else(|| date_with_month_name(text)).ok_or(NOT_A_DATE)?;
    let date = NaiveDate::from_ymd_opt(year as i32, month, day).ok_or("there is no such day")?;
    Ok((date.to_epoch_days().into(), rest))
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
    (hour < 24 && minute < 60)
        .then(|| (i64::from(hour * 3600 + minute * 60) + second, fraction, rest))
}

/// Reads `:59.999`. Digits beyond the column's precision are dropped.
#[inline]
fn leading_seconds(text: &[u8], precision: usize) -> Option<(i64, i64, &[u8])> {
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

#[cfg(test)]
mod tests {
    use chrono_tz::Europe::Berlin;
    use rand::prelude::*;

    use super::*;

    fn millis(text: &str) -> i64 {
        DateTime::parse_from_rfc3339(text).unwrap().timestamp_millis()
    }

    #[test]
    fn offsets_are_converted_to_the_zone_of_the_job() {
        let mut clock = TimestampParser::new(TimeUnit::Millisecond, false, Berlin);
        let mut instant = TimestampParser::new(TimeUnit::Millisecond, true, Berlin);
        for (text, reading, utc) in [
            ("2026-07-01 12:00:01.5", "2026-07-01T12:00:01.5Z", "2026-07-01T10:00:01.5Z"),
            ("2026-07-01 12:00:02Z", "2026-07-01T14:00:02Z", "2026-07-01T12:00:02Z"),
            ("2026-07-01 12:00:03-0330", "2026-07-01T17:30:03Z", "2026-07-01T15:30:03Z"),
            ("1 Jul 2026 9:00:04", "2026-07-01T09:00:04Z", "2026-07-01T07:00:04Z"),
            ("July 1, 2026", "2026-07-01T00:00:00Z", "2026-06-30T22:00:00Z"),
            ("2026/3/29 2:30", "2026-03-29T02:30:00Z", "2026-03-29T01:30:00Z"),
            ("2026-10-25T02:30:00", "2026-10-25T02:30:00Z", "2026-10-25T00:30:00Z"),
            ("1969-12-31 23:59:59.9999Z", "1970-01-01T00:59:59.999Z", "1969-12-31T23:59:59.999Z"),
        ] {
            assert_eq!(clock.parse(text.as_bytes()), Ok(millis(reading)), "{text}");
            assert_eq!(instant.parse(text.as_bytes()), Ok(millis(utc)), "{text}");
        }
    }

    #[test]
    fn doubtful_and_impossible_times_are_refused() {
        let mut parser = TimestampParser::new(TimeUnit::Nanosecond, false, Tz::UTC);
        for text in [
            "01/02/2026",
            "2026-02-29",
            "2026-01-01 24:00:00",
            "2026-01-01 10:00:61",
            "2026-01-01 10:00:00 CST",
            "1767268800",
            "9999-01-01",
        ] {
            assert!(parser.parse(text.as_bytes()).is_err(), "{text}");
        }
        assert_eq!(date(b"1970-01-02 00:00:00"), Ok(1));
        assert!(date(b"1970-01-02 00:00:01").is_err());
    }

    #[test]
    fn remembering_the_minute_changes_no_result() {
        let mut rng = StdRng::seed_from_u64(1);
        let fresh = || TimestampParser::new(TimeUnit::Microsecond, false, Berlin);
        let mut parser = fresh();
        for _ in 0..20_000 {
            let mut text = b"2026-03-29 00:59:30.1234+00:00".to_vec();
            text.truncate(*[16, 19, 24, 30].choose(&mut rng).unwrap());
            let at = rng.random_range(10..text.len());
            text[at] = *b"0169:. Z+".choose(&mut rng).unwrap();
            assert_eq!(parser.parse(&text), fresh().parse(&text), "{}", text.escape_ascii());
        }
    }
}
