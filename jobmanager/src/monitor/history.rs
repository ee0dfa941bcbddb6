//! All that is remembered of one job. Times are milliseconds since 1970.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use millrace_proto::{
    Acknowledged, CheckpointPhases, Flow, Measurements, NodeKind, OperatorProgress, Progress,
    RowSample,
};
use millrace_runtime::control::Update;
use millrace_runtime::time::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use super::checkpoints::{CheckpointRecord, StateSizes};
use super::load::{LONGEST_SPAN, Load, WorkerLoad};

const POINT_SPACING: Duration = Duration::from_secs(2);
/// Points overlap, which evens out batches.
const POINT_SPAN: Duration = Duration::from_secs(4);
/// An hour's.
const MAX_POINTS: usize = 1800;
const MAX_CHECKPOINTS: usize = 100;
const MAX_SAMPLES: usize = 20;
/// A full list turns over slowly enough to be read.
const SAMPLE_SPACING_MS: u64 = 3000;

/// The whole job at one time, for charts.
#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Point {
    pub time: u64,
    pub read_per_second: f64,
    pub written_per_second: f64,
    /// How far the watermark is behind the clock.
    pub watermark_lag_ms: Option<i64>,
    /// The share of its time for which the busiest slot had work, from 0 to 1.
    pub busy: f64,
    pub state_bytes: u64,
}

#[derive(Default)]
pub struct History {
    /// Oldest first, across attempts.
    pub points: VecDeque<Point>,
    pub checkpoints: VecDeque<CheckpointRecord>,
    /// Each with the name of its operator.
    pub late_samples: VecDeque<(String, RowSample)>,
    pub bad_samples: VecDeque<(String, RowSample)>,
    /// The rest is of the latest attempt.
    pub state: StateSizes,
    pub(super) began_at: u64,
    pub(super) interval: Duration,
    progress: Progress,
    workers: Vec<WorkerLoad>,
    /// By source: the watermark of its slowest split, and since when it has been that.
    standstills: HashMap<usize, (Option<Timestamp>, u64)>,
}

impl History {
    pub(super) fn begin_attempt(&mut self, workers: usize, interval: Duration, now: u64) {
        self.workers = std::iter::repeat_with(WorkerLoad::default).take(workers).collect();
        (self.began_at, self.interval) = (now, interval);
        (self.state, self.progress, self.standstills) = Default::default();
    }

    pub(super) fn measured(&mut self, worker: usize, measurements: &Measurements, now: u64) {
        let mut measurements = measurements.clone();
        for subtask in &mut measurements.subtasks {
            for sample in subtask.samples.drain(..) {
                let operator = self.progress.operators.get(subtask.node as usize);
                let name = operator.map(|operator| operator.name.clone()).unwrap_or_default();
                let is_bad = sample.cause.is_some();
                let kept = if is_bad { &mut self.bad_samples } else { &mut self.late_samples };
                let is_due =
                    kept.back().is_none_or(|(_, last)| sample.at >= last.at + SAMPLE_SPACING_MS);
                if kept.len() < MAX_SAMPLES || is_due {
                    push_bounded(kept, (name, sample), MAX_SAMPLES);
                }
            }
        }
        self.workers[worker].record(measurements);
        let last = self.points.back().map_or(0, |point| point.time).max(self.began_at);
        if now >= last + POINT_SPACING.as_millis() as u64 {
            let point = self.point(POINT_SPAN, now);
            push_bounded(&mut self.points, point, MAX_POINTS);
        }
    }

    pub(super) fn acknowledged(&mut self, part: &Acknowledged) {
        self.state.acknowledged(part);
    }

    pub(super) fn update(&mut self, update: &Update, now: u64) {
        match update {
            Update::Progress(progress) => {
                for (node, operator) in progress.operators.iter().enumerate() {
                    let watermark = operator.slowest_split.as_ref().map(|split| split.watermark);
                    let standstill = self.standstills.entry(node).or_insert((watermark, now));
                    if standstill.0 != watermark {
                        *standstill = (watermark, now);
                    }
                }
                self.progress.clone_from(progress);
            }
            Update::Checkpoint(completed) => {
                let phases = self.slowest_phases(|phases| phases.id == completed.id);
                let record = self.state.complete(completed, phases.unwrap_or_default(), now);
                push_bounded(&mut self.checkpoints, record, MAX_CHECKPOINTS);
            }
            Update::CheckpointFailed { id, cause } => {
                let phases = self.slowest_phases(|phases| phases.id == *id).unwrap_or_default();
                let unfinished = CheckpointRecord::unfinished(phases, now);
                let record =
                    CheckpointRecord { id: *id, failure: Some(cause.clone()), ..unfinished };
                push_bounded(&mut self.checkpoints, record, MAX_CHECKPOINTS);
            }
            _ => {}
        }
    }

    /// The job's nodes.
    pub fn plan(&self) -> &[OperatorProgress] {
        &self.progress.operators
    }

    /// By node and subtask, over the last ten seconds.
    pub fn loads(&self) -> Vec<Vec<Load>> {
        self.loads_over(LONGEST_SPAN)
    }

    /// The job over the last ten seconds.
    pub fn lately(&self, now: u64) -> Point {
        self.point(LONGEST_SPAN, now)
    }

    /// The checkpoint that has begun and not completed, as far as it has got.
    pub fn checkpoint_under_way(&self) -> Option<CheckpointPhases> {
        let has_ended = |id| self.checkpoints.back().is_some_and(|last| last.id == id);
        self.slowest_phases(|phases| !phases.is_done && !has_ended(phases.id))
    }

    pub(super) fn is_settled(&self) -> bool {
        !self.workers.is_empty() && self.workers.iter().all(WorkerLoad::is_settled)
    }

    /// For how long the watermark of a source has not moved.
    pub(super) fn standstill(&self, node: usize, now: u64) -> Duration {
        let since = self.standstills.get(&node).map_or(now, |&(_, since)| since);
        Duration::from_millis(now.saturating_sub(since))
    }

    fn slowest_phases(&self, fits: impl Fn(&CheckpointPhases) -> bool) -> Option<CheckpointPhases> {
        let all = self.workers.iter().filter_map(|worker| worker.latest().checkpoint);
        all.filter(fits).max_by_key(CheckpointPhases::total_ms)
    }

    fn loads_over(&self, span: Duration) -> Vec<Vec<Load>> {
        let mut nodes = vec![Vec::new(); self.plan().len()];
        for load in self.workers.iter().flat_map(|worker| worker.loads(span)) {
            if let Some(subtasks) = nodes.get_mut(load.latest.node as usize) {
                subtasks.push(load);
            }
        }
        nodes
    }

    fn point(&self, span: Duration, now: u64) -> Point {
        let loads = self.loads_over(span);
        let of_kind = |kind: NodeKind| {
            let nodes = self.plan().iter().zip(&loads).filter(move |(it, _)| it.kind() == kind);
            nodes.flat_map(|(_, subtasks)| subtasks)
        };
        let marks = |flow: Flow| {
            let sources = of_kind(NodeKind::Source).filter(move |it| it.latest.flow() == flow);
            sources.filter_map(|load| load.latest.watermark)
        };
        let watermark = marks(Flow::Active).min().or_else(|| marks(Flow::Idle).max());
        Point {
            time: now,
            read_per_second: of_kind(NodeKind::Source).map(|it| it.rows_out_per_second).sum(),
            written_per_second: of_kind(NodeKind::Sink).map(|it| it.rows_in_per_second).sum(),
            watermark_lag_ms: watermark.map(|watermark| (now as i64).saturating_sub(watermark)),
            busy: busiest_slot(&loads).map_or(0.0, |(_, busy)| busy),
            state_bytes: self.plan().iter().map(|it| self.state.of_operator(&it.name)).sum(),
        }
    }
}

/// A slot is one thread for all nodes, so their shares of time add up.
pub(super) fn busiest_slot(loads: &[Vec<Load>]) -> Option<(u32, f64)> {
    let mut slots = HashMap::<u32, f64>::new();
    for load in loads.iter().flatten() {
        *slots.entry(load.latest.subtask).or_default() += load.busy;
    }
    slots.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(slot, busy)| (slot, busy.min(1.0)))
}

fn push_bounded<T>(list: &mut VecDeque<T>, item: T, limit: usize) {
    if list.len() == limit {
        list.pop_front();
    }
    list.push_back(item);
}
