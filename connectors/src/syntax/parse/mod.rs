//! Text to values, shared by every format.

mod number;
mod short;
mod time;
mod timestamps;

pub use number::{boolean, decimal, float, integer, with_decimal_point};
pub use short::ShortNumber;
pub use time::{Moment, date, moment, time_of_day};
pub use timestamps::TimestampParser;

/// A value, or why the text is not one.
pub type Parsed<T> = Result<T, &'static str>;

/// Whether the text is one of the words that programs and people write for a missing value.
pub fn stands_for_null(text: &[u8]) -> bool {
    let words = ["null", "na", "n/a", "#n/a", "nan", "none", "\\n", "-"];
    words.iter().any(|word| text.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
}

/// Settles the spellings that could mean two things. Where one is not settled, it is refused.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conventions {
    /// What `01/02/2026` is.
    pub date_order: Option<DateOrder>,
    /// Whether numbers in text are written as `1.234,5`.
    pub decimal_comma: bool,
    /// What a number counts from 1970 on, where a time is wanted.
    pub epoch_unit: Option<EpochUnit>,
}

/// How a date that ends in its year starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    /// `31/03/2026`
    DayFirst,
    /// `03/31/2026`
    MonthFirst,
}

/// The unit of a time that is written as a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EpochUnit {
    /// `1767268800`
    Seconds,
    /// `1767268800000`
    Milliseconds,
    /// `1767268800000000`
    Microseconds,
    /// `1767268800000000000`
    Nanoseconds,
}
