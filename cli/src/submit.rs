//! `millrace submit`, and the same for SQL.

use std::io::Cursor;
use std::path::PathBuf;
use std::process::ExitCode;

use futures::StreamExt;
use millrace_jobmanager::json;
use millrace_proto::program::Kind;
use millrace_proto::{ArtifactId, JobStatus, Program, Submission};
use millrace_runtime::cluster::{Connection, artifacts};
use millrace_runtime::control::Outcome;
use millrace_runtime::settings::local_path;
use millrace_runtime::{Error, IoContext, Result, launch};
use tokio::io::{AsyncRead, AsyncSeek, AsyncSeekExt};

use crate::attached::{Attached, OnInterrupt};
use crate::client::ClusterArgs;
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// The job, built for the cluster's platform
    executable: PathBuf,
    /// How many slots to run on [default: the job's `parallelism.default`, or else 1]
    #[arg(short, long, value_name = "N")]
    parallelism: Option<u32>,
    /// Print the job's id and return, instead of waiting for its end
    #[arg(short, long)]
    detached: bool,
    /// Start from the newest checkpoint in this folder, such as that of a failed job
    #[arg(short = 's', long, value_name = "PATH")]
    from_savepoint: Option<String>,
    /// Start from the beginning, as every job without --from-savepoint does
    #[arg(long, conflicts_with = "from_savepoint")]
    fresh: bool,
    /// Change one of the job's settings
    #[arg(short = 'D', value_name = "NAME=VALUE")]
    settings: Vec<String>,
    /// Print the job's status as JSON: at once with --detached, and else after its output
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
    /// The job's own arguments
    #[arg(last = true)]
    arguments: Vec<String>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let path = &args.executable;
    let file = tokio::fs::File::open(path).await.or_cannot("read", path)?;
    artifacts::check_size(file.metadata().await.or_cannot("read", path)?.len())?;
    launch::inspect(path)?;
    let savepoint = args.from_savepoint.as_deref().map(absolute).transpose()?;
    let settings = args.settings.iter().map(|setting| format!("-D{setting}"));
    let arguments = args.arguments.into_iter().chain(settings).collect();

    let connection = args.cluster.connect().await?;
    let program = Some(upload(&connection, Kind::Executable, file, arguments).await?);
    let submission = Submission { program, parallelism: args.parallelism, savepoint };
    let job = submit(&connection, submission).await?;
    if args.detached {
        return text::print(if args.json { json::job(&job).to_string() } else { job.id });
    }
    let mut attached = Attached::new(&args.cluster, job);
    let outcome = attached.follow(connection, OnInterrupt::Detach).await;
    if args.json {
        text::print(json::job(&attached.job))?;
    }
    outcome.map(crate::exit_code)
}

/// How `millrace sql` submits its jobs.
#[derive(clap::Args)]
pub struct SqlArgs {
    /// Print each job's id and go on, instead of waiting for its end
    #[arg(short, long, requires = "cluster")]
    pub detached: bool,
    /// Start the first job from the newest checkpoint in this folder, such as that of a failed job
    #[arg(short = 's', long, value_name = "PATH", requires = "cluster", conflicts_with = "fresh")]
    from_savepoint: Option<String>,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

/// Runs `millrace sql SCRIPT ARGUMENTS` as one job on a cluster. Unless detached, it relays the
/// job's output until it ends, and Ctrl-C cancels it.
pub fn run_sql(args: &mut SqlArgs, script: &str, arguments: Vec<String>) -> Result<Outcome> {
    crate::block_on(async {
        let savepoint = args.from_savepoint.as_deref().map(absolute).transpose()?;
        let connection = args.cluster.connect().await?;
        let script = Cursor::new(script.to_owned());
        let program = Some(upload(&connection, Kind::Sql, script, arguments).await?);
        let job = submit(&connection, Submission { program, parallelism: None, savepoint }).await?;
        args.from_savepoint = None;
        if args.detached {
            return text::print(job.id).map(|_| Outcome::Finished);
        }
        Attached::new(&args.cluster, job).follow(connection, OnInterrupt::Cancel).await
    })
}

/// Uploads an artifact unless the job manager has it.
async fn upload(
    connection: &Connection,
    kind: Kind,
    mut content: impl AsyncRead + AsyncSeek + Unpin + Send + 'static,
    arguments: Vec<String>,
) -> Result<Program> {
    let id = ArtifactId { hash: artifacts::hash(&mut content).await.or_cannot("read", "the job")? };
    if !connection.jobs().has_artifact(id.clone()).await?.get_ref().is_present {
        content.rewind().await.or_cannot("read", "the job")?;
        // A failed read ends the stream early, which the hash then shows.
        let chunks =
            artifacts::chunks(content).scan((), |(), chunk| std::future::ready(chunk.ok()));
        if *connection.jobs().upload_artifact(chunks).await?.get_ref() != id {
            let message = "the job changed or could not be read during its upload. Submit it again";
            return Err(Error::Invalid(message.into()));
        }
    }
    Ok(Program { kind: kind.into(), artifact: id.hash, arguments, working_folder: absolute(".")? })
}

async fn submit(connection: &Connection, submission: Submission) -> Result<JobStatus> {
    let submitted = connection.jobs().submit(submission).await.map_err(Error::from);
    let job = submitted.map_err(|error| match error.is_transient() {
        true => Error::Unavailable(format!(
            "{error}. The job may have been accepted: check `millrace list` before submitting again"
        )),
        false => error,
    });
    Ok(job?.into_inner())
}

fn absolute(location: &str) -> Result<String> {
    let unsupported = || Error::Invalid(format!("`{location}` is neither a path nor a file: URL"));
    let path = local_path(location).ok_or_else(unsupported)?;
    Ok(std::path::absolute(path).or_cannot("find", location)?.display().to_string())
}
