//! The join in which only left rows look for partners.

use std::sync::Arc;

use millrace_runtime::batch::{BATCH_ROWS, Batch};
use millrace_runtime::exchange::Keyed;
use millrace_runtime::operator::{Context, Operator, Output};
use millrace_runtime::state::{Cache, Store};
use millrace_runtime::time::{NO_WATERMARK, Timestamp};
use millrace_runtime::{Result, async_trait};

use super::backlog::Backlog;
use super::probe::{Probe, in_one_table};
use super::shape::Shape;
use super::stored::StoredSide;
use super::{LEFT, RIGHT};
use crate::batch::{Changes, keyed};

pub(super) struct LookupJoin {
    shape: Arc<Shape>,
    store: Store,
    right: StoredSide,
    /// Holding the left input back instead would hang a job that reads both from one source.
    waiting: Backlog,
    awaits_right: bool,
}

impl LookupJoin {
    pub fn open(shape: Arc<Shape>, awaits_right: bool, context: &Context<'_>) -> Result<Self> {
        let store = context.store().clone();
        let right = StoredSide::open(&shape, RIGHT, &store)?;
        let waiting = Backlog::open(&store, shape.spec.sides[LEFT].schema.clone())?;
        Ok(Self { shape, store, right, waiting, awaits_right })
    }

    fn update(&mut self, input: &Keyed<Changes>) -> Result<()> {
        let is_matchable = self.shape.matchable(RIGHT, &input.rows.rows);
        let mut rows: Vec<u32> = (0..input.rows.len() as u32).collect();
        rows.retain(|&row| is_matchable(row as usize));
        let applied =
            self.right.apply(input, &self.shape.encode(RIGHT, &input.rows.rows)?, &rows)?;
        self.right.complete(applied, &[]);
        Ok(())
    }

    /// A key with a null that matches nothing is not among the stored ones either.
    async fn look_up(&mut self, input: &Keyed<Changes>, out: &mut Output) -> Result<()> {
        let slots = self.right.bags.find(input.keys.iter())?;
        let probe =
            Probe::new(&self.shape, LEFT, &input.rows, vec![&mut self.right.bags], |_, _, _| true);
        probe.run(in_one_table((0..).zip(slots)), out).await.map(drop)
    }
}

#[async_trait(?Send)]
impl Operator for LookupJoin {
    async fn process(&mut self, side: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let input = batch.downcast()?;
        match side {
            RIGHT => self.update(&input),
            _ if self.awaits_right => self.waiting.push(&input),
            _ => self.look_up(&input, out).await,
        }
    }

    async fn end_input(&mut self, side: usize, out: &mut Output) -> Result<()> {
        if side == LEFT {
            return Ok(());
        }
        self.awaits_right = false;
        while let Some(chunk) = self.waiting.pop()? {
            for start in (0..chunk.len()).step_by(BATCH_ROWS) {
                let piece = chunk.slice(start, BATCH_ROWS.min(chunk.len() - start));
                self.look_up(&keyed(piece, &self.shape.key_columns(LEFT))?, out).await?;
                self.store.clone().make_room(&mut self.state())?;
            }
        }
        Ok(())
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        self.right.caches().into_iter().chain([self.waiting.cache()]).collect()
    }
}

/// Passes rows on, and keeps the watermark of whatever reads them from moving until they end.
pub(super) struct HoldsTime;

#[async_trait(?Send)]
impl Operator for HoldsTime {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        out.emit(batch).await
    }

    fn output_watermark(&self, _: Timestamp) -> Timestamp {
        NO_WATERMARK
    }

    fn keeps_own_time(&self) -> bool {
        true
    }
}
