//! The metrics of all of a worker's slots, as reports and as spans.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use millrace_proto::{CheckpointPhases, Measurements, NodeInput, OperatorProgress, Progress};

use super::Metrics;
use super::barriers::{self, Passage};
use crate::graph::Graph;
use crate::progress;
use crate::telemetry::Span;

pub(crate) struct WorkerMetrics {
    graph: Arc<Graph>,
    subtasks: Range<usize>,
    /// By slot and node.
    slots: Vec<Vec<Arc<Metrics>>>,
    started: Instant,
    under_way: Option<UnderWay>,
    last_checkpoint: Option<CheckpointPhases>,
}

struct UnderWay {
    id: u64,
    triggered: Instant,
    span: Span,
}

impl WorkerMetrics {
    pub fn new(graph: Arc<Graph>, subtasks: Range<usize>) -> Self {
        let slots = subtasks.clone().map(|_| Metrics::of_slot(&graph)).collect();
        let started = Instant::now();
        Self { graph, subtasks, slots, started, under_way: None, last_checkpoint: None }
    }

    /// By node.
    pub fn of_subtask(&self, subtask: usize) -> Vec<Arc<Metrics>> {
        self.slots[subtask - self.subtasks.start].clone()
    }

    /// A checkpoint begins, as part of the controller's trace.
    pub fn triggered(&mut self, id: u64, traceparent: &str) {
        let span = Span::continuing(traceparent, "checkpoint worker")
            .with("millrace.checkpoint.id", id as i64)
            .with("millrace.subtask.first", self.subtasks.start as i64);
        self.under_way = Some(UnderWay { id, triggered: Instant::now(), span });
    }

    /// The worker's part of the checkpoint is durable.
    pub fn acknowledged(&mut self) {
        if let Some(checkpoint) = self.under_way.take() {
            let phases = self.phases(&checkpoint);
            self.last_checkpoint = Some(CheckpointPhases { is_done: true, ..phases });
            self.trace(&checkpoint);
        }
    }

    /// The plan, with totals over the slots.
    pub fn progress(&self) -> Progress {
        let slots = self.slots.iter().map(|slot| Progress {
            operators: slot.iter().map(|metrics| self.progress_of(metrics)).collect(),
        });
        progress::total(&slots.collect::<Vec<_>>())
    }

    /// Each subtask's figures, unless the job has turned them off.
    pub fn measure(&self) -> Option<Measurements> {
        self.graph.settings.has_metrics.then(|| {
            let slots = self.slots.iter().zip(self.subtasks.clone());
            let subtasks =
                slots.flat_map(|(slot, subtask)| slot.iter().map(move |it| it.measure(subtask)));
            let under_way = self.under_way.as_ref().map(|checkpoint| self.phases(checkpoint));
            Measurements {
                elapsed_us: self.started.elapsed().as_micros() as u64,
                subtasks: subtasks.collect(),
                checkpoint: under_way.or(self.last_checkpoint),
            }
        })
    }

    fn progress_of(&self, metrics: &Metrics) -> OperatorProgress {
        let node = &self.graph.nodes[metrics.node];
        let inputs = node.inputs.iter();
        OperatorProgress {
            name: node.name.clone(),
            kind: node.kind().into(),
            inputs: inputs
                .map(|edge| NodeInput { node: edge.from.node as u32, route: edge.route.into() })
                .collect(),
            task: self.graph.task_of(metrics.node) as u32,
            cannot_replay: node.cannot_replay(),
            rows_read: metrics.rows_read.get(),
            rows_needed: node.rows_needed(),
            rows_given: metrics.rows_given.get(),
            rows_in: metrics.rows_in.get(),
            rows_out: metrics.rows_out.get(),
            late_rows: metrics.late_rows.get(),
            bad_rows: metrics.bad_rows.get(),
            future_rows: metrics.future_rows.get(),
            state_bytes_written: metrics.state_bytes_written.load(Relaxed),
            slowest_split: metrics.slowest_split.lock().clone(),
        }
    }

    fn passages(&self, checkpoint: u64) -> Vec<Vec<Passage>> {
        let passage = |metrics: &Arc<Metrics>| metrics.passage.lock().of(checkpoint);
        self.slots.iter().map(|slot| slot.iter().map(passage).collect()).collect()
    }

    fn phases(&self, &UnderWay { id, triggered, .. }: &UnderWay) -> CheckpointPhases {
        CheckpointPhases { id, ..barriers::phases(&self.passages(id), triggered, Instant::now()) }
    }

    /// Spans are made afterwards from the stamps, so that the slots' threads never trace.
    fn trace(&self, UnderWay { id, span, .. }: &UnderWay) {
        if !span.is_recording() {
            return;
        }
        let passages = self.passages(*id);
        for (slot, subtask) in passages.iter().zip(self.subtasks.clone()) {
            for (passage, node) in slot.iter().zip(&self.graph.nodes) {
                let has_channels = !node.is_chained() && !node.inputs.is_empty();
                let steps = [
                    ("align", passage.arrived.zip(passage.aligned), has_channels),
                    ("snapshot", passage.aligned.zip(passage.left), node.layout.is_some()),
                ];
                for (name, times, applies) in steps {
                    if let Some((from, to)) = times.filter(|_| applies) {
                        span.child_since(name, from)
                            .with("millrace.operator", node.name.clone())
                            .with("millrace.subtask", subtask as i64)
                            .end_at(to);
                    }
                }
            }
        }
        if let Some(passed) = passages.iter().flatten().filter_map(|passage| passage.left).max() {
            span.child_since("upload", passed).end_at(Instant::now());
        }
    }
}
