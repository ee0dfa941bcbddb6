//! Turns a submission into a job, or says why not.

use std::path::Path;
use std::time::Duration;

use millrace_proto::described::Kind as Said;
use millrace_proto::program::Kind;
use millrace_proto::{
    Description, JobRecord, JobStatus, Overview, PROTOCOL_VERSION, Program, Submission,
};
use millrace_runtime::checkpoint::Storage;
use millrace_runtime::keys::KEY_GROUPS;
use millrace_runtime::location::Location;
use millrace_runtime::{Error, Result, launch};
use tokio::time::{Instant, timeout_at};

use crate::driver::Cluster;
use crate::hosts::START_TIMEOUT;
use crate::scheduler;

/// How long a job waits for task managers that were started along with it.
const PATIENCE: Duration = Duration::from_secs(2);

/// Returns once the job is durable.
pub async fn submit(cluster: Cluster, submission: Submission) -> Result<JobStatus> {
    let program = submission.program.unwrap_or_default();
    let missing = || Error::Invalid("the job's artifact has not been uploaded".into());
    let artifact = cluster.artifacts.get(&program.artifact).await.ok_or_else(missing)?;
    let path = artifact.path.clone();
    let platform = match program.kind() {
        Kind::Executable => {
            Some(tokio::task::spawn_blocking(move || launch::inspect(&path)).await??)
        }
        Kind::Sql => None,
    };
    let description = describe(&cluster, &program, platform.as_deref()).await?;
    let parallelism = submission.parallelism.or(description.parallelism).unwrap_or(1);
    if !(1..=KEY_GROUPS).contains(&(parallelism as usize)) {
        return Err(Error::Invalid(format!("the parallelism must be from 1 to {KEY_GROUPS}")));
    }
    let id = crate::new_id();
    let parent = description.checkpoint_dir.as_deref().map(str::parse).transpose()?;
    let folder = parent.unwrap_or_else(|| Location::Local(cluster.checkpoints.clone())).join(&id);
    let status = JobStatus {
        id: id.clone(),
        name: description.name.clone(),
        parallelism,
        submitted_at: crate::now(),
        checkpoint_folder: folder.to_string(),
        ..JobStatus::default()
    };
    let (program, description, status) = (Some(program), Some(description), Some(status));
    let mut record =
        JobRecord { program, description, platform, epoch: 0, status, lineage: id.clone() };

    let storage = Storage::open(&folder)?;
    let added = async {
        if let Some(savepoint) = &submission.savepoint {
            // Early, since a running job deletes its files from under the copy.
            let jobs = cluster.overview.borrow().jobs.clone();
            let is_owner = |job: &&JobStatus| Path::new(savepoint).ends_with(&job.id);
            scheduler::refuse_twin(jobs.iter().filter(is_owner))?;
            record.lineage = storage.import(&savepoint.parse()?, false).await?.lineage;
        }
        patiently(&cluster, || cluster.submit(record.clone())).await
    };
    match added.await {
        Ok(()) => cluster.find(&id),
        Err(error) => {
            // After a transient error the job may have been stored, and needs its folder.
            if let Some(folder) = folder.as_path().filter(|_| !error.is_transient()) {
                let _ = tokio::fs::remove_dir_all(folder).await;
            }
            Err(error)
        }
    }
}

/// Tries again whenever the task managers change, for a moment.
async fn patiently<T, F>(cluster: &Cluster, attempt: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let (deadline, mut overview) = (Instant::now() + PATIENCE, cluster.overview.clone());
    loop {
        let seen = overview.borrow().task_managers.clone();
        let result = attempt().await;
        let changed = |overview: &Overview| overview.task_managers != seen;
        if result.is_ok() || timeout_at(deadline, overview.wait_for(changed)).await.is_err() {
            return result;
        }
    }
}

/// Has a task manager run the program to learn what job it is.
async fn describe(
    cluster: &Cluster,
    program: &Program,
    platform: Option<&str>,
) -> Result<Description> {
    let choose = || {
        let overview = cluster.overview.borrow();
        std::future::ready(scheduler::roomiest(&overview.task_managers, platform))
    };
    let task_manager = patiently(cluster, choose).await?;
    let exit = cluster.hosts.describe(&task_manager, program.clone()).exit(START_TIMEOUT).await;
    let lost = || Error::Invalid(format!("task manager {task_manager} was lost. Submit again"));
    let exit = exit.ok_or_else(lost)?;
    match (exit.described.and_then(|described| described.kind), exit.crash) {
        (Some(Said::Description(job)), _) if job.protocol_version == PROTOCOL_VERSION => Ok(job),
        (Some(Said::Description(_)), _) => {
            Err(Error::Invalid("the job is built with another release of Millrace".into()))
        }
        (Some(Said::Error(message)), _) => Err(Error::Invalid(message)),
        (None, Some(crash)) => {
            Err(Error::Invalid(format!("the job did not start: {}", crash.cause)))
        }
        (None, None) => Err(Error::Invalid(format!(
            "the program ended, or ran for {} s, without defining a job. Check its arguments, and \
             that its `main` reaches `millrace::run`",
            START_TIMEOUT.as_secs()
        ))),
    }
}
