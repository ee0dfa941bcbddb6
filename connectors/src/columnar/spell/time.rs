//! Dates and times: seconds always, and a fraction without trailing zeros.

use chrono::{Datelike, NaiveDate};

const SECONDS_PER_DAY: i64 = 86_400;
const DAYS_PER_400_YEARS: i64 = 146_097;

#[inline]
fn two_digits(value: u32) -> [u8; 2] {
    [b'0' + (value / 10) as u8, b'0' + (value % 10) as u8]
}

#[inline]
pub fn date(days: i64, out: &mut Vec<u8>) {
    // The calendar repeats every 400 years, which brings any day into chrono's range.
    let in_cycle = days.rem_euclid(DAYS_PER_400_YEARS) as i32;
    let date = NaiveDate::from_epoch_days(in_cycle).unwrap_or_default();
    match i64::from(date.year()) + 400 * days.div_euclid(DAYS_PER_400_YEARS) {
        year @ 0..=9999 => {
            let ([a, b], [c, d]) = (two_digits(year as u32 / 100), two_digits(year as u32 % 100));
            out.extend_from_slice(&[a, b, c, d]);
        }
        year => out.extend(format!("{year:+05}").bytes()),
    }
    let ([a, b], [c, d]) = (two_digits(date.month()), two_digits(date.day()));
    out.extend_from_slice(&[b'-', a, b, b'-', c, d]);
}

pub fn time_of_day(millis: i32, out: &mut Vec<u8>) {
    let millis = i64::from(millis).rem_euclid(SECONDS_PER_DAY * 1000) as u32;
    clock(millis / 1000, millis % 1000, 3, out);
}

/// `ticks` count from 1970 in fractions of a second with this many `digits`.
#[inline]
pub fn timestamp(ticks: i64, digits: usize, separator: u8, out: &mut Vec<u8>) {
    let split = |per_second: i64| (ticks.div_euclid(per_second), ticks.rem_euclid(per_second));
    // Spelled out so that each division is by a constant.
    let (seconds, fraction) = match digits {
        0 => (ticks, 0),
        3 => split(1_000),
        6 => split(1_000_000),
        _ => split(1_000_000_000),
    };
    date(seconds.div_euclid(SECONDS_PER_DAY), out);
    out.push(separator);
    clock(seconds.rem_euclid(SECONDS_PER_DAY) as u32, fraction as u32, digits, out);
}

#[inline]
fn clock(second: u32, mut fraction: u32, digits: usize, out: &mut Vec<u8>) {
    let [[a, b], [c, d], [e, f]] = [second / 3600, second / 60 % 60, second % 60].map(two_digits);
    out.extend_from_slice(&[a, b, b':', c, d, b':', e, f]);
    if fraction > 0 {
        let (mut text, mut len) = (*b".000000000", 0);
        for place in (1..=digits).rev() {
            text[place] += (fraction % 10) as u8;
            len = len.max(if text[place] == b'0' { 0 } else { place + 1 });
            fraction /= 10;
        }
        let end = out.len() + len;
        out.extend_from_slice(&text);
        out.truncate(end);
    }
}
