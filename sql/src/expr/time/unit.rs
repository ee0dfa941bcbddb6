//! The units of intervals, `FLOOR … TO` and `TIMESTAMPADD`.

use crate::expr::binding::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::expr) enum Unit {
    Nanosecond,
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
}

impl Unit {
    /// The unit called `name`, in any letter case, singular or plural.
    pub fn named(name: &str) -> Outcome<Self> {
        let upper = name.to_ascii_uppercase();
        Ok(match upper.trim_start_matches("SQL_TSI_").trim_end_matches('S') {
            "NANOSECOND" => Self::Nanosecond,
            "MICROSECOND" => Self::Microsecond,
            "MILLISECOND" => Self::Millisecond,
            "SECOND" => Self::Second,
            "MINUTE" => Self::Minute,
            "HOUR" => Self::Hour,
            "DAY" => Self::Day,
            "WEEK" => Self::Week,
            "MONTH" => Self::Month,
            "QUARTER" => Self::Quarter,
            "YEAR" => Self::Year,
            "DECADE" => Self::Decade,
            "CENTURY" => Self::Century,
            "MILLENNIUM" => Self::Millennium,
            _ => return Err(format!("{name} is not a unit of time").into()),
        })
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_uppercase()
    }

    /// The length of a unit up to a week.
    pub fn nanos(self) -> Option<i64> {
        const SECOND: i64 = 1_000_000_000;
        match self {
            Self::Nanosecond => Some(1),
            Self::Microsecond => Some(1_000),
            Self::Millisecond => Some(1_000_000),
            Self::Second => Some(SECOND),
            Self::Minute => Some(60 * SECOND),
            Self::Hour => Some(3_600 * SECOND),
            Self::Day => Some(86_400 * SECOND),
            Self::Week => Some(7 * 86_400 * SECOND),
            _ => None,
        }
    }

    /// The length of a unit from a millisecond to a week.
    pub fn millis(self) -> Option<i64> {
        self.nanos().map(|nanos| nanos / 1_000_000).filter(|millis| *millis > 0)
    }

    /// The length of a unit from a month up.
    pub fn months(self) -> Option<i64> {
        match self {
            Self::Month => Some(1),
            Self::Quarter => Some(3),
            Self::Year => Some(12),
            Self::Decade => Some(120),
            Self::Century => Some(1_200),
            Self::Millennium => Some(12_000),
            _ => None,
        }
    }
}
