//! What a subtask measures and its worker reports. Everything here costs per batch, never per row.

mod barriers;
mod hot_keys;
mod samples;
mod stopwatch;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};

use millrace_proto::{Flow, SlowestSplit, SubtaskMeasurement};
use parking_lot::Mutex;

use self::barriers::Passage;
use self::hot_keys::HotKeys;
pub(crate) use self::hot_keys::ShowKey;
use self::samples::Samples;
pub use self::samples::{BadRows, LateRows};
use self::stopwatch::{Activity, Lap, Stopwatch};
pub(crate) use self::worker::WorkerMetrics;
use crate::batch::Batch;
use crate::exchange::Marker;
use crate::graph::Graph;
use crate::time::{NO_WATERMARK, Timestamp};

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The latest of the watermarks that it was given.
pub(crate) struct HighMark(AtomicI64);

impl Default for HighMark {
    fn default() -> Self {
        Self(NO_WATERMARK.into())
    }
}

impl HighMark {
    pub fn raise(&self, watermark: Timestamp) {
        self.0.fetch_max(watermark, Relaxed);
    }

    fn get(&self) -> Option<Timestamp> {
        Some(self.0.load(Relaxed)).filter(|&watermark| watermark != NO_WATERMARK)
    }
}

/// Of one node in one subtask.
#[derive(Default)]
pub(crate) struct Metrics {
    pub rows_read: Counter,
    /// By a source with [`Source::rows_needed`](crate::source::Source::rows_needed), in all attempts.
    pub rows_given: Counter,
    pub rows_out: Counter,
    pub late_rows: Counter,
    pub future_rows: Counter,
    pub slowest_split: Mutex<Option<SlowestSplit>>,
    pub furthest_split: HighMark,
    pub state_expires: AtomicBool,
    pub state_bytes_written: AtomicU64,
    node: usize,
    rows_in: Counter,
    pub bad_rows: Counter,
    watermark: HighMark,
    flow: Mutex<Flow>,
    passage: Mutex<Passage>,
    /// Shared by a task's nodes. This and the next two are absent if `metrics.enabled` is false.
    stopwatch: Option<Arc<Stopwatch>>,
    hot_keys: Option<HotKeys>,
    samples: Option<Samples>,
}

impl Metrics {
    /// For each node of `graph`.
    fn of_slot(graph: &Graph) -> Vec<Arc<Self>> {
        let (is_enabled, mut all) = (graph.settings.has_metrics, Vec::<Arc<Self>>::new());
        for (node, definition) in graph.nodes.iter().enumerate() {
            let stopwatch = match all.get(graph.task_of(node)) {
                Some(head) => head.stopwatch.clone(),
                None => is_enabled.then(|| Arc::new(Stopwatch::new(graph.nodes.len()))),
            };
            let hot_keys = is_enabled.then(|| HotKeys::new(&definition.inputs));
            let samples = is_enabled.then(Samples::default);
            all.push(Arc::new(Self { node, stopwatch, hot_keys, samples, ..Self::default() }));
        }
        all
    }

    /// Charges the task's time to this node until the result is dropped.
    pub fn busy(&self) -> Option<Lap> {
        Some(self.stopwatch.clone()?.lap(Activity::Busy(self.node)))
    }

    /// Counts the task as held up by others until the result is dropped.
    pub fn backpressured(&self) -> Option<Lap> {
        Some(self.stopwatch.clone()?.lap(Activity::Backpressured))
    }

    pub fn received(&self, port: usize, batch: &Batch) {
        self.rows_in.add(batch.row_count() as u64);
        if let Some(hot_keys) = &self.hot_keys {
            hot_keys.sample(port, batch);
        }
    }

    /// A barrier has come on one of the task's channels, and others may be outstanding.
    pub fn barrier_arrived(&self, checkpoint: u64) {
        self.passage.lock().arrive(checkpoint);
    }

    /// The node has every barrier, and begins its snapshot.
    pub fn barrier_aligned(&self, checkpoint: u64) {
        self.passage.lock().align(checkpoint);
    }

    /// The node is about to pass `marker` on.
    pub fn passed(&self, marker: Marker) {
        *self.flow.lock() = match marker {
            Marker::Barrier(checkpoint) => return self.passage.lock().leave(checkpoint),
            Marker::Watermark(watermark) => {
                self.watermark.raise(watermark);
                Flow::Active
            }
            Marker::Fence => return,
            Marker::Idle => Flow::Idle,
            Marker::End => Flow::Ended,
        };
    }

    fn measure(&self, subtask: usize) -> SubtaskMeasurement {
        let spent = |activity| self.stopwatch.as_ref().map_or(0, |watch| watch.micros(activity));
        SubtaskMeasurement {
            node: self.node as u32,
            subtask: subtask as u32,
            rows_in: self.rows_in.get(),
            rows_out: self.rows_out.get(),
            late_rows: self.late_rows.get(),
            busy_us: spent(Activity::Busy(self.node)),
            backpressured_us: spent(Activity::Backpressured),
            watermark: self.watermark.get(),
            flow: (*self.flow.lock()).into(),
            slowest_split: self.slowest_split.lock().clone(),
            furthest_watermark: self.furthest_split.get(),
            hot_key: self.hot_keys.as_ref().and_then(HotKeys::hottest),
            state_expires: self.state_expires.load(Relaxed),
            samples: self.samples.as_ref().map(Samples::take).unwrap_or_default(),
        }
    }
}

/// Cuts users' text to a length that keeps reports small.
fn shortened(mut text: String, bytes: usize) -> String {
    if text.len() > bytes {
        text.truncate(text.floor_char_boundary(bytes));
        text.push('…');
    }
    text
}
