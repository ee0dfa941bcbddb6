//! Functions of all the rows that one subtask has.

use std::ops::Range;

use millrace_runtime::async_trait;
use millrace_runtime::batch::Batch;
use millrace_runtime::graph::Edge;
use millrace_runtime::keys::Key;
use millrace_runtime::operator::{Context, MapBatches, Operator, Output};
use millrace_runtime::state::{Cache, Cells, Runs, Table};

use super::Rows;
use super::gather::{Gathered, Input, Order, Results};
use super::groups::{GroupOrder, Total};
use super::rows::Cursor;
use crate::error::{EngineError, EngineResult};
use crate::records::Records;
use crate::{Data, Stored, Stream};

/// Each of these restores the rows so far by `name`, and gives rows without event time.
impl<T: Stored> Stream<T> {
    /// Calls `map` once in each subtask, with all the rows of a bounded stream that it has, even if
    /// those are none, and emits whatever it returns.
    pub fn map_partition<I: IntoIterator<Item: Data>>(
        self,
        name: &str,
        map: impl Fn(Rows<T>) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        self.read_partition(name, |_| (), map)
    }

    /// Sorts the rows of a bounded stream that each subtask has; equal ones keep their order. Use a
    /// tuple for several criteria, and [`Reverse`](std::cmp::Reverse) for a descending one. For one
    /// order over all rows, call [`Self::global`] or [`Self::partition_by_range`] first.
    pub fn sort_partition<O: Stored + PartialOrd>(
        self,
        name: &str,
        order_of: impl Fn(&T) -> O + Send + Sync + 'static,
    ) -> Self {
        self.read_partition(name, move |row| Total(order_of(row)), |rows| rows)
    }

    /// Brings the rows of a bounded stream that have the same key to the same subtask.
    pub fn partition_by_hash<K: Stored>(
        self,
        name: &str,
        key_of: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Self {
        let finish = async |all: Gathered<'_, GroupOrder<()>, T>| {
            release(all.left, all.groups, Results::new(all.out)).await
        };
        let job = self.job.clone();
        self.group_by(key_of).input(name).gather(&job, name, "groups", finish)
    }

    /// The first `count` rows of a bounded stream, taking subtasks in their order. After
    /// [`Self::partition_by_range`] and [`Self::sort_partition`] those are the least rows.
    pub fn first(self, name: &str, count: usize) -> Self {
        let outlet = self.job.graph(|graph| {
            graph.stateless(&format!("{name} (limit)"), [self.outlet.forward()], move |_| {
                let mut wanted = count;
                Ok(MapBatches(move |batch: Batch| {
                    let mut values = batch.downcast::<Records<T>>()?.values;
                    values.truncate(wanted);
                    wanted -= values.len();
                    Ok(Batch::new(Records { values, stamps: Default::default() }))
                }))
            })
        });
        let candidates = self.then::<T>(outlet).with_subtask(&format!("{name} (subtasks)"));
        let sorted = candidates.group_by(|_| ()).sort_group(|(subtask, _)| *subtask);
        sorted.first(name, count).map(|(_, row)| row)
    }

    /// Each row with the subtask that has it.
    pub(crate) fn with_subtask(self, name: &str) -> Stream<(usize, T)> {
        self.then(self.job.graph(|graph| {
            graph.stateless(name, [self.outlet.forward()], |&mut Context { subtask, .. }| {
                Ok(MapBatches(move |batch: Batch| {
                    Ok(Batch::new(batch.downcast::<Records<T>>()?.map(|row| (subtask, row))))
                }))
            })
        }))
    }

    /// An edge on which rows stay in their subtask, but the end is told to all.
    pub(super) fn staying(&self, name: &str) -> Edge {
        self.addressed(&format!("{name} (input)"), |&Context { subtask, .. }| move |_: &T| subtask)
    }

    fn read_partition<O: Order, I: IntoIterator<Item: Data>>(
        self,
        name: &str,
        order_of: impl Fn(&T) -> O + Send + Sync + 'static,
        map: impl Fn(Rows<T>) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        self.require_end(name);
        let finish = async move |all: Gathered<'_, ((), O), T>| {
            let cursor = Cursor::new(all.left.merge(all.groups)?);
            let mut results = Results::new(all.out);
            results.extend_checked(map(cursor.rows(())), || cursor.check()).await?;
            results.emit().await
        };
        let edge =
            if self.is_placed { self.pinned(name).staying(name) } else { self.staying(name) };
        let input = Input::unkeyed(&self.job, edge, move |row| ((), order_of(row)));
        input.gather(&self.job, name, "partitions", finish)
    }

    fn pinned(&self, name: &str) -> Self {
        self.then(self.job.graph(|graph| {
            let (name, input) = (format!("{name} (parallelism)"), [self.outlet.forward()]);
            graph.stateful(&name, "a parallelism", input, |context| Pin::open(context))
        }))
    }
}

/// Emits the rows of key groups as they are.
pub(super) async fn release<O: Order, T: Stored>(
    runs: &mut Runs<O, T>,
    groups: Range<u16>,
    mut results: Results<'_, T>,
) -> EngineResult<()> {
    for group in groups {
        let mut merge = runs.merge(group..group + 1)?;
        while let Some((_, row)) = merge.pop()? {
            results.extend([row]).await?;
        }
    }
    results.emit().await
}

/// Refuses a change of parallelism, which would mix up partitions that the job placed itself.
struct Pin(Table<Cells<usize>>);

impl Pin {
    fn open(context: &Context<'_>) -> EngineResult<Self> {
        let mut table = Table::open(context.store(), "parallelism", Cells::default())?;
        let key = (context.subtask == 0).then(|| Key::in_group(0, &[]));
        for slot in table.locate(key.into_iter())? {
            let stored = *table.values.get_mut(slot).get_or_insert(context.parallelism);
            if stored != context.parallelism {
                return Err(EngineError::Checkpoint(format!(
                    "partitions that `partition_custom` or `broadcast` made for {stored} subtasks \
                     cannot be rescaled. Keep that parallelism, or use `partition_by_hash` or \
                     `partition_by_range`"
                )));
            }
        }
        Ok(Self(table))
    }
}

#[async_trait(?Send)]
impl Operator for Pin {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> EngineResult<()> {
        out.emit(batch).await
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![&mut self.0]
    }
}
