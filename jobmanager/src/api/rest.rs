//! REST, on Flink's paths.

use std::collections::HashMap;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use millrace_proto::{JobStatus, Overview};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::json;

pub fn router(cluster: Cluster) -> Router {
    let view = |render: fn(&Overview) -> Value| {
        get(async move |State(cluster): State<Cluster>| Json(render(&cluster.overview.borrow())))
    };
    Router::new()
        .route("/overview", view(json::cluster))
        .route("/taskmanagers", view(json::task_managers))
        .route("/jobs/overview", view(json::jobs))
        .route("/jobs/{job}", get(job).patch(cancel))
        .route("/jobs/{job}/tables/{table}", get(table_value))
        .with_state(cluster)
}

pub fn error(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({ "errors": [message] }))).into_response()
}

async fn job(State(cluster): State<Cluster>, Path(job): Path<String>) -> Response {
    with_job(&cluster, &job, |status| Json(json::job(&status)).into_response())
}

async fn cancel(State(cluster): State<Cluster>, Path(job): Path<String>) -> Response {
    match cluster.order_cancel(&job).await {
        Ok(_) => (StatusCode::ACCEPTED, Json(json!({}))).into_response(),
        Err(cause) if cause.is_transient() => {
            error(StatusCode::SERVICE_UNAVAILABLE, &cause.to_string())
        }
        Err(cause) => error(StatusCode::NOT_FOUND, &cause.to_string()),
    }
}

/// The key is a parameter, since clients tidy `.` and `..` out of a path and drop an empty part.
async fn table_value(
    State(cluster): State<Cluster>,
    Path((job, table)): Path<(String, String)>,
    Query(parameters): Query<HashMap<String, String>>,
) -> Response {
    let status = match cluster.find(&job) {
        Ok(status) => status,
        Err(cause) => return error(StatusCode::NOT_FOUND, &cause.to_string()),
    };
    let Some(key) = parameters.get("key") else {
        return error(StatusCode::BAD_REQUEST, "add `?key=KEY` to the path");
    };
    match cluster.query(&status.id, &table, key).await {
        Ok(json) => ([(CONTENT_TYPE, "application/json")], json).into_response(),
        Err(cause) if cause.is_transient() => {
            error(StatusCode::SERVICE_UNAVAILABLE, &cause.to_string())
        }
        Err(cause) => error(StatusCode::BAD_REQUEST, &cause.to_string()),
    }
}

fn with_job(cluster: &Cluster, job: &str, answer: impl FnOnce(JobStatus) -> Response) -> Response {
    cluster.find(job).map_or_else(|cause| error(StatusCode::NOT_FOUND, &cause.to_string()), answer)
}
