//! What can be done to a job, over gRPC and REST alike. Each may be repeated after a transient error.

use std::time::Duration;

use millrace_proto::{
    JobState, JobStatus, Overview, RescaleRequest, SavepointPath, SavepointRequest, StopRequest,
};
use millrace_runtime::checkpoint::Storage;
use millrace_runtime::control::Remote;
use millrace_runtime::keys::KEY_GROUPS;
use millrace_runtime::location::Location;
use millrace_runtime::{Error, Result};
use tokio::time::Instant;

use crate::cluster::Cluster;
use crate::group::deposed;
use crate::scheduler::Event;

/// How long a question to a table waits for the job to be adopted, moved or restarted.
const QUERY_PATIENCE: Duration = Duration::from_secs(3);
const QUERY_PAUSE: Duration = Duration::from_millis(50);

impl Cluster {
    /// Returns once the order is replicated.
    pub async fn order_cancel(&self, job: &str) -> Result<JobStatus> {
        let job = self.find(job)?.id;
        self.leader()?.ask(Event::Cancel { job: job.clone() }).await?;
        self.find(&job)
    }

    /// Returns once the job has ended.
    pub async fn cancel(&self, job: &str) -> Result<JobStatus> {
        let job = self.order_cancel(job).await?.id;
        self.job_when(&job, |_| false).await
    }

    pub async fn savepoint(&self, request: SavepointRequest) -> Result<SavepointPath> {
        let status = self.find(&request.job)?;
        let (remote, target) = self.remote_for(&status.id, request.target).await?;
        Ok(SavepointPath { path: remote.savepoint(target).await?.to_string() })
    }

    /// Returns once the job has ended, with its savepoint as `last_savepoint`.
    pub async fn stop(&self, request: StopRequest) -> Result<JobStatus> {
        let status = self.find(&request.job)?;
        if status.was_stopped {
            return Ok(status);
        }
        if request.drain {
            return self.drain(&status.id, request.target).await;
        }
        let (remote, target) = self.remote_for(&status.id, request.target).await?;
        remote.stop(target).await?;
        self.job_when(&status.id, |_| false).await
    }

    /// A drain cannot be undone. So it is stored first, and goes on through restarts and new leaders.
    async fn drain(&self, job: &str, target: Option<String>) -> Result<JobStatus> {
        let mut cause = String::from("the log of the leading job manager may say why");
        if self.leader()?.record(job).await?.drains_into.is_none() {
            let (remote, target) = self.remote_for(job, target).await?;
            Storage::open(&target)?.check().await?;
            self.leader()?.ask(Event::Drain { job: job.into(), into: target.to_string() }).await?;
            match remote.drain(target).await {
                Err(error) if error.is_transient() => cause = error.to_string(),
                written => _ = written?,
            }
        }
        match self.job_when(job, |_| false).await? {
            job if job.was_stopped => Ok(job),
            job => Err(Error::Invalid(format!(
                "the job is {} and has no closing savepoint: {cause}",
                job.state().as_str_name()
            ))),
        }
    }

    /// Returns once the job runs at a parallelism in the range, or waits for slots.
    pub async fn rescale(&self, request: RescaleRequest) -> Result<JobStatus> {
        let before = self.find(&request.job)?;
        let (min, max) = parallelism_range(request.parallelism, request.max_parallelism)?;
        self.leader()?.ask(Event::Rescale { job: before.id.clone(), min, max }).await?;
        let is_done = |job: &JobStatus| {
            job.state() == JobState::Running && (min..=max).contains(&job.parallelism)
        };
        let is_superseded =
            |job: &JobStatus| (job.min_parallelism, job.max_parallelism) != (min, max);
        let is_stuck =
            |job: &JobStatus| job.failed_moves > before.failed_moves || job.missing_slots > 0;
        let job =
            self.job_when(&before.id, |j| is_done(j) || is_stuck(j) || is_superseded(j)).await?;
        let cause = job.failures.last().map_or("", |failure| &failure.message);
        Err(Error::Invalid(match job.state() {
            _ if is_done(&job) => return Ok(job),
            JobState::Failed => format!("the job has failed: {cause}"),
            state if state.has_ended() => "the job has ended meanwhile".into(),
            _ if is_superseded(&job) => "another rescale has replaced this one".into(),
            _ if job.missing_slots > 0 => format!(
                "slots were lost meanwhile. The job takes {min} as soon as there are enough"
            ),
            _ => format!(
                "{cause}. It tries again, unless you rescale it back to {}",
                job.parallelism
            ),
        }))
    }

    /// What `table` holds for `key`, as JSON.
    pub async fn query(&self, job: &str, table: &str, key: &str) -> Result<String> {
        let deadline = Instant::now() + QUERY_PATIENCE;
        loop {
            let status = self.find(job)?;
            if status.state().has_ended() {
                return Err(not_running(&status, "a table can only be read"));
            }
            match self.leader()?.controls.of(&status.id).0.ask(table, key).await {
                Err(error) if error.is_transient() && Instant::now() < deadline => {
                    tokio::time::sleep(QUERY_PAUSE).await;
                }
                answer => return answer,
            }
        }
    }

    /// The line to a job once it runs, and the folder for its savepoint.
    async fn remote_for(&self, job: &str, target: Option<String>) -> Result<(Remote, Location)> {
        let job = self.job_when(job, |job| job.state() != JobState::Deploying).await?;
        if job.state() != JobState::Running {
            return Err(not_running(&job, "a savepoint can only be taken"));
        }
        let target: Location = target.unwrap_or(job.savepoint_folder).parse()?;
        Ok((self.leader()?.controls.of(&job.id).1, target.absolute()?))
    }

    /// Waits until a job meets a condition or has ended.
    async fn job_when(
        &self,
        id: &str,
        condition: impl Fn(&JobStatus) -> bool,
    ) -> Result<JobStatus> {
        let is_over = |overview: &Overview| {
            let job = overview.jobs.iter().find(|job| job.id == id);
            job.is_none_or(|job| job.state().has_ended() || condition(job))
        };
        let (mut overview, leader) = (self.overview.clone(), self.leader()?);
        tokio::select! {
            biased;
            () = leader.deposed() => Err(deposed()),
            _ = async { overview.wait_for(is_over).await.is_ok() } => self.find(id),
        }
    }
}

/// The least and the most slots that a job may take.
pub fn parallelism_range(min: u32, max: Option<u32>) -> Result<(u32, u32)> {
    let max = max.unwrap_or(min);
    if min == 0 || min.max(max) as usize > KEY_GROUPS {
        return Err(Error::Invalid(format!("the parallelism must be from 1 to {KEY_GROUPS}")));
    }
    if max < min {
        return Err(Error::Invalid(format!(
            "--max-parallelism is {max}, which is less than the parallelism of {min}"
        )));
    }
    Ok((min, max))
}

fn not_running(job: &JobStatus, what: &str) -> Error {
    let state = job.state().as_str_name();
    Error::Invalid(format!("the job is {state}, and {what} while it runs"))
}
