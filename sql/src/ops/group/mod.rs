//! `GROUP BY` and `DISTINCT` without a window: a result for each key, updated as rows come and go.

#[cfg(test)]
mod tests;

use std::iter::once;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::ArrayRef;
use arrow::compute::interleave;
use arrow::datatypes::{DataType, SchemaRef};
use millrace_runtime::batch::Batch;
use millrace_runtime::exchange::Keyed;
use millrace_runtime::graph::{Graph, Outlet};
use millrace_runtime::keys::{self, Key, Keys};
use millrace_runtime::operator::{Context, Operator, Output};
use millrace_runtime::state::{Cache, Expiry, Slot, Table, Values};
use millrace_runtime::time::{self, Timestamp};
use millrace_runtime::window::{Combiner, Partials, PartialsCodec};
use millrace_runtime::{Result, async_trait};

use super::common::{FOLD_MILLIS, expiry, type_list, types_at};
use crate::aggregate::{Aggregates, Annex, Call, Program, Removal};
use crate::batch::{
    Changes, OrEngineError, decode_rows, encode_rows, keyed, record_batch, show_key,
};

/// A group aggregation. Without calls it only appends if its input does. Without keys it has one
/// row at the end, even if there is no input.
#[derive(Debug, Clone)]
pub struct GroupSpec {
    /// The name that its state is restored by.
    pub name: String,
    /// The input's columns.
    pub input: SchemaRef,
    /// Whether input rows can be retracted.
    pub retracts: bool,
    /// The columns to group by.
    pub keys: Vec<usize>,
    /// What is computed for each group.
    pub calls: Vec<Call>,
    /// How long a key's state outlives its last change.
    pub ttl: Option<Duration>,
    /// The keys, and then the calls' results.
    pub output: SchemaRef,
}

/// Adds a group aggregation that reads `input`.
pub fn add_group(graph: &mut Graph, input: Outlet, spec: GroupSpec) -> Result<Outlet> {
    let removal = if spec.retracts { Removal::Any } else { Removal::Never };
    let program = Program::new(&spec.input, &spec.calls, removal)?;
    let spec = GroupSpec { ttl: spec.ttl.filter(|_| !spec.keys.is_empty()), ..spec };
    let key_types = type_list(&types_at(&spec.input, &spec.keys));
    let expiring = if spec.ttl.is_some() { "expiring " } else { "" };
    let layout = format!("{expiring}groups of ({key_types}) with {}", program.layout());

    let (name, keys, shared) = (spec.name.clone(), spec.keys.clone(), program.clone());
    let combined = graph.stateless(&format!("{name} (keys)"), [input.forward()], move |context| {
        let combiner = Combiner::new(shared.aggregates(), context.buffer_budget);
        Ok(Combine { keys: keys.clone(), combiner, due: None })
    });
    let shared = program.clone();
    let types = types_at(&spec.input, &spec.keys);
    let input = combined.by_key(PartialsCodec(move || shared.aggregates())).showing_keys(
        move |keyed: &Keyed<Partials<Aggregates>>, row| show_key(&types, keyed.keys.get(row).bytes),
    );
    Ok(graph
        .stateful(&name, &layout, [input], move |context| Groups::open(&spec, &program, context)))
}

/// Folds each key's rows into one change, ahead of the shuffle.
struct Combine {
    keys: Vec<usize>,
    combiner: Combiner<Aggregates>,
    due: Option<Timestamp>,
}

async fn send(partials: Vec<Keyed<Partials<Aggregates>>>, out: &mut Output) -> Result<()> {
    for partial in partials {
        out.emit(Batch::new(partial)).await?;
    }
    Ok(())
}

#[async_trait(?Send)]
impl Operator for Combine {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let Keyed { keys, rows } = keyed(batch.downcast()?, &self.keys)?;
        self.due.get_or_insert_with(|| time::now() + FOLD_MILLIS);
        send(self.combiner.add(0, &keys, &rows, &Vec::from_iter(0..keys.len() as u32))?, out).await
    }

    async fn flush(&mut self, out: &mut Output) -> Result<()> {
        self.due = None;
        send(self.combiner.drain_through(Timestamp::MAX), out).await
    }

    fn wake_at(&self) -> Option<Timestamp> {
        self.due
    }

    async fn wake(&mut self, _: Timestamp, out: &mut Output) -> Result<()> {
        self.flush(out).await
    }
}

struct Groups {
    key_types: Vec<DataType>,
    output: SchemaRef,
    groups: Table<Aggregates>,
    /// None if groups expire, since their entries in it could not be found then.
    annex: Option<Annex>,
    expiry: Expiry,
    /// Whether there are no keys, and the one group is this subtask's.
    owns_total: bool,
    /// By slot; all false between batches.
    is_listed: Vec<bool>,
}

/// The results of those of some groups that have rows.
struct Shown {
    /// For each group, its row in `columns`.
    rows: Vec<Option<usize>>,
    columns: Vec<ArrayRef>,
    len: usize,
}

impl Shown {
    fn of(aggregates: &mut Aggregates, slots: &[Slot]) -> Result<Self> {
        let mut present = Vec::with_capacity(slots.len());
        let place = |&slot: &Slot| {
            aggregates.has_rows(slot).then(|| {
                present.push(slot);
                present.len() - 1
            })
        };
        let rows = slots.iter().map(place).collect();
        Ok(Self { rows, columns: aggregates.results(&present)?, len: present.len() })
    }
}

impl Groups {
    fn open(spec: &GroupSpec, program: &Arc<Program>, context: &Context<'_>) -> Result<Self> {
        let owner = keys::owner(Key::new(&[]).group, context.parallelism);
        Ok(Self {
            key_types: types_at(&spec.input, &spec.keys),
            output: spec.output.clone(),
            groups: Table::open(context.store(), "groups", program.aggregates())?,
            annex: spec.ttl.is_none().then(|| Annex::open(context.store())).transpose()?,
            expiry: expiry(context.store(), spec.ttl)?,
            owns_total: spec.keys.is_empty() && owner == context.subtask,
            is_listed: Vec::new(),
        })
    }

    fn distinct(&mut self, slots: &[Slot]) -> Vec<Slot> {
        self.is_listed.resize(self.groups.keys().len(), false);
        let mut distinct = slots.to_vec();
        distinct.retain(|&slot| !std::mem::replace(&mut self.is_listed[slot as usize], true));
        distinct.iter().for_each(|&slot| self.is_listed[slot as usize] = false);
        distinct
    }

    /// Merges `partials` into the groups of `keys`, and returns how the results have changed.
    fn update(&mut self, keys: &Keys, partials: &Aggregates) -> Result<Changes> {
        let slots = self.groups.locate(keys.iter())?;
        let touched = self.distinct(&slots);
        let aggregates = &mut self.groups.values;
        let before = Shown::of(aggregates, &touched)?;
        if self.owns_total && before.len == 0 {
            aggregates.pin(touched[0]);
        }
        let annex = self.annex.as_mut().map(|annex| (annex, keys));
        aggregates.merge_annexed(
            &slots,
            partials,
            &Vec::from_iter(0..slots.len() as Slot),
            annex,
        )?;
        let after = Shown::of(aggregates, &touched)?;
        if self.annex.is_none() {
            // A retraction of a row that has expired must not cancel one that comes later.
            let emptied = touched.iter().copied().filter(|&slot| !aggregates.has_rows(slot));
            aggregates.take(&emptied.collect::<Vec<_>>());
            self.expiry.renew(self.groups.keys().picked(&touched))?;
        }
        self.difference(&touched, &before, &after)
    }

    fn difference(&self, slots: &[Slot], before: &Shown, after: &Shown) -> Result<Changes> {
        let old = encode_rows(&before.columns, before.len)?;
        let new = encode_rows(&after.columns, after.len)?;
        let (mut changed, mut sources) = (Vec::new(), Vec::new());
        for ((&slot, &was), &is) in slots.iter().zip(&before.rows).zip(&after.rows) {
            if was.map(|row| old.get(row)) != is.map(|row| new.get(row)) {
                sources.extend(was.map(|row| (0, row)).into_iter().chain(is.map(|row| (1, row))));
                changed.resize(sources.len(), slot);
            }
        }
        let keys = self.groups.keys().picked(&changed).map(|key| key.bytes);
        let mut columns = decode_rows(&self.key_types, keys)?;
        for (old, new) in before.columns.iter().zip(&after.columns) {
            columns.push(interleave(&[old, new], &sources).or_engine()?);
        }
        let retracted: Vec<bool> = sources.iter().map(|&(side, _)| side == 0).collect();
        Ok(Changes::new(record_batch(self.output.clone(), columns, sources.len())?, retracted))
    }
}

#[async_trait(?Send)]
impl Operator for Groups {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let Keyed { keys, rows } = batch.downcast::<Keyed<Partials<Aggregates>>>()?;
        out.emit(self.update(&keys, &rows.accumulators)?.into()).await
    }

    fn wake_at(&self) -> Option<Timestamp> {
        self.expiry.wake_at()
    }

    /// As in Flink, an expired group's last result stands.
    async fn wake(&mut self, now: Timestamp, _: &mut Output) -> Result<()> {
        let slots = self.groups.locate(self.expiry.take_expired(now)?.iter())?;
        self.groups.values.take(&slots);
        Ok(())
    }

    async fn finish(&mut self, out: &mut Output) -> Result<()> {
        if !self.owns_total {
            return Ok(());
        }
        let mut nothing = self.groups.values.empty();
        nothing.grow(1);
        out.emit(self.update(&once(Key::new(&[])).collect(), &nothing)?.into()).await
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        let own: [&mut dyn Cache; 2] = [&mut self.groups, &mut self.expiry];
        own.into_iter().chain(self.annex.iter_mut().flat_map(Annex::state)).collect()
    }
}
