//! Keeps the values of functions such as `NOW()` for rows that may be retracted.
//!
//! A retraction must equal the row that it takes back. Computed a second time, it would not.

use arrow::datatypes::{DataType, SchemaRef};
use millrace_runtime::batch::Batch;
use millrace_runtime::exchange::Keyed;
use millrace_runtime::graph::{Graph, Outlet};
use millrace_runtime::keys::Key;
use millrace_runtime::operator::{Operator, Output};
use millrace_runtime::state::{Bags, Cache, Expiry, Table};
use millrace_runtime::time::Timestamp;
use millrace_runtime::{Result, async_trait};

use super::common::type_list;
use crate::batch::{Changes, decode_rows, encode_rows, shuffle_by, types_of};
use crate::expr::Compiled;

pub(crate) struct RememberSpec {
    pub name: String,
    /// The columns to shuffle by.
    pub key: Vec<usize>,
    pub values: Vec<Compiled>,
    /// The input's columns, then the values.
    pub output: SchemaRef,
    pub ttl: Option<i64>,
}

pub(crate) fn add_remember(graph: &mut Graph, input: Outlet, spec: RememberSpec) -> Outlet {
    let RememberSpec { name, key, values, output, ttl } = spec;
    let layout = format!("last {} of {} by {key:?}", values.len(), type_list(&types_of(&output)));
    let input = shuffle_by(graph, &name, input, &key);
    graph.stateful(&name, &layout, [input], move |context| {
        Ok(Remember {
            values: values.clone(),
            output: output.clone(),
            given: Table::open(context.store(), "given", Bags::new(0))?,
            expiry: Expiry::open(context.store(), "expiry", ttl)?,
        })
    })
}

struct Remember {
    values: Vec<Compiled>,
    output: SchemaRef,
    /// For each distinct row, the values that its copies were given.
    given: Table<Bags>,
    expiry: Expiry,
}

#[async_trait(?Send)]
impl Operator for Remember {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let Keyed::<Changes> { keys, rows: changes } = batch.downcast()?;
        let fresh = self.values.iter().map(|value| Ok(value.evaluate(&changes.rows)?));
        let fresh = encode_rows(&fresh.collect::<Result<Vec<_>>>()?, changes.len())?;
        let rows = encode_rows(changes.rows.columns(), changes.len())?;
        let whole_rows =
            || keys.groups().iter().zip(rows.iter()).map(|(group, row)| Key::in_group(*group, row));
        self.expiry.renew(whole_rows())?;

        let mut chosen = Vec::with_capacity(changes.len());
        for (row, slot) in self.given.locate(whole_rows())?.into_iter().enumerate() {
            let bags = &mut self.given.values;
            let mut values = fresh.get(row).to_vec();
            if !changes.is_retraction(row) {
                bags.add(slot, &[], &values)?;
            } else if let Some(oldest) = bags.next(slot, &mut 0) {
                values = bags.item(oldest).to_vec();
                bags.remove(slot, &values);
                bags.compact(slot);
            }
            chosen.push(values);
        }
        let types: Vec<DataType> =
            self.values.iter().map(|value| value.data_type().clone()).collect();
        let mut columns = changes.rows.columns().to_vec();
        columns.extend(decode_rows(&types, chosen.iter().map(Vec::as_slice))?);
        out.emit(changes.with_columns(self.output.clone(), columns)?.into()).await
    }

    fn wake_at(&self) -> Option<Timestamp> {
        self.expiry.wake_at()
    }

    async fn wake(&mut self, now: Timestamp, _: &mut Output) -> Result<()> {
        for slot in self.given.locate(self.expiry.take_expired(now)?.iter())? {
            self.given.values.clear(slot);
        }
        Ok(())
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![&mut self.given, &mut self.expiry]
    }
}
