//! Dates and times as a wall clock shows them.

mod moment;
mod pattern;
mod reading;
mod unit;

pub(super) use moment::{Local, Moment, MomentBuilder, SECONDS_PER_DAY, zone_of};
pub(super) use pattern::{Pattern, push_digits};
pub(super) use reading::{read_offset, read_time, read_timestamp};
pub(super) use unit::Unit;
