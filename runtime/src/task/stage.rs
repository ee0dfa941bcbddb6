//! One operator in a chain, with what the engine does around each of its calls.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::FutureExt;
use millrace_proto::SubtaskState;

use super::sink_operator::SinkOperator;
use super::{Output, Report, Reporter, Signal, Snapshot};
use crate::batch::Batch;
use crate::exchange::Marker;
use crate::keys::Key;
use crate::metrics::Metrics;
use crate::operator::Operator;
use crate::query::Reply;
use crate::state::Store;
use crate::time::{END_OF_TIME, NO_WATERMARK, Timestamp};
use crate::{Error, Result};

/// A node's instance in one subtask.
pub(super) struct Identity {
    pub name: String,
    /// The node and the subtask.
    pub owner: (usize, usize),
    /// What every snapshot starts from, if the node takes part in checkpoints.
    pub blank_state: Option<SubtaskState>,
    pub metrics: Arc<Metrics>,
    /// The nodes without state whose counts its snapshots hold.
    pub followers: Vec<(String, Arc<Metrics>)>,
    pub reporter: Reporter,
}

impl Identity {
    pub fn snapshot(&self, checkpoint: u64) -> Option<Snapshot> {
        self.metrics.barrier_aligned(checkpoint);
        let behind = self.followers.iter().map(|(name, it)| (name.clone(), it.bad_rows.get()));
        let state = SubtaskState {
            bad_rows_behind: behind.filter(|&(_, rows)| rows > 0).collect(),
            rows_given: self.metrics.rows_given.get(),
            late_rows: self.metrics.late_rows.get(),
            bad_rows: self.metrics.bad_rows.get(),
            ..self.blank_state.clone()?
        };
        Some(Snapshot { checkpoint, state, frozen: None, durable: None })
    }

    /// A worker that no longer listens is stopping this slot.
    pub fn report(&self, report: Report) {
        let _ = self.reporter.send(report);
    }
}

/// Runs a node's code, and names the node in any error or panic.
pub(super) async fn guarded<T>(name: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await;
    outcome.unwrap_or_else(|panic| Err(Error::from_panic(panic))).map_err(|e| e.in_operator(name))
}

pub(super) enum Body {
    Operator(Box<dyn Operator>),
    Sink(Box<SinkOperator>),
    /// All input has ended, and the operator and its state are gone.
    Finished,
}

pub(super) struct Stage {
    pub identity: Identity,
    inner: Inner,
}

struct Inner {
    body: Body,
    output: Output,
    store: Store,
    /// The highest so far, which is what the operator sees.
    input_watermark: Timestamp,
    /// The input's latest watermark, which holds the output's back.
    latest_watermark: Timestamp,
    output_watermark: Timestamp,
    is_idle: bool,
    /// The input has ended, and the operator is still busy.
    is_ending: bool,
}

impl Stage {
    pub fn new(
        identity: Identity,
        body: Body,
        output: Output,
        store: Store,
        input_watermark: Timestamp,
    ) -> Self {
        let (output_watermark, is_idle, is_ending) = (NO_WATERMARK, false, false);
        let inner = Inner {
            body,
            output,
            store,
            input_watermark,
            latest_watermark: input_watermark,
            output_watermark,
            is_idle,
            is_ending,
        };
        Self { identity, inner }
    }

    pub async fn process(&mut self, port: usize, batch: Batch) -> Result<()> {
        let _busy = self.identity.metrics.busy();
        self.identity.metrics.received(port, &batch);
        Box::pin(guarded(&self.identity.name, self.inner.process(port, batch))).await?;
        if let Body::Sink(sink) = &mut self.inner.body
            && sink.is_burdened()
        {
            self.identity.report(Report::Burdened);
        }
        Ok(())
    }

    pub async fn end_input(&mut self, port: usize) -> Result<()> {
        let _busy = self.identity.metrics.busy();
        guarded(&self.identity.name, self.inner.end_input(port)).await
    }

    pub async fn signal(&mut self, signal: Signal) -> Result<()> {
        let _busy = self.identity.metrics.busy();
        guarded(&self.identity.name, async {
            self.inner.signal(signal, &self.identity).await?;
            match signal {
                Signal::Wake(_) if std::mem::take(&mut self.inner.is_ending) => {
                    self.inner.signal(Signal::Marker(Marker::End), &self.identity).await
                }
                _ => Ok(()),
            }
        })
        .await
    }

    /// A question that cannot be answered does the job no harm.
    pub async fn answer(&mut self, key: &[u8], reply: Reply) -> Result<()> {
        let answer = async {
            match &mut self.inner.body {
                Body::Operator(operator) => operator.look_up(Key::new(key)),
                _ => Err(Error::Invalid("the table's input has ended, and it is gone".into())),
            }
        };
        reply.send(guarded(&self.identity.name, answer).await);
        guarded(&self.identity.name, self.inner.after_call()).await
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        let own = match &self.inner.body {
            Body::Operator(operator) => operator.wake_at(),
            _ => None,
        };
        own.into_iter().chain(self.inner.output.wake_at()).min()
    }
}

impl Inner {
    async fn process(&mut self, port: usize, batch: Batch) -> Result<()> {
        match &mut self.body {
            Body::Operator(operator) => operator.process(port, batch, &mut self.output).await?,
            Body::Sink(sink) => sink.write(batch).await?,
            Body::Finished => return Err(Error::Internal("rows came after the end".into())),
        }
        self.after_call().await
    }

    async fn end_input(&mut self, port: usize) -> Result<()> {
        if let Body::Operator(operator) = &mut self.body {
            operator.end_input(port, &mut self.output).await?;
        }
        self.after_call().await
    }

    async fn signal(&mut self, signal: Signal, identity: &Identity) -> Result<()> {
        let out = &mut self.output;
        match (&mut self.body, signal) {
            (Body::Operator(operator), Signal::Marker(Marker::Watermark(watermark))) => {
                self.input_watermark = self.input_watermark.max(watermark);
                operator.advance(self.input_watermark, out).await?;
                if watermark < std::mem::replace(&mut self.latest_watermark, watermark) {
                    let held = operator.output_watermark(watermark);
                    self.output_watermark = self.output_watermark.min(held);
                    self.send_watermark().await?;
                }
                self.after_call().await?;
                // Repeating the watermark is what tells consumers that idleness is over.
                return match std::mem::take(&mut self.is_idle) {
                    true => self.send_watermark().await,
                    false => Ok(()),
                };
            }
            (Body::Operator(operator), Signal::Marker(Marker::Idle)) => {
                if operator.keeps_own_time() {
                    return Ok(());
                }
                self.is_idle = true;
                operator.flush(out).await?;
                operator.drain(out).await?;
            }
            (Body::Operator(operator), Signal::Flush) => operator.flush(out).await?,
            (Body::Operator(operator), Signal::Marker(Marker::Fence)) => {
                operator.flush(out).await?;
                operator.drain(out).await?;
            }
            (Body::Operator(operator), Signal::Marker(Marker::Barrier(checkpoint))) => {
                operator.flush(out).await?;
                operator.drain(out).await?;
                operator.pass_barrier(checkpoint);
            }
            (Body::Operator(operator), Signal::Commit(checkpoint)) => {
                operator.commit(checkpoint, out).await?;
            }
            (Body::Operator(operator), Signal::Marker(Marker::End)) if operator.is_busy() => {
                self.is_ending = true;
                return Ok(());
            }
            (Body::Operator(operator), Signal::Wake(now))
                if operator.wake_at().is_some_and(|at| at <= now) =>
            {
                operator.wake(now, out).await?;
                // Rows end idleness for their consumers, which would then wait for a watermark.
                if self.is_idle {
                    out.signal(Signal::Marker(Marker::Idle)).await?;
                }
            }
            (Body::Operator(operator), Signal::Marker(Marker::End)) => {
                operator.flush(out).await?;
                operator.advance(END_OF_TIME, out).await?;
                operator.finish(out).await?;
                self.body = Body::Finished;
                self.store.make_room(&mut [])?;
            }
            (Body::Sink(sink), Signal::Flush) => sink.flush()?,
            (Body::Sink(sink), Signal::Marker(Marker::End)) => sink.finish().await?,
            (Body::Sink(sink), Signal::Marker(Marker::Barrier(_))) => sink.drain().await?,
            (Body::Sink(sink), Signal::Commit(checkpoint)) => {
                if let Some(rest) = sink.commit(checkpoint).await? {
                    let name = identity.name.clone();
                    let rest = async move { rest.await.map_err(|error| error.in_operator(&name)) };
                    identity.report(Report::Committing(checkpoint, rest.boxed()));
                }
            }
            _ => {}
        }
        self.after_call().await?;
        if let Signal::Marker(Marker::Barrier(checkpoint)) = signal
            && let Some(snapshot) = identity.snapshot(checkpoint)
        {
            identity.metrics.state_expires.store(self.store.has_expiry(), Ordering::Relaxed);
            let written = self.store.bytes_written();
            identity.metrics.state_bytes_written.store(written, Ordering::Relaxed);
            identity.report(Report::Snapshot(Box::new(self.freeze(snapshot)?)));
        }
        self.output.signal(signal).await
    }

    /// Keeps the operator within the memory budget, and passes on its watermark.
    async fn after_call(&mut self) -> Result<()> {
        let Body::Operator(operator) = &mut self.body else { return Ok(()) };
        let mut caches = operator.state();
        if !caches.is_empty() {
            self.store.make_room(&mut caches)?;
        }
        let watermark = operator.output_watermark(self.latest_watermark);
        if watermark > self.output_watermark {
            self.output_watermark = watermark;
            self.send_watermark().await?;
        }
        Ok(())
    }

    async fn send_watermark(&mut self) -> Result<()> {
        self.output.signal(Signal::Marker(Marker::Watermark(self.output_watermark))).await
    }

    fn freeze(&mut self, mut snapshot: Snapshot) -> Result<Snapshot> {
        snapshot.state.input_watermark = self.input_watermark;
        snapshot.state.output_watermark = self.output_watermark;
        match &mut self.body {
            Body::Operator(operator) => {
                snapshot.state.replica = operator.replica()?;
                self.store.write_back(&mut operator.state())?;
                snapshot.frozen = self.store.checkpoint(snapshot.checkpoint)?;
            }
            Body::Sink(sink) => sink.prepare(&mut snapshot)?,
            Body::Finished => snapshot.state.finished = true,
        }
        Ok(snapshot)
    }
}
