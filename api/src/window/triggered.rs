//! Windows that fire when a trigger says so, and may outlive their end: a process function.

use std::sync::Arc;
use std::time::Duration;

use millrace_runtime::time;
use millrace_runtime::window::{Windows as Cut, check_time};

use super::fold::{Aggregating, Collecting, Fold, Reducing};
use super::panes::{Arrival, Pane, Rules};
use super::{Firing, Trigger, Windowed, WindowedStream};
use crate::{Aggregate, Context, Data, Stored, Stream, Timer};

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
        // Rows wait here, in order of their watermarks, until time has reached those. Only then is it
        // known, whatever the pace of other splits, which sessions were closed for them.
        let parked =
            matches!(cut, Cut::Session(_)).then(|| process.value::<Vec<(Arrival, T)>>("parked"));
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
                if let (Some(parked), Timer::EventTime(now)) = (parked, timer)
                    && let Some(mut rows) = parked.take(context)?
                {
                    let due = rows.partition_point(|(arrival, _)| arrival.watermark <= now);
                    for (arrival, row) in rows.drain(..due) {
                        timer_rules.on_row(context, &mut panes, (arrival, now), &row)?;
                    }
                    if !rows.is_empty() {
                        parked.set(context, rows)?;
                    }
                }
                store(context, panes)
            })
            .on_row(move |context, row| {
                let (time, watermark) = (check_time(context.time())?, context.row_watermark());
                let (arrival, now) = (Arrival { time, watermark }, context.watermark());
                if let (Some(parked), Cut::Session(gap)) = (parked, cut)
                    && watermark > now
                    && !rules.has_expired(time + gap, watermark)
                {
                    context.set_timer(Timer::EventTime(watermark))?;
                    return parked.update(context, |rows| {
                        let rows = rows.get_or_insert_default();
                        let place = rows.partition_point(|(it, _)| it.watermark <= watermark);
                        rows.insert(place, (arrival, row));
                    });
                }
                let mut panes = state.take(context)?.unwrap_or_default();
                if !rules.on_row(context, &mut panes, (arrival, now), &row)? {
                    context.count_late_row(&row);
                    late_rows.map_or(Ok(()), |side| context.emit_to(side, row))?;
                }
                store(context, panes)
            })
    }
}
