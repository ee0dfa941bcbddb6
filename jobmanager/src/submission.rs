//! Turns a submission into a job, or says why not.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use millrace_proto::described::Kind as Said;
use millrace_proto::program::Kind;
use millrace_proto::{
    Description, JobRecord, JobStatus, Overview, PROTOCOL_VERSION, Program, RecordedCheckpoint,
    StartProcess, Submission,
};
use millrace_runtime::checkpoint::Storage;
use millrace_runtime::cluster::artifacts::Artifact;
use millrace_runtime::location::Location;
use millrace_runtime::telemetry::Span;
use millrace_runtime::{Error, Result, did_you_mean, launch};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::cluster::Cluster;
use crate::crew::START_TIMEOUT;
use crate::group::deposed;
use crate::leader::Leader;
use crate::scheduler::{self, Event};
use crate::verbs::parallelism_range;

/// How long a job waits for task managers that were started along with it.
const PATIENCE: Duration = Duration::from_secs(2);

/// By job id, a lock that makes a repeated submission wait for the one under way.
#[derive(Clone, Default)]
pub struct Submissions(Arc<Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>>);

impl Submissions {
    fn lock_for(&self, id: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(id).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(id.to_owned(), Arc::downgrade(&lock));
        lock
    }
}

impl Cluster {
    /// Returns once a quorum has the job and its artifact.
    pub async fn submit(&self, submission: Submission) -> Result<JobStatus> {
        let id = submission.id.clone().unwrap_or_else(crate::new_id);
        if !crate::is_id(&id) {
            return Err(Error::Invalid("a job's id is 32 lower-case hexadecimal digits".into()));
        }
        let (cluster, leader) = (self.clone(), self.leader()?);
        // In its own task, so that a client that hangs up leaves nothing half done.
        let submitted = tokio::spawn(async move {
            let _turn = cluster.submissions.lock_for(&id).lock_owned().await;
            if !cluster.overview.borrow().jobs.iter().any(|job| job.id == id) {
                let span = Span::of_job("submit", &id);
                let added = tokio::select! {
                    biased;
                    () = leader.deposed() => Err(deposed()),
                    added = add(&cluster, &leader, &id, submission, &span) => added,
                };
                if let Err(refusal) = added {
                    // Its own words may quote the script or the arguments.
                    span.fail(&"the job was not accepted");
                    // A refusal counts only if no later leader can have accepted the job.
                    return leader.confirm().await.and(Err(refusal));
                }
            }
            cluster.find(&id)
        });
        submitted.await?
    }

    /// What job a program would be.
    pub async fn describe(&self, program: &Program) -> Result<Description> {
        let artifact = self.artifacts.obtain(&program.artifact).await?;
        let platform = platform_of(program, &artifact).await?;
        describe(self, &self.leader()?, program, platform.as_deref()).await
    }
}

async fn add(
    cluster: &Cluster,
    leader: &Leader,
    id: &str,
    submission: Submission,
    span: &Span,
) -> Result<()> {
    let program = submission.program.clone().unwrap_or_default();
    let artifact = cluster.artifacts.obtain(&program.artifact).await?;
    let platform = platform_of(&program, &artifact).await?;
    let described = async {
        let _span = span.child("describe");
        describe(cluster, leader, &program, platform.as_deref()).await
    };
    let (description, ()) = tokio::try_join!(described, cluster.artifacts.replicate(&artifact))?;
    let status = first_status(cluster, id, &submission, &description)?;
    let (folder, savepoint) = (status.checkpoint_folder.clone(), description.savepoint.clone());
    let mut record = JobRecord {
        is_in_cluster_folder: description.checkpoint_dir.is_none(),
        program: Some(program),
        description: Some(description),
        status: Some(status),
        platform,
        lineage: id.to_owned(),
        dropped_state: submission.dropped_state,
        ..JobRecord::default()
    };
    let storage = Storage::open(&folder.parse()?)?;
    let added = async {
        storage.check().await?;
        if let Some(savepoint) = submission.savepoint.or(savepoint) {
            refuse_running_owner(cluster, &savepoint)?;
            import(&storage, &savepoint.parse()?, submission.may_drop_state, &mut record).await?;
        }
        patiently(cluster, || leader.ask(Event::Submitted(Box::new(record.clone())))).await
    };
    let added = added.await;
    if added.is_err() && leader.confirm().await.is_ok() {
        discard_checkpoints(folder).await;
    }
    added
}

/// `None` if any task manager can run the program.
async fn platform_of(program: &Program, artifact: &Artifact) -> Result<Option<String>> {
    let path = artifact.path.clone();
    match program.kind() {
        Kind::Executable => {
            tokio::task::spawn_blocking(move || launch::inspect(&path)).await?.map(Some)
        }
        Kind::Sql => Ok(None),
    }
}

fn first_status(
    cluster: &Cluster,
    id: &str,
    submission: &Submission,
    description: &Description,
) -> Result<JobStatus> {
    // A maximum alone means any number of slots up to it.
    let own = description.parallelism.filter(|_| submission.max_parallelism.is_none());
    let parallelism = submission.parallelism.or(own).unwrap_or(1);
    let (min_parallelism, max_parallelism) =
        parallelism_range(parallelism, submission.max_parallelism)?;
    let parent: Location = match &description.checkpoint_dir {
        Some(folder) => folder.parse()?,
        None => (*cluster.checkpoints).clone(),
    };
    let savepoints = description.savepoint_dir.clone();
    Ok(JobStatus {
        id: id.to_owned(),
        name: description.name.clone(),
        parallelism,
        min_parallelism,
        max_parallelism,
        submitted_at: crate::now(),
        checkpoint_folder: parent.join(id).to_string(),
        savepoint_folder: savepoints.unwrap_or_else(|| parent.join("savepoints").to_string()),
        revision: submission.revision.clone(),
        ..JobStatus::default()
    })
}

/// Early, since a running job deletes its files from under the copy.
fn refuse_running_owner(cluster: &Cluster, savepoint: &str) -> Result<()> {
    let is_owner = |job: &&JobStatus| savepoint.trim_end_matches('/').ends_with(&job.id);
    scheduler::refuse_twin(cluster.overview.borrow().jobs.iter().filter(is_owner))
}

/// Copies a savepoint into the job's folder, and makes it the record's checkpoint.
async fn import(
    storage: &Storage,
    savepoint: &Location,
    may_drop_state: bool,
    record: &mut JobRecord,
) -> Result<()> {
    let checkpoint = storage.import(savepoint, may_drop_state).await?;
    let names = || checkpoint.states.iter().map(|state| state.operator.as_str());
    if let Some(name) = record.dropped_state.iter().find(|name| names().all(|own| own != *name)) {
        let hint = did_you_mean(name, names());
        return Err(Error::Invalid(format!("{savepoint} holds no state of `{name}`{hint}")));
    }
    record.checkpoint = Some(RecordedCheckpoint { epoch: checkpoint.epoch, id: checkpoint.id });
    (record.issued_epoch, record.lineage) = (checkpoint.epoch, checkpoint.lineage);
    Ok(())
}

/// Deletes a job's checkpoint folder, as far as it can.
pub async fn discard_checkpoints(folder: String) {
    let Ok(location) = folder.parse::<Location>() else { return };
    if let Some(path) = location.as_path() {
        let _ = tokio::fs::remove_dir_all(path).await;
    } else if let Ok(storage) = Storage::open(&location) {
        let _ = storage.clear().await;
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
    leader: &Leader,
    program: &Program,
    platform: Option<&str>,
) -> Result<Description> {
    let choose = || {
        let overview = cluster.overview.borrow();
        std::future::ready(scheduler::roomiest(&overview.task_managers, platform))
    };
    let task_manager = patiently(cluster, choose).await?;
    let (process, program) = (crate::new_id(), Some(program.clone()));
    let start = StartProcess { process, program, assignment: None };
    let exit = leader.hosts.start(&task_manager, start).exit(START_TIMEOUT).await;
    let lost = || Error::Unavailable(format!("task manager {task_manager} was lost"));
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
