//! What a job's workers have measured.

use std::collections::VecDeque;

use axum::Json;
use axum::extract::{Query, State};
use millrace_proto::{JobState, JobStatus, OperatorProgress, RowSample};
use millrace_runtime::keys;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Job;
use crate::cluster::Cluster;
use crate::json;
use crate::monitor::{History, Load, Point};

#[derive(Serialize, ToSchema)]
pub struct Operators {
    operators: Vec<OperatorLoad>,
}

#[derive(Serialize, ToSchema)]
struct OperatorLoad {
    #[serde(flatten)]
    totals: json::Operator,
    /// Empty unless the job is running.
    subtasks: Vec<Subtask>,
}

/// Rates and shares of time are averages over ten seconds.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct Subtask {
    subtask: u32,
    rows_in: u64,
    rows_out: u64,
    rows_in_per_second: f64,
    rows_out_per_second: f64,
    /// The share of time in this operator's code, or waiting for its own I/O.
    busy: f64,
    /// The share of time for which its task had rows to pass on, and had to wait.
    backpressured: f64,
    /// The share of time for which its task waited for input.
    idle: f64,
    watermark: Option<i64>,
    /// `ACTIVE`, `IDLE` or `ENDED`.
    flow: &'static str,
    slowest_split: Option<String>,
    hot_key: Option<String>,
    hot_key_share: Option<f32>,
    /// In the last checkpoint.
    state_bytes: u64,
}

/// A job's operators, with the load of each subtask.
#[utoipa::path(get, path = "/jobs/{job}/operators", params(Job), responses((status = OK, body = Operators)))]
pub async fn operators(State(cluster): State<Cluster>, Job { job }: Job) -> Json<Operators> {
    let mut subtasks = cluster.monitor().read(&job, |history| subtasks(&job, history)).into_iter();
    let totals = json::operators(&job).into_iter();
    let with_subtasks =
        |totals| OperatorLoad { totals, subtasks: subtasks.next().unwrap_or_default() };
    Json(Operators { operators: totals.map(with_subtasks).collect() })
}

/// By operator.
fn subtasks(job: &JobStatus, history: &History) -> Vec<Vec<Subtask>> {
    let loads = if job.state() == JobState::Running { history.loads() } else { Vec::new() };
    let nodes = || history.plan().iter().zip(&loads);
    let subtask = |operator: &OperatorProgress, place: usize, load: &Load| {
        let chain = nodes().filter(|(other, _)| other.task == operator.task);
        let busy: f64 = chain.filter_map(|(_, loads)| Some(loads.get(place)?.busy)).sum();
        let latest = load.latest.clone();
        let groups = keys::groups_of(latest.subtask as usize, job.parallelism.max(1) as usize);
        Subtask {
            subtask: latest.subtask,
            rows_in: latest.rows_in,
            rows_out: latest.rows_out,
            rows_in_per_second: load.rows_in_per_second,
            rows_out_per_second: load.rows_out_per_second,
            busy: load.busy,
            backpressured: load.backpressured,
            idle: (1.0 - busy - load.backpressured).max(0.0),
            watermark: latest.watermark,
            flow: latest.flow().as_str_name(),
            slowest_split: latest.slowest_split.map(|split| split.name),
            hot_key_share: latest.hot_key.as_ref().map(|hot| hot.share),
            hot_key: latest.hot_key.and_then(|hot| hot.key),
            state_bytes: history.state.of_subtask(&operator.name, groups.start.into()),
        }
    };
    let of_node = |(operator, loads): (&OperatorProgress, &Vec<Load>)| {
        loads.iter().enumerate().map(|(place, load)| subtask(operator, place, load)).collect()
    };
    nodes().map(of_node).collect()
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Span {
    /// Only points after this time.
    since: Option<u64>,
    /// Only points within this many milliseconds of the latest.
    last: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct Points {
    points: Vec<Point>,
}

/// A job's throughput, watermark lag, load and state: a point every two seconds, for an hour.
#[utoipa::path(get, path = "/jobs/{job}/history", params(Job, Span), responses((status = OK, body = Points)))]
pub async fn history(
    State(cluster): State<Cluster>,
    Job { job }: Job,
    Query(Span { since, last }): Query<Span>,
) -> Json<Points> {
    cluster.monitor().read(&job, |history| {
        let start = history.points.back().zip(last).map(|(it, last)| it.time.saturating_sub(last));
        let points = history.points.iter().filter(|point| Some(point.time) > since.max(start));
        Json(Points { points: points.copied().collect() })
    })
}

/// Newest first.
#[derive(Serialize, ToSchema)]
pub struct Samples {
    late: Vec<Sample>,
    bad: Vec<Sample>,
}

#[derive(Serialize, ToSchema)]
struct Sample {
    time: u64,
    operator: String,
    row: String,
    /// Of a bad row.
    cause: Option<String>,
}

/// Some of a job's latest late and bad rows.
#[utoipa::path(get, path = "/jobs/{job}/samples", params(Job), responses((status = OK, body = Samples)))]
pub async fn samples(State(cluster): State<Cluster>, Job { job }: Job) -> Json<Samples> {
    let list = |kept: &VecDeque<(String, RowSample)>| {
        let sample =
            |(operator, RowSample { at, row, cause })| Sample { time: at, operator, row, cause };
        kept.iter().rev().cloned().map(sample).collect()
    };
    cluster.monitor().read(&job, |history| {
        Json(Samples { late: list(&history.late_samples), bad: list(&history.bad_samples) })
    })
}
