//! The operator that keeps one or two inputs sorted until both have ended.

use std::ops::Range;
use std::sync::Arc;

use millrace_runtime::async_trait;
use millrace_runtime::batch::{BATCH_ROWS, Batch};
use millrace_runtime::graph::{Edge, Outlet};
use millrace_runtime::keys::groups_of;
use millrace_runtime::operator::{Operator, Output};
use millrace_runtime::state::{Cache, Runs};
use millrace_runtime::time::{NO_WATERMARK, Timestamp};

use crate::error::EngineResult;
use crate::records::{Records, Stamps};
use crate::{Data, Job, Stored, Stream};

/// What stored rows are sorted by.
pub(super) trait Order: Stored + Ord {}

impl<O: Stored + Ord> Order for O {}

/// Adds a batch to runs. The number is a key group of this subtask, for rows that have none.
type Insert<O, T> = dyn Fn(Batch, u16, &mut Runs<O, T>) -> EngineResult<()> + Send + Sync;

/// One input of a gathering operator.
pub(super) struct Input<O, T> {
    pub edge: Edge,
    pub layout: String,
    pub insert: Arc<Insert<O, T>>,
}

impl<O: Order, T: Stored> Input<O, T> {
    /// Rows without a key, which stay with the subtask that `edge` takes them to.
    pub fn unkeyed(job: &Job, edge: Edge, order: impl Fn(&T) -> O + Send + Sync + 'static) -> Self {
        let insert = move |batch: Batch, group, runs: &mut Runs<O, T>| {
            let mut rows = batch.downcast::<Records<T>>()?.values.into_iter();
            rows.try_for_each(|row| runs.push(group, order(&row), row))
        };
        let layout = format!("{} by {}", job.shape_of::<T>(), job.shape_of::<O>());
        Self { edge, layout, insert: Arc::new(insert) }
    }

    /// Gathers this input alone. `kind` is part of the layout of its state.
    pub fn gather<U>(
        self,
        job: &Job,
        name: &str,
        kind: &str,
        finish: impl AsyncFn(Gathered<'_, O, T>) -> EngineResult<()> + Send + Sync + 'static,
    ) -> Stream<U> {
        Stream::new(job, self.add(None, job, name, kind, finish), true)
    }

    /// Gathers this input and `right`.
    pub fn gather_with<P: Order, B: Stored, U>(
        self,
        right: Input<P, B>,
        job: &Job,
        name: &str,
        kind: &str,
        finish: impl AsyncFn(Gathered<'_, O, T, P, B>) -> EngineResult<()> + Send + Sync + 'static,
    ) -> Stream<U> {
        Stream::new(job, self.add(Some(right), job, name, kind, finish), true)
    }

    fn add<P: Order, B: Stored>(
        self,
        right: Option<Input<P, B>>,
        job: &Job,
        name: &str,
        kind: &str,
        finish: impl AsyncFn(Gathered<'_, O, T, P, B>) -> EngineResult<()> + Send + Sync + 'static,
    ) -> Outlet {
        let (mut layout, mut edges) = (format!("{kind} of {}", self.layout), vec![self.edge]);
        let insert_right = right.map(|right| {
            layout += &format!(" and {}", right.layout);
            edges.push(right.edge);
            right.insert
        });
        let (insert_left, finish) = (self.insert, Arc::new(finish));
        job.graph(|graph| {
            graph.stateful(name, &layout, edges, move |context| {
                Ok(Gather {
                    left: Runs::open(context.store(), "left")?,
                    right: Runs::open(context.store(), "right")?,
                    insert_left: insert_left.clone(),
                    insert_right: insert_right.clone(),
                    groups: groups_of(context.subtask, context.parallelism),
                    parallelism: context.parallelism,
                    finish: finish.clone(),
                })
            })
        })
    }
}

/// All that a subtask has gathered, and where its results go.
pub(super) struct Gathered<'a, O, T, P = (), B = ()> {
    pub left: &'a mut Runs<O, T>,
    pub right: &'a mut Runs<P, B>,
    /// The key groups of this subtask.
    pub groups: Range<u16>,
    pub parallelism: usize,
    pub out: &'a mut Output,
}

struct Gather<O, T, P, B, F> {
    left: Runs<O, T>,
    right: Runs<P, B>,
    insert_left: Arc<Insert<O, T>>,
    insert_right: Option<Arc<Insert<P, B>>>,
    groups: Range<u16>,
    parallelism: usize,
    finish: Arc<F>,
}

#[async_trait(?Send)]
impl<O: Order, T: Stored, P: Order, B: Stored, F> Operator for Gather<O, T, P, B, F>
where
    F: AsyncFn(Gathered<'_, O, T, P, B>) -> EngineResult<()>,
{
    async fn process(&mut self, port: usize, batch: Batch, _: &mut Output) -> EngineResult<()> {
        match self.insert_right.as_ref().filter(|_| port == 1) {
            Some(insert) => insert(batch, self.groups.start, &mut self.right),
            None => (self.insert_left)(batch, self.groups.start, &mut self.left),
        }
    }

    fn output_watermark(&self, _: Timestamp) -> Timestamp {
        NO_WATERMARK
    }

    async fn finish(&mut self, out: &mut Output) -> EngineResult<()> {
        let (groups, parallelism) = (self.groups.clone(), self.parallelism);
        let (left, right) = (&mut self.left, &mut self.right);
        (self.finish)(Gathered { left, right, groups, parallelism, out }).await
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![&mut self.left, &mut self.right]
    }
}

/// Collects results into batches, and emits each as it fills.
pub(super) struct Results<'a, U> {
    values: Vec<U>,
    out: &'a mut Output,
    port: usize,
}

impl<'a, U: Data> Results<'a, U> {
    pub fn new(out: &'a mut Output) -> Self {
        Self::on_port(0, out)
    }

    pub fn on_port(port: usize, out: &'a mut Output) -> Self {
        Self { values: Vec::new(), out, port }
    }

    /// `check` says whether the rows that `values` were made from could all be read.
    pub async fn extend_checked(
        &mut self,
        values: impl IntoIterator<Item = U>,
        check: impl Fn() -> EngineResult<()>,
    ) -> EngineResult<()> {
        for value in values {
            self.values.push(value);
            if self.values.len() == BATCH_ROWS {
                check()?;
                self.emit().await?;
            }
        }
        check()
    }

    pub async fn extend(&mut self, values: impl IntoIterator<Item = U>) -> EngineResult<()> {
        self.extend_checked(values, || Ok(())).await
    }

    pub async fn emit(&mut self) -> EngineResult<()> {
        let values = std::mem::take(&mut self.values);
        self.out.emit_to(self.port, Batch::new(Records { values, stamps: Stamps::default() })).await
    }
}
