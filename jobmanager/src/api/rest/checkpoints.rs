//! A job's checkpoints, and where their time went.

use axum::Json;
use axum::extract::State;
use millrace_proto::{CheckpointPhases, JobState};
use serde::Serialize;
use utoipa::ToSchema;

use super::Job;
use crate::cluster::Cluster;
use crate::monitor::CheckpointRecord;

#[derive(Serialize, ToSchema)]
pub struct Checkpoints {
    counts: Counts,
    latest: Latest,
    /// Up to a hundred that the present leader has seen, newest first.
    history: Vec<Checkpoint>,
}

#[derive(Serialize, ToSchema)]
struct Counts {
    total: u64,
    in_progress: u64,
    completed: u64,
    failed: u64,
}

#[derive(Serialize, ToSchema)]
struct Latest {
    completed: Option<Checkpoint>,
    failed: Option<Checkpoint>,
    savepoint: Option<SavepointPath>,
}

#[derive(Serialize, ToSchema)]
struct SavepointPath {
    external_path: String,
}

#[derive(Clone, Serialize, ToSchema)]
struct Checkpoint {
    id: u64,
    /// `IN_PROGRESS`, `COMPLETED` or `FAILED`.
    status: &'static str,
    trigger_timestamp: u64,
    end_to_end_duration: u64,
    /// The bytes of all files that it refers to.
    state_size: u64,
    /// The bytes of those that it uploaded.
    checkpointed_size: u64,
    failure_message: Option<String>,
    phases: Phases,
}

/// On the slowest worker.
#[derive(Clone, Serialize, ToSchema)]
struct Phases {
    /// Barriers queued behind rows.
    travel_ms: u64,
    /// A task had some of its barriers, and waited for the others.
    alignment_ms: u64,
    /// Operators froze their changes, and sinks prepared their output.
    snapshot_ms: u64,
    /// State and output were made durable.
    upload_ms: u64,
    /// The job manager stored and recorded the metadata.
    completion_ms: u64,
}

fn checkpoint(record: &CheckpointRecord) -> Checkpoint {
    let CheckpointPhases { travel_ms, alignment_ms, snapshot_ms, upload_ms, .. } = record.phases;
    let completion_ms = record.completion_ms();
    Checkpoint {
        id: record.id,
        status: if record.failure.is_some() { "FAILED" } else { "COMPLETED" },
        trigger_timestamp: record.ended_at.saturating_sub(record.duration_ms),
        end_to_end_duration: record.duration_ms,
        state_size: record.bytes,
        checkpointed_size: record.uploaded_bytes,
        failure_message: record.failure.clone(),
        phases: Phases { travel_ms, alignment_ms, snapshot_ms, upload_ms, completion_ms },
    }
}

/// A job's latest checkpoints.
#[utoipa::path(get, path = "/jobs/{job}/checkpoints", params(Job), responses((status = OK, body = Checkpoints)))]
pub async fn checkpoints(State(cluster): State<Cluster>, Job { job }: Job) -> Json<Checkpoints> {
    let (under_way, ended) = cluster.monitor().read(&job, |history| {
        let under_way = history.checkpoint_under_way().filter(|_| job.state() == JobState::Running);
        let ended: Vec<_> = history.checkpoints.iter().rev().map(checkpoint).collect();
        (under_way, ended)
    });
    let under_way = under_way.map(|phases| Checkpoint {
        status: "IN_PROGRESS",
        ..checkpoint(&CheckpointRecord::unfinished(phases, crate::now()))
    });
    let latest = |status| ended.iter().find(|it| it.status == status).cloned();
    let (completed, failed) = (job.completed_checkpoints, job.failed_checkpoints);
    let in_progress = u64::from(under_way.is_some());
    Json(Checkpoints {
        counts: Counts { total: completed + in_progress + failed, in_progress, completed, failed },
        latest: Latest {
            completed: latest("COMPLETED"),
            failed: latest("FAILED"),
            savepoint: job.last_savepoint.map(|external_path| SavepointPath { external_path }),
        },
        history: under_way.into_iter().chain(ended).collect(),
    })
}
