//! The state of tumbling, hopping and cumulating windows.

use std::sync::Arc;

use async_trait::async_trait;

use super::firing::Firing;
use super::load::Load;
use super::{
    Accumulators, Aligned, Partials, RowsByTime, Window, WindowFunction, WindowSpec, check_time,
};
use crate::Result;
use crate::batch::Batch;
use crate::exchange::Keyed;
use crate::keys::Keys;
use crate::operator::{Context, LateRows, Operator, Output};
use crate::state::{Cache, Scopes, Slot, Table};
use crate::time::{NO_WATERMARK, Timestamp};

pub(super) struct AlignedWindows<F: WindowFunction> {
    spec: Arc<WindowSpec<F>>,
    windows: Aligned,
    /// By the slice's end: rows that count in every window that holds them.
    slices: Scopes<F::Accumulators>,
    /// By the window's end: rows that count in some windows only, or that cannot be combined.
    singles: Scopes<F::Accumulators>,
    firing: Firing<F>,
    /// In wall time. Every window that it closes has fired.
    watermark: Timestamp,
    late_rows: LateRows,
}

impl<F: WindowFunction> AlignedWindows<F> {
    pub fn open(spec: Arc<WindowSpec<F>>, windows: Aligned, context: &Context<'_>) -> Result<Self> {
        Ok(Self {
            slices: Scopes::open(context.store(), "slices", spec.function.accumulators())?,
            firing: Firing::new(spec.clone(), windows, context.buffer_budget),
            singles: Scopes::open(context.store(), "singles", spec.function.accumulators())?,
            watermark: spec.calendar.wall_watermark(context.restored_watermark()),
            late_rows: context.late_rows(),
            spec,
            windows,
        })
    }

    /// Returns the rows that missed a window.
    fn add_rows(
        &mut self,
        keys: &Keys,
        rows: &F::Rows,
        previews: &mut Vec<Batch>,
    ) -> Result<Vec<u32>> {
        let WindowSpec { function, calendar, .. } = &*self.spec;
        let (stamps, shares_slices) = (function.times(rows)?, function.can_combine());
        let (mut by_slice, mut by_window, mut late) =
            (RowsByTime::default(), RowsByTime::default(), Vec::new());
        for (row, &time) in stamps.times.iter().enumerate() {
            let time = check_time(calendar.wall_time(time))?;
            let watermark = match stamps.carried(row) {
                NO_WATERMARK => self.watermark,
                carried => self.watermark.max(calendar.wall_watermark(carried)),
            };
            let is_late = self.windows.is_late(time, watermark);
            if is_late {
                late.push(row as u32);
            }
            if shares_slices && !is_late {
                by_slice.push(self.windows.slice(time).end, row);
            } else {
                self.windows
                    .still_open(time, watermark)
                    .for_each(|window| by_window.push(window.end, row));
            }
        }
        for (scopes, groups) in [(&mut self.slices, by_slice), (&mut self.singles, by_window)] {
            for (end, picks) in groups.groups {
                let table = scopes.table(end);
                let slots = table.locate(keys.picked(&picks))?;
                let window = self.windows.first_ending_after(end - 1);
                let open = || {
                    let entries = keys.picked(&picks).zip(&slots);
                    entries.filter_map(|(key, &slot)| Some((key, window?, slot)))
                };
                previews.extend(self.spec.preview(open(), &mut table.values, true)?);
                table.values.add(&slots, rows, &picks)?;
                previews.extend(self.spec.preview(open(), &mut table.values, false)?);
            }
        }
        self.late_rows
            .add(late.len() as u64, || self.spec.function.show_row(rows, late[0] as usize));
        Ok(late)
    }

    fn add_partials(&mut self, keys: &Keys, partials: &Partials<F::Accumulators>) -> Result<()> {
        let picks = Vec::from_iter(0..keys.len() as Slot);
        let merge_into = |table: &mut Table<F::Accumulators>| {
            let slots = table.locate(keys.iter())?;
            table.values.merge(&slots, &partials.accumulators, &picks)
        };
        let time = check_time(partials.scope.saturating_sub(1))?;
        if !self.windows.is_late(time, self.watermark) {
            return merge_into(self.slices.table(partials.scope));
        }
        // On time in their own split, which is back from idleness or was added later.
        self.late_rows.add(partials.row_counts.iter().copied().map(u64::from).sum(), || None);
        let mut open = self.windows.still_open(time, self.watermark);
        open.try_for_each(|window| merge_into(self.singles.table(window.end)))
    }

    /// The earliest window that has rows and has not fired. Drops slices that no such window holds.
    fn next_window(&mut self) -> Result<Option<Window>> {
        let mut sliced = None;
        while sliced.is_none()
            && let Some(end) = self.slices.first()
        {
            sliced = self.windows.still_open(end - 1, self.watermark).next();
            if sliced.is_none() {
                self.slices.drop_through(end)?;
            }
        }
        if sliced.is_none() && self.windows.overlap() > 1 {
            self.firing.caches().into_iter().for_each(Cache::evict);
        }
        let single = self.singles.first().and_then(|end| self.windows.first_ending_after(end - 1));
        Ok(sliced.into_iter().chain(single).min_by_key(|window| window.end))
    }
}

#[async_trait(?Send)]
impl<F: WindowFunction> Operator for AlignedWindows<F> {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        match batch.downcast::<Keyed<Load<F>>>()? {
            Keyed { keys, rows: Load::Partials(partials) } => self.add_partials(&keys, &partials),
            Keyed { keys, rows: Load::Rows(rows) } => {
                let mut previews = Vec::new();
                let late = self.add_rows(&keys, &rows, &mut previews)?;
                for preview in previews {
                    out.emit(preview).await?;
                }
                self.spec.emit_late(&rows, &late, out).await
            }
        }
    }

    async fn advance(&mut self, watermark: Timestamp, out: &mut Output) -> Result<()> {
        let watermark = self.spec.calendar.wall_watermark(watermark);
        while let Some(window) = self.next_window()?.filter(|window| window.end - 1 <= watermark) {
            self.firing.fire(window, (&mut self.slices, &mut self.singles), out).await?;
            self.singles.drop_through(window.end)?;
            self.watermark = window.end - 1;
        }
        self.watermark = self.watermark.max(watermark);
        self.firing.flush(out).await
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        let [blocks, slider] = self.firing.caches();
        vec![&mut self.slices, &mut self.singles, blocks, slider]
    }
}
