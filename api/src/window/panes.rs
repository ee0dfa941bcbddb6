//! One key's triggered windows: how rows and timers open, merge, fire and drop them.

use millrace_runtime::time::{Calendar, Timestamp};
use millrace_runtime::window::{SESSION_GRACE, Windows as Cut, check_time};
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::fold::Fold;
use super::function::instants;
use super::trigger::Timers;
use super::{Trigger, TriggerContext, Verdict, Windowed};
use crate::{Context, Result, Stored, Timer};

/// A row's time, and the watermark that it is judged against.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Arrival {
    pub time: Timestamp,
    pub watermark: Timestamp,
}

/// One window of one key. A key's panes are in the order of their ends.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pane<A, S> {
    start: Timestamp,
    end: Timestamp,
    accumulator: Option<A>,
    trigger: S,
    timers: Timers,
}

pub(super) struct Rules<F, G> {
    pub cut: Cut,
    pub calendar: Calendar,
    pub lateness: i64,
    pub trigger: G,
    pub fold: F,
}

type PaneOf<T, F, G> = Pane<<F as Fold<T>>::Accumulator, <G as Trigger<T>>::State>;
type Out<'a, 'b, K, T, F> = &'a mut Context<'b, K, Windowed<K, <F as Fold<T>>::Output>>;

impl<F, G> Rules<F, G> {
    pub fn grace(&self) -> i64 {
        if matches!(self.cut, Cut::Aligned(_)) { 0 } else { SESSION_GRACE }
    }

    /// The watermark at which the window ending at `end` is dropped.
    fn expiry(&self, end: Timestamp) -> Timestamp {
        (end - 1 + self.grace()).saturating_add(self.lateness)
    }

    /// Whether it is too late for a row to open the window that ends at `end`.
    pub fn has_expired(&self, end: Timestamp, watermark: Timestamp) -> bool {
        self.expiry(end) - self.grace() <= watermark
    }

    /// Says whether the row got into all its windows. Event time stands at `now`.
    pub fn on_row<K: Stored, T>(
        &self,
        context: Out<'_, '_, K, T, F>,
        panes: &mut Vec<PaneOf<T, F, G>>,
        (Arrival { time, watermark }, now): (Arrival, Timestamp),
        row: &T,
    ) -> Result<bool>
    where
        F: Fold<T>,
        G: Trigger<T>,
    {
        let windows: SmallVec<[_; 4]> = match self.cut {
            Cut::Aligned(windows) => {
                let windows = windows.containing(check_time(self.calendar.wall_time(time))?);
                windows.map(|window| instants(self.calendar, window)).collect()
            }
            Cut::Session(gap) | Cut::Stagger(gap) => smallvec![(time, time.saturating_add(gap))],
        };
        let mut is_on_time = true;
        for (start, end) in windows {
            if self.has_expired(end, watermark) {
                is_on_time = false;
                continue;
            }
            let mut pane = Pane {
                start,
                end,
                accumulator: None,
                trigger: Default::default(),
                timers: Timers::new(),
            };
            let is_part = |other: &mut PaneOf<T, F, G>| match self.cut {
                // When clocks go forward, two windows can end at one instant.
                Cut::Aligned(_) => (other.start, other.end) == (start, end),
                _ => other.start <= end && start <= other.end && self.expiry(other.end) > watermark,
            };
            let from = panes.partition_point(|other| other.end < start);
            let mut timed_end = None;
            for part in panes.extract_if(from.., is_part).collect::<SmallVec<[_; 1]>>() {
                timed_end = Some(part.end);
                self.absorb(&mut pane, part)?;
            }
            self.fold.add(&mut pane.accumulator, row)?;
            if timed_end != Some(pane.end) {
                context.set_timer(Timer::EventTime(self.expiry(pane.end)))?;
            }
            self.consult(context, &mut pane, now, |state, window| {
                self.trigger.on_row(state, row, window)
            })?;
            panes.insert(panes.partition_point(|other| other.end < pane.end), pane);
        }
        Ok(is_on_time)
    }

    fn absorb<T>(&self, pane: &mut PaneOf<T, F, G>, part: PaneOf<T, F, G>) -> Result<()>
    where
        F: Fold<T>,
        G: Trigger<T>,
    {
        (pane.start, pane.end) = (pane.start.min(part.start), pane.end.max(part.end));
        pane.timers.extend(part.timers);
        match (&mut pane.accumulator, part.accumulator) {
            (Some(own), Some(other)) => self.fold.merge(own, &other)?,
            (own, other) => *own = own.take().or(other),
        }
        match self.cut {
            Cut::Aligned(_) => pane.trigger = part.trigger,
            _ => self.trigger.merge(&mut pane.trigger, part.trigger),
        }
        Ok(())
    }

    pub fn on_timer<K: Stored, T>(
        &self,
        context: Out<'_, '_, K, T, F>,
        panes: &mut Vec<PaneOf<T, F, G>>,
        timer: Timer,
    ) -> Result<()>
    where
        F: Fold<T>,
        G: Trigger<T>,
    {
        let watermark = context.watermark();
        for pane in panes.iter_mut() {
            if pane.timers.contains(&timer) {
                pane.timers.retain(|set| *set != timer);
                self.consult(context, pane, watermark, |state, window| {
                    self.trigger.on_timer(state, timer, window)
                })?;
            }
        }
        if let Timer::EventTime(time) = timer {
            panes.retain(|pane| self.expiry(pane.end) > time);
        }
        Ok(())
    }

    /// Asks the trigger, sets the timers that it wants, and carries out its verdict.
    fn consult<K: Stored, T>(
        &self,
        context: Out<'_, '_, K, T, F>,
        pane: &mut PaneOf<T, F, G>,
        watermark: Timestamp,
        ask: impl FnOnce(&mut G::State, &mut TriggerContext<'_>) -> Verdict,
    ) -> Result<()>
    where
        F: Fold<T>,
        G: Trigger<T>,
    {
        let (start, end, known_timers) = (pane.start, pane.end, pane.timers.len());
        let mut window = TriggerContext {
            window: start..end,
            closes_at: end - 1 + self.grace(),
            watermark,
            now: context.now(),
            timers: &mut pane.timers,
        };
        let verdict = ask(&mut pane.trigger, &mut window);
        pane.timers[known_timers..].iter().try_for_each(|&timer| context.set_timer(timer))?;
        let fired = match verdict {
            Verdict::Continue => None,
            Verdict::Fire => pane.accumulator.clone(),
            Verdict::FireAndPurge => pane.accumulator.take(),
            Verdict::Purge => pane.accumulator.take().and(None),
        };
        if let Some(accumulator) = fired {
            let result =
                Windowed { key: context.key()?, start, end, value: self.fold.result(accumulator)? };
            context.emit_at(result, end - 1);
        }
        Ok(())
    }
}
