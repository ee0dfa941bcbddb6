//! Ingestion and processing time: event time that is read off the clock.

use async_trait::async_trait;

use super::{Timestamp, now};
use crate::Result;
use crate::batch::Batch;
use crate::operator::{Context, Operator, Output};

/// How often the watermark follows the clock while no rows come.
const TICK_MILLIS: Timestamp = 10;

/// Stamps each batch with the clock and replaces the watermark with its own, so that windows and
/// timers downstream need no second kind of time and no row is ever late.
///
/// Add it as a stateful node, so that time does not run backwards after a restart.
pub struct ClockStamper<F> {
    stamp: F,
    time: Timestamp,
}

impl<F: FnMut(Batch, Timestamp) -> Result<Batch>> ClockStamper<F> {
    /// `stamp` writes the time into a batch's rows.
    pub fn new(context: &Context<'_>, stamp: F) -> Self {
        Self { stamp, time: now().max(context.restored_output_watermark().saturating_add(1)) }
    }
}

#[async_trait(?Send)]
impl<F: FnMut(Batch, Timestamp) -> Result<Batch>> Operator for ClockStamper<F> {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        self.time = self.time.max(now());
        out.emit((self.stamp)(batch, self.time)?).await
    }

    fn output_watermark(&self, _: Timestamp) -> Timestamp {
        self.time - 1
    }

    fn keeps_own_time(&self) -> bool {
        true
    }

    fn wake_at(&self) -> Option<Timestamp> {
        Some(self.time + TICK_MILLIS)
    }

    async fn wake(&mut self, now: Timestamp, _: &mut Output) -> Result<()> {
        self.time = self.time.max(now);
        Ok(())
    }
}
