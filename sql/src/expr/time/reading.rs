//! Dates and times in the spelling that `CAST` reads.

use chrono::NaiveDate;

use super::Moment;

/// Reads `2026-03-01`, optionally followed by a space or `T`, a time, and `Z` or an offset.
/// Gives the clock's reading, and the offset in seconds if one is written.
pub(in crate::expr) fn read_timestamp(text: &str) -> Option<(Moment, Option<i64>)> {
    let text = text.trim();
    let (date, time) = text.split_once([' ', 'T']).unwrap_or((text, "0"));
    let mut parts = date.splitn(3, '-');
    let year = number(parts.next()?, 4)?;
    let mut part = || parts.next().map_or(Some(1), |digits| number(digits, 2));
    let midnight = Moment::from_date(NaiveDate::from_ymd_opt(year as i32, part()?, part()?)?);
    let (time, offset) = match time.find(['Z', '+', '-']) {
        Some(at) => (&time[..at], Some(read_offset(&time[at..])?)),
        None => (time, None),
    };
    let time = read_time(time)?;
    Some((Moment { seconds: midnight.seconds + time.seconds, nanos: time.nanos }, offset))
}

/// Reads `12`, `12:30`, `12:30:05` or `12:30:05.25`.
pub(in crate::expr) fn read_time(text: &str) -> Option<Moment> {
    let (clock, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), "0"));
    let mut parts = clock.splitn(3, ':');
    let mut part =
        |limit| parts.next().map_or(Some(0), |digits| number(digits, 2).filter(|n| *n < limit));
    let seconds = part(24)? * 3_600 + part(60)? * 60 + part(60)?;
    let nanos = number(fraction, 9)? * 10_u32.pow(9 - fraction.len() as u32);
    Some(Moment { seconds: seconds.into(), nanos })
}

/// Reads `Z`, `+09`, `+0900` or `-05:30` as seconds ahead of UTC.
pub(in crate::expr) fn read_offset(text: &str) -> Option<i64> {
    let (sign, digits) = match text.split_at_checked(1)? {
        ("Z", "") => return Some(0),
        ("+", digits) => (1, digits),
        ("-", digits) => (-1, digits),
        _ => return None,
    };
    let compact = digits.split_at_checked(2).filter(|_| digits.len() == 4);
    let (hours, minutes) = digits.split_once(':').or(compact).unwrap_or((digits, "0"));
    let (hours, minutes) = (number(hours, 2)?, number(minutes, 2)?);
    (hours <= 18 && minutes < 60).then(|| sign * i64::from(hours * 3_600 + minutes * 60))
}

fn number(digits: &str, longest: usize) -> Option<u32> {
    let plain = digits.len() <= longest && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|_| plain)
}
