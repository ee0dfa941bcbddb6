//! Builds one subtask of every task from the graph, and runs them on the current thread.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use millrace_proto::{Checkpoint, SplitState, SubtaskState};
use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::{JoinSet, LocalSet};
use tokio_util::sync::CancellationToken;

use super::input_task::InputTask;
use super::output::Consumer;
use super::pace::Pace;
use super::sink_operator::SinkOperator;
use super::source_task::{Backlogs, SourceTask};
use super::splits::Splits;
use super::stage::{Body, Identity, Stage, guarded};
use super::{Output, Report, Reporter};
use crate::exchange::{Bundler, Flow, Mail, Marker, Sender};
use crate::graph::{Graph, Role};
use crate::metrics::Metrics;
use crate::operator::{Context, Surroundings};
use crate::sink::Attempt;
use crate::state::{Budget, Inheritance, Store};
use crate::time::{NO_WATERMARK, SplitClock};
use crate::{Error, IoContext, Result, keys};

/// All that a slot's thread needs. Maps are by node.
pub(crate) struct SlotPlan {
    pub graph: Arc<Graph>,
    pub attempt: Attempt,
    pub subtask: usize,
    pub parallelism: usize,
    pub local_subtasks: Range<usize>,
    pub folder: PathBuf,
    pub budget: Arc<Budget>,
    pub buffer_budget: usize,
    pub readers: Arc<super::Readers>,
    pub restored: Arc<Checkpoint>,
    pub inherited: HashMap<usize, Inheritance>,
    /// This subtask's splits, and how many subtasks have any left to read.
    pub splits: HashMap<usize, (Vec<SplitState>, usize)>,
    /// For each task.
    pub inboxes: Vec<(usize, UnboundedReceiver<Mail>)>,
    /// By the consuming node and its port.
    pub senders: HashMap<(usize, usize), Sender>,
    pub bundler: Bundler,
    pub metrics: Vec<Arc<Metrics>>,
    pub reporter: Reporter,
    pub background: Handle,
}

impl SlotPlan {
    /// Blocks until `stop`, or until a task fails, which it reports.
    pub fn run(self, stop: CancellationToken) {
        crate::time::stop_clock(self.graph.stopped_clock);
        let (reporter, folder) = (self.reporter.clone(), self.folder.clone());
        let bundler = self.bundler.clone();
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().on_thread_park(move || bundler.flush()).build();
        let outcome = runtime.or_worker_cannot("start the slot for", folder).and_then(|runtime| {
            LocalSet::new()
                .block_on(&runtime, stop.run_until_cancelled(self.run_tasks()))
                .transpose()
        });
        if let Err(error) = outcome {
            let _ = reporter.send(Report::Failed(error));
        }
    }

    async fn run_tasks(mut self) -> Result<()> {
        let (graph, backlogs) = (self.graph.clone(), Backlogs::default());
        let (mut tasks, mut around) = (JoinSet::new(), Surroundings::default());
        for (node, inbox) in std::mem::take(&mut self.inboxes) {
            around.interrupt = Arc::default();
            let task = async { self.task(node, inbox, &backlogs, &mut around) };
            tasks.spawn_local(guarded(&graph.nodes[node].name, task).await?);
        }
        tasks.join_next().await.unwrap_or(Ok(Ok(())))?
    }

    fn task(
        &mut self,
        index: usize,
        inbox: UnboundedReceiver<Mail>,
        backlogs: &Backlogs,
        around: &mut Surroundings,
    ) -> Result<LocalBoxFuture<'static, Result<()>>> {
        let graph = self.graph.clone();
        let node = &graph.nodes[index];
        let Role::Source(source) = &node.role else {
            let (head, interrupt) = (self.stage(index, &mut None, around)?, &around.interrupt);
            let task = InputTask::new(head, &node.inputs, self.parallelism, inbox, interrupt);
            return Ok(task.run().boxed_local());
        };
        let restored = self.restored.states.iter().filter(|state| state.operator == node.name);
        for state in restored.filter(|state| self.inherits_counts(state)) {
            self.metrics[index].bad_rows.add(state.bad_rows);
            self.metrics[index].rows_given.add(state.rows_given);
        }
        let clock = SplitClock::default();
        let mut unclaimed = Some(clock.clone());
        let output = self.output(index, &mut unclaimed, around)?;
        let (splits, readers) = self.splits.remove(&index).unwrap_or_default();
        let readers = source.discovery().map_or(readers, |_| self.parallelism);
        let rate = source.rows_per_second().map(|rate| rate.max(1) as f64 / readers.max(1) as f64);
        let threads = self.local_subtasks.len().min(self.parallelism / readers.max(1));
        let task = SourceTask {
            identity: self.identity(index),
            parallelism: self.parallelism,
            splits: Splits::new(source.clone(), splits, threads, around.interrupt.clone())?,
            pace: Pace::new(rate),
            clock,
            has_time: unclaimed.is_none(),
            backlogs: backlogs.clone(),
            readers: self.readers.clone(),
            output,
            inbox,
            interrupt: around.interrupt.clone(),
            announced: Marker::Watermark(NO_WATERMARK),
            flow: Flow::Open,
        };
        Ok(task.run().boxed_local())
    }

    fn output(
        &mut self,
        producer: usize,
        clock: &mut Option<SplitClock>,
        around: &mut Surroundings,
    ) -> Result<Output> {
        let graph = self.graph.clone();
        let mut output = Output { consumers: Vec::new(), metrics: self.metrics[producer].clone() };
        for (index, node) in graph.nodes.iter().enumerate() {
            for (port, edge) in
                node.inputs.iter().enumerate().filter(|(_, e)| e.from.node == producer)
            {
                let consumer = match self.senders.remove(&(index, port)) {
                    Some(sender) => Consumer::Sent(Box::new(sender)),
                    None => {
                        let stage = self
                            .stage(index, clock, around)
                            .map_err(|e| e.in_operator(&node.name))?;
                        Consumer::Chained(Box::new(stage))
                    }
                };
                output.consumers.push((edge.from.port, consumer));
            }
        }
        Ok(output)
    }

    fn stage(
        &mut self,
        index: usize,
        split_clock: &mut Option<SplitClock>,
        around: &mut Surroundings,
    ) -> Result<Stage> {
        let (graph, checkpoint) = (self.graph.clone(), self.restored.clone());
        let node = &graph.nodes[index];
        let is_own = |state: &&SubtaskState| node.layout.is_some() && state.operator == node.name;
        let restored: Vec<_> = checkpoint.states.iter().filter(is_own).collect();
        let metrics = &self.metrics[index];
        let own_share = restored.iter().filter(|state| self.inherits_counts(state));
        metrics.late_rows.add(own_share.map(|state| state.late_rows).sum());
        let inherited = checkpoint.states.iter().filter(|state| self.inherits_counts(state));
        metrics.bad_rows.add(inherited.filter_map(|it| it.bad_rows_behind.get(&node.name)).sum());

        let groups = keys::groups_of(self.subtask, self.parallelism);
        let inherited = self.inherited.remove(&index).unwrap_or_default();
        let folder = self.folder.join(index.to_string());
        let store = Store::open(folder.clone(), &self.budget, groups, inherited)?;
        let mut context = Context {
            subtask: self.subtask,
            parallelism: self.parallelism,
            local_subtasks: self.local_subtasks.clone(),
            background: &self.background,
            buffer_budget: self.buffer_budget,
            is_shuffled: node.inputs.iter().all(|edge| edge.shuffle.is_some() || !edge.is_timed),
            folder: &folder,
            store: &store,
            restored: &restored,
            metrics,
            split_clock,
            surroundings: around,
        };
        let body = match &node.role {
            _ if !restored.is_empty() && restored.iter().all(|state| state.finished) => {
                Body::Finished
            }
            Role::Operator(create) => Body::Operator(create(&mut context)?),
            Role::Sink(sink) => {
                let attempt = self.attempt.of_sink(&node.name);
                let mut writer = sink.open(&attempt, self.subtask)?;
                writer.start(&context)?;
                let background = self.background.clone();
                Body::Sink(Box::new(SinkOperator::new(sink.clone(), writer, attempt, background)))
            }
            Role::Source(_) => return Err(Error::Internal("a source has an input".into())),
        };
        let watermark = context.restored_watermark();
        let output = match &body {
            Body::Operator(operator) if operator.delays_rows() => {
                self.output(index, &mut None, around)?
            }
            _ => self.output(index, split_clock, around)?,
        };
        Ok(Stage::new(self.identity(index), body, output, store, watermark))
    }

    /// Each restored count goes on in exactly one subtask.
    fn inherits_counts(&self, state: &SubtaskState) -> bool {
        keys::owner(state.first_key_group as u16, self.parallelism) == self.subtask
    }

    fn identity(&self, index: usize) -> Identity {
        let node = &self.graph.nodes[index];
        let groups = keys::groups_of(self.subtask, self.parallelism);
        let blank_state = node.blank_state().map(|blank| SubtaskState {
            first_key_group: groups.start.into(),
            end_key_group: groups.end.into(),
            ..blank
        });
        let followers = (index + 1..self.graph.nodes.len())
            .filter(|&other| self.graph.keeper_of(other) == index)
            .map(|other| (self.graph.nodes[other].name.clone(), self.metrics[other].clone()));
        Identity {
            followers: followers.collect(),
            name: node.name.clone(),
            owner: (index, self.subtask),
            blank_state,
            metrics: self.metrics[index].clone(),
            reporter: self.reporter.clone(),
        }
    }
}
