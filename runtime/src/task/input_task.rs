//! The loop of a task that reads channels.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;

use super::gate::{Gate, Passed};
use super::output::wake_signal;
use super::stage::{Stage, guarded};
use super::{Report, Signal, mail_until};
use crate::exchange::{Delivery, Element, Mail, Marker, Shuffle};
use crate::{Error, Result};

pub(super) struct InputTask {
    pub head: Stage,
    pub gate: Gate<Delivery>,
    /// By port.
    pub shuffles: Vec<Option<Arc<dyn Shuffle>>>,
    pub inbox: UnboundedReceiver<Mail>,
    pub interrupt: Arc<Notify>,
}

impl InputTask {
    /// Runs until it fails or is dropped: after its input has ended it still forwards barriers.
    pub async fn run(mut self) -> Result<()> {
        loop {
            if let Some(signal) = wake_signal(self.head.wake_at()) {
                self.head.signal(signal).await?;
            }
            if let Some(delivery) = self.gate.next_released() {
                self.handle(delivery).await?;
                continue;
            }
            match self.next_mail().await? {
                Some(Mail::Delivery(delivery)) => {
                    if let Some(delivery) = self.gate.admit(delivery.channel, delivery) {
                        self.handle(delivery).await?;
                    }
                }
                Some(Mail::Commit(checkpoint)) => {
                    self.head.signal(Signal::Commit(checkpoint)).await?;
                    self.head.identity.report(Report::Committed(checkpoint));
                }
                Some(Mail::Query(key, reply)) => self.head.answer(&key, reply).await?,
                Some(Mail::Trigger(_) | Mail::Flow(_) | Mail::Splits(_) | Mail::EndSource(_))
                | None => {}
            }
        }
    }

    async fn next_mail(&mut self) -> Result<Option<Mail>> {
        // Producers on this thread get their turn first, so a busy stream is not flushed in bits.
        for _ in 0..2 {
            if !self.inbox.is_empty() {
                break;
            }
            tokio::task::yield_now().await;
        }
        if self.inbox.is_empty() {
            self.head.signal(Signal::Flush).await?;
        }
        mail_until(&mut self.inbox, self.head.wake_at(), &self.interrupt).await
    }

    async fn handle(&mut self, Delivery { channel, element, receipt }: Delivery) -> Result<()> {
        match element {
            Element::Batch(batch) => self.head.process(self.gate.on_rows(channel), batch).await?,
            Element::Encoded(bytes) => {
                let _busy = self.head.identity.metrics.busy();
                let port = self.gate.on_rows(channel);
                let shuffle = self.shuffles[port].as_ref();
                let shuffle =
                    shuffle.ok_or_else(|| Error::Internal("a local edge got bytes".into()))?;
                let batch =
                    guarded(&self.head.identity.name, async { shuffle.decode(bytes) }).await?;
                self.head.process(port, batch).await?;
            }
            Element::Marker(marker) => {
                if let Marker::Barrier(checkpoint) = marker {
                    self.head.identity.metrics.barrier_arrived(checkpoint);
                    self.head.identity.report(Report::Barrier(checkpoint));
                }
                for passed in self.gate.on_marker(channel, marker) {
                    match passed {
                        Passed::PortEnded(port) => self.head.end_input(port).await?,
                        Passed::Marker(marker) => self.head.signal(Signal::Marker(marker)).await?,
                    }
                    if passed == Passed::Marker(Marker::End) {
                        self.head.identity.report(Report::InputEnded);
                    }
                }
            }
        }
        drop(receipt);
        Ok(())
    }
}
