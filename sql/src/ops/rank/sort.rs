//! Sorting a whole stream, which may be far larger than memory.

use millrace_runtime::batch::Batch;
use millrace_runtime::exchange::Keyed;
use millrace_runtime::operator::{Context, Operator, Output};
use millrace_runtime::state::Cache;
use millrace_runtime::time::{END_OF_TIME, NO_WATERMARK, Timestamp};
use millrace_runtime::{Result, async_trait};

use super::SortSpec;
use super::lines::Lines;
use crate::batch::{Changes, encode_rows, encode_sort_keys};
use crate::ops::lateness::{EventTimes, Lateness};
use crate::ops::queue::RowQueue;

pub(super) struct Sort {
    spec: SortSpec,
    lateness: Lateness,
    /// Where rows can be retracted, they are part of the order so that copies meet. The payload is
    /// whether it is a retraction, and the row.
    queue: RowQueue,
    lines: Lines,
}

impl Sort {
    pub fn open(spec: &SortSpec, context: &Context<'_>) -> Self {
        Self {
            spec: spec.clone(),
            lateness: Lateness::new(context),
            queue: RowQueue::open(context.store(), "queue"),
            lines: Lines::new(&spec.schema, false),
        }
    }

    async fn emit_copies(&mut self, row: &[u8], copies: usize, out: &mut Output) -> Result<()> {
        for _ in 0..copies {
            self.lines.push(row, 0, false);
            if self.lines.is_full() {
                self.lines.emit(out).await?;
            }
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Operator for Sort {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let Keyed::<Changes> { keys, rows: changes } = batch.downcast()?;
        let time = self.spec.order.first().filter(|_| self.spec.by_event_time);
        let times = time.map(|key| EventTimes::of(&changes, key.column)).transpose()?;
        let admitted = match &times {
            Some(times) => self.lateness.admit(0, &changes, times, out).await?,
            None => (0..changes.len() as u32).collect(),
        };
        let orders = encode_sort_keys(&changes.rows, &self.spec.order)?;
        let rows = encode_rows(changes.rows.columns(), changes.len())?;
        let mut order = Vec::new();
        for row in admitted.into_iter().map(|row| row as usize) {
            order.clear();
            order.extend_from_slice(orders.get(row));
            if self.spec.retracts {
                order.extend_from_slice(rows.get(row));
            }
            let due = times.as_ref().map_or(END_OF_TIME, |times| times.millis(row));
            let payload = [&[u8::from(changes.is_retraction(row))], rows.get(row)];
            self.queue.push(due, keys.groups()[row], &order, &payload)?;
        }
        Ok(())
    }

    async fn advance(&mut self, watermark: Timestamp, out: &mut Output) -> Result<()> {
        let complete = self.lateness.advance(watermark);
        let (mut current, mut copies) = (Vec::new(), 0);
        while let Some(due) = self.queue.take_due(complete)? {
            for entry in due.entries()? {
                let Some((&is_retraction, row)) = entry.payload.split_first() else { continue };
                if row != current {
                    self.emit_copies(&current, std::mem::take(&mut copies), out).await?;
                    row.clone_into(&mut current);
                }
                copies = if is_retraction == 0 { copies + 1 } else { copies.saturating_sub(1) };
            }
        }
        self.emit_copies(&current, copies, out).await?;
        self.lines.emit(out).await
    }

    fn output_watermark(&self, input: Timestamp) -> Timestamp {
        if self.spec.by_event_time { input.saturating_sub(1) } else { NO_WATERMARK }
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![self.queue.cache()]
    }
}
