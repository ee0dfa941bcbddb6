//! A stream of values, and what can be done to it row by row.

use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use millrace_runtime::batch::Batch;
use millrace_runtime::graph::Outlet;
use millrace_runtime::operator::MapBatches;

use crate::error::EngineResult;
use crate::records::Records;
use crate::{Data, IntoSink, Job};

/// Rows of type `T`, with or without an end. To send them several ways, `clone` the stream.
#[must_use = "rows go nowhere until the stream is given a sink"]
pub struct Stream<T> {
    pub(crate) job: Job,
    pub(crate) outlet: Outlet,
    pub(crate) has_time: bool,
    pub(crate) is_bounded: bool,
    /// The side outputs of the node that made this stream, each with its port.
    pub(crate) sides: Vec<(Rc<()>, usize)>,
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
        Self { job, outlet, has_time: false, is_bounded, sides, rows: PhantomData }
    }

    /// The stream of a node that reads this one.
    pub(crate) fn then<U>(&self, outlet: Outlet) -> Stream<U> {
        Stream { has_time: self.has_time, ..Stream::new(&self.job, outlet, self.is_bounded) }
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
        self.map_records("map", move |Records { values, stamps }| {
            Ok(Records { values: values.into_iter().map(&map).collect(), stamps })
        })
    }

    /// Turns each row into any number of others, which keep its event time.
    pub fn flat_map<I: IntoIterator<Item: Data>>(
        self,
        map: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        self.map_records("flat_map", move |rows| {
            let (mut values, mut origins) = (Vec::new(), Vec::new());
            for (row, value) in (0..).zip(rows.values) {
                values.extend(map(value));
                origins.resize(values.len(), row);
            }
            Ok(Records { values, stamps: rows.stamps.select(&origins) })
        })
    }

    /// Keeps the rows for which `keep` is true.
    pub fn filter(self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.map_records("filter", move |Records { mut values, stamps }| {
            let (mut kept, mut rows) = (Vec::new(), 0..);
            values.retain(|value| {
                let row = rows.next().filter(|_| keep(value));
                kept.extend(row);
                row.is_some()
            });
            Ok(Records { values, stamps: stamps.select(&kept) })
        })
    }

    /// The rows that the operator which made this stream sent to `side`.
    pub fn side_output<U>(&self, side: &SideOutput<U>) -> Stream<U> {
        let port = self.sides.iter().find(|(identity, _)| Rc::ptr_eq(identity, &side.identity));
        if port.is_none() {
            self.job.refuse("`side_output` must follow the operator that writes to it".into());
        }
        self.then(self.outlet.side(port.map_or(0, |(_, port)| *port)))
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
