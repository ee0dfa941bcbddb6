//! One row's view of its key in a table.

use std::time::Duration;

use millrace_runtime::keys::Key;
use millrace_runtime::time::{self, Timestamp};

use super::panes::Panes;
use crate::Stored;
use crate::error::EngineError;

/// What a [`Table`](super::Table) holds for the key of the row that is being handled.
///
/// A change applies to every window that holds the row's time. A key without a value, and a window
/// that has expired, read as the table's default. Without windows, all ways to read agree.
pub struct Entry<'a, V> {
    pub(super) panes: &'a mut Panes<V>,
    pub(super) key: Key<'a>,
    pub(super) time: Timestamp,
    /// Windows that end at or before this have expired.
    pub(super) expired: Timestamp,
    pub(super) missed_a_window: bool,
    /// From the disk. It fails the job once the row is handled, so that calls need no `?`.
    pub(super) failure: Option<EngineError>,
}

impl<V: Stored> Entry<'_, V> {
    /// Changes the value, which starts as the default.
    pub fn update(&mut self, mut change: impl FnMut(&mut V)) {
        self.change(|cell, default| change(cell.get_or_insert_with(|| default.clone())));
    }

    /// Replaces the value.
    pub fn set(&mut self, value: V) {
        self.change(|cell, _| *cell = Some(value.clone()));
    }

    /// Forgets the value, so that it is the default again.
    pub fn remove(&mut self) {
        self.change(|cell, _| *cell = None);
    }

    /// The value; with windows, [`Self::current`].
    pub fn value(&mut self) -> V {
        self.current()
    }

    /// The value in the newest window that holds the row's time. Of hopping windows, that is the
    /// one which began less than a slide ago.
    pub fn current(&mut self) -> V {
        self.delta(Duration::ZERO)
    }

    /// The value in the oldest window that holds the row's time. Of hopping windows, that is the
    /// one which covers the last full length, as in "clicks over the last minute".
    pub fn full(&mut self) -> V {
        self.read(self.panes.ends_around(self.time).next())
    }

    /// Like [`Self::full`], but at the time on the clock and not the row's.
    pub fn now(&mut self) -> V {
        self.read(self.panes.ends_around(time::now()).next())
    }

    /// Like [`Self::current`], but `ago` before the row's time.
    pub fn delta(&mut self, ago: Duration) -> V {
        self.read(self.panes.ends_around(self.time.saturating_sub(time::millis(ago))).last())
    }

    /// Reads [`Self::value`] in place, for a value that is costly to clone.
    pub fn inspect<R>(&mut self, look: impl FnOnce(&V) -> R) -> R {
        self.look_at(self.panes.ends_around(self.time).last(), look)
    }

    fn read(&mut self, end: Option<Timestamp>) -> V {
        self.look_at(end, V::clone)
    }

    fn look_at<R>(&mut self, end: Option<Timestamp>, look: impl FnOnce(&V) -> R) -> R {
        match end.filter(|&end| end > self.expired).map(|end| self.panes.get(end, self.key)) {
            Some(Ok(Some(value))) => return look(value),
            Some(Err(error)) => self.failure = Some(error),
            _ => {}
        }
        look(&self.panes.default)
    }

    fn change(&mut self, mut change: impl FnMut(&mut Option<V>, &V)) {
        for end in self.panes.ends_around(self.time) {
            if end <= self.expired {
                self.missed_a_window = true;
                continue;
            }
            match self.panes.get_mut(end, self.key) {
                Ok((cell, default)) => change(cell, default),
                Err(error) => self.failure = Some(error),
            }
        }
    }
}
