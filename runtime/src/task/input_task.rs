//! The loop of a task that reads other tasks.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;

use super::output::wake_signal;
use super::stage::{Stage, guarded};
use super::{Report, Signal, mail_until};
use crate::batch::{BATCH_ROWS, Batch};
use crate::exchange::{Delivery, Element, Gate, Mail, Marker, Part, Shuffle, WIDE};
use crate::graph::Edge;
use crate::{Error, Result};

/// Parts are joined until they have this many rows or bytes.
const ENOUGH_ROWS: usize = BATCH_ROWS / 4;
const ENOUGH_BYTES: usize = 1 << 20;

pub(super) struct InputTask {
    head: Stage,
    gate: Gate<Delivery>,
    /// By port.
    shuffles: Vec<Option<Arc<dyn Shuffle>>>,
    is_wide: bool,
    inbox: UnboundedReceiver<Mail>,
    /// What was admitted in looking for more parts to join, and is none.
    peeked: Option<Mail>,
    interrupt: Arc<Notify>,
}

impl InputTask {
    pub fn new(
        head: Stage,
        inputs: &[Edge],
        parallelism: usize,
        inbox: UnboundedReceiver<Mail>,
        interrupt: &Arc<Notify>,
    ) -> Self {
        Self {
            head,
            gate: Gate::new(inputs.len()).without_time_on(|port| !inputs[port].is_timed),
            shuffles: inputs.iter().map(|edge| edge.shuffle.clone()).collect(),
            is_wide: parallelism >= WIDE,
            inbox,
            peeked: None,
            interrupt: interrupt.clone(),
        }
    }

    /// Runs until it fails or is dropped: after its input has ended it still forwards barriers.
    pub async fn run(mut self) -> Result<()> {
        loop {
            if let Some(signal) = wake_signal(self.head.wake_at()) {
                self.head.signal(signal).await?;
            }
            match self.next_mail().await? {
                Some(Mail::Delivery(delivery)) => self.handle(delivery).await?,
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
        if let Some(mail) = self.taken_earlier() {
            return Ok(Some(mail));
        }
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
        let mail = mail_until(&mut self.inbox, self.head.wake_at(), &self.interrupt).await?;
        Ok(mail.and_then(|mail| self.admit(mail)))
    }

    fn taken_earlier(&mut self) -> Option<Mail> {
        self.peeked.take().or_else(|| self.gate.next_released().map(Mail::Delivery))
    }

    fn admit(&mut self, mail: Mail) -> Option<Mail> {
        let Mail::Delivery(delivery) = mail else { return Some(mail) };
        self.gate.admit(delivery.port, delivery).map(Mail::Delivery)
    }

    async fn handle(&mut self, Delivery { port, element, receipt }: Delivery) -> Result<()> {
        match element {
            Element::Rows(part) => {
                let _busy = self.head.identity.metrics.busy();
                let batch = self.unpack(port, part).await?;
                self.gate.on_rows(port);
                match self.shuffles[port].clone().filter(|_| self.is_wide) {
                    Some(shuffle) => self.process_with_waiting(port, batch, &*shuffle).await?,
                    None => self.head.process(port, batch).await?,
                }
            }
            Element::Marker(marker) => self.pass(port, marker).await?,
            Element::Aligning(checkpoint) => {
                self.head.identity.metrics.barrier_arrived(checkpoint);
                self.head.identity.report(Report::Barrier(checkpoint));
            }
        }
        drop(receipt);
        Ok(())
    }

    async fn unpack(&self, port: usize, part: Part) -> Result<Batch> {
        match (part, &self.shuffles[port]) {
            (Part::Batch(batch), _) => Ok(batch),
            (Part::Encoded(bytes), Some(shuffle)) => {
                guarded(&self.head.identity.name, async { shuffle.decode(bytes) }).await
            }
            (Part::Encoded(_), None) => Err(Error::Internal("a local edge got bytes".into())),
        }
    }

    /// Joins a small part with those that wait behind it. They overtake watermarks that rise, just
    /// as they would if some sender had been slower.
    async fn process_with_waiting(
        &mut self,
        port: usize,
        first: Batch,
        shuffle: &dyn Shuffle,
    ) -> Result<()> {
        let (mut rows, mut bytes) = (first.row_count(), first.byte_size());
        let (mut parts, mut receipts) = (vec![first], Vec::new());
        let mut watermark = None;
        while rows < ENOUGH_ROWS && bytes < ENOUGH_BYTES {
            let waiting = self.taken_earlier();
            let Some(mail) =
                waiting.or_else(|| self.inbox.try_recv().ok().and_then(|it| self.admit(it)))
            else {
                break;
            };
            let least = watermark.unwrap_or(self.gate.watermark_of(port));
            match mail {
                Mail::Delivery(Delivery { port: from, element: Element::Rows(part), receipt })
                    if from == port =>
                {
                    let part = self.unpack(port, part).await?;
                    (rows, bytes) = (rows + part.row_count(), bytes + part.byte_size());
                    parts.push(part);
                    receipts.push(receipt);
                }
                Mail::Delivery(Delivery {
                    port: from,
                    element: Element::Marker(Marker::Watermark(time)),
                    receipt,
                }) if from == port && time >= least => {
                    watermark = Some(time);
                    receipts.push(receipt);
                }
                other => {
                    self.peeked = Some(other);
                    break;
                }
            }
        }
        if parts.len() > 1 {
            let joined = async { shuffle.concat_received(parts) };
            parts = guarded(&self.head.identity.name, joined).await?;
        }
        for batch in parts {
            self.head.process(port, batch).await?;
        }
        match watermark {
            Some(watermark) => self.pass(port, Marker::Watermark(watermark)).await,
            None => Ok(()),
        }
    }

    async fn pass(&mut self, port: usize, marker: Marker) -> Result<()> {
        if marker == Marker::End {
            self.head.end_input(port).await?;
        }
        for marker in self.gate.on_marker(port, marker) {
            self.head.signal(Signal::Marker(marker)).await?;
            if marker == Marker::End {
                self.head.identity.report(Report::InputEnded);
            }
        }
        Ok(())
    }
}
