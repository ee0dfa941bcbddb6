//! Testing a job's logic: feed rows and watermarks, move the clock, and see what comes out.
//!
//! ```
//! use millrace::prelude::*;
//! use millrace::testing::TestJob;
//!
//! fn count_per_word(words: Stream<String>) -> Stream<(String, u64)> {
//!     let windows = words.key_by(|word| word.clone()).window(Tumbling::new(secs(10)));
//!     windows.aggregate("counts", Count).map(|count| (count.key, count.value))
//! }
//!
//! let mut job = TestJob::with_event_time(count_per_word);
//! job.feed_at(1_000, "owl".into()).feed_at(2_000, "owl".into());
//! assert_eq!(job.output()?, []);
//! job.restart(3).feed_watermark(9_999);
//! assert_eq!(job.output()?, [("owl".to_string(), 2)]);
//! # Ok::<(), millrace::Error>(())
//! ```

use std::sync::Arc;
use std::time::Duration;

use millrace_runtime::batch::Batch;
use millrace_runtime::operator::MapBatches;
use millrace_runtime::source::Source;
use millrace_runtime::testing::{Harness, Stage};
use millrace_runtime::time::{self, NO_WATERMARK, Timestamp};

use crate::arguments::Arguments;
use crate::error::EngineResult;
use crate::records::Records;
use crate::{Data, Job, Result, Stream};

#[derive(Clone)]
enum Input<T> {
    Row(Timestamp, T),
    Watermark(Timestamp),
}

/// A part of a job, from a stream of `T` to a stream of `U`, on the real engine.
///
/// Each call of [`Self::output`] starts the job from the checkpoint that the call before left, so
/// every test also shows that the state survives a restart. The job's clock stands still unless it
/// is moved.
pub struct TestJob<T, U> {
    describe: Box<dyn Fn(Stream<T>) -> Stream<U>>,
    has_time: bool,
    harness: Harness,
    input: Vec<Vec<Input<T>>>,
    unread: Vec<Input<T>>,
    parallelism: usize,
    clock: Timestamp,
    output: Vec<U>,
    late_rows: u64,
}

impl<T: Data + Sync, U: Data> TestJob<T, U> {
    /// A job whose input has no event time, unless `describe` assigns one.
    pub fn new(describe: impl Fn(Stream<T>) -> Stream<U> + 'static) -> Self {
        Self {
            describe: Box::new(describe),
            has_time: false,
            harness: Harness::default(),
            input: Vec::new(),
            unread: Vec::new(),
            parallelism: 1,
            clock: time::now(),
            output: Vec::new(),
            late_rows: 0,
        }
    }

    /// A job whose input has the times of [`Self::feed_at`] and [`Self::feed_watermark`].
    pub fn with_event_time(describe: impl Fn(Stream<T>) -> Stream<U> + 'static) -> Self {
        Self { has_time: true, ..Self::new(describe) }
    }

    /// Adds rows to the input.
    pub fn feed(&mut self, rows: impl IntoIterator<Item = T>) -> &mut Self {
        self.unread.extend(rows.into_iter().map(|row| Input::Row(0, row)));
        self
    }

    /// Adds a row with an event time.
    pub fn feed_at(&mut self, time: Timestamp, row: T) -> &mut Self {
        self.unread.push(Input::Row(time, row));
        self
    }

    /// Says that no row at or before `time` is still to come.
    pub fn feed_watermark(&mut self, time: Timestamp) -> &mut Self {
        self.unread.push(Input::Watermark(time));
        // The batch ends here, so that what the watermark causes comes before the next row.
        self.input.push(std::mem::take(&mut self.unread));
        self
    }

    /// Where the job's clock stands; at first, at the real time.
    pub fn clock(&self) -> Timestamp {
        self.clock
    }

    /// Processes what has been fed, then moves the clock on.
    pub fn advance_clock(&mut self, by: Duration) -> Result<&mut Self> {
        self.step(false)?;
        self.clock = self.clock.saturating_add(time::millis(by));
        self.step(false).map(|()| self)
    }

    /// Has the job go on from its last checkpoint at this parallelism.
    pub fn restart(&mut self, parallelism: usize) -> &mut Self {
        self.parallelism = parallelism.max(1);
        self
    }

    /// Processes what has been fed, and returns the rows committed since the last call. Rows of
    /// different subtasks are in no particular order.
    pub fn output(&mut self) -> Result<Vec<U>> {
        self.step(false).map(|()| std::mem::take(&mut self.output))
    }

    /// Ends the input, which closes every window, and returns the remaining output.
    pub fn finish(mut self) -> Result<Vec<U>> {
        self.step(true).map(|()| self.output)
    }

    /// The late rows among those processed so far.
    pub fn late_rows(&self) -> u64 {
        self.late_rows
    }

    fn step(&mut self, ends: bool) -> Result<()> {
        self.input.push(std::mem::take(&mut self.unread));
        self.harness.forget_sources();
        let source = self.harness.source(vec![self.input.clone()]);
        let batches = if ends { usize::MAX } else { self.input.len() };
        let stages = [Stage::new(self.parallelism).until(batches).at(self.clock)];
        let describe = |input| (self.describe)(unpack(input, self.has_time));
        let (output, late_rows) = run_stages(&mut self.harness, source, &stages, describe)?;
        self.output.extend(output.into_iter().flatten());
        self.late_rows = late_rows;
        Ok(())
    }
}

fn unpack<T: Data>(input: Stream<Input<T>>, has_time: bool) -> Stream<T> {
    let outlet = input.job.graph(|graph| {
        graph.stateless("test input", [input.outlet.forward()], move |context| {
            let clock = has_time.then(|| context.split_clock()).transpose()?;
            Ok(MapBatches(move |batch: Batch| {
                let observe = |time, proposed| {
                    clock.as_ref().map_or(NO_WATERMARK, |it| it.observe(time, proposed))
                };
                let mut rows = Records::default();
                for input in batch.downcast::<Records<Input<T>>>()?.values {
                    match input {
                        Input::Row(time, row) => rows.push(row, time, observe(time, NO_WATERMARK)),
                        Input::Watermark(time) => _ = observe(time, time),
                    }
                }
                Ok(Batch::new(rows))
            }))
        })
    });
    Stream { has_time, ..input.then(outlet) }
}

/// The rows that each stage committed, and the number of late rows.
fn run_stages<T: Data, U: Data>(
    harness: &mut Harness,
    source: Arc<dyn Source>,
    stages: &[Stage],
    describe: impl Fn(Stream<T>) -> Stream<U>,
) -> EngineResult<(Vec<Vec<U>>, u64)> {
    let committed = harness.run(stages, |graph| {
        let job = Job::new("test", Arguments::default());
        job.graph(|own| std::mem::swap(own, graph));
        let outlet =
            describe(Stream::read(&job, "input", "", source.clone(), true)).values("output");
        *graph = job.into_graph()?;
        Ok(outlet)
    })?;
    let late_rows = committed.late_rows();
    let rows = |batches: Vec<Batch>| {
        let batches = batches.into_iter().map(Batch::downcast::<Vec<U>>);
        Ok(batches.collect::<EngineResult<Vec<_>>>()?.concat())
    };
    Ok((committed.stages.into_iter().map(rows).collect::<EngineResult<_>>()?, late_rows))
}

/// [`run_stages`] over scripted splits.
#[cfg(test)]
pub(crate) fn run<T: Data + Sync, U: Data>(
    splits: Vec<Vec<Vec<T>>>,
    stages: &[Stage],
    describe: impl Fn(Stream<T>) -> Stream<U>,
) -> EngineResult<(Vec<Vec<U>>, u64)> {
    let mut harness = Harness::default();
    let source = harness.source(splits);
    run_stages(&mut harness, source, stages, describe)
}
