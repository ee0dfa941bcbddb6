//! Java's date patterns, such as `yyyy-MM-dd HH:mm:ss`, in English.

use chrono::{Datelike, NaiveDate};
use chrono_tz::Tz;

use super::reading::read_offset;
use super::{Moment, SECONDS_PER_DAY};
use crate::expr::binding::Outcome;

const LETTERS: &str = "yuYQMLwdDEaHkKhmsSXxZ";
const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

enum Part {
    Text(String),
    /// A pattern letter, and how often it is repeated.
    Field(u8, usize),
}

pub(in crate::expr) struct Pattern {
    parts: Vec<Part>,
    has_date: bool,
}

impl Pattern {
    pub fn new(pattern: &str) -> Outcome<Self> {
        let (mut parts, mut quoted) = (Vec::new(), false);
        let mut characters = pattern.chars().peekable();
        while let Some(next) = characters.next() {
            if next == '\'' && characters.next_if_eq(&'\'').is_none() {
                quoted = !quoted;
            } else if !quoted && (next.is_ascii_alphabetic() || "[]{}#".contains(next)) {
                if !LETTERS.contains(next) {
                    let advice = "put plain text in single quotes";
                    return Err(
                        format!("{next} is not supported in a date pattern; {advice}").into()
                    );
                }
                let repeats = std::iter::from_fn(|| characters.next_if_eq(&next)).count();
                parts.push(Part::Field(next as u8, repeats + 1));
            } else if let Some(Part::Text(text)) = parts.last_mut() {
                text.push(next);
            } else {
                parts.push(Part::Text(next.into()));
            }
        }
        if quoted {
            return Err(format!("a quote is not closed in the date pattern {pattern}").into());
        }
        let is_date =
            |part: &Part| matches!(part, Part::Field(letter, _) if b"yuYQMLwdDE".contains(letter));
        Ok(Self { has_date: parts.iter().any(is_date), parts })
    }

    /// Replaces `out` with `moment`, which is a reading of the clocks in `zone`.
    pub fn write<'a>(&self, moment: Moment, zone: Tz, out: &'a mut String) -> Outcome<&'a str> {
        out.clear();
        let date = if self.has_date { moment.date()? } else { NaiveDate::MIN };
        let second = moment.second_of_day();
        let hour = second / 3_600;
        for part in &self.parts {
            let (letter, width) = match part {
                Part::Field(letter, width) => (*letter, *width),
                Part::Text(text) => {
                    out.push_str(text);
                    continue;
                }
            };
            match letter {
                b'y' | b'u' => push_year(out, date.year(), width),
                b'Y' => push_year(out, week_end(date).year(), width),
                b'Q' if width > 2 => out.extend(['Q', char::from(b'0' + date.quarter() as u8)]),
                b'Q' => push_digits(out, date.quarter(), width),
                b'M' | b'L' if width > 2 => push_name(out, MONTHS[date.month0() as usize], width),
                b'M' | b'L' => push_digits(out, date.month(), width),
                b'w' => push_digits(out, week_end(date).ordinal0() / 7 + 1, width),
                b'd' => push_digits(out, date.day(), width),
                b'D' => push_digits(out, date.ordinal(), width),
                b'E' => push_name(out, WEEKDAYS[date.weekday() as usize], width),
                b'a' => out.push_str(if hour < 12 { "AM" } else { "PM" }),
                b'H' => push_digits(out, hour, width),
                b'k' => push_digits(out, (hour + 23) % 24 + 1, width),
                b'K' => push_digits(out, hour % 12, width),
                b'h' => push_digits(out, (hour + 11) % 12 + 1, width),
                b'm' => push_digits(out, second / 60 % 60, width),
                b's' => push_digits(out, second % 60, width),
                b'S' => push_digits(out, moment.nanos / 10_u32.pow(9 - width.min(9) as u32), width),
                _ => {
                    let offset = moment.seconds - moment.out_of_zone(zone).seconds;
                    push_offset(out, offset, letter, width);
                }
            }
        }
        Ok(out)
    }

    /// Reads the start of `text`. Gives the clock's reading, the offset if one is written, and the
    /// rest of the text.
    pub fn read<'a>(&self, mut text: &'a str) -> Option<(Moment, Option<i64>, &'a str)> {
        let (mut year, mut month, mut day, mut day_of_year) = (1970, 1, 1, None);
        let (mut seconds, mut nanos, mut offset) = (0, 0, None);
        for (index, part) in self.parts.iter().enumerate() {
            let (letter, width) = match part {
                Part::Field(letter, width) => (*letter, *width),
                Part::Text(expected) => {
                    text = text.strip_prefix(expected.as_str())?;
                    continue;
                }
            };
            // With no separator after it, a number is as wide as its pattern.
            let packed = matches!(self.parts.get(index + 1), Some(Part::Field(..)));
            let digits = text.bytes().take_while(u8::is_ascii_digit).count();
            let digits = digits.min(if packed { width.max(2) } else { 9 }).min(9);
            let number: Option<u32> = text[..digits].parse().ok();
            let below = |limit| number.filter(|number| *number < limit);
            let mut used = digits;
            match letter {
                b'y' | b'u' | b'Y' if width == 2 && digits == 2 => year = 2000 + number?,
                b'y' | b'u' | b'Y' => year = below(10_000)?,
                b'M' | b'L' if width > 2 => (month, used) = read_name(text, &MONTHS)?,
                b'M' | b'L' => month = number?,
                b'd' => day = number?,
                b'D' => day_of_year = Some(number?),
                b'E' => (_, used) = read_name(text, &WEEKDAYS)?,
                b'a' => {
                    let half;
                    (half, used) = read_name(text, &["AM", "PM"])?;
                    let is_24_hour = |part: &Part| matches!(part, Part::Field(b'H' | b'k', _));
                    seconds += u32::from(half == 2 && !self.parts.iter().any(is_24_hour)) * 43_200;
                }
                b'H' => seconds += below(24)? * 3_600,
                b'k' => seconds += below(25)? % 24 * 3_600,
                b'K' | b'h' => seconds += below(13)? % 12 * 3_600,
                b'm' => seconds += below(60)? * 60,
                b's' => seconds += below(60)?,
                b'S' => nanos = number? * 10_u32.pow(9 - digits as u32),
                b'X' | b'x' | b'Z' => {
                    used = text.bytes().take_while(|byte| b"Z+-:0123456789".contains(byte)).count();
                    offset = Some(read_offset(&text[..used])?);
                }
                _ => drop(number?),
            }
            text = &text[used..];
        }
        let date = match day_of_year {
            Some(ordinal) => NaiveDate::from_yo_opt(year as i32, ordinal)?,
            None => NaiveDate::from_ymd_opt(year as i32, month, day)?,
        };
        let seconds = Moment::from_date(date).seconds + i64::from(seconds) % SECONDS_PER_DAY;
        Some((Moment { seconds, nanos }, offset, text))
    }
}

/// The Saturday that ends the week of `date`. Week 1 is the one that holds 1 January.
fn week_end(date: NaiveDate) -> NaiveDate {
    let ahead = chrono::Days::new((6 - date.weekday().num_days_from_sunday()).into());
    date.checked_add_days(ahead).unwrap_or(date)
}

/// Appends `value` with zeros before it, up to `width` digits.
#[inline]
pub(in crate::expr) fn push_digits(out: &mut String, value: u32, width: usize) {
    if width == 2 && value < 100 {
        out.push(char::from(b'0' + (value / 10) as u8));
        out.push(char::from(b'0' + (value % 10) as u8));
        return;
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    (digits.len()..width).for_each(|_| out.push('0'));
    out.push_str(digits);
}

fn push_year(out: &mut String, year: i32, width: usize) {
    if width == 2 {
        return push_digits(out, year.unsigned_abs() % 100, 2);
    }
    if year < 0 {
        out.push('-');
    }
    push_digits(out, year.unsigned_abs(), width);
}

fn push_name(out: &mut String, name: &str, width: usize) {
    out.push_str(match width {
        ..=3 => &name[..3],
        4 => name,
        _ => &name[..1],
    });
}

fn push_offset(out: &mut String, seconds: i64, letter: u8, width: usize) {
    if letter == b'X' && seconds == 0 {
        return out.push('Z');
    }
    let minutes = (seconds.unsigned_abs() / 60) as u32;
    out.push(if seconds < 0 { '-' } else { '+' });
    push_digits(out, minutes / 60, 2);
    if letter != b'Z' && width == 3 {
        out.push(':');
    }
    if letter == b'Z' || width > 1 || !minutes.is_multiple_of(60) {
        push_digits(out, minutes % 60, 2);
    }
}

/// The number, from 1, of the full or three-letter name that starts `text`, and its length there.
fn read_name(text: &str, names: &[&str]) -> Option<(u32, usize)> {
    let starts = |name: &&str| text.get(..name.len()).is_some_and(|s| s.eq_ignore_ascii_case(name));
    names.iter().zip(1..).find_map(|(name, number)| {
        let spellings = [*name, &name[..name.len().min(3)]];
        spellings.into_iter().find(starts).map(|spelling| (number, spelling.len()))
    })
}
