//! Cancels a job that runs only for a client, once that client has gone without a word.

use axum::Json;
use axum::extract::{Query, State};
use serde::Deserialize;
use utoipa::IntoParams;

use super::jobs::JobState;
use super::{Answer, Job};
use crate::cluster::Cluster;
use crate::scheduler::Event;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Term {
    /// How long from now.
    seconds: u16,
}

/// Cancels a job after a while, unless this is asked again by then. A new leader counts afresh.
#[utoipa::path(patch, path = "/jobs/{job}/lease", params(Job, Term), responses((status = OK, body = JobState)))]
pub async fn renew(
    State(cluster): State<Cluster>,
    Job { job }: Job,
    Query(Term { seconds }): Query<Term>,
) -> Answer<JobState> {
    let lease = Event::Leased { job: job.id.clone(), term_ms: 1000 * u64::from(seconds) };
    cluster.leader()?.ask(lease).await?;
    Ok(Json(JobState::from(&job)))
}
