//! Makes a key unique in a changelog whose additions and retractions may cross.

use millrace_runtime::batch::Batch;
use millrace_runtime::exchange::Keyed;
use millrace_runtime::operator::{Context, Operator, Output};
use millrace_runtime::state::{Bags, Cache, Expiry, Slot, Table};
use millrace_runtime::time::Timestamp;
use millrace_runtime::{Result, async_trait};

use super::MaterializeSpec;
use super::groups::Groups;
use super::lines::Lines;
use crate::batch::{Changes, encode_rows};

pub(super) struct Materialize {
    rows: Table<Bags>,
    expiry: Expiry,
    lines: Lines,
}

impl Materialize {
    pub fn open(spec: &MaterializeSpec, context: &Context<'_>) -> Result<Self> {
        Ok(Self {
            rows: Table::open(context.store(), "rows", Bags::new(0))?,
            expiry: Expiry::open(context.store(), "expiry", spec.ttl)?,
            lines: Lines::new(&spec.schema, false),
        })
    }
}

fn newest(bags: &Bags, slot: Slot) -> Option<&[u8]> {
    bags.places(slot).last().map(|place| bags.item(place))
}

#[async_trait(?Send)]
impl Operator for Materialize {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let Keyed::<Changes> { keys, rows: changes } = batch.downcast()?;
        let rows = encode_rows(changes.rows.columns(), changes.len())?;
        let mut groups = Groups::new(keys.len(), keys.iter(), 0..keys.len());
        self.expiry.renew(groups.keys.iter())?;
        for (index, slot) in self.rows.locate(groups.keys.iter())?.into_iter().enumerate() {
            let bags = &mut self.rows.values;
            let before = newest(bags, slot).map(<[u8]>::to_vec);
            for &row in &*groups.items(index) {
                match changes.is_retraction(row) {
                    true => _ = bags.remove(slot, rows.get(row)),
                    false => _ = bags.add(slot, &[], rows.get(row))?,
                }
            }
            bags.compact(slot);
            let after = newest(bags, slot);
            if before.as_deref() != after {
                before.iter().for_each(|row| self.lines.push(row, 1, true));
                after.iter().for_each(|row| self.lines.push(row, 1, false));
            }
        }
        self.lines.emit(out).await
    }

    fn wake_at(&self) -> Option<Timestamp> {
        self.expiry.wake_at()
    }

    async fn wake(&mut self, now: Timestamp, _: &mut Output) -> Result<()> {
        for slot in self.rows.locate(self.expiry.take_expired(now)?.iter())? {
            self.rows.values.clear(slot);
        }
        Ok(())
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![&mut self.rows, &mut self.expiry]
    }
}
