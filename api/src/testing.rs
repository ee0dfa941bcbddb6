//! Runs a job over scripted splits, with restarts.

use millrace_runtime::graph::Graph;
use millrace_runtime::testing::{Harness, Stage};

use crate::arguments::Arguments;
use crate::error::EngineResult;
use crate::{Data, Job, Stream};

/// The rows that each stage committed, and the number of late rows.
pub(crate) fn run<T: Data + Sync, U: Data>(
    splits: Vec<Vec<Vec<T>>>,
    stages: &[Stage],
    describe: impl Fn(Stream<T>) -> Stream<U>,
) -> EngineResult<(Vec<Vec<U>>, u64)> {
    let mut harness = Harness::default();
    let source = harness.source(splits);
    let committed = harness.run(stages, |graph: &mut Graph| {
        let job = Job::new("test", Arguments::default());
        job.graph(|own| std::mem::swap(own, graph));
        let outlet =
            describe(Stream::read(&job, "input", "", source.clone(), true)).values("output");
        *graph = job.into_graph()?;
        Ok(outlet)
    })?;
    let late_rows = committed.late_rows();
    let rows = |batches: Vec<millrace_runtime::batch::Batch>| {
        batches.into_iter().flat_map(|batch| batch.downcast::<Vec<U>>().unwrap()).collect()
    };
    Ok((committed.stages.into_iter().map(rows).collect(), late_rows))
}
