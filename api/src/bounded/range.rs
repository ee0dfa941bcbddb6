//! Partitioning by ranges whose bounds come from a sample.

use std::marker::PhantomData;
use std::sync::Arc;

use millrace_runtime::async_trait;
use millrace_runtime::batch::Batch;
use millrace_runtime::operator::{Operator, Output};
use millrace_runtime::state::Merge;
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};

use super::gather::{Gathered, Input, Results};
use super::groups::Total;
use super::partitions::release;
use crate::error::EngineResult;
use crate::records::{Records, RecordsCodec};
use crate::{Data, Stored, Stream};

/// The most values that one subtask samples.
const SAMPLES: usize = 2048;

/// A value, and how many rows it stands for.
type Sample<O> = (O, u64);

impl<T: Stored> Stream<T> {
    /// Gives each subtask a range of a bounded stream: the first gets the least values, and all get
    /// about as many rows. Equal values stay together. The rows so far are restored by `name`.
    pub fn partition_by_range<O: Stored + PartialOrd>(
        self,
        name: &str,
        value_of: impl Fn(&T) -> O + Send + Sync + 'static,
    ) -> Self {
        self.require_end(name);
        // Rows are held first, so that every subtask sees the same samples even after a rescale.
        let (job, value_of) = (&self.job, Arc::new(value_of));
        let release_all = async |all: Gathered<'_, (), T>| {
            release(all.left, all.groups, Results::new(all.out)).await
        };
        let rows = Input::unkeyed(job, self.staying(name), |_| ());
        let held: Self = rows.gather(job, name, "ranges", release_all);

        let sampled = value_of.clone();
        let samples = job.graph(|graph| {
            graph.stateless(&format!("{name} (samples)"), [held.outlet.forward()], move |context| {
                Ok(Sampler::new(sampled.clone(), context.subtask as u64))
            })
        });
        let samples = samples.broadcast(RecordsCodec::<Sample<O>>::default());
        let samples = Input::unkeyed(job, samples, |(value, _): &Sample<O>| Total(value.clone()));
        let label = async move |all: Gathered<'_, (), T, Total<O>, Sample<O>>| {
            let bounds = bounds(all.right.merge(all.groups.clone())?, all.parallelism)?;
            let (mut rows, mut results) = (all.left.merge(all.groups)?, Results::new(all.out));
            while let Some(((), row)) = rows.pop()? {
                let value = Total(value_of(&row));
                results.extend([(bounds.partition_point(|bound| *bound < value), row)]).await?;
            }
            results.emit().await
        };
        let rows = Input::unkeyed(job, held.outlet.forward(), |_| ());
        let labelled: Stream<(usize, T)> =
            rows.gather_with(samples, job, &format!("{name} (bounds)"), "samples", label);
        let edge = labelled.addressed(&format!("{name} (ranges)"), |_| |row: &(usize, T)| row.0);
        labelled.receive(name, edge).map(|(_, row)| row)
    }
}

/// The greatest value of each range but the last.
fn bounds<O: Stored + PartialOrd>(
    mut sorted: Merge<Total<O>, Sample<O>>,
    ranges: usize,
) -> EngineResult<Vec<Total<O>>> {
    let (mut samples, mut rows) = (Vec::new(), 0);
    while let Some((value, (_, weight))) = sorted.pop()? {
        rows += weight;
        samples.push((value, rows));
    }
    let bound = |range: u64| {
        let index =
            samples.partition_point(|(_, through)| through * (ranges as u64) < range * rows);
        samples.get(index).map(|(value, _)| value.clone())
    };
    Ok((1..ranges as u64).filter_map(bound).collect())
}

/// Keeps each row with a chance of one in `2^level`, and halves that whenever it has too many.
struct Sampler<T, O, F> {
    value_of: Arc<F>,
    random: SmallRng,
    level: u32,
    /// Each with the highest level that it survives.
    kept: Vec<(O, u32)>,
    rows: PhantomData<T>,
}

impl<T, O, F> Sampler<T, O, F> {
    fn new(value_of: Arc<F>, seed: u64) -> Self {
        let random = SmallRng::seed_from_u64(seed);
        Self { value_of, random, level: 0, kept: Vec::new(), rows: PhantomData }
    }
}

#[async_trait(?Send)]
impl<T: Data, O: Data, F: Fn(&T) -> O> Operator for Sampler<T, O, F> {
    async fn process(&mut self, _: usize, batch: Batch, _: &mut Output) -> EngineResult<()> {
        for row in &batch.downcast::<Records<T>>()?.values {
            let luck = self.random.next_u64().leading_zeros();
            if luck >= self.level {
                self.kept.push(((self.value_of)(row), luck));
            }
            if self.kept.len() > SAMPLES {
                self.level += 1;
                self.kept.retain(|(_, luck)| *luck >= self.level);
            }
        }
        Ok(())
    }

    async fn finish(&mut self, out: &mut Output) -> EngineResult<()> {
        let (mut samples, weight) = (Results::<Sample<O>>::new(out), 1 << self.level);
        samples.extend(self.kept.drain(..).map(|(value, _)| (value, weight))).await?;
        samples.emit().await
    }
}
