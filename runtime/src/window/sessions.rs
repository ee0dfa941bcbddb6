//! The state and the firing of windows that each key has for itself: sessions and staggers.

use std::mem::take;
use std::sync::Arc;

use async_trait::async_trait;

use super::load::Load;
use super::session_column::{Rule, SessionColumn};
use super::{Accumulators, Closed, Window, WindowFunction, WindowSpec, Windows, check_time};
use crate::batch::{BATCH_ROWS, Batch};
use crate::exchange::Keyed;
use crate::keys::Keys;
use crate::operator::{Context, LateRows, Operator, Output};
use crate::state::{Cache, Entries, Scopes, Store, Table, Timers, Values};
use crate::time::{NO_WATERMARK, Timestamp};
use crate::{Error, Result};

pub(super) struct SessionWindows<F: WindowFunction> {
    spec: Arc<WindowSpec<F>>,
    rule: Rule,
    sessions: Table<SessionColumn<F::Accumulators>>,
    /// By the watermark that they carry: rows that wait for the operator to reach it. Only then is
    /// it known, whatever the pace of other splits, which sessions were closed for them.
    parked: Scopes<SessionColumn<F::Accumulators>>,
    /// Each key has one at or before the closing of its first session.
    timers: Timers,
    store: Store,
    /// In wall time.
    watermark: Timestamp,
    late_rows: LateRows,
}

impl<F: WindowFunction> SessionWindows<F> {
    pub fn open(spec: Arc<WindowSpec<F>>, length: i64, context: &Context<'_>) -> Result<Self> {
        let column = SessionColumn::new(spec.function.accumulators());
        Ok(Self {
            rule: Rule { length, grows: matches!(spec.windows, Windows::Session(_)) },
            parked: Scopes::open(context.store(), "parked", column.empty())?,
            sessions: Table::open(context.store(), "sessions", column)?,
            store: context.store().clone(),
            timers: Timers::open(context.store(), "timers"),
            watermark: spec.calendar.wall_watermark(context.restored_watermark()),
            late_rows: context.late_rows(),
            spec,
        })
    }

    /// Returns the rows that are late: those whose own window their watermark has closed.
    fn add_rows(&mut self, keys: &Keys, rows: &F::Rows) -> Result<Vec<u32>> {
        let (calendar, stamps, rule) =
            (self.spec.calendar, self.spec.function.times(rows)?, self.rule);
        let (mut accumulators, mut picks, mut late) = (Vec::new(), Vec::new(), Vec::new());
        for (row, slot) in self.sessions.locate(keys.iter())?.into_iter().enumerate() {
            let start = check_time(calendar.wall_time(stamps.times[row]))?;
            let window = Window { start, end: start + rule.length };
            let watermark = match stamps.carried(row) {
                NO_WATERMARK => self.watermark,
                carried => self.watermark.max(calendar.wall_watermark(carried)),
            };
            if window.end - 1 <= watermark {
                late.push(row as u32);
            } else if watermark > self.watermark && rule.grows {
                let table = self.parked.table(watermark);
                let slot = table.locate_one(keys.get(row))?;
                let (accumulator, _) =
                    table.values.place(slot, window, rule, watermark, |_| Ok(()))?;
                table.values.pool.add(&[accumulator], rows, &[row as u32])?;
            } else {
                // Rows are added in one call, or else before their sessions are merged.
                let add = |pool: &mut F::Accumulators| {
                    pool.add(&take(&mut accumulators), rows, &take(&mut picks))
                };
                let (accumulator, is_first) =
                    self.sessions.values.place(slot, window, rule, watermark, add)?;
                if is_first {
                    self.timers.set(rule.closing(window), keys.get(row));
                }
                accumulators.push(accumulator);
                picks.push(row as u32);
            }
        }
        self.sessions.values.pool.add(&accumulators, rows, &picks)?;
        self.late_rows
            .add(late.len() as u64, || self.spec.function.show_row(rows, late[0] as usize));
        Ok(late)
    }

    /// Adds the rows that were waiting for the current watermark.
    async fn unpark(&mut self, out: &mut Output) -> Result<()> {
        let (rule, watermark, mut pieces) = (self.rule, self.watermark, Vec::new());
        let mut scan = self.parked.table(watermark).scan()?;
        while let Some(Entries { keys, values, slots }) = scan.next_piece(BATCH_ROWS)? {
            let keys = keys.select(slots);
            pieces.extend(Self::preview(&self.spec, &mut self.sessions, &keys, true)?);
            for ((key, into), &from) in
                keys.iter().zip(self.sessions.locate(keys.iter())?).zip(slots)
            {
                for parked in &values.lists[from as usize] {
                    let column = &mut self.sessions.values;
                    let (accumulator, is_first) =
                        column.place(into, parked.window, rule, watermark, |_| Ok(()))?;
                    column.pool.merge(&[accumulator], &values.pool, &[parked.slot])?;
                    if is_first {
                        self.timers.set(rule.closing(parked.window), key);
                    }
                }
            }
            pieces.extend(Self::preview(&self.spec, &mut self.sessions, &keys, false)?);
            for preview in pieces.drain(..) {
                out.emit(preview).await?;
            }
        }
        drop(scan);
        self.parked.drop_through(watermark)
    }

    async fn fire_through(&mut self, watermark: Timestamp, out: &mut Output) -> Result<()> {
        self.watermark = self.watermark.max(watermark);
        loop {
            let (_, due) = self.timers.take_due(self.watermark, BATCH_ROWS)?;
            if due.is_empty() {
                return Ok(());
            }
            let closed = self.close(&due)?;
            if !closed.windows.is_empty() {
                out.emit(self.spec.function.results(closed)?).await?;
            }
            // One watermark can close more sessions than fit in memory.
            self.store.clone().make_room(&mut self.state())?;
        }
    }

    /// Of all the sessions of `keys`, since a row can join any of them to any other.
    fn preview(
        spec: &WindowSpec<F>,
        sessions: &mut Table<SessionColumn<F::Accumulators>>,
        keys: &Keys,
        is_outdated: bool,
    ) -> Result<Option<Batch>> {
        if !spec.function.wants_previews() {
            return Ok(None);
        }
        let mut slots = sessions.locate(keys.iter())?;
        slots.sort_unstable();
        slots.dedup();
        let (keys, SessionColumn { lists, pool, .. }) = sessions.keys_and_values();
        let open = slots.iter().flat_map(|&slot| {
            lists[slot as usize].iter().map(move |it| (keys.get(slot as usize), it.window, it.slot))
        });
        spec.preview(open, pool, is_outdated)
    }

    /// Removes the closed sessions of `due` keys.
    fn close(&mut self, due: &Keys) -> Result<Closed<F::Accumulators>> {
        let (mut keys, mut windows, mut slots) = (Keys::default(), Vec::new(), Vec::new());
        let rule = self.rule;
        for (key, slot) in due.iter().zip(self.sessions.locate(due.iter())?) {
            let list = &mut self.sessions.values.lists[slot as usize];
            let closed = list.partition_point(|s| rule.closing(s.window) <= self.watermark);
            for session in list.drain(..closed) {
                keys.push(key);
                windows.push(session.window);
                slots.push(session.slot);
            }
            if let Some(next) = list.first() {
                self.timers.set(rule.closing(next.window), key);
            }
        }
        let times =
            windows.iter().map(|window| self.spec.calendar.closing_instant(window.end)).collect();
        Ok(Closed { keys, windows, times, accumulators: self.sessions.values.release(&slots) })
    }
}

#[async_trait(?Send)]
impl<F: WindowFunction> Operator for SessionWindows<F> {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let Keyed { keys, rows: Load::Rows(rows) } = batch.downcast::<Keyed<Load<F>>>()? else {
            return Err(Error::Internal("sessions got combined rows".into()));
        };
        let before = Self::preview(&self.spec, &mut self.sessions, &keys, true)?;
        let late = self.add_rows(&keys, &rows)?;
        for preview in
            before.into_iter().chain(Self::preview(&self.spec, &mut self.sessions, &keys, false)?)
        {
            out.emit(preview).await?;
        }
        self.spec.emit_late(&rows, &late, out).await
    }

    async fn advance(&mut self, watermark: Timestamp, out: &mut Output) -> Result<()> {
        let watermark = self.spec.calendar.wall_watermark(watermark);
        while let Some(awaited) = self.parked.first().filter(|&awaited| awaited <= watermark) {
            self.fire_through(awaited, out).await?;
            self.unpark(out).await?;
        }
        self.fire_through(watermark, out).await
    }

    fn output_watermark(&self, input: Timestamp) -> Timestamp {
        input.saturating_sub(self.rule.grace())
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![&mut self.sessions, &mut self.parked, &mut self.timers]
    }
}
