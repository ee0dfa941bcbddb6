//! One job's way from submission to its end.

use std::collections::HashMap;

use millrace_proto::{
    CheckpointSummary, JobFailure, JobRecord, JobState, JobStatus, Placement, RecordedCheckpoint,
};
use millrace_runtime::control::{Completed, Update};

use super::growth::Growth;
use super::placement::{Room, total};
use super::setbacks::Setbacks;
use super::{Command, Ending};

const FAILURES_KEPT: usize = 16;
const PAUSE_AFTER_FAILED_MOVE_MS: u64 = 5000;

#[derive(Debug, Default)]
pub(super) struct Job {
    /// Without its status.
    record: JobRecord,
    /// It has workers exactly while it has an attempt.
    pub status: JobStatus,
    /// The workers of the latest attempt, whose hosts still have its state files.
    pub former: Vec<Placement>,
    /// Why the attempt was aborted, if not on request.
    loss: Option<String>,
    /// The move under way. It is not stored: a new leader begins it again.
    next: Option<Move>,
    no_move_until: Option<u64>,
    leased_until: Option<u64>,
    growth: Growth,
    pub setbacks: Setbacks,
    due: Due,
}

#[derive(Debug, Clone)]
struct Move {
    epoch: u64,
    workers: Vec<Placement>,
}

/// The commands that the latest event calls for.
#[derive(Debug, Default)]
struct Due {
    store: bool,
    deploy: bool,
    adopt: bool,
    start_move: bool,
    abort: bool,
    show: bool,
}

impl Job {
    pub fn new(mut record: JobRecord) -> Self {
        let status = record.status.take().unwrap_or_default();
        let (former, due) = (status.workers.clone(), Due { store: true, ..Due::default() });
        Self { record, status, former, due, ..Self::default() }
    }

    pub fn recover(record: JobRecord, now: u64) -> Self {
        let job = Self::new(record);
        let (adopt, abort) = (job.epoch().is_some(), job.status.state() == JobState::Cancelling);
        let lease = job.record.lease_ms.filter(|_| !job.status.state().has_ended());
        let leased_until = lease.map(|term_ms| now + term_ms);
        Self { due: Due { adopt, abort, show: true, ..Due::default() }, leased_until, ..job }
    }

    /// Progress is stored only as the closing figures.
    pub fn record(&self) -> Box<JobRecord> {
        let mut status = self.status.clone();
        status.progress.take_if(|_| self.status.ended_at.is_none());
        Box::new(JobRecord { status: Some(status), ..self.record.clone() })
    }

    pub fn platform(&self) -> Option<&str> {
        self.record.platform.as_deref()
    }

    pub fn lineage(&self) -> &str {
        &self.record.lineage
    }

    /// Of the attempt under way.
    pub fn epoch(&self) -> Option<u64> {
        (!self.status.workers.is_empty()).then_some(self.record.epoch)
    }

    /// By task manager. During a move, the old and the new worker share their slots: only one of
    /// them runs.
    pub fn slots(&self) -> HashMap<&str, u32> {
        let mut slots = HashMap::new();
        for worker in self.status.workers.iter().chain(self.next.iter().flat_map(|n| &n.workers)) {
            let held = slots.entry(&*worker.task_manager).or_default();
            *held = worker.slots.max(*held);
        }
        slots
    }

    pub fn can_take_slots(&self) -> bool {
        let is_settled = self.loss.is_none() && self.next.is_none() && self.no_move_until.is_none();
        let state = self.status.state();
        state == JobState::Waiting || (state == JobState::Running && is_settled)
    }

    pub fn deadline(&self) -> Option<u64> {
        let times =
            [self.status.restart_at, self.no_move_until, self.leased_until, self.growth.deadline()];
        times.into_iter().flatten().min()
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        let Due { store, deploy, adopt, start_move, abort, show } = std::mem::take(&mut self.due);
        let moved = |Move { epoch, workers }| {
            let status = Some(JobStatus { workers, ..self.status.clone() });
            Command::Move(Box::new(JobRecord { epoch, status, ..self.record.clone() }))
        };
        let commands = [
            store.then(|| Command::Store(self.record())),
            deploy.then(|| Command::Deploy(self.record())),
            adopt.then(|| Command::Adopt(self.record())),
            self.next.clone().filter(|_| start_move).map(moved),
            abort.then(|| Command::Abort(self.status.id.clone())),
            (show || store).then(|| Command::Show(Box::new(self.status.clone()))),
        ];
        commands.into_iter().flatten().collect()
    }

    pub fn wake(&mut self, now: u64) {
        self.no_move_until.take_if(|until| *until <= now);
        if self.leased_until.take_if(|until| *until <= now).is_some() {
            self.cancel(now);
        }
        if self.status.restart_at.is_some_and(|at| at <= now) {
            self.enter(JobState::Waiting);
        }
    }

    pub fn fit(&mut self, room: Room, now: u64) {
        let offered = if let Room::CouldUse(workers) = &room { Some(total(workers)) } else { None };
        let may_grow = self.growth.is_due(offered, now);
        let missing = if let Room::Lacks(missing) = room { missing } else { 0 };
        self.due.show |= std::mem::replace(&mut self.status.missing_slots, missing) != missing;
        let workers = match room {
            Room::Needs(workers) => workers,
            Room::CouldUse(workers) if may_grow => workers,
            _ => return,
        };
        self.record.issued_epoch = now.max(self.record.issued_epoch + 1);
        let next = Move { epoch: self.record.issued_epoch, workers };
        if self.epoch().is_none() {
            return self.deploy(next, now);
        }
        self.next = Some(next);
        (self.due.store, self.due.start_move) = (true, true);
    }

    fn deploy(&mut self, Move { epoch, workers }: Move, now: u64) {
        if total(&workers) < self.status.parallelism.min(self.status.max_parallelism) {
            self.growth.note_loss(now);
        }
        (self.record.epoch, self.former) = (epoch, workers.clone());
        (self.status.parallelism, self.status.workers) = (total(&workers), workers);
        self.enter(JobState::Deploying);
        self.due.deploy = true;
    }

    pub fn lose(&mut self, task_manager: &str, cause: &str) {
        let is_hit = |workers: &[Placement]| workers.iter().any(|w| w.task_manager == task_manager);
        if let Some(next) = self.next.as_mut().filter(|next| is_hit(&next.workers)) {
            next.workers.clear();
        }
        if is_hit(&self.status.workers) {
            self.loss.get_or_insert_with(|| cause.to_owned());
            // Storing first keeps a leader that is itself cut off from ending a healthy attempt.
            (self.due.store, self.due.abort) = (true, true);
        }
    }

    pub fn cancel(&mut self, now: u64) {
        if self.epoch().is_some() {
            self.enter(JobState::Cancelling);
            self.due.abort = true;
        } else if !self.status.state().has_ended() {
            self.close(JobState::Canceled, now);
        }
    }

    pub fn drain(&mut self, into: String) {
        if !self.status.state().has_ended() {
            (self.record.drains_into, self.due.store) = (Some(into), true);
        }
    }

    pub fn lease(&mut self, term_ms: u64, now: u64) {
        if !self.status.state().has_ended() {
            self.leased_until = Some(now + term_ms);
            self.due.store |= self.record.lease_ms.replace(term_ms) != Some(term_ms);
        }
    }

    pub fn rescale(&mut self, min: u32, max: u32) {
        (self.status.min_parallelism, self.status.max_parallelism) = (min, max);
        (self.no_move_until, self.due.store) = (None, true);
    }

    /// Gives up the move to `epoch`.
    pub fn stay(&mut self, epoch: u64, cause: &str, now: u64) {
        if self.next.take_if(|next| next.epoch == epoch).is_some() {
            self.no_move_until = Some(now + PAUSE_AFTER_FAILED_MOVE_MS);
            self.status.failed_moves += 1;
            self.note(format!("the job could not move to other slots, and runs on: {cause}"), now);
        }
    }

    pub fn would_record(&self, checkpoint: &Completed) -> bool {
        let last = self.record.checkpoint.map(|last| (last.epoch, last.id));
        self.epoch() == Some(checkpoint.epoch) && last < Some((checkpoint.epoch, checkpoint.id))
    }

    pub fn complete(&mut self, Completed { id, epoch, bytes, duration }: Completed, now: u64) {
        self.setbacks = Setbacks::default();
        self.record.checkpoint = Some(RecordedCheckpoint { epoch, id });
        self.record.dropped_state.clear();
        self.status.completed_checkpoints += 1;
        self.status.checkpoint_failure = None;
        let duration_ms = duration.as_millis() as u64;
        self.status.last_checkpoint =
            Some(CheckpointSummary { id, bytes, duration_ms, completed_at: now });
        self.due.store = true;
    }

    pub fn update(&mut self, update: Update, now: u64) {
        self.due.show = true;
        match update {
            Update::Running if self.status.state() == JobState::Deploying => {
                self.status.started_at.get_or_insert(now);
                self.enter(JobState::Running);
            }
            Update::Running | Update::Checkpoint(_) => {}
            Update::Progress(progress) => self.status.progress = Some(progress),
            Update::CheckpointFailed { id, cause } => {
                let message = format!("checkpoint {id} was abandoned: {cause}");
                self.status.checkpoint_failure = Some(JobFailure { at: now, message });
                self.status.failed_checkpoints += 1;
            }
            Update::Savepoint(path) => {
                (self.status.last_savepoint, self.due.store) = (Some(path), true);
            }
        }
    }

    pub fn end(&mut self, ending: Ending, now: u64) {
        let next = self.next.take().filter(|next| !next.workers.is_empty());
        self.status.workers.clear();
        self.status.was_stopped = matches!(ending, Ending::Stopped(_));
        self.status.was_drained = self.status.was_stopped && self.record.drains_into.is_some();
        match (ending, self.loss.take()) {
            (Ending::Finished(at) | Ending::Stopped(at), _) => self.close(JobState::Finished, at),
            (Ending::Fatal(cause), _) => self.fail(cause, now),
            _ if self.status.state() == JobState::Cancelling => self.close(JobState::Canceled, now),
            (Ending::Suspended, _) => {
                self.status.moves += 1;
                match next {
                    Some(next) => self.deploy(next, now),
                    None => self.enter(JobState::Waiting),
                }
            }
            (_, Some(cause)) | (Ending::Transient(cause), None) => self.retry(cause, now),
            (Ending::Crashed(crash), None) => match self.setbacks.crash(&crash) {
                Some(verdict) => self.fail(verdict, now),
                None => self.retry(crash.cause, now),
            },
            (Ending::Aborted, None) => self.retry("the attempt was aborted".into(), now),
        }
    }

    fn retry(&mut self, cause: String, now: u64) {
        self.note(cause, now);
        self.enter(JobState::Restarting);
        self.status.restarts += 1;
        self.status.restart_at = Some(now + self.setbacks.pause_ms());
    }

    fn fail(&mut self, cause: String, now: u64) {
        self.note(cause, now);
        self.close(JobState::Failed, now);
    }

    fn note(&mut self, message: String, at: u64) {
        let failures = &mut self.status.failures;
        failures.push(JobFailure { at, message });
        failures.drain(..failures.len().saturating_sub(FAILURES_KEPT));
        self.due.show = true;
    }

    fn close(&mut self, state: JobState, at: u64) {
        self.enter(state);
        self.status.ended_at = Some(at);
    }

    fn enter(&mut self, state: JobState) {
        self.status.set_state(state);
        (self.status.restart_at, self.status.missing_slots) = (None, 0);
        self.due.store = true;
    }
}
