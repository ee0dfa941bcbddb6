//! Windows that fire when a trigger says so, and may outlive their end: a process function.

use std::sync::Arc;
use std::time::Duration;

use millrace_runtime::time::{self, Calendar, Timestamp};
use millrace_runtime::window::{SESSION_GRACE, Windows as Cut, check_time};
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::fold::{Aggregating, Collecting, Fold, Reducing};
use super::function::instants;
use super::trigger::Timers;
use super::{Firing, Trigger, TriggerContext, Verdict, Windowed, WindowedStream};
use crate::{Aggregate, Context, Data, Result, Stored, Stream, Timer};

/// Windows with a [`Trigger`] or with allowed lateness, each of which may give several results.
/// Rows are not combined ahead of the shuffle, and overlapping windows share nothing.
#[must_use = "windows do nothing until they are aggregated or reduced"]
#[derive(Clone)]
pub struct TriggeredWindows<K, T, G = Firing> {
    windows: WindowedStream<K, T>,
    trigger: G,
    lateness: i64,
}

impl<K: Stored, T: Stored> WindowedStream<K, T> {
    /// Lets `trigger` decide when each window fires.
    pub fn trigger<G: Trigger<T>>(self, trigger: G) -> TriggeredWindows<K, T, G> {
        TriggeredWindows { windows: Self { fires_early: true, ..self }, trigger, lateness: 0 }
    }

    /// Keeps each window for `lateness` after it has closed, and fires it again for rows that come
    /// in that time. Its last result is the whole one.
    pub fn allowed_lateness(self, lateness: Duration) -> TriggeredWindows<K, T> {
        TriggeredWindows {
            windows: self,
            trigger: Firing::default(),
            lateness: time::millis(lateness),
        }
    }
}

impl<K: Stored, T: Stored, G: Trigger<T>> TriggeredWindows<K, T, G> {
    /// Keeps each window for `lateness` after it has closed.
    pub fn allowed_lateness(self, lateness: Duration) -> Self {
        Self { lateness: time::millis(lateness), ..self }
    }

    /// As [`WindowedStream::aggregate`].
    pub fn aggregate<A: Aggregate<T>>(
        self,
        name: &str,
        aggregate: A,
    ) -> Stream<Windowed<K, A::Output>> {
        self.fold(name, Aggregating(aggregate))
    }

    /// As [`WindowedStream::reduce`].
    pub fn reduce(
        self,
        name: &str,
        reduce: impl Fn(T, T) -> T + Send + Sync + 'static,
    ) -> Stream<Windowed<K, T>> {
        self.fold(name, Reducing(reduce))
    }

    /// As [`WindowedStream::apply`].
    pub fn apply<I: IntoIterator<Item: Data>>(
        self,
        name: &str,
        apply: impl Fn(Windowed<K, Vec<T>>) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        self.fold(name, Collecting).keeping_sides(|windows| windows.flat_map(apply))
    }

    fn fold<F: Fold<T>>(self, name: &str, fold: F) -> Stream<Windowed<K, F::Output>> {
        let Self { mut windows, trigger, lateness } = self;
        let Some((cut, calendar)) = windows.prepare(name) else {
            return windows.keyed.stream.then(windows.keyed.stream.outlet);
        };
        let mut process = windows.keyed.process(name).with_event_timers();
        let layout =
            format!("{} in {cut} in {} kept for {lateness} ms", fold.kind(), calendar.name());
        let state = process.value::<Vec<Pane<F::Accumulator, G::State>>>(&*layout);
        let late_rows = windows.late_rows.map(|side| process.side_output(&side));
        let rules = Arc::new(Rules { cut, calendar, lateness, trigger, fold });
        let timer_rules = rules.clone();
        let store = move |context: &mut Context<'_, K, _>, panes: Vec<_>| {
            if panes.is_empty() { Ok(()) } else { state.set(context, panes) }
        };
        process
            .holding_time_back(rules.grace())
            .on_timer(move |context, timer| {
                let mut panes = state.take(context)?.unwrap_or_default();
                timer_rules.on_timer(context, &mut panes, timer)?;
                store(context, panes)
            })
            .on_row(move |context, row| {
                let mut panes = state.take(context)?.unwrap_or_default();
                if !rules.on_row(context, &mut panes, &row)? {
                    context.count_late_row(&row);
                    late_rows.map_or(Ok(()), |side| context.emit_to(side, row))?;
                }
                store(context, panes)
            })
    }
}

/// One window of one key. A key's panes are in the order of their ends.
#[derive(Clone, Serialize, Deserialize)]
struct Pane<A, S> {
    start: Timestamp,
    end: Timestamp,
    accumulator: Option<A>,
    trigger: S,
    timers: Timers,
}

struct Rules<F, G> {
    cut: Cut,
    calendar: Calendar,
    lateness: i64,
    trigger: G,
    fold: F,
}

type PaneOf<T, F, G> = Pane<<F as Fold<T>>::Accumulator, <G as Trigger<T>>::State>;
type Out<'a, 'b, K, T, F> = &'a mut Context<'b, K, Windowed<K, <F as Fold<T>>::Output>>;

impl<F, G> Rules<F, G> {
    fn grace(&self) -> i64 {
        if matches!(self.cut, Cut::Aligned(_)) { 0 } else { SESSION_GRACE }
    }

    /// The watermark at which the window ending at `end` is dropped.
    fn expiry(&self, end: Timestamp) -> Timestamp {
        (end - 1 + self.grace()).saturating_add(self.lateness)
    }

    /// Says whether the row got into all its windows.
    fn on_row<K: Stored, T>(
        &self,
        context: Out<'_, '_, K, T, F>,
        panes: &mut Vec<PaneOf<T, F, G>>,
        row: &T,
    ) -> Result<bool>
    where
        F: Fold<T>,
        G: Trigger<T>,
    {
        let (time, watermark) = (check_time(context.time())?, context.row_watermark());
        let windows: SmallVec<[_; 4]> = match self.cut {
            Cut::Aligned(windows) => {
                let windows = windows.containing(check_time(self.calendar.wall_time(time))?);
                windows.map(|window| instants(self.calendar, window)).collect()
            }
            Cut::Session(gap) | Cut::Stagger(gap) => smallvec![(time, time.saturating_add(gap))],
        };
        let mut is_on_time = true;
        for (start, end) in windows {
            if self.expiry(end) - self.grace() <= watermark {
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
            self.consult(context, &mut pane, |state, window| {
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

    fn on_timer<K: Stored, T>(
        &self,
        context: Out<'_, '_, K, T, F>,
        panes: &mut Vec<PaneOf<T, F, G>>,
        timer: Timer,
    ) -> Result<()>
    where
        F: Fold<T>,
        G: Trigger<T>,
    {
        for pane in panes.iter_mut() {
            if pane.timers.contains(&timer) {
                pane.timers.retain(|set| *set != timer);
                self.consult(context, pane, |state, window| {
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
            watermark: context.watermark(),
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
