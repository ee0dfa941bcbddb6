//! Changes to a running job. Those that take long are accepted at once, and then polled.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use millrace_proto::{RescaleRequest, SavepointRequest, StopRequest};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Answer, Failure, Job, parse};
use crate::cluster::Cluster;
use crate::json;

const KEPT_OPERATIONS: usize = 256;

type Accepted<T> = Result<(StatusCode, Json<T>), Failure>;

/// The latest, each with its job and its id.
#[derive(Clone, Default)]
pub struct Operations(Arc<Mutex<VecDeque<Operation>>>);

struct Operation {
    job: String,
    id: String,
    /// Once it has ended: the path of any savepoint.
    outcome: Option<millrace_runtime::Result<Option<String>>>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Receipt {
    request_id: String,
}

#[derive(Serialize, ToSchema)]
pub struct Report {
    status: Stage,
    /// Once it has ended.
    operation: Option<Outcome>,
}

#[derive(Serialize, ToSchema)]
struct Stage {
    /// `IN_PROGRESS` or `COMPLETED`.
    id: &'static str,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct Outcome {
    /// Of the savepoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    location: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure_cause: Option<Cause>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct Cause {
    /// In words.
    stack_trace: String,
}

impl Operations {
    /// Runs `work`, unless the job already has an operation with that id.
    fn start(
        self,
        job: String,
        id: Option<String>,
        work: impl Future<Output = millrace_runtime::Result<Option<String>>> + Send + 'static,
    ) -> Accepted<Receipt> {
        let id = id.unwrap_or_else(crate::new_id);
        let receipt = Receipt { request_id: id.clone() };
        let (operations, mut kept) = (self.clone(), self.0.lock());
        if !kept.iter().any(|it| it.job == job && it.id == id) {
            if kept.len() == KEPT_OPERATIONS {
                kept.pop_front();
            }
            kept.push_back(Operation { job: job.clone(), id: id.clone(), outcome: None });
            tokio::spawn(async move {
                let outcome = work.await;
                let mut kept = operations.0.lock();
                if let Some(operation) = kept.iter_mut().find(|it| it.job == job && it.id == id) {
                    operation.outcome = Some(outcome);
                }
            });
        }
        Ok((StatusCode::ACCEPTED, Json(receipt)))
    }

    fn report(&self, job: &str, id: &str) -> Answer<Report> {
        let kept = self.0.lock();
        let operation = kept.iter().find(|it| it.job == job && it.id == id).ok_or_else(|| {
            let message = "the leader knows no such request. The job's status shows how it stands";
            Failure(StatusCode::NOT_FOUND, message.into())
        })?;
        let operation = operation.outcome.clone().map(|outcome| Outcome {
            failure_cause: outcome.as_ref().err().map(|it| Cause { stack_trace: it.to_string() }),
            location: outcome.ok().flatten(),
        });
        let id = if operation.is_some() { "COMPLETED" } else { "IN_PROGRESS" };
        Ok(Json(Report { status: Stage { id }, operation }))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Mode {
    /// `cancel`, which is the default.
    mode: Option<String>,
}

/// Cancels a job, and answers once it has ended.
#[utoipa::path(patch, path = "/jobs/{job}", params(Job, Mode), responses((status = ACCEPTED, body = json::Job)))]
pub async fn cancel(
    State(cluster): State<Cluster>,
    Job { job }: Job,
    Query(Mode { mode }): Query<Mode>,
) -> Accepted<json::Job> {
    if mode.is_some_and(|mode| mode != "cancel") {
        return Err(Failure::invalid("`mode` can only be `cancel`. To stop, POST /jobs/ID/stop"));
    }
    Ok((StatusCode::ACCEPTED, Json(json::job(&cluster.cancel(&job.id).await?))))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct SavepointBody {
    #[serde(rename = "target-directory")]
    target: Option<String>,
    /// Stop the job at the savepoint.
    #[serde(rename = "cancel-job")]
    stops: bool,
    /// Requests with one id take one savepoint.
    #[serde(rename = "triggerId")]
    id: Option<String>,
    /// Has no effect, since there is one format.
    #[serde(rename = "formatType")]
    _format: Option<String>,
}

/// Begins a savepoint.
#[utoipa::path(
    post, path = "/jobs/{job}/savepoints", params(Job), request_body = SavepointBody,
    responses((status = ACCEPTED, body = Receipt))
)]
pub async fn savepoint(
    State(cluster): State<Cluster>,
    Extension(operations): Extension<Operations>,
    Job { job }: Job,
    body: Bytes,
) -> Accepted<Receipt> {
    let (SavepointBody { target, stops, id, .. }, job) = (parse(&body)?, job.id);
    operations.start(job.clone(), id, async move {
        Ok(match stops {
            true => cluster.stop(StopRequest { job, target, drain: false }).await?.last_savepoint,
            false => Some(cluster.savepoint(SavepointRequest { job, target }).await?.path),
        })
    })
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct StopBody {
    #[serde(rename = "targetDirectory")]
    target: Option<String>,
    /// Fire all windows first, as at the end of the input.
    drain: bool,
    /// Requests with one id are one.
    #[serde(rename = "triggerId")]
    id: Option<String>,
    /// Has no effect, since there is one format.
    #[serde(rename = "formatType")]
    _format: Option<String>,
}

/// Begins to stop a job with a savepoint. Poll it as a savepoint.
#[utoipa::path(
    post, path = "/jobs/{job}/stop", params(Job), request_body = StopBody,
    responses((status = ACCEPTED, body = Receipt))
)]
pub async fn stop(
    State(cluster): State<Cluster>,
    Extension(operations): Extension<Operations>,
    Job { job }: Job,
    body: Bytes,
) -> Accepted<Receipt> {
    let StopBody { target, drain, id, .. } = parse(&body)?;
    let request = StopRequest { job: job.id.clone(), target, drain };
    operations.start(job.id, id, async move { Ok(cluster.stop(request).await?.last_savepoint) })
}

/// How a savepoint or a stop stands.
#[utoipa::path(
    get, path = "/jobs/{job}/savepoints/{request}", params(Job, ("request" = String, Path)),
    responses((status = OK, body = Report))
)]
pub async fn savepoint_status(
    Extension(operations): Extension<Operations>,
    Job { job }: Job,
    Path((_, request)): Path<(String, String)>,
) -> Answer<Report> {
    operations.report(&job.id, &request)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(rename_all = "kebab-case")]
pub struct Scale {
    parallelism: u32,
    /// Lets the job take free slots, up to this many.
    max_parallelism: Option<u32>,
}

/// Begins to move a job to another number of slots.
#[utoipa::path(
    patch, path = "/jobs/{job}/rescaling", params(Job, Scale),
    responses((status = ACCEPTED, body = Receipt))
)]
pub async fn rescale(
    State(cluster): State<Cluster>,
    Extension(operations): Extension<Operations>,
    Job { job }: Job,
    Query(Scale { parallelism, max_parallelism }): Query<Scale>,
) -> Accepted<Receipt> {
    let request = RescaleRequest { job: job.id.clone(), parallelism, max_parallelism };
    operations.start(job.id, None, async move { cluster.rescale(request).await.map(|_| None) })
}

/// How a rescaling stands.
#[utoipa::path(
    get, path = "/jobs/{job}/rescaling/{request}", params(Job, ("request" = String, Path)),
    responses((status = OK, body = Report))
)]
pub async fn rescaling_status(
    Extension(operations): Extension<Operations>,
    Job { job }: Job,
    Path((_, request)): Path<(String, String)>,
) -> Answer<Report> {
    operations.report(&job.id, &request)
}
