//! Text to values, shared by every format.

mod number;
mod time;

pub use number::{boolean, decimal};
pub(super) use number::{float, integer};
pub(super) use time::{TimestampParser, date, time_of_day};

/// A value, or why the text is not one.
pub(super) type Parsed<T> = Result<T, &'static str>;
