//! Converts between instants and the wall time on which windows are aligned.

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::Tz;

use super::Timestamp;
use crate::{Error, Result, did_you_mean};

/// No zone has ever been further from UTC, or moved its clocks by more.
const MAX_OFFSET: Timestamp = 26 * 60 * 60 * 1000;

/// A time zone. Windows are cut in its wall time, so a day is a calendar day of 23, 24 or 25 hours.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Calendar(Option<Tz>);

impl Calendar {
    /// Wall time and instants are the same.
    pub const UTC: Self = Self(None);

    /// The calendar of `zone`.
    pub fn of(zone: Tz) -> Self {
        Self((zone != Tz::UTC).then_some(zone))
    }

    /// The calendar of a zone in the IANA database.
    pub fn named(zone: &str) -> Result<Self> {
        zone.parse().map(Self::of).map_err(|_| {
            let hint = did_you_mean(zone, chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()));
            Error::Invalid(format!("there is no time zone `{zone}`{hint}"))
        })
    }

    /// The zone's name.
    pub fn name(&self) -> &'static str {
        self.0.unwrap_or(Tz::UTC).name()
    }

    /// What the zone's clocks show at `instant`.
    #[inline]
    pub fn wall_time(&self, instant: Timestamp) -> Timestamp {
        instant.saturating_add(self.offset(instant))
    }

    /// The latest wall time that no instant after `watermark` shows. While an hour is about to be
    /// repeated, that stays just before the hour.
    #[inline]
    pub fn wall_watermark(&self, watermark: Timestamp) -> Timestamp {
        if self.0.is_none() || DateTime::from_timestamp_millis(watermark).is_none() {
            return watermark;
        }
        let (next, ahead) = (watermark + 1, watermark + MAX_OFFSET);
        let offset = self.offset(next);
        let mut earliest = next + offset;
        if self.offset(ahead) < offset {
            let change = first_where(next, ahead, |instant| self.offset(instant) < offset);
            earliest = earliest.min(self.wall_time(change));
        }
        earliest - 1
    }

    /// The first watermark that closes a window ending at the wall time `end`.
    pub fn closing_instant(&self, end: Timestamp) -> Timestamp {
        if self.0.is_none() {
            return end - 1;
        }
        first_where(end - MAX_OFFSET, end + MAX_OFFSET, |at| self.wall_watermark(at) >= end - 1)
    }

    #[inline]
    fn offset(&self, instant: Timestamp) -> Timestamp {
        let Some(zone) = self.0 else { return 0 };
        DateTime::from_timestamp_millis(instant).map_or(0, |utc| {
            i64::from(zone.offset_from_utc_datetime(&utc.naive_utc()).fix().local_minus_utc())
                * 1000
        })
    }
}

/// Bisects for the first time up to `high` from which on `holds` is true.
fn first_where(
    mut low: Timestamp,
    mut high: Timestamp,
    holds: impl Fn(Timestamp) -> bool,
) -> Timestamp {
    while low < high {
        let middle = low + (high - low) / 2;
        if holds(middle) { high = middle } else { low = middle + 1 }
    }
    low
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Timestamp = 3_600_000;

    fn at(text: &str) -> Timestamp {
        DateTime::parse_from_rfc3339(&format!("{text}:00Z")).unwrap().timestamp_millis()
    }

    #[test]
    fn days_have_23_24_or_25_hours() {
        let berlin = Calendar::of(Tz::Europe__Berlin);
        for (day, hours) in [("2026-03-29", 23), ("2026-06-01", 24), ("2026-10-25", 25)] {
            let start = at(&format!("{day}T00:00"));
            let length = berlin.closing_instant(start + 24 * HOUR) - berlin.closing_instant(start);
            assert_eq!(length, hours * HOUR, "{day}");
        }
    }

    #[test]
    fn a_repeated_hour_stays_open_until_its_second_pass() {
        let berlin = Calendar::of(Tz::Europe__Berlin);
        assert_eq!(berlin.wall_watermark(at("2026-10-25T00:40")), at("2026-10-25T02:00") - 1);
        assert_eq!(berlin.closing_instant(at("2026-10-25T02:30")), at("2026-10-25T01:30") - 1);
    }
}
