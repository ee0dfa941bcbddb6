//! The controller's links to its workers, and how it starts or adopts them.

use futures::StreamExt;
use futures::future::try_join_all;
use futures::stream::{BoxStream, SelectAll};
use millrace_proto::worker_command::Kind as Command;
use millrace_proto::worker_event::Kind as Said;
use millrace_proto::{
    Adopt, Checkpoint, Drain, Prepare, Resume, SourceSplits, Start, WorkerCommand, WorkerEvent,
};
use tokio::sync::mpsc::UnboundedSender;

use super::{Entry, Plan, shares};
use crate::checkpoint::Storage;
use crate::telemetry::Span;
use crate::{Error, Result};

/// The controller's end of its connection to a worker.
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

/// Has the workers of a coming attempt download their part of `checkpoint`, so that they later
/// need only what has changed since. Files that cannot be had are left for then.
pub async fn prefetch(
    links: &mut [WorkerLink],
    storage: &Storage,
    checkpoint: &Checkpoint,
) -> Result<()> {
    let slots: Vec<_> = links.iter().map(|link| link.slots).collect();
    let parts = shares::of_checkpoint(checkpoint, &slots);
    let fetches = (0..).zip(links).zip(parts).map(|((worker, link), part)| {
        let part = Prepare {
            slots: slots.clone(),
            worker,
            checkpoint_folder: Some(storage.location().to_string()),
            restored: Some(part),
            ..Prepare::default()
        };
        let _ = link.commands.send(WorkerCommand { kind: Some(Command::Prefetch(part)) });
        async move {
            while heard(&link.name, link.events.next().await)? != Said::Prefetched(checkpoint.id) {}
            Ok(())
        }
    });
    try_join_all(fetches).await.map(drop)
}

pub(super) struct Workers {
    names: Vec<String>,
    slots: Vec<u32>,
    commands: Vec<UnboundedSender<WorkerCommand>>,
    /// Each worker's events, and then `None`.
    events: SelectAll<BoxStream<'static, (usize, Option<WorkerEvent>)>>,
    /// A source has looked up where to start, and after a crash would look up a later place. So
    /// no row is read until a checkpoint has completed.
    pub has_unstored_starts: bool,
}

impl Workers {
    pub fn new(links: Vec<WorkerLink>) -> Self {
        let (names, slots, commands) = Default::default();
        let mut workers =
            Self { names, slots, commands, events: SelectAll::new(), has_unstored_starts: false };
        for (worker, link) in links.into_iter().enumerate() {
            workers.names.push(link.name);
            workers.slots.push(link.slots);
            workers.commands.push(link.commands);
            let events = link.events.map(Some).chain(futures::stream::iter([None]));
            workers.events.push(events.map(move |event| (worker, event)).boxed());
        }
        workers
    }

    pub fn count(&self) -> usize {
        self.names.len()
    }

    /// Returns the number of the checkpoint that the workers start from.
    pub async fn start(&mut self, plan: &Plan, lineage: &str, span: &Span) -> Result<u64> {
        let parts = plan.checkpoint.as_ref().map(|it| shares::of_checkpoint(it, &self.slots));
        let mut parts = parts.unwrap_or_default().into_iter();
        for worker in 0..self.count() {
            let prepare = Prepare {
                lineage: lineage.to_owned(),
                epoch: plan.epoch,
                fingerprint: plan.fingerprint,
                slots: self.slots.clone(),
                worker: worker as u32,
                checkpoint_folder: plan.storage.as_ref().map(|it| it.location().to_string()),
                restored: parts.next(),
                is_restart: plan.entry == Entry::Restart,
                traceparent: span.traceparent(),
            };
            self.send_to(worker, Command::Prepare(prepare));
        }
        let answers = self.gather(|said| match said {
            Said::Prepared(prepared) => Some(prepared),
            _ => None,
        });
        let (mut urls, mut lists) = (Vec::new(), Vec::new());
        for prepared in answers.await? {
            urls.push(prepared.exchange_url);
            lists.extend(prepared.splits);
        }
        let restored = plan.checkpoint.iter().flat_map(|checkpoint| &checkpoint.states);
        let is_unstored = |list: &SourceSplits| {
            // Without splits, the start is that all which appear later are read whole.
            (list.splits.is_empty() || list.splits.iter().any(|split| split.position.is_some()))
                && restored.clone().all(|state| state.operator != list.source)
        };
        self.has_unstored_starts = plan.storage.is_some() && lists.iter().any(is_unstored);
        let awaits_checkpoint = self.has_unstored_starts;
        for (worker, dealt) in shares::of_splits(&lists, &self.slots).into_iter().enumerate() {
            let (exchange_urls, splits) = (urls.clone(), std::mem::take(&mut lists));
            let start = Start { exchange_urls, splits, dealt, awaits_checkpoint };
            self.send_to(worker, Command::Start(start));
        }
        Ok(plan.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.id))
    }

    /// Takes running workers over, and repeats what the last controller may have told only some.
    /// Returns the highest checkpoint that any has been told of.
    pub async fn adopt(&mut self, plan: &Plan) -> Result<u64> {
        let (nonce, _) = uuid::Uuid::new_v4().as_u64_pair();
        self.send(Command::Adopt(Adopt { epoch: plan.epoch, nonce }));
        let answers = self.gather(|said| match said {
            Said::Adopted(adopted) if adopted.nonce == nonce => Some(adopted),
            _ => None,
        });
        let answers = answers.await?;
        if answers.windows(2).any(|pair| pair[0].split_changes != pair[1].split_changes) {
            return Err(Error::Unavailable(
                "only some workers heard of a source's new splits".into(),
            ));
        }
        self.has_unstored_starts = answers.iter().any(|answer| answer.awaits_checkpoint);
        if let Some(recorded) = &plan.checkpoint {
            self.send(Command::Commit(recorded.id));
        }
        self.send(match answers.iter().any(|answer| answer.is_draining) {
            true => Command::Drain(Drain {}),
            false => Command::Resume(Resume {}),
        });
        Ok(answers.iter().map(|answer| answer.last_checkpoint).max().unwrap_or(0))
    }

    /// To all.
    pub fn send(&self, command: Command) {
        (0..self.count()).for_each(|worker| self.send_to(worker, command.clone()));
    }

    /// A worker that is gone is noticed from its events.
    pub fn send_to(&self, worker: usize, command: Command) {
        let _ = self.commands[worker].send(WorkerCommand { kind: Some(command) });
    }

    /// The next thing that a worker says. Its failure or loss is an error.
    pub async fn next(&mut self) -> Result<(usize, Said)> {
        let next = self.events.next().await;
        let (worker, event) = next.ok_or_else(|| Error::Internal("a job has no workers".into()))?;
        Ok((worker, heard(&self.names[worker], event)?))
    }

    /// Every worker's answer, in their order. An input's end is kept for later.
    async fn gather<T>(&mut self, pick: impl Fn(Said) -> Option<T>) -> Result<Vec<T>> {
        let mut answers: Vec<_> = self.names.iter().map(|_| None).collect();
        let mut deferred = Vec::new();
        while answers.iter().any(Option::is_none) {
            match self.next().await? {
                (worker, said @ Said::InputEnded(_)) => {
                    deferred.push((worker, Some(WorkerEvent { kind: Some(said) })));
                }
                (worker, said) => answers[worker] = pick(said).or(answers[worker].take()),
            }
        }
        self.events.push(futures::stream::iter(deferred).boxed());
        Ok(answers.into_iter().flatten().collect())
    }
}

fn heard(name: &str, event: Option<WorkerEvent>) -> Result<Said> {
    match event.and_then(|event| event.kind) {
        Some(Said::Failed(failure)) if failure.transient => {
            Err(Error::Unavailable(failure.message))
        }
        Some(Said::Failed(failure)) => Err(Error::Worker(failure.message)),
        Some(said) => Ok(said),
        None => Err(Error::Unavailable(format!("{name} was lost"))),
    }
}
