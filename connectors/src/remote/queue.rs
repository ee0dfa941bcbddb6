//! A sink's writer that sends from another thread.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use millrace_runtime::batch::Batch;
use millrace_runtime::sink::SinkWriter;
use millrace_runtime::{Error, Result, async_trait};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::Outage;

/// How much may wait while a request is under way. A barrier waits for all of it.
const QUEUE_BYTES: usize = 4 << 20;
/// Typed rows do not count what they hold on the heap, so their batches are limited in number too.
const QUEUE_BATCHES: usize = 32;

/// Gathers one subtask's rows into requests, and sends them.
#[async_trait]
pub trait Deliver: Send + 'static {
    /// Keeps the rows for the next [`Self::send`].
    fn add(&mut self, batch: Batch) -> Result<()>;

    /// Whether enough is kept to send it without looking for more.
    fn is_full(&self) -> bool;

    /// Sends all that is kept, which may be nothing. After [`Error::Unavailable`] it is called
    /// again, and must still have whatever the server has not accepted.
    async fn send(&mut self) -> Result<()>;

    /// Whether only another attempt of the job can get past the last failure.
    fn has_given_up(&self) -> bool {
        false
    }
}

/// A writer that hands its rows to `deliver`, in order. Rows leave at once, and gather only while
/// a request is under way. No checkpoint completes before the server has accepted the rows ahead
/// of it.
pub fn queued(deliver: impl Deliver) -> Result<Box<dyn SinkWriter>> {
    let (queue, work) = mpsc::unbounded_channel();
    let task = AbortOnDropHandle::new(super::runtime()?.spawn(run(deliver, work)));
    let room = Arc::new(Semaphore::new(QUEUE_BYTES));
    Ok(Box::new(Queued { queue, room, waiting: Vec::new(), task: Some(task) }))
}

enum Work {
    Rows(Batch, OwnedSemaphorePermit),
    Drain(oneshot::Sender<()>),
}

async fn run(mut deliver: impl Deliver, mut queue: mpsc::UnboundedReceiver<Work>) -> Result<()> {
    while let Some(work) = queue.recv().await {
        let drained = match work {
            Work::Rows(batch, _room) => deliver.add(batch).map(|()| None)?,
            Work::Drain(drained) => Some(drained),
        };
        if drained.is_some() || deliver.is_full() || queue.is_empty() {
            let mut outage = Outage::default();
            while let Err(error) = deliver.send().await {
                if deliver.has_given_up() {
                    return Err(error);
                }
                outage.wait(error).await?;
            }
        }
        drained.map(|drained| drained.send(()));
    }
    Ok(())
}

struct Queued {
    queue: mpsc::UnboundedSender<Work>,
    room: Arc<Semaphore>,
    /// Written, and not yet given room in the queue.
    waiting: Vec<Batch>,
    task: Option<AbortOnDropHandle<Result<()>>>,
}

impl Queued {
    /// A task that has failed drops its queue, which frees all room.
    async fn enqueue(&mut self) -> Result<()> {
        for batch in std::mem::take(&mut self.waiting) {
            let bytes = batch.byte_size().clamp(QUEUE_BYTES / QUEUE_BATCHES, QUEUE_BYTES);
            let room = self.room.clone().acquire_many_owned(bytes as u32).await;
            if !room.is_ok_and(|room| self.queue.send(Work::Rows(batch, room)).is_ok()) {
                return self.failure().await;
            }
        }
        Ok(())
    }

    async fn failure(&mut self) -> Result<()> {
        if let Some(task) = self.task.take() {
            task.await??;
        }
        Err(Error::Internal("a sink was used after it had failed".into()))
    }
}

impl SinkWriter for Queued {
    fn write(&mut self, batch: Batch) -> Result<()> {
        self.waiting.push(batch);
        Ok(())
    }

    fn ready(&mut self) -> LocalBoxFuture<'_, Result<()>> {
        self.enqueue().boxed_local()
    }

    fn drain(&mut self) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async {
            self.enqueue().await?;
            let (drained, answer) = oneshot::channel();
            if self.queue.send(Work::Drain(drained)).is_err() || answer.await.is_err() {
                return self.failure().await;
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    /// Takes one row a request, and refuses negative numbers.
    struct Flaky {
        kept: Vec<i32>,
        accepted: Arc<Mutex<Vec<i32>>>,
        gate: Arc<Semaphore>,
    }

    #[async_trait]
    impl Deliver for Flaky {
        fn add(&mut self, batch: Batch) -> Result<()> {
            self.kept.extend(batch.downcast::<Vec<i32>>()?);
            Ok(())
        }

        fn is_full(&self) -> bool {
            true
        }

        async fn send(&mut self) -> Result<()> {
            let _open = self.gate.acquire().await;
            match self.kept[..] {
                [] => return Ok(()),
                [first, ..] if first < 0 => return Err(Error::Value("refused".into())),
                _ => self.accepted.lock().push(self.kept.remove(0)),
            }
            if self.kept.is_empty() { Ok(()) } else { Err(Error::Unavailable("busy".into())) }
        }
    }

    fn flaky(gate: &Arc<Semaphore>) -> (Box<dyn SinkWriter>, Arc<Mutex<Vec<i32>>>) {
        let (accepted, gate) = (Arc::<Mutex<_>>::default(), gate.clone());
        (queued(Flaky { kept: Vec::new(), accepted: accepted.clone(), gate }).unwrap(), accepted)
    }

    #[tokio::test]
    async fn a_drain_waits_through_retries_and_fails_with_a_refused_write() {
        let (mut writer, accepted) = flaky(&Arc::new(Semaphore::new(1)));
        writer.write(Batch::new(vec![1, 2, 3])).unwrap();
        writer.drain().await.unwrap();
        assert_eq!(*accepted.lock(), [1, 2, 3]);
        writer.write(Batch::new(vec![-1])).unwrap();
        writer.ready().await.unwrap();
        assert_eq!(writer.drain().await.unwrap_err().to_string(), "refused");
    }

    #[tokio::test]
    async fn a_stalled_server_holds_the_writer_back() {
        let (mut writer, _) = flaky(&Arc::new(Semaphore::new(0)));
        let taken = (0..100).take_while(|&row| {
            writer.write(Batch::new(vec![row])).unwrap();
            writer.ready().now_or_never().is_some()
        });
        assert!((QUEUE_BATCHES..=QUEUE_BATCHES + 1).contains(&taken.count()));
    }
}
