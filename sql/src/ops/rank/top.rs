//! The top-N that keeps its output up to date.

use std::sync::Arc;

use millrace_runtime::batch::{Batch, Rows};
use millrace_runtime::exchange::Keyed;
use millrace_runtime::operator::{Context, Operator, Output};
use millrace_runtime::state::{Bags, Cache, Expiry, Lists, Table};
use millrace_runtime::time::Timestamp;
use millrace_runtime::{Result, async_trait};

use super::candidates::Candidates;
use super::cut::Cut;
use super::groups::Groups;
use super::lines::Lines;
use super::reserve::Partition;
use crate::batch::BATCH_BYTES;

/// While more input is waiting, up to this much is gathered and applied as one change.
const MAX_GATHERED_BYTES: usize = 4 * BATCH_BYTES;

pub(super) struct Top {
    cut: Arc<Cut>,
    lists: Table<Lists>,
    reserves: Table<Bags>,
    expiry: Expiry,
    gathered: Vec<Keyed<Candidates>>,
    gathered_bytes: usize,
    max_gathered_bytes: usize,
    lines: Lines,
}

impl Top {
    pub fn open(cut: Arc<Cut>, context: &Context<'_>) -> Result<Self> {
        let store = context.store();
        Ok(Self {
            lists: Table::open(store, "lists", Lists::default())?,
            reserves: Table::open(store, "reserves", Bags::new(0))?,
            expiry: Expiry::open(store, "expiry", cut.spec.ttl)?,
            gathered: Vec::new(),
            gathered_bytes: 0,
            max_gathered_bytes: context.buffer_budget.min(MAX_GATHERED_BYTES),
            lines: Lines::new(&cut.spec.schema, cut.spec.numbered),
            cut,
        })
    }
}

#[async_trait(?Send)]
impl Operator for Top {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let input: Keyed<Candidates> = batch.downcast()?;
        self.gathered_bytes += input.byte_size();
        self.gathered.push(input);
        if self.gathered_bytes < self.max_gathered_bytes { Ok(()) } else { self.flush(out).await }
    }

    async fn flush(&mut self, out: &mut Output) -> Result<()> {
        let gathered = std::mem::take(&mut self.gathered);
        self.gathered_bytes = 0;
        let mut groups = Groups::new(
            gathered.iter().map(Keyed::row_count).sum(),
            gathered.iter().flat_map(|input| input.keys.iter()),
            gathered.iter().flat_map(|input| input.rows.iter()),
        );
        self.expiry.renew(groups.keys.iter())?;
        let slots = self.lists.locate(groups.keys.iter())?;
        let reserve_slots = match self.cut.spec.retracts {
            true => self.reserves.locate(groups.keys.iter())?,
            false => Vec::new(),
        };
        let Self { cut, lists: Table { values: lists, .. }, reserves, lines, .. } = self;
        for (index, list) in slots.into_iter().enumerate() {
            let changes = groups.items(index);
            if let Some(&reserve) = reserve_slots.get(index) {
                let reserves = &mut reserves.values;
                Partition { lists, list, reserves, reserve }.apply(cut, changes, lines)?;
            } else if let Some(new) = cut.add(lists.get(list), changes, Some(lines))? {
                lists.edit(list, |old| *old = new);
            }
            if lines.is_full() {
                lines.emit(out).await?;
            }
        }
        lines.emit(out).await
    }

    fn wake_at(&self) -> Option<Timestamp> {
        self.expiry.wake_at()
    }

    async fn wake(&mut self, now: Timestamp, out: &mut Output) -> Result<()> {
        self.flush(out).await?;
        let expired = self.expiry.take_expired(now)?;
        for slot in self.lists.locate(expired.iter())? {
            self.lists.values.edit(slot, Vec::clear);
        }
        for slot in self.reserves.locate(expired.iter())? {
            self.reserves.values.clear(slot);
        }
        Ok(())
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![&mut self.lists, &mut self.reserves, &mut self.expiry]
    }
}
