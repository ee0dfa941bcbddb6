//! A bounded stream in groups, and functions of a whole group.

use std::cmp::Ordering;
use std::sync::Arc;

use millrace_runtime::batch::Batch;
use millrace_runtime::encoding;
use millrace_runtime::exchange::Keyed;
use millrace_runtime::state::{KeyIndex, Runs};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Rows;
use super::gather::{Gathered, Input, Results};
use super::rows::Cursor;
use crate::aggregate::compare;
use crate::error::EngineResult;
use crate::records::{Records, Stamps};
use crate::{Data, KeyedStream, Stored, Stream};

/// The rows of a bounded stream, grouped by a key of type `K`, and sorted within each group by an
/// `O`. Results come when the stream has ended, and have no event time.
#[must_use = "groups do nothing until they are reduced or joined"]
#[derive(Clone)]
pub struct Groups<K, T, O = ()> {
    pub(super) keyed: KeyedStream<K, T>,
    order_of: Arc<dyn Fn(&T) -> O + Send + Sync>,
}

/// An encoded key. Most comparisons end at its hash.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct GroupKey {
    hash: u32,
    bytes: SmallVec<[u8; 16]>,
}

impl GroupKey {
    pub fn decode<K: Stored>(&self) -> EngineResult<K> {
        encoding::decode(&self.bytes)
    }
}

/// Sorts values that are only partly ordered, with NaN last.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Total<O>(pub O);

impl<O: PartialOrd> Ord for Total<O> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        compare(&self.0, &other.0)
    }
}

impl<O: PartialOrd> PartialOrd for Total<O> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<O: PartialOrd> PartialEq for Total<O> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<O: PartialOrd> Eq for Total<O> {}

/// How the rows of groups are sorted.
pub(super) type GroupOrder<O> = (GroupKey, Total<O>);

impl<T: Stored> Stream<T> {
    /// Groups a bounded stream by a key, for results that take all of a key's rows. Keys are told
    /// apart as by [`Self::key_by`].
    pub fn group_by<K: Stored>(
        self,
        key_of: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Groups<K, T> {
        Groups { keyed: self.key_by(key_of), order_of: Arc::new(|_| ()) }
    }

    /// Calls `reduce` once, in one subtask, with all rows of a bounded stream, unless it has none.
    /// The rows so far are restored by `name`.
    pub fn reduce_group<I: IntoIterator<Item: Data>>(
        self,
        name: &str,
        reduce: impl Fn(Rows<T>) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        self.group_by(|_| ()).reduce_group(name, move |(), rows| reduce(rows))
    }

    /// Calls `combine` with some rows at a time, in the subtask that has them.
    pub fn combine_group<I: IntoIterator<Item: Data>>(
        self,
        combine: impl Fn(Vec<T>) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        self.group_by(|_| ()).combine_group(move |(), rows| combine(rows))
    }
}

impl<K: Stored, T: Stored> Groups<K, T> {
    /// Sorts the rows of each group. Use a tuple for several criteria, and
    /// [`Reverse`](std::cmp::Reverse) for a descending one.
    pub fn sort_group<O: Stored + PartialOrd>(
        self,
        order_of: impl Fn(&T) -> O + Send + Sync + 'static,
    ) -> Groups<K, T, O> {
        Groups { keyed: self.keyed, order_of: Arc::new(order_of) }
    }

    /// Calls `combine` with some of a group's rows at a time, in the subtask that has them, to
    /// shrink them before they are shuffled. A key may come any number of times, so the results
    /// are partial: group and reduce them again.
    pub fn combine_group<I: IntoIterator<Item: Data>>(
        self,
        combine: impl Fn(K, Vec<T>) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        let KeyedStream { stream, keys_of, key_of, .. } = self.keyed;
        let groups = stream.map_batches::<Vec<T>>("combine_group", move |batch| {
            let rows: Records<T> = batch.downcast()?;
            let (mut index, mut values) = (KeyIndex::default(), Vec::<Vec<T>>::new());
            for (key, row) in keys_of(&rows)?.iter().zip(rows.values) {
                match values.get_mut(index.insert(key) as usize) {
                    Some(group) => group.push(row),
                    None => values.push(vec![row]),
                }
            }
            Ok(Batch::new(Records { values, stamps: Stamps::default() }))
        });
        Stream { has_time: false, ..groups.flat_map(move |rows| combine(key_of(&rows[0]), rows)) }
    }
}

impl<K: Stored, T: Stored, O: Stored + PartialOrd> Groups<K, T, O> {
    /// Calls `reduce` once for each key, with all its rows, and emits whatever it returns. The rows
    /// so far are restored by `name`.
    pub fn reduce_group<I: IntoIterator<Item: Data>>(
        self,
        name: &str,
        reduce: impl Fn(K, Rows<T>) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        let finish = async move |all: Gathered<'_, GroupOrder<O>, T>| {
            let mut results = Results::new(all.out);
            for group in all.groups {
                let cursor = Cursor::new(all.left.merge(group..group + 1)?);
                while let Some(key) = cursor.next_section()? {
                    let reduced = reduce(key.decode()?, cursor.rows(key));
                    results.extend_checked(reduced, || cursor.check()).await?;
                }
            }
            results.emit().await
        };
        self.input(name).gather(&self.keyed.stream.job, name, "groups", finish)
    }

    /// Keeps the first `count` rows of each group: any, unless the groups are sorted. The rows so
    /// far are restored by `name`.
    pub fn first(self, name: &str, count: usize) -> Stream<T> {
        self.reduce_group(name, move |_, rows| rows.take(count))
    }

    pub(super) fn input(&self, name: &str) -> Input<GroupOrder<O>, T> {
        let (job, order_of) = (&self.keyed.stream.job, self.order_of.clone());
        self.keyed.stream.require_end(name);
        let insert = move |batch: Batch, _, runs: &mut Runs<GroupOrder<O>, T>| {
            let Keyed { keys, rows }: Keyed<Records<T>> = batch.downcast()?;
            keys.iter().zip(rows.values).try_for_each(|(key, row)| {
                let group_key =
                    GroupKey { hash: key.hash(), bytes: SmallVec::from_slice(key.bytes) };
                runs.push(key.group, (group_key, Total(order_of(&row))), row)
            })
        };
        let (rows, order) = (job.shape_of::<T>(), job.shape_of::<O>());
        Input {
            edge: self.keyed.shuffle(name),
            layout: format!("{rows} by {} and {order}", self.keyed.key_shape),
            insert: Arc::new(insert),
        }
    }
}
