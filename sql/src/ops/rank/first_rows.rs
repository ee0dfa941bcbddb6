//! The first rows of each partition to arrive, for which a count is all the state.

use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::datatypes::SchemaRef;
use millrace_runtime::batch::Batch;
use millrace_runtime::exchange::Keyed;
use millrace_runtime::operator::{Context, Operator, Output};
use millrace_runtime::state::{Cache, Cells, Expiry, Table};
use millrace_runtime::time::Timestamp;
use millrace_runtime::{Result, async_trait};

use super::cut::Cut;
use super::lines::output_schema;
use crate::batch::Changes;

pub(super) struct FirstRows {
    cut: Arc<Cut>,
    schema: SchemaRef,
    counts: Table<Cells<u64>>,
    expiry: Expiry,
}

impl FirstRows {
    pub fn open(cut: Arc<Cut>, context: &Context<'_>) -> Result<Self> {
        Ok(Self {
            schema: output_schema(&cut.spec.schema, cut.spec.numbered),
            counts: Table::open(context.store(), "counts", Cells::default())?,
            expiry: Expiry::open(context.store(), "expiry", cut.spec.ttl)?,
            cut,
        })
    }
}

#[async_trait(?Send)]
impl Operator for FirstRows {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let Keyed::<Changes> { keys, rows: changes } = batch.downcast()?;
        self.expiry.renew(keys.iter())?;
        let (mut shown, mut ranks) = (Vec::new(), Vec::new());
        for (row, slot) in (0..).zip(self.counts.locate(keys.iter())?) {
            let count = self.counts.values.get_mut(slot).get_or_insert(0);
            *count += 1;
            if self.cut.shows(*count) {
                shown.push(row);
                ranks.push(*count as i64);
            }
        }
        let shown = changes.take(&shown)?;
        let mut columns = shown.rows.columns().to_vec();
        if self.cut.spec.numbered {
            columns.push(Arc::new(Int64Array::from(ranks)));
        }
        out.emit(shown.with_columns(self.schema.clone(), columns)?.into()).await
    }

    fn wake_at(&self) -> Option<Timestamp> {
        self.expiry.wake_at()
    }

    async fn wake(&mut self, now: Timestamp, _: &mut Output) -> Result<()> {
        for slot in self.counts.locate(self.expiry.take_expired(now)?.iter())? {
            *self.counts.values.get_mut(slot) = None;
        }
        Ok(())
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![&mut self.counts, &mut self.expiry]
    }
}
