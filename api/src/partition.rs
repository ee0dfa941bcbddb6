//! Sending rows to subtasks without a key.

use std::sync::Arc;

use millrace_runtime::batch::Batch;
use millrace_runtime::exchange::Addressed;
use millrace_runtime::graph::Edge;
use millrace_runtime::operator::{Context, MapBatches};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::error::{EngineError, EngineResult};
use crate::records::{Records, RecordsCodec};
use crate::{Stored, Stream};

impl<T: Stored> Stream<T> {
    /// Deals rows out to all subtasks in turn, which evens out their load.
    pub fn rebalance(self) -> Self {
        self.send("rebalance", |context| in_turn(0..context.parallelism, context.subtask))
    }

    /// Deals rows out in turn to the subtasks of the same process, so that none is serialised or
    /// crosses the network.
    pub fn rescale(self) -> Self {
        self.send("rescale", |context| in_turn(context.local_subtasks.clone(), context.subtask))
    }

    /// Sends each row to a subtask that is picked at random.
    pub fn shuffle(self) -> Self {
        self.send("shuffle", |context| {
            let (mut random, subtasks) =
                (SmallRng::from_rng(&mut rand::rng()), context.parallelism);
            move |_: &T| random.random_range(..subtasks)
        })
    }

    /// Sends all rows to the first subtask.
    pub fn global(self) -> Self {
        self.send("global", |_| |_: &T| 0)
    }

    /// Sends a copy of each row to every subtask.
    pub fn broadcast(self) -> Self {
        self.job.shape_of::<T>();
        let copies = self.receive("broadcast", self.outlet.broadcast(RecordsCodec::<T>::default()));
        Self { is_placed: true, ..copies }
    }

    /// Sends each row to the subtask that `choose` names, from 0, given the number of subtasks.
    ///
    /// ```
    /// # fn job(ids: millrace::Stream<usize>) -> millrace::Stream<usize> {
    /// ids.partition_custom(|id, subtasks| id % subtasks)
    /// # }
    /// ```
    pub fn partition_custom(
        self,
        choose: impl Fn(&T, usize) -> usize + Send + Sync + 'static,
    ) -> Self {
        let choose = Arc::new(choose);
        let placed = self.send("partition_custom", move |context| {
            let (choose, subtasks) = (choose.clone(), context.parallelism);
            move |row: &T| choose(row, subtasks)
        });
        Self { is_placed: true, ..placed }
    }

    /// The edge that takes each row to the subtask that a chooser names. Each subtask has its own.
    pub(crate) fn addressed<C: FnMut(&T) -> usize + 'static>(
        &self,
        name: &str,
        chooser: impl Fn(&Context<'_>) -> C + Send + Sync + 'static,
    ) -> Edge {
        self.job.shape_of::<T>();
        let outlet = self.job.graph(|graph| {
            graph.stateless(name, [self.outlet.forward()], move |context| {
                let (mut choose, parallelism) = (chooser(context), context.parallelism);
                Ok(MapBatches(move |batch: Batch| {
                    let rows: Records<T> = batch.downcast()?;
                    let subtasks = rows.values.iter().map(|row| address(choose(row), parallelism));
                    let subtasks = subtasks.collect::<EngineResult<_>>()?;
                    Ok(Batch::new(Addressed { subtasks, rows }))
                }))
            })
        });
        outlet.by_address(RecordsCodec::<T>::default())
    }

    /// The stream at the far end of `edge`, which delivers `Records<T>`.
    pub(crate) fn receive(&self, name: &str, edge: Edge) -> Self {
        let name = format!("{name} (received)");
        let outlet = self.job.graph(|graph| graph.stateless(&name, [edge], |_| Ok(MapBatches(Ok))));
        Self { is_placed: false, ..self.then(outlet) }
    }

    fn send<C: FnMut(&T) -> usize + 'static>(
        self,
        name: &str,
        chooser: impl Fn(&Context<'_>) -> C + Send + Sync + 'static,
    ) -> Self {
        self.receive(name, self.addressed(name, chooser))
    }
}

/// Senders start at different places, so that a few rows from each are spread too.
fn in_turn<T>(subtasks: std::ops::Range<usize>, own: usize) -> impl FnMut(&T) -> usize + use<T> {
    let mut last = own;
    move |_| {
        last = if last + 1 < subtasks.end { last + 1 } else { subtasks.start };
        last
    }
}

#[inline]
fn address(subtask: usize, parallelism: usize) -> EngineResult<u16> {
    if subtask < parallelism {
        return Ok(subtask as u16);
    }
    Err(EngineError::Value(format!(
        "a row is sent to subtask {subtask} of {parallelism}. Subtasks count from 0"
    )))
}

#[cfg(test)]
mod tests {
    use millrace_runtime::testing::Stage;

    use crate::prelude::*;
    use crate::testing::run;

    /// Rows 0 to 599 by the subtask that has them after `send`, which is one of three.
    fn spread(send: fn(Stream<usize>) -> Stream<usize>) -> [Vec<usize>; 3] {
        let splits = vec![vec![(0..250).collect(), (250..600).collect()]];
        let stages = [Stage::new(3).until(1), Stage::new(3)];
        let (committed, _) = run(splits, &stages, |rows| send(rows).with_subtask("where")).unwrap();
        let mut spread = [const { Vec::new() }; 3];
        committed.concat().into_iter().for_each(|(subtask, row)| spread[subtask].push(row));
        spread
    }

    #[test]
    fn dealt_rows_arrive_once_and_evenly() {
        for (send, slack) in
            [(Stream::rebalance as fn(_) -> _, 2), (Stream::rescale, 2), (Stream::shuffle, 90)]
        {
            let spread = spread(send);
            assert!(spread.iter().all(|rows| rows.len().abs_diff(200) <= slack));
            let mut rows = spread.concat();
            rows.sort();
            assert_eq!(rows, Vec::from_iter(0..600));
        }
    }

    #[test]
    fn placed_rows_arrive_in_order_where_they_were_sent() {
        let all = || Vec::from_iter(0..600);
        assert_eq!(spread(Stream::global), [all(), vec![], vec![]]);
        assert_eq!(spread(Stream::broadcast), [all(), all(), all()]);
        assert_eq!(
            spread(|rows| rows.partition_custom(|row, subtasks| row % subtasks)),
            [0, 1, 2].map(|first| Vec::from_iter((first..600).step_by(3)))
        );
    }

    #[test]
    fn event_time_and_lateness_survive_a_repartitioning() {
        let splits = vec![vec![vec![1, 12, 3], vec![15, 27]]];
        let (committed, late_rows) = run(splits, &[Stage::new(3)], |times: Stream<i64>| {
            let timed = times.event_time(|&time| time, Watermarks::ascending()).rebalance();
            timed.window_all(Tumbling::new(millis(10))).aggregate("n", Count).map(|n| n.value)
        })
        .unwrap();
        assert_eq!((committed.concat(), late_rows), (vec![1, 2, 1], 1));
    }

    #[test]
    fn a_subtask_that_does_not_exist_is_an_error() {
        let beyond = |rows: Stream<u8>| rows.partition_custom(|_, subtasks| subtasks);
        let error = run(vec![vec![vec![1]]], &[Stage::new(2)], beyond).unwrap_err();
        assert!(error.to_string().contains("subtask 2 of 2"), "{error}");
    }
}
