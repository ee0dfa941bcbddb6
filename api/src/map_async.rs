//! Calling other services for each row, many at a time.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use millrace_runtime::async_trait;
use millrace_runtime::batch::Batch;
use millrace_runtime::operator::{Alarm, Operator, Output};
use millrace_runtime::time::{NO_WATERMARK, Timestamp};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{EngineError, EngineResult, to_engine};
use crate::records::Records;
use crate::{Data, Result, Stream};

impl<T: Data> Stream<T> {
    /// Turns each row into another by an asynchronous call, which runs on a Tokio runtime and must
    /// not block. Each subtask has up to `concurrency` calls under way. Results keep the order and
    /// the event time of their rows, so assign that time first.
    ///
    /// A call that fails ends the job, which keeps its checkpoint. So does one that takes longer than
    /// `timeout`, but a cluster then restarts the job. After a restart, calls that were made since
    /// that checkpoint are made again.
    ///
    /// ```
    /// # use millrace::prelude::*;
    /// # async fn look_up(id: u64) -> std::io::Result<String> { Ok(id.to_string()) }
    /// # fn job(ids: Stream<u64>) -> Stream<(u64, String)> {
    /// ids.map_async(100, secs(5), |id| async move { Ok((id, look_up(id).await?)) })
    /// # }
    /// ```
    pub fn map_async<U: Data, R: Future<Output = Result<U>> + Send + 'static>(
        self,
        concurrency: usize,
        timeout: Duration,
        call: impl Fn(T) -> R + Send + Sync + 'static,
    ) -> Stream<U> {
        if concurrency == 0 {
            self.job.refuse("`map_async` needs a concurrency of at least 1".into());
        }
        let call = Arc::new(call);
        self.then(self.job.graph(|graph| {
            graph.stateless("map_async", [self.outlet.forward()], move |context| {
                Ok(MapAsync {
                    call: call.clone(),
                    concurrency,
                    timeout,
                    runtime: context.background.clone(),
                    alarm: context.alarm(),
                    pending: VecDeque::new(),
                    watermark: NO_WATERMARK,
                    rows: PhantomData,
                })
            })
        }))
    }
}

struct MapAsync<T, U, F> {
    call: Arc<F>,
    concurrency: usize,
    timeout: Duration,
    runtime: Handle,
    alarm: Alarm,
    pending: VecDeque<Pending<U>>,
    watermark: Timestamp,
    rows: PhantomData<T>,
}

struct Pending<U> {
    result: AbortOnDropHandle<EngineResult<U>>,
    time: Timestamp,
    carried: Timestamp,
    /// The last watermark before the row, which no later one may overtake.
    watermark: Timestamp,
}

impl<T, U: Data, F> MapAsync<T, U, F> {
    /// Emits the results that are next and ready. The one after them will ring the alarm.
    async fn emit_ready(&mut self, out: &mut Output) -> EngineResult<()> {
        self.alarm.reset();
        let waker = self.alarm.waker();
        let ready = self.take_ready(&mut task::Context::from_waker(&waker))?;
        out.emit(Batch::new(ready)).await
    }

    /// Waits for at least one result, and emits all that are ready.
    async fn emit_next(&mut self, out: &mut Output) -> EngineResult<()> {
        let ready = std::future::poll_fn(|context| match self.take_ready(context) {
            Ok(ready) if ready.values.is_empty() => Poll::Pending,
            outcome => Poll::Ready(outcome),
        });
        out.emit(Batch::new(ready.await?)).await
    }

    fn take_ready(&mut self, context: &mut task::Context<'_>) -> EngineResult<Records<U>> {
        let mut ready = Records::default();
        while let Some(next) = self.pending.front_mut()
            && let Poll::Ready(result) = Pin::new(&mut next.result).poll(context)
        {
            ready.push(result??, next.time, next.carried);
            self.pending.pop_front();
        }
        Ok(ready)
    }
}

#[async_trait(?Send)]
impl<T: Data, U: Data, R, F> Operator for MapAsync<T, U, F>
where
    R: Future<Output = Result<U>> + Send + 'static,
    F: Fn(T) -> R + Send + Sync + 'static,
{
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> EngineResult<()> {
        let Records { values, stamps }: Records<T> = batch.downcast()?;
        for (row, value) in values.into_iter().enumerate() {
            if self.pending.len() == self.concurrency {
                self.emit_next(out).await?;
            }
            let (call, timeout) = (self.call.clone(), self.timeout);
            let result = self.runtime.spawn(async move {
                let result = tokio::time::timeout(timeout, call(value)).await;
                result.map_err(|_| too_slow(timeout))?.map_err(to_engine)
            });
            self.pending.push_back(Pending {
                result: AbortOnDropHandle::new(result),
                time: stamps.time(row),
                carried: stamps.carried(row),
                watermark: self.watermark,
            });
        }
        self.emit_ready(out).await
    }

    async fn advance(&mut self, watermark: Timestamp, _: &mut Output) -> EngineResult<()> {
        self.watermark = watermark;
        Ok(())
    }

    fn output_watermark(&self, input: Timestamp) -> Timestamp {
        self.pending.front().map_or(input, |next| next.watermark)
    }

    fn delays_rows(&self) -> bool {
        true
    }

    fn wake_at(&self) -> Option<Timestamp> {
        self.alarm.wake_at()
    }

    async fn wake(&mut self, _: Timestamp, out: &mut Output) -> EngineResult<()> {
        self.emit_ready(out).await
    }

    async fn drain(&mut self, out: &mut Output) -> EngineResult<()> {
        while !self.pending.is_empty() {
            self.emit_next(out).await?;
        }
        Ok(())
    }

    async fn finish(&mut self, out: &mut Output) -> EngineResult<()> {
        self.drain(out).await
    }
}

fn too_slow(timeout: Duration) -> EngineError {
    EngineError::Unavailable(format!(
        "a call took longer than its timeout of {timeout:?}. If that is usual, raise the timeout"
    ))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use millrace_runtime::testing::Stage;
    use rand::prelude::*;
    use tokio::sync::Barrier;

    use super::*;
    use crate::prelude::*;
    use crate::testing::run;

    async fn dawdle(row: i64) -> Result<i64> {
        tokio::time::sleep(millis(row.unsigned_abs() * 7 % 4)).await;
        Ok(row)
    }

    #[test]
    fn results_keep_their_order_and_come_once_across_restores() {
        let rows = Vec::from_iter(0..120);
        let splits = vec![rows.chunks(7).map(<[_]>::to_vec).collect()];
        let stages = [Stage::new(1).until(5), Stage::new(3).until(11), Stage::new(2)];
        let (committed, _) =
            run(splits, &stages, |rows| rows.map_async(16, secs(60), dawdle)).unwrap();
        assert_eq!(committed, [&rows[..35], &rows[35..77], &rows[77..]]);
    }

    #[test]
    fn windows_behind_it_are_the_same_as_without_it() {
        let mut random = StdRng::seed_from_u64(1);
        let mut batch = |n: i64| (0..5).map(|_| n * 4 + random.random_range(0..9)).collect();
        let splits: Vec<Vec<Vec<i64>>> =
            (0..2).map(|_| (0..25).map(&mut batch).collect()).collect();
        let counts = |calls: bool| {
            let stages = [Stage::new(2).until(9), Stage::new(3)];
            let (committed, late_rows) = run(splits.clone(), &stages, |rows| {
                let timed = rows.event_time(|&time| time, Watermarks::lag(millis(3)));
                let mapped = if calls { timed.map_async(32, secs(60), dawdle) } else { timed };
                mapped.window_all(Tumbling::new(millis(5))).aggregate("n", Count)
            })
            .unwrap();
            (committed.concat(), late_rows)
        };
        assert_eq!(counts(true), counts(false));
    }

    #[test]
    fn calls_overlap_across_batches_up_to_the_concurrency() {
        static RUNNING: AtomicUsize = AtomicUsize::new(0);
        static PEAK: AtomicUsize = AtomicUsize::new(0);
        let batches = (0..64).map(|row| vec![row]).collect();
        let (committed, _) = run(vec![batches], &[Stage::new(1)], |rows: Stream<u8>| {
            rows.map_async(4, secs(60), |row| async move {
                PEAK.fetch_max(RUNNING.fetch_add(1, SeqCst) + 1, SeqCst);
                tokio::time::sleep(millis(10)).await;
                RUNNING.fetch_sub(1, SeqCst);
                Ok(row)
            })
        })
        .unwrap();
        assert_eq!(committed.concat().len(), 64);
        assert!((2..=4).contains(&PEAK.load(SeqCst)));
    }

    #[test]
    fn a_full_set_of_calls_is_under_way_at_once() {
        let all = Arc::new(Barrier::new(8));
        let (committed, _) = run(vec![vec![vec![7u8; 32]]], &[Stage::new(1)], |rows| {
            let all = all.clone();
            rows.map_async(8, secs(60), move |_| {
                let all = all.clone();
                async move { Ok(all.wait().await.is_leader()) }
            })
        })
        .unwrap();
        assert_eq!(committed.concat().into_iter().filter(|&is_leader| is_leader).count(), 4);
    }

    #[test]
    fn failures_and_mistakes_are_named() {
        let error = |describe: fn(Stream<i64>) -> Stream<i64>| {
            run(vec![vec![vec![1]]], &[Stage::new(1)], describe).unwrap_err().to_string()
        };
        let never = error(|rows| rows.map_async(1, millis(1), |_| std::future::pending()));
        assert!(never.contains("timeout of 1ms"), "{never}");
        let failed = error(|rows| rows.map_async(1, secs(60), async |_| Err("no luck".into())));
        assert!(failed.contains("map_async") && failed.contains("no luck"), "{failed}");
        assert!(error(|rows| rows.map_async(0, secs(1), dawdle)).contains("at least 1"));
        let timed_late = error(|rows| {
            rows.map_async(1, secs(1), dawdle).event_time(|&time| time, Watermarks::ascending())
        });
        assert!(timed_late.contains("asynchronously"), "{timed_late}");
    }
}
