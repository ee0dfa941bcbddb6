//! REST, on Flink's paths and with its names where it has the same thing.

mod checkpoints;
mod cluster;
mod failure;
mod figures;
mod jobs;
mod leases;
mod operations;
mod output;
mod submit;

use std::collections::HashMap;

use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::{get, patch, post};
use axum::{Extension, Json, Router, middleware};
use millrace_proto::JobStatus;
use serde::de::DeserializeOwned;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ContentBuilder, Ref, RefOr, ResponseBuilder};
use utoipa::{IntoParams, OpenApi};

pub use self::failure::Failure;
use self::operations::Operations;
use crate::cluster::Cluster;

type Answer<T> = Result<Json<T>, Failure>;

pub fn router(cluster: Cluster) -> Router {
    Router::new()
        .route("/openapi.json", get(async || Json(description())))
        .route("/access", get(cluster::access))
        .route("/overview", get(cluster::overview))
        .route("/taskmanagers", get(cluster::task_managers))
        .route("/metrics", get(cluster::metrics))
        .route("/artifacts", post(submit::upload))
        .route("/sql", post(submit::run_sql))
        .route("/jobs", get(jobs::ids).post(submit::submit))
        .route("/jobs/overview", get(jobs::list))
        .route("/jobs/{job}", get(jobs::job).patch(operations::cancel))
        .route("/jobs/{job}/status", get(jobs::state))
        .route("/jobs/{job}/plan", get(jobs::plan))
        .route("/jobs/{job}/exceptions", get(jobs::exceptions))
        .route("/jobs/{job}/tables/{table}", get(jobs::table_value))
        .route("/jobs/{job}/checkpoints", get(checkpoints::checkpoints))
        .route("/jobs/{job}/operators", get(figures::operators))
        .route("/jobs/{job}/history", get(figures::history))
        .route("/jobs/{job}/samples", get(figures::samples))
        .route("/jobs/{job}/output", get(output::output))
        .route("/jobs/{job}/savepoints", post(operations::savepoint))
        .route("/jobs/{job}/savepoints/{request}", get(operations::savepoint_status))
        .route("/jobs/{job}/stop", post(operations::stop))
        .route("/jobs/{job}/rescaling", patch(operations::rescale))
        .route("/jobs/{job}/rescaling/{request}", get(operations::rescaling_status))
        .route("/jobs/{job}/lease", patch(leases::renew))
        .layer(Extension(Operations::default()))
        .layer(middleware::map_response(failure::as_json))
        .with_state(cluster)
}

#[derive(OpenApi)]
#[openapi(
    info(title = "Millrace", description = "Times are milliseconds since 1970."),
    security(("token" = [])),
    components(schemas(failure::Errors)),
    paths(
        cluster::access, cluster::overview, cluster::task_managers,
        cluster::metrics, submit::upload, submit::run_sql, submit::submit, jobs::ids, jobs::list,
        jobs::job, jobs::state, jobs::plan, jobs::exceptions, jobs::table_value,
        checkpoints::checkpoints, figures::operators, figures::history, figures::samples,
        output::output, operations::cancel, operations::savepoint, operations::savepoint_status,
        operations::stop, operations::rescale, operations::rescaling_status, leases::renew,
    )
)]
struct Description;

/// Adds what all endpoints have in common.
fn description() -> utoipa::openapi::OpenApi {
    let mut description = Description::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("token", bearer);
    let errors = ContentBuilder::new().schema(Some(Ref::from_schema_name("Errors"))).build();
    let refusal = ResponseBuilder::new()
        .description("400 or 404: the request; 401 or 403: the token; 503: try again")
        .content("application/json", errors)
        .build();
    for path in description.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.patch].into_iter().flatten() {
            for response in operation.responses.responses.values_mut() {
                if let RefOr::T(response) = response {
                    response.description = "Success".into();
                }
            }
            operation.responses.responses.insert("default".into(), refusal.clone().into());
        }
    }
    description
}

/// The job that the path names.
#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
struct Job {
    /// The job's id, the start of that, or its name.
    #[param(value_type = String)]
    job: JobStatus,
}

impl FromRequestParts<Cluster> for Job {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, cluster: &Cluster) -> Result<Self, Failure> {
        let names = Path::<HashMap<String, String>>::from_request_parts(parts, cluster).await;
        let names = names.map_err(|cause| Failure::invalid(cause.body_text()))?;
        let found = cluster.find(names.get("job").map_or("", String::as_str));
        let job = found.map_err(|cause| Failure(StatusCode::NOT_FOUND, cause.to_string()))?;
        Ok(Self { job })
    }
}

/// Takes JSON whatever its `Content-Type`, as Flink does, and nothing for an empty object.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    let body = if body.trim_ascii().is_empty() { b"{}" } else { body };
    serde_json::from_slice(body)
        .map_err(|cause| Failure::invalid(format!("the request's body is not valid: {cause}")))
}
