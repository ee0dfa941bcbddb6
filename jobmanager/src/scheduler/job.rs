//! One job's way from submission to its end.

use millrace_proto::{
    CheckpointSummary, Crash, JobFailure, JobRecord, JobState, JobStatus, Placement,
};
use millrace_runtime::control::Update;

use super::{Command, Ending};

const FIRST_BACKOFF_MS: u64 = 100;
const LONGEST_BACKOFF_MS: u64 = 30_000;
/// How often workers may die with no checkpoint between, by their own doing and by any cause.
pub(super) const MAX_OWN_CRASHES: u32 = 3;
pub(super) const MAX_CRASHES: u32 = 10;
const FAILURES_KEPT: usize = 16;

#[derive(Debug)]
pub(super) struct Job {
    /// Without its status.
    record: JobRecord,
    pub status: JobStatus,
    attempt: Option<Attempt>,
    setbacks: Setbacks,
    due: Due,
}

#[derive(Debug)]
struct Attempt {
    epoch: u64,
    /// Why it was aborted, if not on request.
    loss: Option<String>,
}

/// What has gone wrong since the last checkpoint.
#[derive(Debug, Default)]
struct Setbacks {
    failures: u32,
    crashes: u32,
    own_crashes: u32,
}

/// The commands that the latest event calls for.
#[derive(Debug, Default)]
struct Due {
    store: bool,
    deploy: bool,
    abort: bool,
    show: bool,
}

impl Job {
    pub fn new(mut record: JobRecord) -> Self {
        let status = record.status.take().unwrap_or_default();
        let due = Due { store: true, ..Due::default() };
        Self { record, status, attempt: None, setbacks: Setbacks::default(), due }
    }

    pub fn recover(record: JobRecord, now: u64) -> Self {
        let mut job = Self { due: Due { show: true, ..Due::default() }, ..Self::new(record) };
        if !job.status.workers.is_empty() {
            job.end(Ending::Transient("the job manager was restarted".into()), now);
        }
        job
    }

    pub fn record(&self) -> Box<JobRecord> {
        Box::new(JobRecord { status: Some(self.status.clone()), ..self.record.clone() })
    }

    pub fn platform(&self) -> Option<&str> {
        self.record.platform.as_deref()
    }

    pub fn lineage(&self) -> &str {
        &self.record.lineage
    }

    /// Of the attempt under way.
    pub fn epoch(&self) -> Option<u64> {
        self.attempt.as_ref().map(|attempt| attempt.epoch)
    }

    pub fn needs_slots(&self) -> bool {
        matches!(self.status.state(), JobState::Waiting | JobState::Restarting)
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        let Due { store, deploy, abort, show } = std::mem::take(&mut self.due);
        let commands = [
            store.then(|| Command::Store(self.record())),
            deploy.then(|| Command::Deploy(self.record())),
            abort.then(|| Command::Abort(self.status.id.clone())),
            (show || store).then(|| Command::Show(Box::new(self.status.clone()))),
        ];
        commands.into_iter().flatten().collect()
    }

    pub fn wake(&mut self, now: u64) {
        if self.status.restart_at.is_some_and(|at| at <= now) {
            self.enter(JobState::Waiting);
        }
    }

    pub fn wait_for(&mut self, missing_slots: u32) {
        self.due.show |= self.status.missing_slots != missing_slots;
        self.status.missing_slots = missing_slots;
    }

    pub fn deploy(&mut self, workers: Vec<Placement>, now: u64) {
        self.record.epoch = now.max(self.record.epoch + 1);
        self.attempt = Some(Attempt { epoch: self.record.epoch, loss: None });
        self.status.workers = workers;
        self.enter(JobState::Deploying);
        self.due.deploy = true;
    }

    pub fn lose(&mut self, task_manager: &str, cause: &str) {
        let is_hit = self.status.workers.iter().any(|worker| worker.task_manager == task_manager);
        if let Some(attempt) = self.attempt.as_mut().filter(|_| is_hit) {
            attempt.loss.get_or_insert_with(|| cause.to_owned());
            self.due.abort = true;
        }
    }

    pub fn cancel(&mut self, now: u64) {
        if self.attempt.is_some() {
            self.enter(JobState::Cancelling);
            self.due.abort = true;
        } else if !self.status.state().has_ended() {
            self.close(JobState::Canceled, now);
        }
    }

    pub fn update(&mut self, update: Update, now: u64) {
        self.due.show = true;
        match update {
            Update::Running if self.status.state() == JobState::Deploying => {
                self.status.started_at.get_or_insert(now);
                self.enter(JobState::Running);
            }
            Update::Running | Update::CheckpointFailed { .. } | Update::Savepoint(_) => {}
            Update::Progress(progress) => self.status.progress = Some(progress),
            Update::Checkpoint(completed) => {
                self.setbacks = Setbacks::default();
                self.status.completed_checkpoints += 1;
                self.status.last_checkpoint = Some(CheckpointSummary {
                    id: completed.id,
                    bytes: completed.bytes,
                    duration_ms: completed.duration.as_millis() as u64,
                    completed_at: now,
                });
            }
        }
    }

    pub fn end(&mut self, ending: Ending, now: u64) {
        let loss = self.attempt.take().and_then(|attempt| attempt.loss);
        self.status.workers.clear();
        match (ending, loss) {
            (Ending::Finished(at), _) => self.close(JobState::Finished, at),
            (Ending::Fatal(cause), _) => self.fail(cause, now),
            _ if self.status.state() == JobState::Cancelling => self.close(JobState::Canceled, now),
            (_, Some(cause)) | (Ending::Transient(cause), None) => self.retry(cause, now),
            (Ending::Crashed(crash), None) => self.crash(crash, now),
            (Ending::Aborted, None) => self.retry("the attempt was aborted".into(), now),
        }
    }

    fn crash(&mut self, Crash { cause, was_killed }: Crash, now: u64) {
        self.setbacks.crashes += 1;
        self.setbacks.own_crashes += u32::from(!was_killed);
        let Setbacks { crashes, own_crashes, .. } = self.setbacks;
        if crashes < MAX_CRASHES && own_crashes < MAX_OWN_CRASHES {
            return self.retry(cause, now);
        }
        let remedy = match was_killed {
            true => "If its host ran out of memory, lower `taskmanager.memory.managed.size`",
            false => "`millrace logs` shows what it wrote",
        };
        let count = format!("a worker died {crashes} times with no checkpoint between");
        self.fail(format!("{count}. {remedy}. The last time, {cause}"), now);
    }

    /// The first restart after a checkpoint is immediate, and then the pause doubles.
    fn retry(&mut self, cause: String, now: u64) {
        let pause = self.setbacks.failures.checked_sub(1).map_or(0, |doublings| {
            FIRST_BACKOFF_MS.saturating_mul(2u64.saturating_pow(doublings)).min(LONGEST_BACKOFF_MS)
        });
        self.setbacks.failures += 1;
        self.note(cause, now);
        self.enter(JobState::Restarting);
        self.status.restarts += 1;
        self.status.restart_at = Some(now + pause);
    }

    fn fail(&mut self, cause: String, now: u64) {
        self.note(cause, now);
        self.close(JobState::Failed, now);
    }

    fn note(&mut self, message: String, at: u64) {
        let failures = &mut self.status.failures;
        failures.push(JobFailure { at, message });
        failures.drain(..failures.len().saturating_sub(FAILURES_KEPT));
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
