//! What the cluster has recorded about jobs.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use millrace_proto::{JobStatus, NodeInput, OperatorProgress};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Failure, Job};
use crate::cluster::Cluster;
use crate::json;

#[derive(Serialize, ToSchema)]
pub struct JobIds {
    jobs: Vec<JobState>,
}

#[derive(Serialize, ToSchema)]
pub struct JobState {
    id: String,
    status: &'static str,
}

impl From<&JobStatus> for JobState {
    fn from(job: &JobStatus) -> Self {
        Self { id: job.id.clone(), status: job.state().as_str_name() }
    }
}

/// Every job's id and state.
#[utoipa::path(get, path = "/jobs", responses((status = OK, body = JobIds)))]
pub async fn ids(State(cluster): State<Cluster>) -> Json<JobIds> {
    Json(JobIds { jobs: cluster.overview.borrow().jobs.iter().map(JobState::from).collect() })
}

/// Every job, oldest first.
#[utoipa::path(get, path = "/jobs/overview", responses((status = OK, body = json::Jobs)))]
pub async fn list(State(cluster): State<Cluster>) -> Json<json::Jobs> {
    Json(json::jobs(&cluster.monitor().all_diagnosed(&cluster.overview.borrow())))
}

/// One job, with its diagnosis.
#[utoipa::path(get, path = "/jobs/{job}", params(Job), responses((status = OK, body = json::Job)))]
pub async fn job(State(cluster): State<Cluster>, Job { job }: Job) -> Json<json::Job> {
    Json(json::job(&cluster.monitor().diagnosed(job)))
}

/// A job's state alone.
#[utoipa::path(get, path = "/jobs/{job}/status", params(Job), responses((status = OK, body = JobState)))]
pub async fn state(Job { job }: Job) -> Json<JobState> {
    Json(JobState::from(&job))
}

#[derive(Serialize, ToSchema)]
pub struct PlanAnswer {
    plan: Plan,
}

#[derive(Serialize, ToSchema)]
struct Plan {
    jid: String,
    name: String,
    /// Empty until the job has first run.
    nodes: Vec<PlanNode>,
}

#[derive(Serialize, ToSchema)]
struct PlanNode {
    id: String,
    parallelism: u32,
    /// `SOURCE`, `OPERATOR`, `STATEFUL_OPERATOR` or `SINK`.
    operator: &'static str,
    description: String,
    inputs: Vec<PlanInput>,
}

#[derive(Serialize, ToSchema)]
struct PlanInput {
    num: usize,
    id: String,
    /// `FORWARD`, `HASH`, `BROADCAST` or `CUSTOM`.
    ship_strategy: &'static str,
}

/// A job's operators and the edges between them.
#[utoipa::path(get, path = "/jobs/{job}/plan", params(Job), responses((status = OK, body = PlanAnswer)))]
pub async fn plan(Job { job }: Job) -> Json<PlanAnswer> {
    let input = |(num, input): (usize, &NodeInput)| PlanInput {
        num,
        id: input.node.to_string(),
        ship_strategy: input.route().as_str_name(),
    };
    let node = |(id, operator): (usize, &OperatorProgress)| PlanNode {
        id: id.to_string(),
        parallelism: job.parallelism,
        operator: operator.kind().as_str_name(),
        description: operator.name.clone(),
        inputs: operator.inputs.iter().enumerate().map(input).collect(),
    };
    let nodes = job.progress.iter().flat_map(|it| &it.operators).enumerate().map(node).collect();
    Json(PlanAnswer { plan: Plan { jid: job.id, name: job.name, nodes } })
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Exceptions {
    exception_history: ExceptionHistory,
}

#[derive(Serialize, ToSchema)]
struct ExceptionHistory {
    /// Newest first.
    entries: Vec<Exception>,
    /// Whether earlier ones are no longer kept.
    truncated: bool,
}

#[derive(Serialize, ToSchema)]
struct Exception {
    /// The cause, in words.
    stacktrace: String,
    timestamp: u64,
}

/// The latest failures of a job.
#[utoipa::path(get, path = "/jobs/{job}/exceptions", params(Job), responses((status = OK, body = Exceptions)))]
pub async fn exceptions(Job { job }: Job) -> Json<Exceptions> {
    let truncated = job.restarts as usize > job.failures.len();
    let failures = job.failures.into_iter().rev();
    let entries = failures.map(|it| Exception { stacktrace: it.message, timestamp: it.at });
    Json(Exceptions {
        exception_history: ExceptionHistory { entries: entries.collect(), truncated },
    })
}

/// The key is a parameter, since clients tidy `.` and `..` out of a path and drop an empty part.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TableKey {
    /// A string as it stands; any other key as JSON.
    #[param(required, value_type = String)]
    key: Option<String>,
}

/// What a running job's table holds for a key.
#[utoipa::path(
    get, path = "/jobs/{job}/tables/{table}", params(Job, ("table" = String, Path), TableKey),
    responses((status = OK, body = serde_json::Value))
)]
pub async fn table_value(
    State(cluster): State<Cluster>,
    Job { job }: Job,
    Path((_, table)): Path<(String, String)>,
    Query(TableKey { key }): Query<TableKey>,
) -> Result<impl IntoResponse, Failure> {
    let key = key.ok_or_else(|| Failure::invalid("add `?key=KEY` to the path"))?;
    Ok(([(CONTENT_TYPE, "application/json")], cluster.query(&job.id, &table, &key).await?))
}
