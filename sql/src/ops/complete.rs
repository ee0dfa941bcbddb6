//! The `complete` output mode: the whole table again, whenever some of it has changed.

use std::iter::repeat_n;
use std::time::Duration;

use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use millrace_runtime::batch::{BATCH_ROWS, Batch};
use millrace_runtime::exchange::Keyed;
use millrace_runtime::graph::{Graph, Outlet};
use millrace_runtime::keys::Key;
use millrace_runtime::operator::{Context, Operator, Output};
use millrace_runtime::state::{Cache, Cells, Store, Table};
use millrace_runtime::time::{self, Timestamp};
use millrace_runtime::{Result, async_trait};

use super::common::type_list;
use crate::batch::{Changes, decode_rows, encode_rows, record_batch, shuffle_by, types_of};

/// At each trigger, retracts the table that it last showed and adds the current one.
#[derive(Debug, Clone)]
pub struct CompleteSpec {
    /// The name that its state is restored by.
    pub name: String,
    /// The columns of the input and the output.
    pub schema: SchemaRef,
    /// How long after a change the table is shown. The end of the input is a trigger too.
    pub trigger: Duration,
}

/// Adds the operator, which gathers all of `input` in one subtask.
pub fn add_complete(graph: &mut Graph, input: Outlet, spec: CompleteSpec) -> Result<Outlet> {
    let layout = format!("the whole table of ({})", type_list(&types_of(&spec.schema)));
    let (name, input) = (spec.name.clone(), shuffle_by(graph, &spec.name, input, &[]));
    Ok(graph.stateful(&name, &layout, [input], move |context| Complete::open(&spec, context)))
}

/// How often each row occurs.
type Counts = Table<Cells<i64>>;

struct Complete {
    spec: CompleteSpec,
    shown: Counts,
    /// Since the last trigger.
    changes: Counts,
    store: Store,
    due: Option<Timestamp>,
}

fn count<'k>(
    counts: &mut Counts,
    rows: impl Iterator<Item = Key<'k>>,
    changes: impl Iterator<Item = i64>,
) -> Result<()> {
    for (slot, change) in counts.locate(rows)?.into_iter().zip(changes) {
        let cell = counts.values.get_mut(slot);
        *cell = Some(cell.unwrap_or_default() + change).filter(|&count| count != 0);
    }
    Ok(())
}

impl Complete {
    fn open(spec: &CompleteSpec, context: &Context<'_>) -> Result<Self> {
        let store = context.store().clone();
        Ok(Self {
            spec: spec.clone(),
            shown: Table::open(&store, "shown", Cells::default())?,
            changes: Table::open(&store, "changes", Cells::default())?,
            store,
            // Restored changes may be waiting.
            due: Some(time::now().saturating_add(time::millis(spec.trigger))),
        })
    }

    async fn emit_shown(&mut self, retract: bool, out: &mut Output) -> Result<()> {
        let (schema, mut scan) = (&self.spec.schema, self.shown.scan()?);
        while let Some(piece) = scan.next_piece(BATCH_ROWS)? {
            let mut copies = piece.slots.iter().flat_map(|&slot| {
                let count = piece.values.get(slot).copied().unwrap_or_default();
                repeat_n(piece.keys.get(slot as usize).bytes, count.max(0) as usize)
            });
            while let rows @ [_, ..] = &Vec::from_iter(copies.by_ref().take(BATCH_ROWS))[..] {
                let columns = decode_rows(&types_of(schema), rows.iter().copied())?;
                let retracted = BooleanBuffer::collect_bool(rows.len(), |_| retract);
                let rows = record_batch(schema.clone(), columns, rows.len())?;
                out.emit(Changes::new(rows, retracted).into()).await?;
            }
        }
        Ok(())
    }

    async fn trigger(&mut self, out: &mut Output) -> Result<()> {
        self.due = None;
        if self.changes.scan()?.next_group()?.is_none() {
            return Ok(());
        }
        self.emit_shown(true, out).await?;
        let mut scan = self.changes.scan()?;
        while let Some(piece) = scan.next_piece(BATCH_ROWS)? {
            let changes = piece.slots.iter().filter_map(|&slot| piece.values.get(slot).copied());
            count(&mut self.shown, piece.keys.picked(piece.slots), changes)?;
            self.store.make_room(&mut [&mut self.shown])?;
        }
        drop(scan);
        self.changes.clear()?;
        self.emit_shown(false, out).await
    }
}

#[async_trait(?Send)]
impl Operator for Complete {
    async fn process(&mut self, _: usize, batch: Batch, _: &mut Output) -> Result<()> {
        let Keyed { keys, rows: changes } = batch.downcast::<Keyed<Changes>>()?;
        self.due.get_or_insert_with(|| time::now().saturating_add(time::millis(self.spec.trigger)));
        let rows = encode_rows(changes.rows.columns(), changes.len())?;
        let rows = rows.iter().zip(keys.groups()).map(|(row, &group)| Key::in_group(group, row));
        let weights = (0..changes.len()).map(|row| if changes.is_retraction(row) { -1 } else { 1 });
        count(&mut self.changes, rows, weights)
    }

    fn wake_at(&self) -> Option<Timestamp> {
        self.due
    }

    async fn wake(&mut self, _: Timestamp, out: &mut Output) -> Result<()> {
        self.trigger(out).await
    }

    async fn finish(&mut self, out: &mut Output) -> Result<()> {
        self.trigger(out).await
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![&mut self.shown, &mut self.changes]
    }
}
