//! The half of a windowed aggregation that runs ahead of the shuffle.

use std::sync::Arc;

use async_trait::async_trait;

use super::load::Load;
use super::{
    Aligned, Combiner, Partials, RowsByTime, Window, WindowFunction, WindowSpec, Windows,
    check_time,
};
use crate::Result;
use crate::batch::Batch;
use crate::exchange::Keyed;
use crate::operator::{Context, Operator, Output};
use crate::time::{NO_WATERMARK, Timestamp};

/// Each combined slice travels as a batch of its own, which costs about as much as this many rows.
const MIN_SLICE_ROWS: usize = 64;
/// A small batch says too little about how full its slices will get.
const MAX_THIN_SLICES: usize = 8;

/// Extracts keys, and combines rows by slice where it may.
pub(super) struct Feeder<F: WindowFunction> {
    spec: Arc<WindowSpec<F>>,
    /// The windows, if rows are combined.
    slices: Option<Aligned>,
    combiner: Combiner<F::Accumulators>,
}

impl<F: WindowFunction> Feeder<F> {
    pub fn new(spec: Arc<WindowSpec<F>>, context: &Context<'_>) -> Self {
        let slices = match spec.windows {
            Windows::Aligned(windows) if spec.function.can_combine() && !spec.keeps_late_rows => {
                Some(windows)
            }
            _ => None,
        };
        let combiner = Combiner::new(spec.function.accumulators(), context.buffer_budget);
        Self { spec, slices, combiner }
    }

    async fn send(partials: Vec<Keyed<Partials<F::Accumulators>>>, out: &mut Output) -> Result<()> {
        for Keyed { keys, rows } in partials {
            out.emit(Batch::new(Keyed { keys, rows: Load::<F>::Partials(rows) })).await?;
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl<F: WindowFunction> Operator for Feeder<F> {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let WindowSpec { function, calendar, .. } = &*self.spec;
        let rows: F::Rows = batch.downcast()?;
        let keys = function.keys(&rows)?;
        let Some(windows) = self.slices else {
            return out.emit(Batch::new(Keyed { keys, rows: Load::<F>::Rows(rows) })).await;
        };
        let stamps = function.times(&rows)?;
        let (mut by_slice, mut behind) = (RowsByTime::default(), Vec::new());
        let mut slice = Window { start: 0, end: 0 };
        for (row, &time) in stamps.times.iter().enumerate() {
            let time = calendar.wall_time(time);
            if !(slice.start..slice.end).contains(&time) {
                slice = windows.slice(check_time(time)?);
            }
            match stamps.carried(row) {
                NO_WATERMARK => by_slice.push(slice.end, row),
                carried if calendar.wall_watermark(carried) < slice.end - 1 => {
                    by_slice.push(slice.end, row)
                }
                // It may have missed a window, which is judged row by row behind the shuffle.
                _ => behind.push(row as u32),
            }
        }
        if by_slice.groups.len() > MAX_THIN_SLICES.max(keys.len() / MIN_SLICE_ROWS) {
            return out.emit(Batch::new(Keyed { keys, rows: Load::<F>::Rows(rows) })).await;
        }
        for (slice_end, picks) in by_slice.groups {
            Self::send(self.combiner.add(slice_end, &keys, &rows, &picks)?, out).await?;
        }
        if behind.is_empty() {
            return Ok(());
        }
        let rows = Load::<F>::Rows(function.select(&rows, &behind)?);
        out.emit(Batch::new(Keyed { keys: keys.select(&behind), rows })).await
    }

    /// Only slices that the watermark completes must go ahead of it; the rest keep combining.
    async fn advance(&mut self, watermark: Timestamp, out: &mut Output) -> Result<()> {
        let complete = self.spec.calendar.wall_watermark(watermark).saturating_add(1);
        Self::send(self.combiner.drain_through(complete), out).await
    }

    async fn flush(&mut self, out: &mut Output) -> Result<()> {
        Self::send(self.combiner.drain_through(Timestamp::MAX), out).await
    }
}
