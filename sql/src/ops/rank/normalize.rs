//! Turns upserts and deletions by key into a changelog, whose retractions repeat the old row.

use millrace_runtime::batch::Batch;
use millrace_runtime::exchange::Keyed;
use millrace_runtime::operator::{Context, Operator, Output};
use millrace_runtime::state::{Cache, Expiry, Lists, Table};
use millrace_runtime::time::Timestamp;
use millrace_runtime::{Result, async_trait};

use super::MaterializeSpec;
use super::lines::Lines;
use crate::batch::{Changes, encode_rows};

/// Starts a stored row, which may otherwise be empty.
const PRESENT: u8 = 1;

pub(super) struct Normalize {
    rows: Table<Lists>,
    expiry: Expiry,
    lines: Lines,
}

impl Normalize {
    pub fn open(spec: &MaterializeSpec, context: &Context<'_>) -> Result<Self> {
        Ok(Self {
            rows: Table::open(context.store(), "rows", Lists::default())?,
            expiry: Expiry::open(context.store(), "expiry", spec.ttl)?,
            lines: Lines::new(&spec.schema, false),
        })
    }
}

#[async_trait(?Send)]
impl Operator for Normalize {
    /// Every version is passed on, since a temporal join needs them all.
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let Keyed::<Changes> { keys, rows: changes } = batch.downcast()?;
        let rows = encode_rows(changes.rows.columns(), changes.len())?;
        self.expiry.renew(keys.iter())?;
        for (row, slot) in self.rows.locate(keys.iter())?.into_iter().enumerate() {
            let before = self.rows.values.get(slot).strip_prefix(&[PRESENT]);
            let after = (!changes.is_retraction(row)).then(|| rows.get(row));
            if before == after {
                continue;
            }
            before.iter().for_each(|before| self.lines.push(before, 1, true));
            if let Some(after) = after {
                self.lines.push(after, 1, false);
                changes.carried.iter().for_each(|carried| self.lines.carry(carried[row]));
            }
            self.rows.values.edit(slot, |stored| {
                stored.clear();
                if let Some(after) = after {
                    stored.extend_from_slice(&[PRESENT]);
                    stored.extend_from_slice(after);
                }
            });
        }
        self.lines.emit(out).await
    }

    fn wake_at(&self) -> Option<Timestamp> {
        self.expiry.wake_at()
    }

    async fn wake(&mut self, now: Timestamp, _: &mut Output) -> Result<()> {
        for slot in self.rows.locate(self.expiry.take_expired(now)?.iter())? {
            self.rows.values.edit(slot, |stored| stored.clear());
        }
        Ok(())
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![&mut self.rows, &mut self.expiry]
    }
}
