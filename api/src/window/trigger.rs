//! Deciding when a window fires.

use std::ops::Range;
use std::time::Duration;

use millrace_runtime::time::{self, Timestamp};
use smallvec::SmallVec;

use crate::{Stored, Timer};

/// Those that one window has set.
pub(super) type Timers = SmallVec<[Timer; 1]>;

/// What to do with a window.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Nothing.
    Continue,
    /// Emit its result so far, if it has rows.
    Fire,
    /// Drop its rows.
    Purge,
    /// Emit its result so far, then drop its rows.
    FireAndPurge,
}

/// The window that a [`Trigger`] is asked about.
pub struct TriggerContext<'a> {
    /// Its times.
    pub window: Range<Timestamp>,
    /// The watermark at which it is complete.
    pub closes_at: Timestamp,
    /// How far event time has got.
    pub watermark: Timestamp,
    /// The wall clock.
    pub now: Timestamp,
    pub(super) timers: &'a mut Timers,
}

impl TriggerContext<'_> {
    /// Asks for [`Trigger::on_timer`], unless the window is gone by then.
    pub fn set_timer(&mut self, timer: Timer) {
        if !self.timers.contains(&timer) {
            self.timers.push(timer);
        }
    }
}

/// Decides when the windows of rows of type `T` fire. Rows that it never fires are not emitted.
pub trait Trigger<T>: Send + Sync + 'static {
    /// What it keeps for each key and window.
    type State: Stored + Default;

    /// A row has been added to the window.
    fn on_row(&self, state: &mut Self::State, row: &T, context: &mut TriggerContext<'_>)
    -> Verdict;

    /// A timer that was set for the window is due.
    fn on_timer(
        &self,
        state: &mut Self::State,
        timer: Timer,
        context: &mut TriggerContext<'_>,
    ) -> Verdict;

    /// Two sessions have become one, which keeps the timers of both.
    fn merge(&self, state: &mut Self::State, other: Self::State);
}

/// The usual trigger. It fires when a window closes, at once for each row that comes after that,
/// and earlier if asked, but never twice without a new row.
#[derive(Debug, Clone, Copy, Default)]
pub struct Firing {
    rows: Option<u64>,
    delay: Option<i64>,
    purges: bool,
}

impl Firing {
    /// Also fires after every `rows` rows.
    pub fn every_rows(rows: u64) -> Self {
        Self { rows: Some(rows), ..Self::default() }
    }

    /// Also fires when a row has waited for `delay` by the wall clock.
    pub fn within(delay: Duration) -> Self {
        Self { delay: Some(time::millis(delay)), ..Self::default() }
    }

    /// Each result covers only the rows since the one before.
    pub fn purging(self) -> Self {
        Self { purges: true, ..self }
    }

    fn fire_if(&self, is_due: bool, waiting_rows: &mut u64) -> Verdict {
        match is_due && std::mem::take(waiting_rows) > 0 {
            true if self.purges => Verdict::FireAndPurge,
            true => Verdict::Fire,
            false => Verdict::Continue,
        }
    }
}

impl<T> Trigger<T> for Firing {
    /// The rows since the last firing.
    type State = u64;

    fn on_row(&self, waiting: &mut u64, _: &T, context: &mut TriggerContext<'_>) -> Verdict {
        *waiting += 1;
        let is_closed = context.closes_at <= context.watermark;
        // One timer is enough: that for a session's earlier end sets the next.
        if !is_closed && !context.timers.iter().any(|timer| matches!(timer, Timer::EventTime(_))) {
            context.set_timer(Timer::EventTime(context.closes_at));
        }
        if let Some(delay) = self.delay.filter(|_| *waiting == 1) {
            context.set_timer(Timer::ProcessingTime(context.now.saturating_add(delay)));
        }
        self.fire_if(is_closed || self.rows.is_some_and(|rows| *waiting >= rows), waiting)
    }

    fn on_timer(
        &self,
        waiting: &mut u64,
        timer: Timer,
        context: &mut TriggerContext<'_>,
    ) -> Verdict {
        let is_stale = matches!(timer, Timer::EventTime(time) if time < context.closes_at);
        if is_stale {
            context.set_timer(Timer::EventTime(context.closes_at));
        }
        self.fire_if(!is_stale, waiting)
    }

    fn merge(&self, waiting: &mut u64, other: u64) {
        *waiting += other;
    }
}
