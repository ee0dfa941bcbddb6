//! Starting jobs. A script or an executable only passes through here: a task manager runs it.

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::State;
use futures::{StreamExt, TryStreamExt, stream};
use millrace_proto::program::Kind;
use millrace_proto::{ArtifactChunk, Program, Submission};
use serde::{Deserialize, Serialize};
use tonic::Status;
use utoipa::ToSchema;

use super::{Answer, Failure, parse};
use crate::cluster::Cluster;
use crate::json;

#[derive(Serialize, ToSchema)]
pub struct Uploaded {
    /// The content's SHA-256.
    artifact: String,
}

/// Stores a job's executable, of up to 1 GiB.
#[utoipa::path(
    post, path = "/artifacts", request_body(content_type = "application/octet-stream"),
    responses((status = OK, body = Uploaded))
)]
pub async fn upload(State(cluster): State<Cluster>, body: Body) -> Answer<Uploaded> {
    let chunks = body.into_data_stream().map_ok(|data| ArtifactChunk { data: data.into() });
    let chunks = chunks.map_err(|cause| Status::aborted(format!("the upload broke off: {cause}")));
    Ok(Json(Uploaded { artifact: cluster.artifacts.put(chunks.boxed()).await?.hash }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct NewJob {
    /// From `POST /artifacts`.
    artifact: String,
    #[serde(default)]
    arguments: Vec<String>,
    parallelism: Option<u32>,
    /// Lets the job take free slots, up to this many.
    max_parallelism: Option<u32>,
    /// To start from, as the job manager sees it.
    savepoint: Option<String>,
    /// Leave out the savepoint's state for which the job has no place.
    #[serde(default)]
    allow_non_restored_state: bool,
}

/// Starts a compiled job, and answers once it is durable.
#[utoipa::path(post, path = "/jobs", request_body = NewJob, responses((status = OK, body = json::Job)))]
pub async fn submit(State(cluster): State<Cluster>, body: Bytes) -> Answer<json::Job> {
    let job: NewJob = parse(&body)?;
    // While a member is out of reach, it may be the one that has the artifact.
    if cluster.artifacts.obtain(&job.artifact).await.is_err()
        && cluster.group.members().iter().all(|member| member.is_reachable)
    {
        return Err(Failure::invalid(
            "there is no such artifact. Upload it with `POST /artifacts`",
        ));
    }
    let submission = Submission {
        program: program(Kind::Executable, job.artifact, job.arguments),
        parallelism: job.parallelism,
        max_parallelism: job.max_parallelism,
        savepoint: job.savepoint,
        may_drop_state: job.allow_non_restored_state,
        ..Submission::default()
    };
    Ok(Json(json::job(&cluster.submit(submission).await?)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Script {
    /// Definitions and settings, and one statement that gives rows or starts a job.
    script: String,
    /// A table of the script. Its first rows are read in place of the script's own job.
    preview: Option<String>,
}

/// Starts a SQL script's job.
///
/// A query's rows come from `GET /jobs/{job}/output`: a line with the `columns`, and then each
/// change in Debezium's envelope.
#[utoipa::path(post, path = "/sql", request_body = Script, responses((status = OK, body = json::Job)))]
pub async fn run_sql(State(cluster): State<Cluster>, body: Bytes) -> Answer<json::Job> {
    let Script { script, preview } = parse(&body)?;
    let chunks = stream::iter([Ok(ArtifactChunk { data: script.into_bytes() })]);
    let artifact = cluster.artifacts.put(chunks).await?.hash;
    let preview = preview.map(|table| format!("--preview={table}"));
    let arguments = ["--editor".to_owned()].into_iter().chain(preview).collect();
    let program = program(Kind::Sql, artifact, arguments);
    Ok(Json(json::job(&cluster.submit(Submission { program, ..Submission::default() }).await?)))
}

fn program(kind: Kind, artifact: String, arguments: Vec<String>) -> Option<Program> {
    Some(Program { kind: kind.into(), artifact, arguments, ..Program::default() })
}
