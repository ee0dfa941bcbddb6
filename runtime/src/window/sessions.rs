//! The state and the firing of windows that each key has for itself: sessions and staggers.

use std::sync::Arc;

use async_trait::async_trait;

use super::load::Load;
use super::session_column::{Session, SessionColumn};
use super::{Accumulators, Closed, Window, WindowFunction, WindowSpec, Windows, check_time};
use crate::batch::{BATCH_ROWS, Batch};
use crate::exchange::Keyed;
use crate::keys::Keys;
use crate::operator::{Context, LateRows, Operator, Output};
use crate::state::{Cache, Slot, Store, Table, Timers};
use crate::time::{NO_WATERMARK, Timestamp};
use crate::{Error, Result};

pub(super) struct SessionWindows<F: WindowFunction> {
    spec: Arc<WindowSpec<F>>,
    /// The gap, or a stagger's length.
    length: i64,
    grows: bool,
    sessions: Table<SessionColumn<F::Accumulators>>,
    /// Each key has one at or before the closing of its first session.
    timers: Timers,
    store: Store,
    /// In wall time.
    watermark: Timestamp,
    late_rows: LateRows,
}

/// Rows that are placed in sessions, and are added in one call.
#[derive(Default)]
struct Placed {
    accumulators: Vec<Slot>,
    rows: Vec<u32>,
}

impl Placed {
    fn add_to<A: Accumulators>(&mut self, pool: &mut A, rows: &A::Rows) -> Result<()> {
        let placed = std::mem::take(self);
        pool.add(&placed.accumulators, rows, &placed.rows)
    }
}

impl<F: WindowFunction> SessionWindows<F> {
    pub fn open(spec: Arc<WindowSpec<F>>, length: i64, context: &Context<'_>) -> Result<Self> {
        let column = SessionColumn::new(spec.function.accumulators());
        Ok(Self {
            length,
            grows: matches!(spec.windows, Windows::Session(_)),
            sessions: Table::open(context.store(), "sessions", column)?,
            store: context.store().clone(),
            timers: Timers::open(context.store(), "timers"),
            watermark: spec.calendar.wall_watermark(context.restored_watermark()),
            late_rows: context.late_rows(),
            spec,
        })
    }

    fn grace(&self) -> i64 {
        if self.grows { super::SESSION_GRACE } else { 0 }
    }

    /// Returns the rows that are late: those whose own window their watermark has closed.
    fn add_rows(&mut self, keys: &Keys, rows: &F::Rows) -> Result<Vec<u32>> {
        let (calendar, stamps) = (self.spec.calendar, self.spec.function.times(rows)?);
        let (mut placed, mut late, grace) = (Placed::default(), Vec::new(), self.grace());
        for (row, slot) in self.sessions.locate(keys.iter())?.into_iter().enumerate() {
            let start = check_time(calendar.wall_time(stamps.times[row]))?;
            let mut window = Window { start, end: start + self.length };
            let watermark = match stamps.carried(row) {
                NO_WATERMARK => self.watermark,
                carried => self.watermark.max(calendar.wall_watermark(carried)),
            };
            if window.end - 1 <= watermark {
                late.push(row as u32);
                continue;
            }
            let column = &mut self.sessions.values;
            let list = &column.lists[slot as usize];
            // What the row's watermark has closed stays closed, whether or not it has fired yet.
            let is_past = |s: &Session| {
                s.window.end - 1 + grace <= watermark
                    || s.window.end + i64::from(self.grows) <= start
            };
            let first = list.partition_point(is_past);
            let joined = match self.grows {
                true => list[first..].iter().take_while(|s| s.window.start <= window.end).count(),
                false => usize::from(list.get(first).is_some_and(|s| s.window.start <= start)),
            };
            if joined == 0 {
                let session = Session { window, slot: column.allocate() };
                column.lists[slot as usize].insert(first, session);
                if first == 0 {
                    self.timers.set(window.end - 1 + grace, keys.get(row));
                }
            } else if self.grows {
                let starts = list[first..first + joined].iter().map(|s| s.window.start);
                window.start = starts.fold(window.start, Timestamp::min);
                window.end = window.end.max(list[first + joined - 1].window.end);
                let list = &mut column.lists[slot as usize];
                list[first].window = window;
                if joined > 1 {
                    let absorbed: Vec<_> =
                        list.drain(first + 1..first + joined).map(|s| s.slot).collect();
                    let into = vec![list[first].slot; absorbed.len()];
                    placed.add_to(&mut column.pool, rows)?;
                    let absorbed = column.release(&absorbed);
                    column.pool.merge(&into, &absorbed, &Vec::from_iter(0..into.len() as Slot))?;
                }
            }
            placed.accumulators.push(column.lists[slot as usize][first].slot);
            placed.rows.push(row as u32);
        }
        placed.add_to(&mut self.sessions.values.pool, rows)?;
        self.late_rows.add(late.len() as u64);
        Ok(late)
    }

    /// Of all the sessions of `keys`, since a row can join any of them to any other.
    fn preview(&mut self, keys: &Keys, is_outdated: bool) -> Result<Option<Batch>> {
        if !self.spec.function.wants_previews() {
            return Ok(None);
        }
        let mut slots = self.sessions.locate(keys.iter())?;
        slots.sort_unstable();
        slots.dedup();
        let (keys, SessionColumn { lists, pool, .. }) = self.sessions.keys_and_values();
        let open = slots.iter().flat_map(|&slot| {
            lists[slot as usize].iter().map(move |it| (keys.get(slot as usize), it.window, it.slot))
        });
        self.spec.preview(open, pool, is_outdated)
    }

    /// Removes the closed sessions of `due` keys.
    fn close(&mut self, due: &Keys) -> Result<Closed<F::Accumulators>> {
        let (mut keys, mut windows, mut slots) = (Keys::default(), Vec::new(), Vec::new());
        let grace = self.grace();
        for (key, slot) in due.iter().zip(self.sessions.locate(due.iter())?) {
            let list = &mut self.sessions.values.lists[slot as usize];
            let closed = list.partition_point(|s| s.window.end - 1 + grace <= self.watermark);
            for session in list.drain(..closed) {
                keys.push(key);
                windows.push(session.window);
                slots.push(session.slot);
            }
            if let Some(next) = list.first() {
                self.timers.set(next.window.end - 1 + grace, key);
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
        let before = self.preview(&keys, true)?;
        let late = self.add_rows(&keys, &rows)?;
        for preview in before.into_iter().chain(self.preview(&keys, false)?) {
            out.emit(preview).await?;
        }
        self.spec.emit_late(&rows, &late, out).await
    }

    async fn advance(&mut self, watermark: Timestamp, out: &mut Output) -> Result<()> {
        self.watermark = self.watermark.max(self.spec.calendar.wall_watermark(watermark));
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

    fn output_watermark(&self, input: Timestamp) -> Timestamp {
        input.saturating_sub(self.grace())
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![&mut self.sessions, &mut self.timers]
    }
}
