//! A started worker: relays between the controller and the tasks.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use millrace_proto::worker_command::Kind as Command;
use millrace_proto::worker_event::Kind as Said;
use millrace_proto::{Adopt, Adopted, Burdened, InputEnded, TableQuery, WorkerCommand};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;

use super::Events;
use super::checkpoints::Checkpoints;
use super::commits::Commits;
use super::discovery::SplitRelay;
use super::triggers::Triggers;
use super::wiring::Wiring;
use crate::exchange::{Flow, Inboxes, Mail};
use crate::graph::Graph;
use crate::keys::{self, Key};
use crate::metrics::WorkerMetrics;
use crate::query::{self, Reply};
use crate::sink::Attempt;
use crate::task::Report;
use crate::{Error, Result};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Running {
    graph: Arc<Graph>,
    attempt: Attempt,
    inboxes: Arc<Inboxes>,
    parallelism: usize,
    metrics: WorkerMetrics,
    triggers: Triggers,
    checkpoints: Checkpoints,
    splits: SplitRelay,
    events: Events,
    ended_tasks: usize,
    commits: Commits,
}

impl Running {
    pub fn new(
        attempt: Attempt,
        Wiring { graph, inboxes, parallelism, .. }: Wiring,
        metrics: WorkerMetrics,
        triggers: Triggers,
        checkpoints: Checkpoints,
        splits: SplitRelay,
        events: Events,
    ) -> Self {
        let commits = Commits::new(inboxes.len());
        Self {
            graph,
            attempt,
            inboxes,
            parallelism,
            metrics,
            triggers,
            checkpoints,
            splits,
            events,
            ended_tasks: 0,
            commits,
        }
    }

    pub async fn run(
        mut self,
        commands: &mut BoxStream<'static, WorkerCommand>,
        mut reports: UnboundedReceiver<Report>,
        connections: &mut JoinSet<Result<()>>,
    ) -> Result<()> {
        let mut ticks = tokio::time::interval(PROGRESS_INTERVAL);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                command = commands.next() => match command {
                    Some(command) => self.obey(command)?,
                    None => return Ok(()),
                },
                Some(report) = reports.recv() => self.hear(report)?,
                Some(ended) = connections.join_next() => ended??,
                checkpoint = self.triggers.overdue() => self.triggers.inject_through(checkpoint),
                answer = self.checkpoints.answer() => {
                    self.metrics.acknowledged();
                    // So that the figures of a stopped job are no older than its checkpoint.
                    self.report_progress();
                    self.events.say(answer?);
                }
                checkpoint = self.commits.next_done() => self.events.say(Said::Committed(checkpoint?)),
                _ = ticks.tick() => self.report_progress(),
            }
        }
    }

    fn obey(&mut self, command: WorkerCommand) -> Result<()> {
        match command.kind {
            Some(Command::Trigger(trigger)) => {
                self.checkpoints.begin(trigger.checkpoint, trigger.uploads_all);
                self.metrics.triggered(trigger.checkpoint, &trigger.traceparent);
                if trigger.pauses {
                    self.triggers.set_flow(Flow::Paused);
                }
                self.triggers.inject_through(trigger.checkpoint);
            }
            Some(Command::Sweep(id)) => {
                let (graph, attempt) = (self.graph.clone(), self.attempt.clone());
                let swept = tokio::task::spawn_blocking(move || sweep_sinks(&graph, &attempt));
                self.commits.add_work(id, async { swept.await? }.boxed());
            }
            Some(Command::Commit(id)) => {
                self.checkpoints.complete(id);
                self.inboxes.values().for_each(|(inbox, _)| _ = inbox.send(Mail::Commit(id)));
                self.triggers.note_completed(id);
            }
            Some(Command::ChangeSplits(changes)) if self.splits.accept(&changes) => {
                self.triggers.change_splits(changes);
            }
            Some(Command::NoteEndedSplits(ended)) => self.splits.note_ends(ended),
            Some(Command::EndSource(name)) => self.triggers.end_source(&name),
            Some(Command::Resume(_)) => {
                self.triggers.set_flow(Flow::Open);
                self.splits.repeat();
            }
            Some(Command::Drain(_)) => self.triggers.set_flow(Flow::Drained),
            Some(Command::Adopt(adopt)) => self.introduce(adopt)?,
            Some(Command::Query(query)) => self.route(&query),
            _ => {}
        }
        Ok(())
    }

    /// Tells a new controller where the worker stands.
    fn introduce(&self, Adopt { epoch, nonce }: Adopt) -> Result<()> {
        if epoch != self.attempt.epoch {
            return Err(Error::Unavailable("a worker belongs to another attempt".into()));
        }
        let is_draining = self.triggers.flow == Flow::Drained;
        let last_checkpoint = self.triggers.last;
        let split_changes = self.splits.applied;
        self.events.say(Said::Adopted(Adopted {
            nonce,
            last_checkpoint,
            is_draining,
            split_changes,
            awaits_checkpoint: self.triggers.is_held(),
        }));
        self.report_any_end();
        Ok(())
    }

    fn report_any_end(&self) {
        if self.ended_tasks == self.inboxes.len() {
            self.report_progress();
            self.events.say(Said::InputEnded(InputEnded {}));
        }
    }

    /// Passes a question to the subtask that owns its key, if that is one of this worker's.
    fn route(&self, query: &TableQuery) {
        let reply = Reply { id: query.id, events: self.events.0.clone() };
        let (node, key) = match query::resolve(&self.graph, query) {
            Ok(resolved) => resolved,
            Err(error) => return reply.send(Err(error)),
        };
        let subtask = keys::owner(Key::new(&key).group, self.parallelism);
        if let Some((inbox, _)) = self.inboxes.get(&(node as u32, subtask as u32)) {
            let _ = inbox.send(Mail::Query(key, reply));
        }
    }

    fn hear(&mut self, report: Report) -> Result<()> {
        match report {
            Report::Snapshot(snapshot) => self.checkpoints.add(*snapshot),
            Report::SplitsEnded(ended) => self.splits.report_ends(ended),
            Report::InputEnded => {
                self.ended_tasks += 1;
                self.report_any_end();
            }
            Report::Barrier(checkpoint) => self.triggers.note_barrier(checkpoint),
            Report::Burdened => self.events.say(Said::Burdened(Burdened {})),
            Report::Committing(id, work) => self.commits.add_work(id, work),
            Report::Committed(id) => self.commits.add_task(id),
            Report::Failed(error) => {
                self.report_progress();
                return Err(error);
            }
        }
        Ok(())
    }

    fn report_progress(&self) {
        self.events.say(Said::Progress(self.metrics.progress()));
        if let Some(measurements) = self.metrics.measure() {
            self.events.say(Said::Measured(measurements));
        }
    }
}

fn sweep_sinks(graph: &Graph, attempt: &Attempt) -> Result<()> {
    graph.sinks().try_for_each(|(name, sink)| {
        sink.sweep(&attempt.of_sink(name)).map_err(|error| error.in_operator(name))
    })
}
