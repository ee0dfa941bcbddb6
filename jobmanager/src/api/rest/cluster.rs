//! About the cluster as a whole.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use millrace_runtime::Error;
use millrace_runtime::cluster::Access;
use serde::Serialize;
use utoipa::ToSchema;

use super::Failure;
use crate::cluster::Cluster;
use crate::json;
use crate::monitor::export;

#[derive(Serialize, ToSchema)]
pub struct Grant {
    /// `full` or `read`.
    access: &'static str,
}

/// What the request's token may do.
#[utoipa::path(get, path = "/access", responses((status = OK, body = Grant)))]
pub async fn access(Extension(access): Extension<Access>) -> Json<Grant> {
    Json(Grant { access: if access == Access::Full { "full" } else { "read" } })
}

/// The job managers, and counts of task managers, slots and jobs.
#[utoipa::path(get, path = "/overview", responses((status = OK, body = json::Cluster)))]
pub async fn overview(State(cluster): State<Cluster>) -> Json<json::Cluster> {
    Json(json::cluster(&cluster.overview.borrow()))
}

/// Every task manager.
#[utoipa::path(get, path = "/taskmanagers", responses((status = OK, body = json::TaskManagers)))]
pub async fn task_managers(State(cluster): State<Cluster>) -> Json<json::TaskManagers> {
    Json(json::task_managers(&cluster.overview.borrow()))
}

/// The cluster's metrics, for Prometheus.
#[utoipa::path(get, path = "/metrics", responses((status = OK, body = String)))]
pub async fn metrics(State(cluster): State<Cluster>) -> Result<impl IntoResponse, Failure> {
    let overview = cluster.overview.borrow().clone();
    let text = export::prometheus(&overview, &cluster.monitor());
    let text = text.map_err(|cause| Error::Internal(cause.to_string()))?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}
