//! REST, on Flink's paths.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use millrace_proto::{JobStatus, Overview};
use serde_json::{Value, json};

use crate::driver::Cluster;
use crate::json;
use crate::scheduler::Event;

pub fn router(cluster: Cluster) -> Router {
    let view = |render: fn(&Overview) -> Value| {
        get(async move |State(cluster): State<Cluster>| Json(render(&cluster.overview.borrow())))
    };
    Router::new()
        .route("/overview", view(json::cluster))
        .route("/taskmanagers", view(json::task_managers))
        .route("/jobs/overview", view(json::jobs))
        .route("/jobs/{job}", get(job).patch(cancel))
        .with_state(cluster)
}

pub fn error(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({ "errors": [message] }))).into_response()
}

async fn job(State(cluster): State<Cluster>, Path(job): Path<String>) -> Response {
    with_job(&cluster, &job, |status| Json(json::job(&status)).into_response())
}

async fn cancel(State(cluster): State<Cluster>, Path(job): Path<String>) -> Response {
    with_job(&cluster, &job, |status| {
        cluster.tell(Event::Cancel { job: status.id });
        (StatusCode::ACCEPTED, Json(json!({}))).into_response()
    })
}

fn with_job(cluster: &Cluster, job: &str, answer: impl FnOnce(JobStatus) -> Response) -> Response {
    cluster.find(job).map_or_else(|cause| error(StatusCode::NOT_FOUND, &cause.to_string()), answer)
}
