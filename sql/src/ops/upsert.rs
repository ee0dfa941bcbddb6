//! Turns changes into what a sink that writes by key takes: at most one change for each key in a
//! batch, and all of a key's changes in one subtask. A retraction then means that the key is gone.

use std::collections::VecDeque;

use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use foldhash::HashSet;
use millrace_runtime::batch::{BATCH_ROWS, Batch};
use millrace_runtime::exchange::Keyed;
use millrace_runtime::graph::{Graph, Outlet};
use millrace_runtime::operator::{Context, MapBatches, Operator, Output};
use millrace_runtime::state::{Cache, Cells, Scopes, Store, Table};
use millrace_runtime::time::Timestamp;
use millrace_runtime::{Result, async_trait};

use super::common::type_list;
use crate::batch::{Changes, decode_rows, encode_rows, record_batch, shuffle_by, types_of};

pub(crate) struct UpsertSpec {
    pub name: String,
    pub schema: SchemaRef,
    /// No two current rows share these columns.
    pub key: Vec<usize>,
    /// Whether a change waits until a checkpoint that covers it has completed.
    pub waits: bool,
}

pub(crate) fn add_upserts(graph: &mut Graph, input: Outlet, spec: UpsertSpec) -> Outlet {
    let UpsertSpec { name, schema, key, waits } = spec;
    let input = shuffle_by(graph, &name, input, &key);
    if !waits {
        return graph.stateless(&name, [input], |_| Ok(MapBatches(last_of_each_key)));
    }
    let layout = format!("upserts of {} by {key:?}", type_list(&types_of(&schema)));
    graph.stateful(&name, &layout, [input], move |context| Waiting::open(schema.clone(), context))
}

fn last_of_each_key(batch: Batch) -> Result<Batch> {
    let Keyed::<Changes> { keys, rows } = batch.downcast()?;
    let mut seen = HashSet::default();
    let mut last: Vec<u32> = (0..keys.len() as u32).rev().collect();
    last.retain(|&row| seen.insert(keys.get(row as usize).bytes));
    last.reverse();
    Ok(if last.len() == rows.len() { rows } else { rows.take(&last)? }.into())
}

/// Lets only those changes out that no restart can undo.
///
/// Operators fold changes as their batches fall, so a replay passes through other rows on its way
/// to the same result. It would never take back a row that only the failed attempt had written.
struct Waiting {
    schema: SchemaRef,
    /// For each stretch between two barriers, each key's last row and whether it is retracted.
    stretches: Scopes<Cells<(Vec<u8>, bool)>>,
    current: Timestamp,
    /// Checkpoints whose completion is awaited, each with the last stretch that it covers.
    covered: VecDeque<(u64, Timestamp)>,
    /// While several stretches leave together, the keys that a later one has settled.
    settled: Table<Cells<bool>>,
    store: Store,
}

impl Waiting {
    fn open(schema: SchemaRef, context: &Context<'_>) -> Result<Self> {
        let store = context.store().clone();
        let mut stretches = Scopes::open(&store, "stretches", Cells::default())?;
        let restored = stretches.range(..).next_back().map_or(0, |(last, _)| last);
        let settled = Table::open(&store, "settled", Cells::default())?;
        let covered = VecDeque::from([(0, restored)]);
        Ok(Self { schema, stretches, current: restored + 1, covered, settled, store })
    }

    /// Emits each key's last change in the stretches up to `last`, and forgets those.
    async fn release(&mut self, last: Timestamp, out: &mut Output) -> Result<()> {
        let types = types_of(&self.schema);
        let are_several = self.stretches.range(..=last).count() > 1;
        for (_, stretch) in self.stretches.range(..=last).rev() {
            let mut scan = stretch.scan()?;
            while let Some(piece) = scan.next_piece(BATCH_ROWS)? {
                let mut slots = piece.slots.to_vec();
                if are_several {
                    let mut marks = self.settled.locate(piece.keys.picked(&slots))?.into_iter();
                    let mut settle = |mark| self.settled.values.get_mut(mark).replace(true);
                    slots.retain(|_| marks.next().and_then(&mut settle).is_none());
                    self.store.make_room(&mut [&mut self.settled])?;
                }
                let held = || slots.iter().filter_map(|&slot| piece.values.get(slot));
                let retracted: BooleanBuffer = held().map(|(_, retracted)| *retracted).collect();
                let columns = decode_rows(&types, held().map(|(row, _)| row.as_slice()))?;
                let rows = record_batch(self.schema.clone(), columns, retracted.len())?;
                out.emit(Changes::new(rows, retracted).into()).await?;
            }
        }
        self.settled.clear()?;
        self.stretches.drop_through(last)
    }
}

#[async_trait(?Send)]
impl Operator for Waiting {
    async fn process(&mut self, _: usize, batch: Batch, _: &mut Output) -> Result<()> {
        let Keyed::<Changes> { keys, rows: changes } = batch.downcast()?;
        let rows = encode_rows(changes.rows.columns(), changes.len())?;
        let stretch = self.stretches.table(self.current);
        for (row, slot) in stretch.locate(keys.iter())?.into_iter().enumerate() {
            let (held, retracted) = stretch.values.get_mut(slot).get_or_insert_default();
            rows.get(row).clone_into(held);
            *retracted = changes.is_retraction(row);
        }
        Ok(())
    }

    fn pass_barrier(&mut self, checkpoint: u64) {
        if self.stretches.range(self.current..).next().is_some() {
            self.covered.push_back((checkpoint, self.current));
            self.current += 1;
        }
    }

    async fn commit(&mut self, checkpoint: u64, out: &mut Output) -> Result<()> {
        let completed = self.covered.partition_point(|(id, _)| *id <= checkpoint);
        let latest = self.covered.drain(..completed).next_back();
        match latest {
            Some((_, last)) => self.release(last, out).await,
            None => Ok(()),
        }
    }

    /// What leaves now are final rows, at which every replay arrives too.
    async fn finish(&mut self, out: &mut Output) -> Result<()> {
        self.release(self.current, out).await
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![&mut self.stretches, &mut self.settled]
    }
}
