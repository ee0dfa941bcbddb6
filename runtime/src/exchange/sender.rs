//! One subtask's end of an edge that leaves its task.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Lane, Marker, Parcel, Part, Path, Shuffle, WIDE};
use crate::Result;
use crate::batch::{BATCH_ROWS, Batch};
use crate::metrics::Metrics;
use crate::time::{self, NO_WATERMARK, Timestamp};

/// Parts of this many rows gain nothing by being larger.
const ROWS_PER_PART: usize = 512;
/// A hot key may take all of them to one subtask, as one batch.
const MAX_HELD_ROWS: usize = 16 * BATCH_ROWS;
const MAX_HELD_BYTES: usize = 16 << 20;
const LONGEST_WATERMARK_PAUSE_MS: usize = 200;
/// Behind a consumer that is this slow, larger parcels would only delay barriers.
const SLOW_SHIPMENT: Duration = Duration::from_millis(100);

/// Divides batches among lanes. On a wide edge it pauses after sending rows, and those that come
/// meanwhile leave as one batch. Likewise only the last watermark of a pause is sent. A quiet stream
/// therefore waits for nothing.
pub(crate) struct Sender {
    /// In the order of their subtasks.
    pub lanes: Vec<Lane>,
    shuffle: Option<Arc<dyn Shuffle>>,
    receivers: usize,
    held: Held,
    max_held_bytes: usize,
    /// The latest that it was given.
    watermark: Timestamp,
    pub rows_wait_until: Instant,
    /// Whether `watermark` has yet to be sent.
    holds_watermark: bool,
    watermarks_wait_until: Instant,
}

#[derive(Default)]
struct Held {
    batches: Vec<Batch>,
    rows: usize,
    bytes: usize,
}

impl Sender {
    /// Without a shuffle there is one lane, to one subtask. `budget` is for the rows held back.
    pub fn new(lanes: Vec<Lane>, shuffle: Option<Arc<dyn Shuffle>>, budget: usize) -> Self {
        Self {
            receivers: lanes.iter().map(|lane| lane.subtasks.len()).sum(),
            lanes,
            shuffle,
            held: Held::default(),
            max_held_bytes: budget.min(MAX_HELD_BYTES),
            watermark: NO_WATERMARK,
            rows_wait_until: Instant::now(),
            holds_watermark: false,
            watermarks_wait_until: Instant::now(),
        }
    }

    pub async fn send(&mut self, batch: Batch, metrics: &Metrics) -> Result<()> {
        let bytes = batch.byte_size();
        if self.held.bytes + bytes > self.max_held_bytes {
            self.ship_rows(metrics).await?;
            // This may be the only moment at which no row is held.
            self.ship_if_due(metrics).await?;
        }
        self.held.rows += batch.row_count();
        self.held.bytes += bytes;
        self.held.batches.push(batch);
        self.ship_if_due(metrics).await
    }

    pub async fn mark(&mut self, marker: Marker, metrics: &Metrics) -> Result<()> {
        // Rows may overtake a watermark that rises, but none that falls.
        if let Marker::Watermark(watermark) = marker
            && watermark >= self.watermark
        {
            (self.watermark, self.holds_watermark) = (watermark, true);
            return self.ship_if_due(metrics).await;
        }
        self.ship_rows(metrics).await?;
        self.ship_watermark(metrics).await?;
        if let Marker::Watermark(watermark) = marker {
            self.watermark = watermark;
        }
        // Whatever ends idleness must not wait while time goes on without this subtask.
        (self.rows_wait_until, self.watermarks_wait_until) = (Instant::now(), Instant::now());
        self.tell_all(marker, metrics).await
    }

    /// When [`Self::ship_if_due`] is wanted.
    pub fn wake_at(&self) -> Option<Timestamp> {
        let due = match self.held.batches.is_empty() {
            true => self.holds_watermark.then_some(self.watermarks_wait_until)?,
            false => self.rows_wait_until,
        };
        let left = due.saturating_duration_since(Instant::now());
        Some(time::now() + left.as_micros().div_ceil(1000) as i64)
    }

    pub async fn ship_if_due(&mut self, metrics: &Metrics) -> Result<()> {
        let is_full = self.held.rows >= MAX_HELD_ROWS.min(self.receivers * ROWS_PER_PART)
            || self.held.bytes >= self.max_held_bytes;
        if is_full || Instant::now() >= self.rows_wait_until {
            self.ship_rows(metrics).await?;
        }
        if self.held.batches.is_empty() && Instant::now() >= self.watermarks_wait_until {
            self.ship_watermark(metrics).await?;
        }
        Ok(())
    }

    async fn ship_rows(&mut self, metrics: &Metrics) -> Result<()> {
        let (started, mut batches) = (Instant::now(), std::mem::take(&mut self.held).batches);
        match (&self.shuffle, batches.len()) {
            (_, 0) => return Ok(()),
            (Some(shuffle), 2..) => batches = shuffle.concat_sent(batches)?,
            _ => {}
        }
        for batch in batches {
            self.divide(batch, metrics).await?;
        }
        if started.elapsed() < SLOW_SHIPMENT {
            self.rows_wait_until = self.after_pause(self.receivers / WIDE);
        }
        Ok(())
    }

    async fn ship_watermark(&mut self, metrics: &Metrics) -> Result<()> {
        if std::mem::take(&mut self.holds_watermark) {
            self.tell_all(Marker::Watermark(self.watermark), metrics).await?;
            let pause = self.lanes.len().min(LONGEST_WATERMARK_PAUSE_MS);
            self.watermarks_wait_until = self.after_pause(pause);
        }
        Ok(())
    }

    fn after_pause(&self, millis: usize) -> Instant {
        Instant::now()
            + Duration::from_millis(if self.receivers < WIDE { 0 } else { millis as u64 })
    }

    async fn divide(&self, batch: Batch, metrics: &Metrics) -> Result<()> {
        let parts = match &self.shuffle {
            Some(shuffle) => shuffle.partition(batch, self.receivers)?,
            None => vec![(self.lanes[0].subtasks.start, batch)],
        };
        let mut parts = parts.into_iter().peekable();
        for lane in &self.lanes {
            let mut parcel = Vec::new();
            while let Some((subtask, rows)) = parts.next_if(|(to, _)| lane.subtasks.contains(to)) {
                let part = match (&lane.path, &self.shuffle) {
                    (Path::Remote(..), Some(shuffle)) => Part::Encoded(shuffle.encode(rows)?),
                    _ => Part::Batch(rows),
                };
                parcel.push((subtask, part));
            }
            if !parcel.is_empty() {
                let _waiting = metrics.backpressured();
                lane.send(Parcel::Rows(parcel)).await?;
            }
        }
        Ok(())
    }

    async fn tell_all(&self, marker: Marker, metrics: &Metrics) -> Result<()> {
        let _waiting = metrics.backpressured();
        for lane in &self.lanes {
            lane.send(Parcel::Marker(marker)).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::exchange::{Credit, Element, Junction, Mail};

    #[tokio::test]
    async fn a_watermark_follows_rows_that_leave_for_lack_of_room() {
        let (inbox, mut mail) = tokio::sync::mpsc::unbounded_channel();
        let path = Path::Local(Junction::new(0, 1, 0, vec![inbox]), 0);
        let lane = Lane { subtasks: 0..1, credit: Credit::new(1 << 20, 1), path };
        let (mut sender, metrics) = (Sender::new(vec![lane], None, 100), Metrics::default());
        sender.rows_wait_until += Duration::from_secs(3600);
        let send = async {
            sender.send(Batch::new(vec![0_i64; 8]), &metrics).await.unwrap();
            sender.mark(Marker::Watermark(5), &metrics).await.unwrap();
            sender.send(Batch::new(vec![0_i64; 8]), &metrics).await.unwrap();
        };
        let mut is_watermark = async || match mail.recv().await {
            Some(Mail::Delivery(it)) => matches!(it.element, Element::Marker(Marker::Watermark(5))),
            _ => false,
        };
        let receive = async { [is_watermark().await, is_watermark().await, is_watermark().await] };
        assert_eq!(tokio::join!(send, receive).1, [false, true, false]);
    }
}
