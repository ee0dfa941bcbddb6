//! Where a node's batches go: straight into chained operators, or to other tasks.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::Signal;
use super::stage::Stage;
use crate::batch::Batch;
use crate::exchange::{Marker, Sender};
use crate::metrics::Metrics;
use crate::time::{self, Timestamp};
use crate::{Error, Result};

/// An operator's outputs.
pub struct Output {
    pub(super) consumers: Vec<(usize, Consumer)>,
    pub(super) metrics: Arc<Metrics>,
}

pub(super) enum Consumer {
    Chained(Box<Stage>),
    Sent(Box<Sender>),
}

impl Output {
    /// Sends a batch to the main output, waiting while a consumer is out of credit.
    pub async fn emit(&mut self, batch: Batch) -> Result<()> {
        self.emit_to(0, batch).await
    }

    /// Sends a batch to the output numbered `port`.
    pub async fn emit_to(&mut self, port: usize, batch: Batch) -> Result<()> {
        if batch.row_count() == 0 {
            return Ok(());
        }
        if port == 0 {
            self.metrics.rows_out.add(batch.row_count() as u64);
        }
        let mut consumers = self.consumers.iter_mut().filter(|(from, _)| *from == port);
        let Some((_, last)) = consumers.next_back() else { return Ok(()) };
        for (_, consumer) in consumers {
            let copy = batch.duplicate();
            let copy = copy.ok_or_else(|| Error::Internal("rows have two consumers".into()))?;
            consumer.accept(copy, &self.metrics).await?;
        }
        last.accept(batch, &self.metrics).await
    }

    /// Whether anything reads the output numbered `port`.
    pub fn is_read(&self, port: usize) -> bool {
        self.consumers.iter().any(|(from, _)| *from == port)
    }

    pub(super) fn signal(&mut self, signal: Signal) -> LocalBoxFuture<'_, Result<()>> {
        if let Signal::Marker(marker) = signal {
            self.metrics.passed(marker);
        }
        async move {
            for (_, consumer) in &mut self.consumers {
                match (consumer, signal) {
                    (Consumer::Chained(stage), Signal::Marker(Marker::End)) => {
                        stage.end_input(0).await?;
                        stage.signal(signal).await?;
                    }
                    (Consumer::Chained(stage), _) => stage.signal(signal).await?,
                    (Consumer::Sent(sender), Signal::Marker(marker)) => {
                        sender.mark(marker, &self.metrics).await?;
                    }
                    (Consumer::Sent(sender), _) => sender.ship_if_due(&self.metrics).await?,
                }
            }
            Ok(())
        }
        .boxed_local()
    }

    /// The earliest time at which a consumer wants to be woken.
    pub(super) fn wake_at(&self) -> Option<Timestamp> {
        let times = self.consumers.iter().filter_map(|(_, consumer)| match consumer {
            Consumer::Chained(stage) => stage.wake_at(),
            Consumer::Sent(sender) => sender.wake_at(),
        });
        times.min()
    }
}

impl Consumer {
    async fn accept(&mut self, batch: Batch, metrics: &Metrics) -> Result<()> {
        match self {
            Self::Chained(stage) => stage.process(0, batch).await,
            Self::Sent(sender) => sender.send(batch, metrics).await,
        }
    }
}

/// The signal to send if the time `wake_at` has come.
pub(super) fn wake_signal(wake_at: Option<Timestamp>) -> Option<Signal> {
    let (wake_at, now) = (wake_at?, time::now());
    (wake_at <= now).then_some(Signal::Wake(now))
}
