//! Steers one attempt of a job from start-up to its end, embedded or in a job manager.
//!
//! This is only the I/O around the [`Coordinator`]. Each attempt has its own links to its own
//! workers and only it writes metadata, so a worker that outlives its attempt completes nothing.

use std::collections::VecDeque;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{BoxStream, SelectAll};
use millrace_proto::worker_command::Kind as Command;
use millrace_proto::worker_event::Kind as Said;
use millrace_proto::{Checkpoint, Prepare, Progress, Start, WorkerCommand, WorkerEvent};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::checkpoint::{Action, Coordinator, Event, Storage};
use crate::{Error, Result, progress, time};

/// The controller's end of its connection to a worker. Dropping it stops the worker.
pub struct WorkerLink {
    /// For messages, such as "the worker on task manager 3".
    pub name: String,
    /// How many subtasks the worker runs.
    pub slots: u32,
    /// To the worker.
    pub commands: UnboundedSender<WorkerCommand>,
    /// From the worker. If this ends, the worker is lost.
    pub events: BoxStream<'static, WorkerEvent>,
}

/// What an attempt runs.
pub struct Plan {
    /// Identifies the job if there is no checkpoint that does; only letters and digits.
    pub lineage: String,
    /// The epoch of the attempt before, or 0.
    pub last_epoch: u64,
    /// Of the job's graph; a worker that built another refuses to run.
    pub fingerprint: u64,
    /// Where checkpoints go, if any are kept.
    pub storage: Option<Storage>,
    /// The checkpoint to start from.
    pub restored: Option<Checkpoint>,
    /// The job goes on by itself after a failure, and was not started by anyone.
    pub is_restart: bool,
    /// The time between checkpoints.
    pub interval: Duration,
    /// How many checkpoints are kept.
    pub retained: usize,
}

/// News of an attempt, for its status.
#[derive(Debug, Clone, PartialEq)]
pub enum Update {
    /// The attempt has begun, with this epoch.
    Began(u64),
    /// Every worker is prepared, and has been told to start.
    Running,
    /// Totals over all workers.
    Progress(Progress),
    /// A checkpoint has completed.
    Checkpoint(Completed),
}

/// A completed checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Completed {
    /// Its number.
    pub id: u64,
    /// The size of all the state files that it refers to.
    pub bytes: u64,
    /// From its trigger until it was durable.
    pub duration: Duration,
}

/// How an attempt ended without failing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// All input was processed and all output is committed.
    Finished,
    /// It was told to stop.
    Cancelled,
}

/// Runs an attempt. Stop it through `cancel` and never by dropping it: once it has returned, no
/// checkpoint of it can still complete, so [`Storage::latest`] is the one to restart from.
pub async fn run_attempt(
    plan: Plan,
    links: Vec<WorkerLink>,
    cancel: &CancellationToken,
    mut observe: impl FnMut(Update) + Send,
) -> Result<Outcome> {
    let mut attempt = Attempt::new(plan, links);
    observe(Update::Began(attempt.blank.epoch));
    match cancel.run_until_cancelled(attempt.start()).await {
        Some(started) => started?,
        None => return Ok(Outcome::Cancelled),
    }
    observe(Update::Running);
    attempt.run(cancel, &mut observe).await
}

struct Attempt {
    plan: Plan,
    /// What all of the attempt's checkpoints have in common.
    blank: Checkpoint,
    names: Vec<String>,
    slots: Vec<u32>,
    commands: Vec<UnboundedSender<WorkerCommand>>,
    /// Each worker's events, and then `None`.
    events: SelectAll<BoxStream<'static, (usize, Option<WorkerEvent>)>>,
}

impl Attempt {
    fn new(plan: Plan, links: Vec<WorkerLink>) -> Self {
        let restored = plan.restored.as_ref();
        // The clock keeps epochs growing across runs that left no checkpoint to say where they were.
        let last_epoch = plan.last_epoch.max(restored.map_or(0, |checkpoint| checkpoint.epoch));
        let blank = Checkpoint {
            lineage: restored.map_or(&plan.lineage, |checkpoint| &checkpoint.lineage).clone(),
            epoch: (last_epoch + 1).max(time::now().unsigned_abs()),
            fingerprint: plan.fingerprint,
            ..Checkpoint::default()
        };
        let (names, slots, commands) = Default::default();
        let mut attempt = Self { plan, blank, names, slots, commands, events: SelectAll::new() };
        for (worker, link) in links.into_iter().enumerate() {
            attempt.names.push(link.name);
            attempt.slots.push(link.slots);
            attempt.commands.push(link.commands);
            let events = link.events.map(Some).chain(futures::stream::iter([None]));
            attempt.events.push(events.map(move |event| (worker, event)).boxed());
        }
        attempt
    }

    async fn start(&mut self) -> Result<()> {
        let folder =
            self.plan.storage.as_ref().map(|storage| storage.folder().display().to_string());
        self.send(|worker| {
            Command::Prepare(Prepare {
                lineage: self.blank.lineage.clone(),
                epoch: self.blank.epoch,
                fingerprint: self.blank.fingerprint,
                slots: self.slots.clone(),
                worker: worker as u32,
                checkpoint_folder: folder.clone(),
                restored: self.plan.restored.clone(),
                is_restart: self.plan.is_restart,
            })
        });
        let (mut urls, mut splits) = (vec![None; self.names.len()], Vec::new());
        while urls.contains(&None) {
            if let (worker, Said::Prepared(prepared)) = self.next_event().await? {
                urls[worker] = Some(prepared.exchange_url);
                splits.extend(prepared.splits);
            }
        }
        let start = Start { exchange_urls: urls.into_iter().flatten().collect(), splits };
        self.send(|_| Command::Start(start.clone()));
        Ok(())
    }

    async fn run(
        &mut self,
        cancel: &CancellationToken,
        observe: &mut (impl FnMut(Update) + Send),
    ) -> Result<Outcome> {
        let interval = self.plan.storage.as_ref().map(|_| self.plan.interval);
        let last_id = self.plan.restored.take().map_or(0, |checkpoint| checkpoint.id);
        let mut coordinator = Coordinator::new(self.names.len(), interval, last_id);
        let mut reports = vec![Progress::default(); self.names.len()];
        let (started, mut triggered) = (Instant::now(), Instant::now());
        loop {
            let wait = coordinator
                .deadline()
                .map_or(Duration::MAX, |at| at.saturating_sub(started.elapsed()));
            let event = tokio::select! {
                () = cancel.cancelled() => return Ok(Outcome::Cancelled),
                () = tokio::time::sleep(wait) => Event::Tick,
                event = self.next_event() => match event? {
                    (worker, Said::Acknowledged(ack)) => {
                        Event::Acknowledged { worker, id: ack.checkpoint, states: ack.states }
                    }
                    (worker, Said::InputEnded(_)) => Event::InputEnded(worker),
                    (worker, Said::Committed(id)) => Event::Committed { worker, id },
                    (worker, Said::Progress(report)) => {
                        reports[worker] = report;
                        observe(Update::Progress(progress::total(&reports)));
                        continue;
                    }
                    _ => continue,
                },
            };
            let mut actions = VecDeque::from(coordinator.handle(event, started.elapsed()));
            while let Some(action) = actions.pop_front() {
                match action {
                    Action::Trigger(id) => {
                        triggered = Instant::now();
                        self.send(|_| Command::Trigger(id));
                    }
                    Action::Store { id, is_final, states } => {
                        if let Some(storage) = &self.plan.storage {
                            let bytes = states.iter().flat_map(|s| &s.files).map(|f| f.size).sum();
                            storage
                                .store(&Checkpoint { id, is_final, states, ..self.blank.clone() })
                                .await?;
                            observe(Update::Checkpoint(Completed {
                                id,
                                bytes,
                                duration: triggered.elapsed(),
                            }));
                        }
                        actions.extend(coordinator.handle(Event::Stored(id), started.elapsed()));
                    }
                    Action::Commit(id) => {
                        self.send(|_| Command::Commit(id));
                        if let Some(storage) = &self.plan.storage {
                            storage.prune(self.plan.retained).await?;
                        }
                    }
                    Action::Finish => return Ok(Outcome::Finished),
                }
            }
        }
    }

    /// A worker that is gone is noticed from its events.
    fn send(&self, command: impl Fn(usize) -> Command) {
        for (worker, commands) in self.commands.iter().enumerate() {
            let _ = commands.send(WorkerCommand { kind: Some(command(worker)) });
        }
    }

    async fn next_event(&mut self) -> Result<(usize, Said)> {
        let next = self.events.next().await;
        let (worker, event) = next.ok_or_else(|| Error::Internal("a job has no workers".into()))?;
        match event.and_then(|event| event.kind) {
            Some(Said::Failed(failure)) if failure.transient => {
                Err(Error::Unavailable(failure.message))
            }
            Some(Said::Failed(failure)) => Err(Error::Worker(failure.message)),
            Some(said) => Ok((worker, said)),
            None => Err(Error::Unavailable(format!("{} was lost", self.names[worker]))),
        }
    }
}
