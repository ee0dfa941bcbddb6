//! Event time: timestamps, each split's watermark, and time zones.

mod calendar;
mod processing;
mod split_clock;

use std::cell::Cell;

pub use calendar::Calendar;
pub use processing::ClockStamper;
pub use split_clock::SplitClock;

/// Milliseconds since 1970-01-01 00:00 UTC.
pub type Timestamp = i64;

/// The watermark before there is one. A row that is not behind its split's watermark carries this.
pub const NO_WATERMARK: Timestamp = Timestamp::MIN;

/// The time to which an operator advances once all its input has ended. It never travels on an
/// edge, since being finished is a state of its own.
pub const END_OF_TIME: Timestamp = Timestamp::MAX;

thread_local! {
    static STOPPED_CLOCK: Cell<Option<Timestamp>> = const { Cell::new(None) };
}

/// The wall clock.
pub fn now() -> Timestamp {
    STOPPED_CLOCK.get().unwrap_or_else(|| chrono::Utc::now().timestamp_millis())
}

/// Makes this thread's clock stand at `time`, for a job under test.
pub(crate) fn stop_clock(time: Option<Timestamp>) {
    STOPPED_CLOCK.set(time);
}

/// A duration in whole milliseconds, or as many as fit.
pub fn millis(duration: std::time::Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}
