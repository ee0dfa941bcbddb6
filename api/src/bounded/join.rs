//! Joins of two bounded streams, by merging their sorted rows.

use super::gather::{Gathered, Input, Order, Results};
use super::groups::GroupOrder;
use super::partitions::release;
use super::rows::Cursor;
use super::{Groups, Rows};
use crate::error::EngineResult;
use crate::records::RecordsCodec;
use crate::{Data, Stored, Stream};

/// How many of one key's rows are in memory at a time, on each side.
const BLOCK_ROWS: usize = 256;

/// Each of these restores the rows so far by `name`. Keys match when they serialise the same, so
/// `None` matches `None`.
impl<K: Stored, A: Stored> Groups<K, A> {
    /// Each pair of rows with the same key.
    pub fn join<B: Stored>(self, name: &str, right: Groups<K, B>) -> Stream<(A, B)> {
        self.merge_join(name, right, |a, b| (a, b), |_| None, |_| None)
    }

    /// Each pair of rows with the same key, and each row of this side that has no partner.
    pub fn left_outer_join<B: Stored>(
        self,
        name: &str,
        right: Groups<K, B>,
    ) -> Stream<(A, Option<B>)> {
        self.merge_join(name, right, |a, b| (a, Some(b)), |a| Some((a, None)), |_| None)
    }

    /// Each pair of rows with the same key, and each row of `right` that has no partner.
    pub fn right_outer_join<B: Stored>(
        self,
        name: &str,
        right: Groups<K, B>,
    ) -> Stream<(Option<A>, B)> {
        self.merge_join(name, right, |a, b| (Some(a), b), |_| None, |b| Some((None, b)))
    }

    /// Each pair of rows with the same key, and each row that has no partner.
    pub fn full_outer_join<B: Stored>(
        self,
        name: &str,
        right: Groups<K, B>,
    ) -> Stream<(Option<A>, Option<B>)> {
        let pair = |a, b| (Some(a), Some(b));
        self.merge_join(name, right, pair, |a| Some((Some(a), None)), |b| Some((None, Some(b))))
    }

    fn merge_join<B: Stored, U: Data>(
        self,
        name: &str,
        right: Groups<K, B>,
        pair: impl Fn(A, B) -> U + Send + Sync + 'static,
        left_alone: impl Fn(A) -> Option<U> + Send + Sync + 'static,
        right_alone: impl Fn(B) -> Option<U> + Send + Sync + 'static,
    ) -> Stream<U> {
        let finish = async move |all: Gathered<'_, GroupOrder<()>, A, GroupOrder<()>, B>| {
            let (mut results, mut blocks) = (Results::new(all.out), Blocks::default());
            for group in all.groups {
                let left = Cursor::new(all.left.merge(group..group + 1)?);
                let right = Cursor::new(all.right.merge(group..group + 1)?);
                while let Some(key) = next_section(&left, &right)? {
                    let (lefts, rights) = (left.rows(key.clone()), right.rows(key));
                    match (left.has_more(), right.has_more()) {
                        (true, true) => blocks.pair_up(&left, &right, &pair, &mut results).await?,
                        (true, false) => results.extend(lefts.filter_map(&left_alone)).await?,
                        (false, _) => results.extend(rights.filter_map(&right_alone)).await?,
                    }
                }
            }
            results.emit().await
        };
        let job = &self.keyed.stream.job;
        self.input(name).gather_with(right.input(name), job, name, "groups", finish)
    }
}

impl<K: Stored, A: Stored, O: Stored + PartialOrd> Groups<K, A, O> {
    /// Calls `combine` once for each key of either side, with its rows on both, and emits whatever
    /// it returns. The rows so far are restored by `name`.
    pub fn co_group<B: Stored, P: Stored + PartialOrd, I: IntoIterator<Item: Data>>(
        self,
        name: &str,
        right: Groups<K, B, P>,
        combine: impl Fn(K, Rows<A>, Rows<B>) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        let finish = async move |all: Gathered<'_, GroupOrder<O>, A, GroupOrder<P>, B>| {
            let mut results = Results::new(all.out);
            for group in all.groups {
                let left = Cursor::new(all.left.merge(group..group + 1)?);
                let right = Cursor::new(all.right.merge(group..group + 1)?);
                while let Some(key) = next_section(&left, &right)? {
                    let combined = combine(key.decode()?, left.rows(key.clone()), right.rows(key));
                    results.extend_checked(combined, || left.check().and(right.check())).await?;
                }
            }
            results.emit().await
        };
        let job = &self.keyed.stream.job;
        self.input(name).gather_with(right.input(name), job, name, "groups", finish)
    }
}

/// The order of rows that are all in one section.
type Unsorted = ((), ());

impl<A: Stored> Stream<A> {
    /// Each pair of a row of this bounded stream and a row of `right`. Every subtask gets a copy of
    /// `right`, so put the smaller stream there. The rows so far are restored by `name`.
    pub fn cross<B: Stored>(self, name: &str, right: Stream<B>) -> Stream<(A, B)> {
        self.require_end(name);
        right.require_end(name);
        // Both sides are held first: copies in a checkpoint could not be rescaled.
        let (job, unsorted) = (&self.job, |_: &A| ((), ()));
        let lefts = Input::unkeyed(job, self.clone().rebalance().staying(name), |_| ());
        let rights = Input::unkeyed(job, right.staying(name), |_| ());
        let release_both = async |all: Gathered<'_, (), A, (), B>| {
            release(all.left, all.groups.clone(), Results::on_port(0, all.out)).await?;
            release(all.right, all.groups, Results::on_port(1, all.out)).await
        };
        let held: Stream<A> = lefts.gather_with(rights, job, name, "a cross", release_both);

        let copies = held.outlet.side(1).broadcast(RecordsCodec::<B>::default());
        let lefts = Input::unkeyed(job, held.outlet.forward(), unsorted);
        let rights = Input::unkeyed(job, copies, |_| ((), ()));
        let pair_up = async |all: Gathered<'_, Unsorted, A, Unsorted, B>| {
            let mut results = Results::new(all.out);
            let left = Cursor::new(all.left.merge(all.groups.clone())?);
            let right = Cursor::new(all.right.merge(all.groups)?);
            let _ = (left.rows(()), right.rows(()));
            Blocks::default().pair_up(&left, &right, |a, b| (a, b), &mut results).await?;
            results.emit().await
        };
        lefts.gather_with(rights, job, &format!("{name} (pairs)"), "pairs", pair_up)
    }
}

fn next_section<S: Order>(
    left: &Cursor<S, impl Order, impl Stored>,
    right: &Cursor<S, impl Order, impl Stored>,
) -> EngineResult<Option<S>> {
    Ok(left.next_section()?.into_iter().chain(right.next_section()?).min())
}

/// The buffers of a nested loop over blocks of rows.
struct Blocks<A, B> {
    left: Vec<A>,
    first_right: Vec<B>,
    later_right: Vec<B>,
}

impl<A, B> Default for Blocks<A, B> {
    fn default() -> Self {
        Self { left: Vec::new(), first_right: Vec::new(), later_right: Vec::new() }
    }
}

impl<A: Stored, B: Stored> Blocks<A, B> {
    /// Pairs up the cursors' current sections. Rows are read twice only if both exceed a block.
    async fn pair_up<S: Order, U: Data>(
        &mut self,
        left: &Cursor<S, impl Order, A>,
        right: &Cursor<S, impl Order, B>,
        pair: impl Fn(A, B) -> U,
        results: &mut Results<'_, U>,
    ) -> EngineResult<()> {
        right.read(BLOCK_ROWS, &mut self.first_right)?;
        while left.has_more() {
            left.read(BLOCK_ROWS, &mut self.left)?;
            results.extend(pairs(&self.left, &self.first_right, &pair)).await?;
            let again = (left.has_more() && right.has_more()).then(|| right.fork());
            let rest = again.as_ref().unwrap_or(right);
            while rest.has_more() {
                rest.read(BLOCK_ROWS, &mut self.later_right)?;
                results.extend(pairs(&self.left, &self.later_right, &pair)).await?;
            }
        }
        Ok(())
    }
}

fn pairs<A: Clone, B: Clone, U>(
    left: &[A],
    right: &[B],
    pair: &impl Fn(A, B) -> U,
) -> impl Iterator<Item = U> {
    left.iter().flat_map(move |a| right.iter().map(move |b| pair(a.clone(), b.clone())))
}
