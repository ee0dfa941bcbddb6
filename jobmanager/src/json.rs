//! Statuses as JSON, for REST and for `--json`. Fields that Flink has keep its names.

use millrace_proto::{JobState, JobStatus, OperatorProgress, Overview, TaskManagerStatus};
use millrace_runtime::progress;
use millrace_runtime::time::NO_WATERMARK;
use serde_json::{Value, json};

/// The cluster in figures.
pub fn cluster(overview: &Overview) -> Value {
    let hosts = &overview.task_managers;
    let registrations = hosts.iter().flat_map(|host| &host.registration);
    let count = |state| overview.jobs.iter().filter(|job| job.state() == state).count();
    json!({
        "taskmanagers": hosts.len(),
        "slots-total": registrations.map(|host| host.slots).sum::<u32>(),
        "slots-available": hosts.iter().map(|host| host.free_slots).sum::<u32>(),
        "jobs-running": overview.jobs.iter().filter(|job| !job.state().has_ended()).count(),
        "jobs-finished": count(JobState::Finished),
        "jobs-cancelled": count(JobState::Canceled),
        "jobs-failed": count(JobState::Failed),
        "jobmanagers": Value::from_iter(overview.members.iter().map(|member| {
            json!({ "url": member.url, "leader": member.is_leader, "reachable": member.is_reachable })
        })),
        "version": env!("CARGO_PKG_VERSION"),
    })
}

/// Every task manager.
pub fn task_managers(overview: &Overview) -> Value {
    json!({ "taskmanagers": Value::from_iter(overview.task_managers.iter().map(task_manager)) })
}

/// Every job, oldest first.
pub fn jobs(overview: &Overview) -> Value {
    json!({ "jobs": Value::from_iter(overview.jobs.iter().map(job)) })
}

/// One job.
pub fn job(status: &JobStatus) -> Value {
    let (now, figures) = (crate::now(), status.progress.clone().unwrap_or_default());
    let workers = status.workers.iter();
    let workers = workers.map(|w| json!({ "taskmanager": w.task_manager, "slots": w.slots }));
    let failures = status.failures.iter().map(|f| json!({ "time": f.at, "message": f.message }));
    let slowest_split = progress::slowest_split(&figures).map(|split| {
        let watermark = (split.watermark != NO_WATERMARK).then_some(split.watermark);
        json!({ "name": split.name, "watermark": watermark })
    });
    let latest = status.last_checkpoint.map(|checkpoint| {
        json!({
            "id": checkpoint.id,
            "bytes": checkpoint.bytes,
            "duration-ms": checkpoint.duration_ms,
            "time": checkpoint.completed_at,
        })
    });
    json!({
        "jid": status.id,
        "name": status.name,
        "state": status.state().as_str_name(),
        "parallelism": status.parallelism,
        "min-parallelism": status.min_parallelism,
        "max-parallelism": status.max_parallelism,
        "moves": status.moves,
        "savepoint": status.last_savepoint,
        "stopped": status.was_stopped,
        "start-time": status.submitted_at,
        "end-time": status.ended_at.map_or(-1, |at| at as i64),
        "duration": status.ended_at.unwrap_or(now).saturating_sub(status.submitted_at),
        "net-time-ms": status.net_time_ms(now),
        "workers": Value::from_iter(workers),
        "missing-slots": status.missing_slots,
        "rows-read": progress::rows_read(&figures),
        "late-rows": progress::late_rows(&figures),
        "slowest-split": slowest_split,
        "operators": Value::from_iter(figures.operators.iter().map(operator)),
        "checkpoints": {
            "folder": status.checkpoint_folder,
            "completed": status.completed_checkpoints,
            "latest": latest,
            "failed": status.failed_checkpoints,
            "failing": status.checkpoint_failure.as_ref().map(|failure| &failure.message),
        },
        "restarts": status.restarts,
        "restart-time": status.restart_at,
        "failures": Value::from_iter(failures),
    })
}

fn operator(operator: &OperatorProgress) -> Value {
    json!({
        "name": operator.name,
        "rows-read": operator.rows_read,
        "rows-in": operator.rows_in,
        "late-rows": operator.late_rows,
        "future-rows": operator.future_rows,
        "cannot-replay": operator.cannot_replay,
    })
}

fn task_manager(status: &TaskManagerStatus) -> Value {
    let registration = status.registration.clone().unwrap_or_default();
    json!({
        "id": status.id,
        "host": registration.host,
        "pid": registration.pid,
        "platform": registration.platform,
        "slotsNumber": registration.slots,
        "freeSlots": status.free_slots,
        "leaving": registration.is_leaving,
    })
}
