//! A stream of values, and what can be done to it row by row.

use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use millrace_runtime::async_trait;
use millrace_runtime::batch::{BATCH_ROWS, Batch};
use millrace_runtime::graph::Outlet;
use millrace_runtime::operator::{MapBatches, Operator, Output};

use crate::error::{EngineResult, to_engine};
use crate::records::Records;
use crate::{Data, IntoSink, Job, Result};

/// Rows of type `T`, with or without an end. To send them several ways, `clone` the stream.
#[must_use = "rows go nowhere until the stream is given a sink"]
pub struct Stream<T> {
    pub(crate) job: Job,
    pub(crate) outlet: Outlet,
    pub(crate) has_time: bool,
    pub(crate) is_bounded: bool,
    /// Whether the job put the rows in their subtasks in a way that depends on the parallelism.
    pub(crate) is_placed: bool,
    /// The side outputs of the operator that made this stream.
    pub(crate) sides: Vec<(Rc<()>, Outlet)>,
    pub(crate) rows: PhantomData<fn() -> T>,
}

impl<T> Clone for Stream<T> {
    fn clone(&self) -> Self {
        Self { sides: self.sides.clone(), ..self.then(self.outlet) }
    }
}

/// Names a second output of an operator, such as a window's late rows.
pub struct SideOutput<T> {
    pub(crate) identity: Rc<()>,
    rows: PhantomData<fn() -> T>,
}

impl<T> Clone for SideOutput<T> {
    fn clone(&self) -> Self {
        Self { identity: self.identity.clone(), rows: PhantomData }
    }
}

impl<T> Default for SideOutput<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> SideOutput<T> {
    /// A side output that no operator writes to yet.
    pub fn new() -> Self {
        Self { identity: Rc::new(()), rows: PhantomData }
    }
}

impl<T> Stream<T> {
    pub(crate) fn new(job: &Job, outlet: Outlet, is_bounded: bool) -> Self {
        let (job, sides) = (job.clone(), Vec::new());
        Self {
            job,
            outlet,
            has_time: false,
            is_bounded,
            is_placed: false,
            sides,
            rows: PhantomData,
        }
    }

    /// The job that the stream belongs to.
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// The stream of a node that reads this one.
    pub(crate) fn then<U>(&self, outlet: Outlet) -> Stream<U> {
        let Self { has_time, is_placed, .. } = *self;
        Stream { has_time, is_placed, ..Stream::new(&self.job, outlet, self.is_bounded) }
    }

    /// Adds nodes that, to the job, are part of the operator that made this stream.
    pub(crate) fn keeping_sides<U>(self, extend: impl FnOnce(Self) -> Stream<U>) -> Stream<U> {
        let sides = self.sides.clone();
        Stream { sides, ..extend(self) }
    }

    pub(crate) fn map_batches<U>(
        &self,
        name: &str,
        map: impl Fn(Batch) -> EngineResult<Batch> + Send + Sync + 'static,
    ) -> Stream<U> {
        let map = Arc::new(map);
        self.then(self.job.graph(|graph| {
            graph.stateless(name, [self.outlet.forward()], move |_| {
                let map = map.clone();
                Ok(MapBatches(move |batch| map(batch)))
            })
        }))
    }
}

impl<T: Data> Stream<T> {
    /// Turns each row into another, which keeps its event time.
    pub fn map<U: Data>(self, map: impl Fn(T) -> U + Send + Sync + 'static) -> Stream<U> {
        self.map_records("map", move |rows| Ok(rows.map(&map)))
    }

    /// Like [`Self::map`]; an error ends the job, which keeps its checkpoint.
    pub fn try_map<U: Data>(
        self,
        map: impl Fn(T) -> Result<U> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.map_records("try_map", move |Records { values, stamps }| {
            let values = values.into_iter().map(&map).collect::<Result<_>>();
            Ok(Records { values: values.map_err(to_engine)?, stamps })
        })
    }

    /// Turns each row into any number of others, which keep its event time.
    pub fn flat_map<I: IntoIterator<Item: Data>>(
        self,
        map: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        self.try_flat_map(move |row| Ok(map(row)))
    }

    /// Like [`Self::flat_map`]; an error ends the job, which keeps its checkpoint.
    pub fn try_flat_map<I: IntoIterator<Item: Data>>(
        self,
        map: impl Fn(T) -> Result<I> + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        let map = Arc::new(map);
        self.then(self.job.graph(|graph| {
            graph.stateless("flat_map", [self.outlet.forward()], move |_| {
                Ok(FlatMap(map.clone(), PhantomData))
            })
        }))
    }

    /// Keeps the rows for which `keep` is true.
    pub fn filter(self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.try_filter(move |row| Ok(keep(row)))
    }

    /// Like [`Self::filter`]; an error ends the job, which keeps its checkpoint.
    pub fn try_filter(self, keep: impl Fn(&T) -> Result<bool> + Send + Sync + 'static) -> Self {
        self.map_records("filter", move |Records { mut values, stamps }| {
            let verdicts =
                values.iter().map(&keep).collect::<Result<Vec<_>>>().map_err(to_engine)?;
            let kept: Vec<_> =
                (0..).zip(&verdicts).filter(|(_, keep)| **keep).map(|(row, _)| row).collect();
            let mut verdicts = verdicts.into_iter();
            values.retain(|_| verdicts.next() == Some(true));
            Ok(Records { values, stamps: stamps.select(&kept) })
        })
    }

    /// The rows that the operator which made this stream sent to `side`.
    pub fn side_output<U>(&self, side: &SideOutput<U>) -> Stream<U> {
        let found = self.sides.iter().find(|(identity, _)| Rc::ptr_eq(identity, &side.identity));
        if found.is_none() {
            self.job.refuse("`side_output` must follow the operator that writes to it".into());
        }
        self.then(found.map_or(self.outlet, |(_, outlet)| *outlet))
    }

    /// Ends the stream. Output that is not committed yet is restored by `name`.
    pub fn sink(self, name: &str, sink: impl IntoSink<T>) {
        sink.consume(self, name);
    }

    fn map_records<U: Data>(
        self,
        name: &str,
        map: impl Fn(Records<T>) -> EngineResult<Records<U>> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.map_batches(name, move |batch| map(batch.downcast()?).map(Batch::new))
    }
}

/// Emits as it goes, since one row may give more than fits in memory.
struct FlatMap<F, T>(Arc<F>, PhantomData<T>);

#[async_trait(?Send)]
impl<T: Data, I: IntoIterator<Item: Data>, F: Fn(T) -> Result<I>> Operator for FlatMap<F, T> {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> EngineResult<()> {
        let Records { values, stamps }: Records<T> = batch.downcast()?;
        let mut made = Records::default();
        for (row, value) in values.into_iter().enumerate() {
            for value in self.0(value).map_err(to_engine)? {
                made.push(value, stamps.time(row), stamps.carried(row));
                if made.values.len() == BATCH_ROWS {
                    out.emit(Batch::new(std::mem::take(&mut made))).await?;
                }
            }
        }
        out.emit(Batch::new(made)).await
    }
}
