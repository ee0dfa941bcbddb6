//! Statuses as JSON, for REST and for `--json`. Fields that Flink has keep its names.

use std::fmt::{self, Display};

use millrace_proto::{JobState, JobStatus, OperatorProgress, Overview, TaskManagerStatus};
use millrace_runtime::progress;
use millrace_runtime::time::NO_WATERMARK;
use serde::Serialize;
use utoipa::ToSchema;

/// The cluster in figures.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Cluster {
    taskmanagers: usize,
    slots_total: u32,
    slots_available: u32,
    /// All that have not ended.
    jobs_running: usize,
    jobs_finished: usize,
    jobs_cancelled: usize,
    jobs_failed: usize,
    jobmanagers: Vec<JobManager>,
    version: &'static str,
}

/// As the leader sees it.
#[derive(Serialize, ToSchema)]
struct JobManager {
    url: String,
    leader: bool,
    reachable: bool,
}

/// The cluster in figures.
pub fn cluster(overview: &Overview) -> Cluster {
    let hosts = &overview.task_managers;
    let count = |state| overview.jobs.iter().filter(|job| job.state() == state).count();
    let members = overview.members.iter().map(|member| JobManager {
        url: member.url.clone(),
        leader: member.is_leader,
        reachable: member.is_reachable,
    });
    Cluster {
        taskmanagers: hosts.len(),
        slots_total: hosts.iter().flat_map(|host| &host.registration).map(|host| host.slots).sum(),
        slots_available: hosts.iter().map(|host| host.free_slots).sum(),
        jobs_running: overview.jobs.iter().filter(|job| !job.state().has_ended()).count(),
        jobs_finished: count(JobState::Finished),
        jobs_cancelled: count(JobState::Canceled),
        jobs_failed: count(JobState::Failed),
        jobmanagers: members.collect(),
        version: env!("CARGO_PKG_VERSION"),
    }
}

/// Every task manager.
#[derive(Serialize, ToSchema)]
pub struct TaskManagers {
    taskmanagers: Vec<TaskManager>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct TaskManager {
    id: String,
    host: String,
    pid: u32,
    platform: String,
    slots_number: u32,
    free_slots: u32,
    /// Its work is being moved elsewhere.
    leaving: bool,
}

/// Every task manager.
pub fn task_managers(overview: &Overview) -> TaskManagers {
    let task_manager = |status: &TaskManagerStatus| {
        let registration = status.registration.clone().unwrap_or_default();
        TaskManager {
            id: status.id.clone(),
            host: registration.host,
            pid: registration.pid,
            platform: registration.platform,
            slots_number: registration.slots,
            free_slots: status.free_slots,
            leaving: registration.is_leaving,
        }
    };
    TaskManagers { taskmanagers: overview.task_managers.iter().map(task_manager).collect() }
}

/// Every job, oldest first.
#[derive(Serialize, ToSchema)]
pub struct Jobs {
    jobs: Vec<Job>,
}

/// Every job, oldest first.
pub fn jobs(overview: &Overview) -> Jobs {
    Jobs { jobs: overview.jobs.iter().map(job).collect() }
}

/// One job.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Job {
    jid: String,
    name: String,
    /// `WAITING`, `DEPLOYING`, `RUNNING`, `RESTARTING`, `CANCELLING`, `FINISHED`, `CANCELED` or `FAILED`.
    state: &'static str,
    parallelism: u32,
    /// This and the next are equal, unless the job follows the free slots.
    min_parallelism: u32,
    max_parallelism: u32,
    /// How often it has changed its workers without a failure.
    moves: u32,
    /// The last one.
    savepoint: Option<String>,
    /// It finished on request, with that savepoint.
    stopped: bool,
    /// As it was submitted.
    revision: String,
    start_time: u64,
    /// -1 until it has ended.
    end_time: i64,
    duration: u64,
    /// Since it was first running.
    net_time_ms: Option<u64>,
    workers: Vec<Worker>,
    /// While it waits.
    missing_slots: u32,
    /// This and the next count from its last start or move.
    rows_read: u64,
    rows_written: u64,
    late_rows: u64,
    bad_rows: u64,
    slowest_split: Option<Split>,
    operators: Vec<Operator>,
    checkpoints: CheckpointTotals,
    restarts: u32,
    /// While it is restarting.
    restart_time: Option<u64>,
    /// The latest few, oldest first.
    failures: Vec<Failure>,
    /// Why it is slow or silent.
    diagnosis: Vec<Finding>,
}

#[derive(Serialize, ToSchema)]
struct Worker {
    taskmanager: String,
    slots: u32,
}

#[derive(Serialize, ToSchema)]
struct Split {
    name: String,
    watermark: Option<i64>,
}

#[derive(Serialize, ToSchema)]
struct CheckpointTotals {
    folder: String,
    completed: u64,
    failed: u64,
    /// Why the last one was abandoned, until another completes.
    failing: Option<String>,
    latest: Option<LastCheckpoint>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct LastCheckpoint {
    id: u64,
    bytes: u64,
    duration_ms: u64,
    time: u64,
}

#[derive(Serialize, ToSchema)]
struct Failure {
    time: u64,
    message: String,
}

#[derive(Serialize, ToSchema)]
struct Finding {
    /// `watermark`, `no-input`, `late-rows`, `hot-key`, `bottleneck`, `checkpoints` or `state`.
    topic: String,
    /// The `id` of the one that it is about.
    operator: Option<u32>,
    summary: String,
    advice: String,
}

/// One job.
pub fn job(status: &JobStatus) -> Job {
    let (now, operators, job) = (crate::now(), operators(status), status.clone());
    let figures = job.progress.unwrap_or_default();
    let workers = job.workers.into_iter();
    let workers = workers.map(|it| Worker { taskmanager: it.task_manager, slots: it.slots });
    let failures = job.failures.into_iter().map(|it| Failure { time: it.at, message: it.message });
    let slowest_split = progress::slowest_split(&figures).map(|split| Split {
        name: split.name.clone(),
        watermark: (split.watermark != NO_WATERMARK).then_some(split.watermark),
    });
    let latest = job.last_checkpoint.map(|last| LastCheckpoint {
        id: last.id,
        bytes: last.bytes,
        duration_ms: last.duration_ms,
        time: last.completed_at,
    });
    let findings = job.diagnosis.into_iter().map(|finding| Finding {
        topic: finding.topic,
        operator: finding.node,
        summary: finding.summary,
        advice: finding.advice,
    });
    Job {
        jid: job.id,
        name: job.name,
        state: status.state().as_str_name(),
        parallelism: job.parallelism,
        min_parallelism: job.min_parallelism,
        max_parallelism: job.max_parallelism,
        moves: job.moves,
        savepoint: job.last_savepoint,
        stopped: job.was_stopped,
        revision: job.revision,
        start_time: job.submitted_at,
        end_time: job.ended_at.map_or(-1, |at| at as i64),
        duration: job.ended_at.unwrap_or(now).saturating_sub(job.submitted_at),
        net_time_ms: status.net_time_ms(now),
        workers: workers.collect(),
        missing_slots: job.missing_slots,
        rows_read: progress::rows_read(&figures),
        rows_written: progress::rows_written(&figures),
        late_rows: progress::late_rows(&figures),
        bad_rows: progress::bad_rows(&figures),
        slowest_split,
        operators,
        checkpoints: CheckpointTotals {
            folder: job.checkpoint_folder,
            completed: job.completed_checkpoints,
            failed: job.failed_checkpoints,
            failing: job.checkpoint_failure.map(|failure| failure.message),
            latest,
        },
        restarts: job.restarts,
        restart_time: job.restart_at,
        failures: failures.collect(),
        diagnosis: findings.collect(),
    }
}

impl Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        serde_json::json!(self).fmt(f)
    }
}

impl Display for Jobs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        serde_json::json!(self).fmt(f)
    }
}

/// A source, operator or sink, with totals over its subtasks.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Operator {
    /// Its place in the list.
    id: usize,
    name: String,
    /// `SOURCE`, `OPERATOR`, `STATEFUL_OPERATOR` or `SINK`.
    kind: &'static str,
    /// The first operator of the chain that it runs in.
    task: u32,
    inputs: Vec<Input>,
    rows_read: u64,
    rows_in: u64,
    rows_out: u64,
    late_rows: u64,
    bad_rows: u64,
    future_rows: u64,
    cannot_replay: bool,
}

#[derive(Serialize, ToSchema)]
struct Input {
    id: u32,
    /// `FORWARD`, `HASH`, `BROADCAST` or `CUSTOM`.
    route: &'static str,
}

pub(crate) fn operators(status: &JobStatus) -> Vec<Operator> {
    let operator = |(id, it): (usize, &OperatorProgress)| Operator {
        id,
        name: it.name.clone(),
        kind: it.kind().as_str_name(),
        task: it.task,
        inputs: (it.inputs.iter())
            .map(|input| Input { id: input.node, route: input.route().as_str_name() })
            .collect(),
        rows_read: it.rows_read,
        rows_in: it.rows_in,
        rows_out: it.rows_out,
        late_rows: it.late_rows,
        bad_rows: it.bad_rows,
        future_rows: it.future_rows,
        cannot_replay: it.cannot_replay,
    };
    status.progress.iter().flat_map(|it| &it.operators).enumerate().map(operator).collect()
}
