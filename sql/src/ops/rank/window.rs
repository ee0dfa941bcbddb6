//! The top-N of each window, emitted when it closes.

use std::sync::Arc;

use millrace_runtime::batch::{BATCH_ROWS, Batch, Rows};
use millrace_runtime::exchange::Keyed;
use millrace_runtime::operator::{Context, Operator, Output};
use millrace_runtime::state::{Cache, Lists, Scopes};
use millrace_runtime::time::{Calendar, Timestamp};
use millrace_runtime::{Result, async_trait};

use super::candidates::Candidates;
use super::cut::{Cut, Members};
use super::groups::Groups;
use super::lines::Lines;
use crate::batch::Changes;
use crate::ops::lateness::{Lateness, last_closed_end};

pub(super) struct WindowTop {
    cut: Arc<Cut>,
    /// The column of the window's end, and its zone.
    window: (usize, Calendar),
    lateness: Lateness,
    windows: Scopes<Lists>,
    lines: Lines,
}

impl WindowTop {
    pub fn open(cut: Arc<Cut>, window: (usize, Calendar), context: &Context<'_>) -> Result<Self> {
        let windows = Scopes::open(context.store(), "windows", Lists::default())?;
        let lines = Lines::new(&cut.spec.schema, cut.spec.numbered);
        Ok(Self { cut, window, lateness: Lateness::new(context), windows, lines })
    }

    fn add(&mut self, end: Timestamp, input: Keyed<Changes>) -> Result<()> {
        let Keyed { keys, rows } = Candidates::shortlist(&self.cut, input)?;
        let mut groups = Groups::new(rows.row_count(), keys.iter(), rows.iter());
        let table = self.windows.table(end);
        for (index, slot) in table.locate(groups.keys.iter())?.into_iter().enumerate() {
            if let Some(new) = self.cut.add(table.values.get(slot), groups.items(index), None)? {
                table.values.edit(slot, |old| *old = new);
            }
        }
        Ok(())
    }

    async fn close(&mut self, end: Timestamp, out: &mut Output) -> Result<()> {
        let mut scan = self.windows.table(end).scan()?;
        while let Some(piece) = scan.next_piece(BATCH_ROWS)? {
            let mut members = Members::new();
            for &slot in piece.slots {
                self.cut.read(piece.values.get(slot), &mut members)?;
                for member in members.iter().filter(|member| self.cut.shows(member.before)) {
                    self.lines.push(member.entry.row, member.before, false);
                }
                if self.lines.is_full() {
                    self.lines.emit(out).await?;
                }
            }
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Operator for WindowTop {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let input: Keyed<Changes> = batch.downcast()?;
        for (end, rows) in self.lateness.admit_to_windows(0, &input.rows, self.window, out).await? {
            if rows.len() == input.rows.len() {
                return self.add(end, input);
            }
            self.add(end, Keyed { keys: input.keys.select(&rows), rows: input.rows.take(&rows)? })?;
        }
        Ok(())
    }

    async fn advance(&mut self, watermark: Timestamp, out: &mut Output) -> Result<()> {
        self.lateness.advance(watermark);
        let closed = last_closed_end(self.window.1, watermark);
        while let Some(end) = self.windows.first().filter(|&end| end <= closed) {
            self.close(end, out).await?;
            self.windows.drop_through(end)?;
        }
        self.lines.emit(out).await
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![&mut self.windows]
    }
}
