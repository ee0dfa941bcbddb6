//! The deduplications that follow the watermark, so that the order of arrival does not matter.

use millrace_runtime::batch::Batch;
use millrace_runtime::encoding::Reader;
use millrace_runtime::exchange::Keyed;
use millrace_runtime::operator::{Context, Operator, Output};
use millrace_runtime::state::{Cache, Expiry, Lists, Slot, Store, Table};
use millrace_runtime::time::Timestamp;
use millrace_runtime::{Result, async_trait};

use super::lines::Lines;
use super::{DeduplicateSpec, Keep};
use crate::batch::{Changes, encode_rows};
use crate::ops::lateness::{EventTimes, ExactTime, Lateness};
use crate::ops::queue::{Queued, RowQueue};

pub(super) struct InTime {
    keep: Keep,
    time_column: usize,
    store: Store,
    lateness: Lateness,
    queue: RowQueue,
    /// For each key, the earliest time that has arrived, or the time and row last emitted.
    best: Table<Lists>,
    expiry: Expiry,
    lines: Lines,
}

impl InTime {
    pub fn open(spec: &DeduplicateSpec, time_column: usize, context: &Context<'_>) -> Result<Self> {
        let store = context.store().clone();
        Ok(Self {
            keep: spec.keep,
            time_column,
            lateness: Lateness::new(context),
            queue: RowQueue::open(&store, "queue"),
            best: Table::open(&store, "best", Lists::default())?,
            expiry: Expiry::open(&store, "expiry", spec.ttl)?,
            lines: Lines::new(&spec.schema, false),
            store,
        })
    }

    fn best(&self, slot: Slot) -> Option<(&ExactTime, &[u8])> {
        self.best.values.get(slot).split_first_chunk()
    }

    fn set_best(&mut self, slot: Slot, time: &[u8], row: &[u8]) {
        self.best.values.edit(slot, |best| {
            best.clear();
            best.extend_from_slice(time);
            best.extend_from_slice(row);
        });
    }

    /// Those of `rows` that are the earliest of their key so far.
    fn earliest(
        &mut self,
        input: &Keyed<Changes>,
        times: &EventTimes,
        rows: &[u32],
    ) -> Result<Vec<u32>> {
        let mut earliest = Vec::new();
        for (&row, slot) in rows.iter().zip(self.best.locate(input.keys.picked(rows))?) {
            let time = times.exact(row as usize);
            if self.best(slot).is_none_or(|(best, _)| time < *best) {
                self.set_best(slot, &time, &[]);
                earliest.push(row);
            }
        }
        Ok(earliest)
    }

    fn replay(&mut self, entries: &[Queued<'_>]) -> Result<()> {
        let keyed = entries.iter().map(Queued::keyed).collect::<Result<Vec<_>>>()?;
        let keys = keyed.iter().map(|(key, _)| *key);
        self.expiry.renew(keys.clone())?;
        for ((entry, (_, payload)), slot) in entries.iter().zip(&keyed).zip(self.best.locate(keys)?)
        {
            let mut payload = Reader::new(payload);
            let (is_late, row) = (payload.array()? != [0], payload.rest());
            let best = self.best.values.get(slot).split_first_chunk::<{ size_of::<ExactTime>() }>();
            match (self.keep, best) {
                (Keep::First, Some((earliest, _))) if earliest[..] < *entry.order => {}
                (Keep::First, _) => {
                    self.lines.push(row, 1, false);
                    self.set_best(slot, entry.order, &[]);
                }
                (_, Some((latest, _))) if latest[..] > *entry.order => {}
                (_, best) => {
                    if let Some((_, replaced)) = best {
                        self.lines.push(replaced, 1, true);
                        // Its own time is long past, so this says when it stops holding.
                        self.lines.carry(entry.time);
                    }
                    self.lines.push(row, 1, false);
                    if is_late {
                        self.lines.carry(entry.time);
                    }
                    self.set_best(slot, entry.order, row);
                }
            }
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Operator for InTime {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let mut input: Keyed<Changes> = batch.downcast()?;
        let mut times = EventTimes::of(&input.rows, self.time_column)?;
        if self.keep == Keep::First {
            let on_time = self.lateness.admit(0, &input.rows, &times, out).await?;
            let rows = self.earliest(&input, &times, &on_time)?;
            input = Keyed { keys: input.keys.select(&rows), rows: input.rows.take(&rows)? };
            times = EventTimes::of(&input.rows, self.time_column)?;
        }
        let Keyed { keys, rows: changes } = input;
        for (row, bytes) in encode_rows(changes.rows.columns(), changes.len())?.iter().enumerate() {
            // A late version is the latest from the watermark on that it missed.
            let due = times.millis(row).max(self.lateness.watermark_of(&changes, row));
            let is_late = [u8::from(due > times.millis(row))];
            self.queue.push_keyed(due, keys.get(row), &times.exact(row), [&is_late, bytes])?;
        }
        Ok(())
    }

    async fn advance(&mut self, watermark: Timestamp, out: &mut Output) -> Result<()> {
        let complete = self.lateness.advance(watermark);
        while let Some(due) = self.queue.take_due(complete)? {
            self.replay(&due.entries()?)?;
            self.lines.emit(out).await?;
            self.store.clone().make_room(&mut self.state())?;
        }
        Ok(())
    }

    fn output_watermark(&self, input: Timestamp) -> Timestamp {
        input.saturating_sub(1)
    }

    fn wake_at(&self) -> Option<Timestamp> {
        self.expiry.wake_at()
    }

    async fn wake(&mut self, now: Timestamp, _: &mut Output) -> Result<()> {
        for slot in self.best.locate(self.expiry.take_expired(now)?.iter())? {
            self.best.values.edit(slot, Vec::clear);
        }
        Ok(())
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![self.queue.cache(), &mut self.best, &mut self.expiry]
    }
}
