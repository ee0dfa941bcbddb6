//! Follows a submitted job in the terminal: its output, live progress, and a closing summary.

use std::time::{Duration, Instant};

use millrace_proto::{JobRef, JobState, JobStatus, OutputRequest};
use millrace_runtime::cluster::Connection;
use millrace_runtime::control::Outcome;
use millrace_runtime::progress::LiveLine;
use millrace_runtime::{Error, Result};

use crate::client::ClusterArgs;
use crate::{jobs, text};

/// How long to wait for a job manager that has gone to come back.
const PATIENCE: Duration = Duration::from_secs(60);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);
/// Each worker reports by itself, and a rate over the gap between two of them would mislead.
const LINE_INTERVAL: Duration = Duration::from_millis(450);

/// What becomes of the job on Ctrl-C, or when nobody reads its output any more.
#[derive(PartialEq, Eq)]
pub enum OnInterrupt {
    Detach,
    Cancel,
}

pub struct Attached<'a> {
    cluster: &'a ClusterArgs,
    /// The latest status.
    pub job: JobStatus,
    /// In the job's output.
    position: u64,
    line: LiveLine,
    line_shown: Instant,
}

impl<'a> Attached<'a> {
    pub fn new(cluster: &'a ClusterArgs, job: JobStatus) -> Self {
        Self { cluster, job, position: 0, line: LiveLine::default(), line_shown: Instant::now() }
    }

    /// Returns when the job has ended and all its output is written. A failed job is an error.
    pub async fn follow(
        &mut self,
        connection: Connection,
        on_interrupt: OnInterrupt,
    ) -> Result<Outcome> {
        eprintln!("Submitted job {}.", self.job.id);
        let followed = tokio::select! {
            followed = self.across_restarts(connection) => followed,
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
            self.job =
                self.cluster.connect().await?.jobs().cancel(JobRef { job }).await?.into_inner();
        }
        eprintln!("{}", text::summary(&self.job));
        match (self.job.state(), self.job.failures.last()) {
            (JobState::Finished, _) => Ok(Outcome::Finished),
            (JobState::Failed, Some(failure)) => Err(Error::Worker(failure.message.clone())),
            _ => Ok(Outcome::Cancelled),
        }
    }

    async fn across_restarts(&mut self, mut connection: Connection) -> Result<()> {
        loop {
            match self.relay(&connection).await {
                Err(error) if error.is_transient() => self.say(&format!("{error}; reconnecting")),
                ended => return ended,
            }
            let deadline = Instant::now() + PATIENCE;
            connection = loop {
                tokio::time::sleep(RECONNECT_PAUSE).await;
                match self.cluster.connect().await {
                    Err(_) if Instant::now() < deadline => {}
                    connected => break connected?,
                }
            };
        }
    }

    async fn relay(&mut self, connection: &Connection) -> Result<()> {
        let (mut client, job) = (connection.jobs(), self.job.id.clone());
        let mut statuses = client.watch(JobRef { job: job.clone() }).await?.into_inner();
        let request = OutputRequest { job, from: self.position, follow: true, hold_back: true };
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
                        self.position = record.end;
                        if !jobs::relay(&record.output.unwrap_or_default()).await? {
                            return Ok(());
                        }
                    }
                    None => has_records = false,
                },
                else => return Ok(()),
            }
        }
    }

    fn show(&mut self, job: JobStatus) {
        if let Some(failure) = job.failures.last().filter(|_| job.restarts > self.job.restarts) {
            self.say(&format!("Restart {}: {}", job.restarts, failure.message));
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
