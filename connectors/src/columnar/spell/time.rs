//! Dates and times: seconds always, and a fraction without trailing zeros.

use std::cell::Cell;

use chrono::{Datelike, NaiveDate};

const MINUTES_PER_DAY: i64 = 1440;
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
    let millis = i64::from(millis).rem_euclid(MINUTES_PER_DAY * 60_000) as u32;
    clock(millis / 60_000, out);
    seconds::<3>(u64::from(millis % 60_000), out);
}

/// The minute that was last spelled, such as `2026-03-31 23:59`. Neighbouring rows mostly share it.
#[derive(Default)]
pub struct LastMinute(Cell<Option<(i64, [u8; 16])>>);

/// `ticks` count from 1970 in fractions of a second with this many `DIGITS`.
#[inline]
pub fn timestamp<const DIGITS: usize>(
    ticks: i64,
    separator: u8,
    last: &LastMinute,
    out: &mut Vec<u8>,
) {
    let per_minute = 60 * 10_i64.pow(DIGITS as u32);
    let minute = ticks.div_euclid(per_minute);
    match last.0.get() {
        Some((same, text)) if same == minute => out.extend_from_slice(&text),
        _ => {
            let start = out.len();
            date(minute.div_euclid(MINUTES_PER_DAY), out);
            out.push(separator);
            clock(minute.rem_euclid(MINUTES_PER_DAY) as u32, out);
            last.0.set(out[start..].try_into().ok().map(|text| (minute, text)));
        }
    }
    seconds::<DIGITS>(ticks.rem_euclid(per_minute) as u64, out);
}

#[inline]
fn clock(minute: u32, out: &mut Vec<u8>) {
    let [[a, b], [c, d]] = [minute / 60, minute % 60].map(two_digits);
    out.extend_from_slice(&[a, b, b':', c, d]);
}

/// What follows the minute.
#[inline(always)]
fn seconds<const DIGITS: usize>(mut ticks: u64, out: &mut Vec<u8>) {
    let (mut text, mut len) = (*b":00.000000000", 3);
    for place in (4..4 + DIGITS).rev() {
        let digit = (ticks % 10) as u8;
        text[place] += digit;
        len = len.max(if digit == 0 { 0 } else { place + 1 });
        ticks /= 10;
    }
    [text[1], text[2]] = two_digits(ticks as u32);
    let end = out.len() + len;
    out.extend_from_slice(&text);
    out.truncate(end);
}
