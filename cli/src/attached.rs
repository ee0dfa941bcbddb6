//! Follows a submitted job in the terminal: its output, live progress, and a closing summary.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use millrace_proto::{JobRef, JobState, JobStatus, OutputRequest};
use millrace_runtime::cluster::Connection;
use millrace_runtime::control::Outcome;
use millrace_runtime::progress::LiveLine;
use millrace_runtime::{Error, Result};

use crate::retry::Client;
use crate::{jobs, text};

/// Each worker reports by itself, and a rate over the gap between two of them would mislead.
const LINE_INTERVAL: Duration = Duration::from_millis(450);

/// What becomes of the job on Ctrl-C, or when nobody reads its output any more.
#[derive(PartialEq, Eq)]
pub enum OnInterrupt {
    Detach,
    Cancel,
}

pub struct Attached {
    /// The latest status.
    pub job: JobStatus,
    /// As in [`OutputRequest`].
    seen: HashMap<u64, u64>,
    line: LiveLine,
    line_shown: Instant,
}

impl Attached {
    pub fn new(job: JobStatus) -> Self {
        Self { job, seen: HashMap::new(), line: LiveLine::default(), line_shown: Instant::now() }
    }

    /// Returns when the job has ended and all its output is written. A failed job is an error.
    pub async fn follow(
        &mut self,
        mut client: Client,
        on_interrupt: OnInterrupt,
    ) -> Result<Outcome> {
        eprintln!("Submitted job {}.", self.job.id);
        let followed = tokio::select! {
            followed = client.call(async |connection| {
                self.relay(&connection).await.inspect_err(|_| self.line.clear())
            }) => followed,
            Ok(()) = tokio::signal::ctrl_c() => Ok(()),
        };
        self.line.clear();
        followed?;
        let job = self.job.id.clone();
        if !self.job.state().has_ended() {
            if on_interrupt == OnInterrupt::Detach {
                eprintln!("The job runs on. `millrace cancel {job}` ends it.");
                return Ok(Outcome::Cancelled);
            }
            self.job = jobs::end(&mut client, &job).await?;
        }
        eprintln!("{}", text::summary(&self.job));
        match (self.job.state(), self.job.failures.last()) {
            (JobState::Finished, _) => Ok(Outcome::Finished),
            (JobState::Failed, Some(failure)) => Err(Error::Worker(failure.message.clone())),
            _ => Ok(Outcome::Cancelled),
        }
    }

    async fn relay(&mut self, connection: &Connection) -> Result<()> {
        let (mut client, job) = (connection.jobs(), self.job.id.clone());
        let mut statuses = client.watch(JobRef { job: job.clone() }).await?.into_inner();
        let request = OutputRequest { job, seen: self.seen.clone(), follow: true, hold_back: true };
        let mut records = client.read_output(request).await?.into_inner();
        let (mut has_statuses, mut has_records) = (true, true);
        loop {
            tokio::select! {
                status = statuses.message(), if has_statuses => match status? {
                    Some(status) => self.show(status),
                    None => has_statuses = false,
                },
                record = records.message(), if has_records => match record? {
                    Some(record) => {
                        self.line.clear();
                        self.seen.insert(record.source, record.number);
                        if !jobs::relay(&record).await? {
                            return Ok(());
                        }
                    }
                    None => has_records = false,
                },
                else => break,
            }
        }
        let cut_short = || Error::Unavailable("the job manager has hung up".into());
        self.job.state().has_ended().then_some(()).ok_or_else(cut_short)
    }

    fn show(&mut self, job: JobStatus) {
        if let Some(failure) = job.failures.last().filter(|_| job.restarts > self.job.restarts) {
            self.say(&format!("Restart {}: {}", job.restarts, failure.message));
        }
        if job.started_at.is_some() && job.parallelism != self.job.parallelism {
            self.say(&format!("Now at parallelism {}.", job.parallelism));
        }
        let is_held_up = matches!(job.state(), JobState::Waiting | JobState::Restarting);
        if is_held_up && job.state() != self.job.state() {
            self.say(&text::state(&job));
        }
        let is_due = job.state() == JobState::Running && self.line_shown.elapsed() > LINE_INTERVAL;
        if let Some(progress) = job.progress.as_ref().filter(|_| is_due) {
            self.line.show(progress, job.last_checkpoint.map(|last| last.id));
            self.line_shown = Instant::now();
        }
        self.job = job;
    }

    fn say(&self, message: &str) {
        self.line.clear();
        eprintln!("{message}");
    }
}
