//! Columns of timestamps.

use chrono::{DateTime, Offset, TimeDelta, TimeZone};
use chrono_tz::Tz;

use super::time::{NOT_A_DATE, POWERS_OF_TEN, leading_seconds};
use super::{Conventions, Moment, Parsed, moment};

/// Since 1973 every zone has changed its offset on whole minutes only.
const WHOLE_MINUTE_ZONES_SINCE: i64 = 100_000_000;

/// Reads the timestamps of one column. Neighbouring rows mostly share their minute, so the calendar
/// and the zone are consulted only when it changes.
pub struct TimestampParser {
    pub conventions: Conventions,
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
    pub fn new(digits: usize, instants: bool, zone: Tz) -> Self {
        Self { conventions: Conventions::default(), digits, zone, instants, last: None }
    }

    #[inline(always)]
    pub fn parse(&mut self, text: &[u8]) -> Parsed<i64> {
        self.parse_in_last_minute(text).map_or_else(|| self.parse_new_minute(text), Ok)
    }

    /// The value, if it is in the minute of the one before.
    #[inline(always)]
    pub fn parse_in_last_minute(&self, text: &[u8]) -> Option<i64> {
        let last = self.last.as_ref()?;
        let (_, rest) = text.split_first_chunk().filter(|(minute, _)| **minute == last.text)?;
        let (second, fraction, suffix) = leading_seconds(rest, self.digits)?;
        suffix.iter().eq(&last.suffix).then(|| self.ticks(last.start + second, fraction).ok())?
    }

    #[inline(never)]
    fn parse_new_minute(&mut self, text: &[u8]) -> Parsed<i64> {
        let Moment { seconds: written, fraction, offset } =
            moment(text, self.digits, self.conventions)?;
        let seconds = self.convert(written, offset).ok_or(NOT_A_DATE)?;
        if let Some((minute, rest)) = text.split_first_chunk::<16>()
            && minute[13] == b':'
            && let Some((second, _, suffix)) = leading_seconds(rest, self.digits)
            && seconds > WHOLE_MINUTE_ZONES_SINCE
        {
            let start = seconds - second;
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

#[cfg(test)]
mod tests {
    use chrono_tz::Europe::Berlin;
    use rand::prelude::*;

    use super::*;
    use crate::syntax::parse::{DateOrder, EpochUnit, date};

    fn millis(text: &str) -> i64 {
        DateTime::parse_from_rfc3339(text).unwrap().timestamp_millis()
    }

    #[test]
    fn offsets_are_converted_to_the_zone_of_the_job() {
        let mut clock = TimestampParser::new(3, false, Berlin);
        let mut instant = TimestampParser::new(3, true, Berlin);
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
        let mut parser = TimestampParser::new(9, false, Tz::UTC);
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
        assert_eq!(date(b"1970-01-02 00:00:00", None), Ok(1));
        assert!(date(b"1970-01-02 00:00:01", None).is_err());
    }

    #[test]
    fn conventions_settle_what_is_doubtful() {
        let mut parser = TimestampParser::new(3, true, Tz::UTC);
        parser.conventions.date_order = Some(DateOrder::MonthFirst);
        parser.conventions.epoch_unit = Some(EpochUnit::Seconds);
        assert_eq!(parser.parse(b"1/2/2026 12:30 AM"), Ok(millis("2026-01-02T00:30:00Z")));
        assert_eq!(parser.parse(b"-1.25"), Ok(-1250));
        assert!(parser.parse(b"1767268800000").is_err());
        assert_eq!(date(b"02.01.1970", Some(DateOrder::DayFirst)), Ok(1));
    }

    #[test]
    fn remembering_the_minute_changes_no_result() {
        let mut rng = StdRng::seed_from_u64(1);
        let fresh = || TimestampParser::new(6, false, Berlin);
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
