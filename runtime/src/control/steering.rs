//! The loop of a running attempt: feeds the coordinator, and does what it says.

use std::collections::HashSet;

use millrace_proto::worker_command::Kind as Command;
use millrace_proto::worker_event::Kind as Said;
use millrace_proto::{Drain, Progress, Resume, Trigger};
use tokio::time::{Duration, Instant};

use super::keeper::{Done, Keeper};
use super::remote::{Request, Requests, Then};
use super::workers::Workers;
use super::{Outcome, Plan, Update};
use crate::checkpoint::{Action, CheckpointKey, Coordinator, Event, Purpose};
use crate::location::Location;
use crate::telemetry::Span;
use crate::{Error, Result, progress};

pub(super) struct Steering<'a> {
    coordinator: Coordinator,
    workers: Workers,
    keeper: Keeper,
    observe: &'a mut (dyn FnMut(Update) + Send),
    job: &'a str,
    epoch: u64,
    keeps_checkpoints: bool,
    /// The one that is being served.
    request: Option<Request>,
    is_exporting: bool,
    /// By worker.
    progress: Vec<Progress>,
    /// The sources that were told to end.
    sated: HashSet<String>,
    /// How many reports have come since the last total.
    untotalled: usize,
    started: Instant,
    last_trigger: u64,
    triggered: Instant,
    /// Whether the attempt is to end with the checkpoint under way.
    is_closing: bool,
    /// Of the checkpoint under way, the outermost first.
    spans: Vec<Span>,
    outcome: Option<Outcome>,
}

impl<'a> Steering<'a> {
    pub fn new(
        plan: &'a Plan,
        workers: Workers,
        keeper: Keeper,
        last_id: u64,
        observe: &'a mut (dyn FnMut(Update) + Send),
    ) -> Self {
        let interval = plan.storage.as_ref().map(|_| plan.interval);
        let mut coordinator = Coordinator::new(workers.count(), interval, plan.timeout, last_id);
        if workers.has_unstored_starts {
            coordinator.hurry();
        }
        Self {
            coordinator,
            last_trigger: last_id,
            progress: vec![Progress::default(); workers.count()],
            untotalled: 0,
            workers,
            keeper,
            observe,
            job: &plan.job,
            epoch: plan.epoch,
            keeps_checkpoints: plan.storage.is_some(),
            request: None,
            is_exporting: false,
            sated: HashSet::new(),
            started: Instant::now(),
            triggered: Instant::now(),
            is_closing: false,
            spans: Vec::new(),
            outcome: None,
        }
    }

    pub async fn run(mut self, Requests(mut requests): Requests) -> Result<Outcome> {
        while self.outcome.is_none() {
            let wait = (self.coordinator.deadline())
                .map_or(Duration::MAX, |at| at.saturating_sub(self.started.elapsed()));
            tokio::select! {
                () = tokio::time::sleep(wait) => self.handle(Event::Tick),
                said = self.workers.next() => match said {
                    Ok(said) => self.hear(said),
                    Err(error) => {
                        self.show_progress();
                        return Err(error);
                    }
                },
                Some(request) = requests.recv(), if self.request.is_none() => self.accept(request),
                done = self.keeper.next(), if self.keeper.is_busy() => {
                    done?.into_iter().for_each(|done| self.conclude(done));
                }
            }
        }
        self.show_progress();
        // After a suspension the next attempt is waiting, and will clean up itself.
        while self.outcome != Some(Outcome::Suspended)
            && let Some(done) = self.keeper.next().await?
        {
            self.conclude(done);
        }
        Ok(self.outcome.unwrap_or(Outcome::Finished))
    }

    fn hear(&mut self, (worker, said): (usize, Said)) {
        match said {
            Said::Acknowledged(ack) => {
                self.handle(Event::Acknowledged { worker, id: ack.checkpoint, states: ack.states });
            }
            Said::Declined(it) => self.handle(Event::Failed { id: it.checkpoint, cause: it.cause }),
            Said::InputEnded(_) => self.handle(Event::InputEnded(worker)),
            Said::Burdened(_) => self.coordinator.hurry(),
            Said::Committed(id) => self.handle(Event::Committed { worker, id }),
            Said::SplitsChanged(mut changes) => {
                changes.after_checkpoint = self.last_trigger;
                self.workers.send(Command::ChangeSplits(changes));
            }
            Said::SplitsEnded(ended) => self.workers.send_to(0, Command::NoteEndedSplits(ended)),
            Said::Progress(report) => {
                self.progress[worker] = report;
                self.untotalled += 1;
                // A total for each report would cost the square of the workers.
                if self.untotalled >= self.progress.len() {
                    self.show_progress();
                }
            }
            _ => {}
        }
    }

    fn show_progress(&mut self) {
        if std::mem::take(&mut self.untotalled) > 0 {
            let total = progress::total(&self.progress);
            self.end_sated_sources(&total);
            (self.observe)(Update::Progress(total));
        }
    }

    fn end_sated_sources(&mut self, progress: &Progress) {
        for source in &progress.operators {
            if source.rows_needed.is_some_and(|needed| source.rows_given >= needed)
                && self.sated.insert(source.name.clone())
            {
                self.workers.send(Command::EndSource(source.name.clone()));
            }
        }
    }

    fn accept(&mut self, request: Request) {
        if !self.keeps_checkpoints {
            return request.refuse(Error::Invalid("the job keeps no checkpoints".into()));
        }
        let purpose = match &request {
            Request::Checkpoint { suspends: false, .. } => Some(Purpose::Checkpoint),
            Request::Savepoint { then: Then::RunOn, .. } => Some(Purpose::Savepoint),
            Request::Savepoint { then: Then::Drain, .. } => None,
            _ => Some(Purpose::Halt),
        };
        self.request = Some(request);
        match purpose {
            Some(purpose) => self.handle(Event::Requested(purpose)),
            // The final checkpoint follows by itself.
            None => self.workers.send(Command::Drain(Drain {})),
        }
    }

    fn conclude(&mut self, done: Done) {
        match done {
            Done::Recorded(completed) => {
                self.end_spans();
                if self.keeps_checkpoints {
                    (self.observe)(Update::Checkpoint(completed));
                }
                self.handle(Event::Stored(completed.id));
            }
            Done::NotStored { id, cause } => self.handle(Event::Failed { id, cause }),
            Done::Exported(exported) => self.answer_savepoint(exported),
        }
    }

    fn handle(&mut self, event: Event) {
        for action in self.coordinator.handle(event, self.started.elapsed()) {
            self.act(action);
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Trigger { id, pauses } => {
                (self.last_trigger, self.triggered, self.is_closing) = (id, Instant::now(), pauses);
                let span =
                    Span::of_job("checkpoint", self.job).with("millrace.checkpoint.id", id as i64);
                let uploads_all = self.keeper.lacks_files();
                self.workers.send(Command::Trigger(Trigger {
                    checkpoint: id,
                    pauses,
                    uploads_all,
                    traceparent: span.traceparent(),
                }));
                self.spans = vec![span];
            }
            Action::Store { id, is_final, states } => {
                self.is_closing |= is_final;
                self.show_progress();
                self.spans.extend(self.spans.first().map(|span| span.child("complete")));
                self.keeper.complete(id, is_final, states, self.triggered);
            }
            Action::Commit(id) => {
                if self.is_closing {
                    self.workers.send_to(0, Command::Sweep(id));
                }
                self.workers.send(Command::Commit(id));
            }
            Action::Resume => self.workers.send(Command::Resume(Resume {})),
            Action::Abandon { id, cause, was_requested } => {
                self.spans.iter().for_each(|span| span.fail(&cause));
                self.end_spans();
                tracing::warn!("checkpoint {id} was abandoned, and the job runs on: {cause}");
                if let Some(request) = self.request.take_if(|_| was_requested) {
                    request.refuse(Error::Checkpoint(format!("checkpoint {id} failed: {cause}")));
                }
                (self.observe)(Update::CheckpointFailed { id, cause });
            }
            Action::Export { id, states } => {
                self.end_spans();
                if let Some(parent) = self.begin_export() {
                    self.keeper.export(id, states, parent);
                }
            }
            Action::Served(id) => self.serve(id),
            Action::Finish => {
                self.outcome = Some(Outcome::Finished);
                self.export_committed();
            }
        }
    }

    fn end_spans(&mut self) {
        self.spans.drain(..).rev().for_each(drop);
    }

    fn serve(&mut self, id: u64) {
        match self.request.take_if(|request| matches!(request, Request::Checkpoint { .. })) {
            Some(Request::Checkpoint { suspends, reply }) => {
                self.outcome = suspends.then_some(Outcome::Suspended);
                let _ = reply.send(Ok(CheckpointKey { epoch: self.epoch, id }));
            }
            _ => self.export_committed(),
        }
    }

    fn export_committed(&mut self) {
        if let Some(parent) = self.begin_export() {
            self.keeper.export_committed(parent);
        }
    }

    /// Where the savepoint goes, if one is wanted and not yet being written.
    fn begin_export(&mut self) -> Option<Location> {
        let Some(Request::Savepoint { parent, .. }) = &self.request else { return None };
        (!std::mem::replace(&mut self.is_exporting, true)).then(|| parent.clone())
    }

    fn answer_savepoint(&mut self, exported: Result<Location>) {
        self.is_exporting = false;
        let Some(Request::Savepoint { then, reply, .. }) = self.request.take() else { return };
        if let Ok(location) = &exported {
            (self.observe)(Update::Savepoint(location.to_string()));
        }
        match (then, &exported) {
            (Then::RunOn, _) => {}
            (_, Ok(_)) => self.outcome = Some(Outcome::Stopped),
            (_, Err(error)) => {
                // Whoever asked may have asked an earlier controller.
                tracing::error!("the job's closing savepoint was not written: {error}");
                self.handle(Event::Released);
            }
        }
        let _ = reply.send(exported);
    }
}
