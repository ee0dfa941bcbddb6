//! The arithmetic of windows that are the same for every key.

use std::ops::{Range, RangeInclusive};

use super::MAX_TIME;
use crate::time::Timestamp;
use crate::{Error, Result};

/// The times from `start` up to, but not including, `end`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Window {
    /// The first millisecond.
    pub start: Timestamp,
    /// The first millisecond after the window.
    pub end: Timestamp,
}

/// Tumbling, hopping or cumulating windows. All lengths are in milliseconds, and all times must
/// have passed [`check_time`](super::check_time).
///
/// A window is known by its end, and ends are `step` apart. Time is also cut into slices, such
/// that every window is a run of whole slices.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Aligned {
    size: i64,
    step: i64,
    slice: i64,
    /// Some window starts here.
    origin: Timestamp,
    cumulates: bool,
}

pub(super) fn check_length(what: &str, length: i64) -> Result<()> {
    match length {
        1..MAX_TIME => Ok(()),
        ..=0 => Err(Error::Invalid(format!("{what} must be at least 1 ms, but is {length} ms"))),
        _ => Err(Error::Invalid(format!("{what} is too long at {length} ms"))),
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Aligned {
    /// One window that holds all time, and so closes when the input ends.
    pub const WHOLE_INPUT: Self = {
        let size = 2 * MAX_TIME;
        Self { size, step: size, slice: size, origin: -MAX_TIME, cumulates: false }
    };

    /// Windows of `size` without gaps or overlap, one of which starts at `offset`.
    pub fn tumbling(size: i64, offset: i64) -> Result<Self> {
        Self::hopping(size, size, offset)
    }

    /// Windows of `size` that start every `slide`, one of them at `offset`.
    pub fn hopping(size: i64, slide: i64, offset: i64) -> Result<Self> {
        check_length("a window's size", size)?;
        check_length("a window's slide", slide)?;
        let origin = offset.rem_euclid(slide);
        Ok(Self { size, step: slide, slice: gcd(size, slide), origin, cumulates: false })
    }

    /// Windows that share the start of a tumbling window of `size`, and grow by `step` to fill it.
    pub fn cumulating(size: i64, step: i64, offset: i64) -> Result<Self> {
        check_length("a window's size", size)?;
        check_length("a window's step", step)?;
        if size % step != 0 {
            return Err(Error::Invalid(format!(
                "a cumulating window's size ({size} ms) must be a multiple of its step ({step} ms)"
            )));
        }
        Ok(Self { size, step, slice: step, origin: offset.rem_euclid(size), cumulates: true })
    }

    /// The windows that hold `time`, earliest first.
    pub fn containing(&self, time: Timestamp) -> impl Iterator<Item = Window> + use<> {
        self.still_open(time, time - 1)
    }

    /// Those of the windows holding `time` that `watermark` has not closed.
    pub fn still_open(
        &self,
        time: Timestamp,
        watermark: Timestamp,
    ) -> impl Iterator<Item = Window> + use<> {
        let windows = *self;
        let first = self.first_ending_after(time.max(watermark.saturating_add(1)));
        let next = move |window: &Window| windows.first_ending_after(window.end);
        std::iter::successors(first, next).take_while(move |window| window.start <= time)
    }

    /// Whether `watermark` has closed any window that holds `time`.
    #[inline]
    pub fn is_late(&self, time: Timestamp, watermark: Timestamp) -> bool {
        time <= watermark
            && self.containing(time).next().is_some_and(|first| first.end - 1 <= watermark)
    }

    /// The first window whose end is later than `time`, unless it could hold no valid time.
    pub(super) fn first_ending_after(&self, time: Timestamp) -> Option<Window> {
        if time >= MAX_TIME - 1 + self.size {
            return None;
        }
        let end =
            time.checked_add(self.step - (time - self.origin - self.size).rem_euclid(self.step))?;
        let start = match self.cumulates {
            true => end - 1 - (end - 1 - self.origin).rem_euclid(self.size),
            false => end - self.size,
        };
        Some(Window { start, end })
    }

    /// How many windows can hold one time, rounded down.
    pub(super) fn overlap(&self) -> i64 {
        self.size / self.step
    }

    /// The numbers of a window's slices, counted from the origin.
    pub(super) fn slice_numbers(&self, window: Window) -> Range<i64> {
        (window.start - self.origin) / self.slice..(window.end - self.origin) / self.slice
    }

    /// Where the slices with these numbers end.
    pub(super) fn slice_ends(&self, numbers: &Range<i64>) -> RangeInclusive<Timestamp> {
        self.origin + (numbers.start + 1) * self.slice..=self.origin + numbers.end * self.slice
    }

    /// The slice that holds `time`.
    #[inline]
    pub(super) fn slice(&self, time: Timestamp) -> Window {
        let start = time - (time - self.origin).rem_euclid(self.slice);
        Window { start, end: start + self.slice }
    }
}

impl std::fmt::Display for Aligned {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { size, step, origin, cumulates, .. } = self;
        let kind = if *cumulates { "growing by" } else { "every" };
        write!(f, "windows of {size} ms {kind} {step} ms from {origin}")
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::time::END_OF_TIME;

    #[test]
    fn windows_match_a_plain_enumeration_on_both_sides_of_1970() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..2000 {
            let (size, step) = (random.random_range(1..12), random.random_range(1..12));
            let (offset, time) = (random.random_range(-20..20), random.random_range(-50..50));
            let holds = |window: &Window| (window.start..window.end).contains(&time);

            let hopping = Aligned::hopping(size, step, offset).unwrap();
            let all = (-99..99)
                .map(|n| offset + n * step)
                .map(|start| Window { start, end: start + size });
            assert!(hopping.containing(time).eq(all.filter(holds)));
            let slice = hopping.slice(time);
            assert!(holds(&slice));
            assert!(hopping.containing(time).all(|w| w.start <= slice.start && slice.end <= w.end));

            let cumulating = Aligned::cumulating(size * step, step, offset).unwrap();
            let starts = (-99..99).map(|n| offset + n * size * step);
            let all = starts
                .flat_map(|start| (1..=size).map(move |n| Window { start, end: start + n * step }));
            assert!(cumulating.containing(time).eq(all.filter(holds)));
        }
    }

    #[test]
    fn extreme_times_and_lengths_do_not_overflow() {
        let longest = Aligned::tumbling(MAX_TIME - 1, i64::MIN).unwrap();
        for windows in [Aligned::WHOLE_INPUT, longest, Aligned::tumbling(1, 0).unwrap()] {
            for time in [-MAX_TIME, 0, MAX_TIME - 1] {
                assert_eq!(windows.containing(time).count(), 1);
                assert_eq!(windows.still_open(time, END_OF_TIME).count(), 0);
            }
        }
        assert!(Aligned::tumbling(0, 0).is_err());
    }
}
