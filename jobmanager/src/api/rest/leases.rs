//! Cancels a job that runs only for a client, once that client has gone without a word.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Query, State};
use axum::{Extension, Json};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::task::JoinHandle;
use utoipa::IntoParams;

use super::jobs::JobState;
use super::{Answer, Job};
use crate::cluster::Cluster;

/// By job, the task that waits for its lease to run out.
#[derive(Clone, Default)]
pub struct Leases(Arc<Mutex<HashMap<String, JoinHandle<()>>>>);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Term {
    /// How long from now.
    seconds: u16,
}

/// Cancels a job after a while, unless this is asked again by then or the leader changes.
#[utoipa::path(patch, path = "/jobs/{job}/lease", params(Job, Term), responses((status = OK, body = JobState)))]
pub async fn renew(
    State(cluster): State<Cluster>,
    Extension(leases): Extension<Leases>,
    Job { job }: Job,
    Query(Term { seconds }): Query<Term>,
) -> Answer<JobState> {
    let (leader, id) = (cluster.leader()?, job.id.clone());
    let expiry = tokio::spawn(async move {
        let term = Duration::from_secs(seconds.into());
        if tokio::time::timeout(term, leader.deposed()).await.is_err() {
            let _ = cluster.order_cancel(&id).await;
        }
    });
    let mut leases = leases.0.lock();
    leases.retain(|_, expiry| !expiry.is_finished());
    if let Some(earlier) = leases.insert(job.id.clone(), expiry) {
        earlier.abort();
    }
    Ok(Json(JobState::from(&job)))
}
