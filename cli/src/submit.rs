//! `millrace submit`, and the same for SQL.

use std::io::Cursor;
use std::path::PathBuf;
use std::process::ExitCode;

use millrace_jobmanager::json;
use millrace_proto::program::Kind;
use millrace_proto::{ArtifactId, Description, JobStatus, Program, Submission};
use millrace_runtime::cluster::{Connection, artifacts};
use millrace_runtime::control::Outcome;
use millrace_runtime::location::Location;
use millrace_runtime::{Error, IoContext, Result, launch};
use tokio::io::AsyncRead;

use crate::attached::{Attached, OnInterrupt};
use crate::client::ClusterArgs;
use crate::retry::Client;
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// The job, built for the cluster's platform
    executable: PathBuf,
    /// How many slots to run on; with --max-parallelism, the least [default: the job's
    /// `parallelism.default`, or else 1]
    #[arg(short, long, value_name = "N")]
    parallelism: Option<u32>,
    /// Print the job's id and return, instead of waiting for its end
    #[arg(short, long)]
    detached: bool,
    #[command(flatten)]
    start: StartArgs,
    /// Start from the beginning, as every job without --from-savepoint does
    #[arg(long)]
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

/// How a job starts, be it compiled or SQL.
#[derive(clap::Args, Default)]
pub struct StartArgs {
    /// Start from this savepoint, or from the checkpoint folder of a job that has ended
    #[arg(short = 's', long, value_name = "PATH", conflicts_with = "fresh")]
    pub from_savepoint: Option<String>,
    /// Leave out the savepoint's state for which the job has no place
    #[arg(short = 'n', long)]
    pub allow_non_restored_state: bool,
    /// Leave out this operator's state, so that it starts empty; may be repeated
    #[arg(long, value_name = "NAME", requires = "from_savepoint")]
    drop_state: Vec<String>,
    /// Follow the free slots, up to this many
    #[arg(long, value_name = "N")]
    max_parallelism: Option<u32>,
}

impl StartArgs {
    fn submission(&self) -> Result<Submission> {
        Ok(Submission {
            savepoint: self.from_savepoint.as_deref().map(absolute).transpose()?,
            may_drop_state: self.allow_non_restored_state,
            dropped_state: self.drop_state.clone(),
            max_parallelism: self.max_parallelism,
            ..Submission::default()
        })
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let path = &args.executable;
    let file = tokio::fs::File::open(path).await.or_cannot("read", path)?;
    artifacts::check_size(file.metadata().await.or_cannot("read", path)?.len())?;
    launch::inspect(path)?;
    let submission = Submission { parallelism: args.parallelism, ..args.start.submission()? };
    let settings = args.settings.iter().map(|setting| format!("-D{setting}"));
    let arguments = args.arguments.into_iter().chain(settings).collect();

    let mut client = args.cluster.connect().await?;
    let open = async || tokio::fs::File::open(path).await;
    let job = submit(&mut client, Kind::Executable, open, arguments, submission).await?;
    if args.detached {
        return text::print(if args.json { json::job(&job).to_string() } else { job.id });
    }
    let mut attached = Attached::new(job);
    let outcome = attached.follow(client, OnInterrupt::Detach).await;
    if args.json {
        text::print(json::job(&attached.job))?;
    }
    outcome.map(crate::exit_code)
}

/// How `millrace sql` submits its jobs.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("on_cluster").multiple(true).requires("cluster").args(
    ["drop_state", "max_parallelism"]
))]
pub struct SqlArgs {
    /// Print each job's id and go on, instead of waiting for its end
    #[arg(short, long, requires = "cluster")]
    pub detached: bool,
    #[command(flatten)]
    pub start: StartArgs,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

/// Runs `millrace sql SCRIPT ARGUMENTS` as one job on a cluster. Unless detached, it relays the
/// job's output until it ends, and Ctrl-C cancels it.
pub fn run_sql(args: &mut SqlArgs, script: &str, arguments: Vec<String>) -> Result<Outcome> {
    crate::block_on(async {
        let (submission, mut client) = (args.start.submission()?, args.cluster.connect().await?);
        let open = async || Ok(Cursor::new(script.to_owned()));
        let job = submit(&mut client, Kind::Sql, open, arguments, submission).await?;
        // Only the first job starts from the savepoint.
        args.start = StartArgs { max_parallelism: args.start.max_parallelism, ..<_>::default() };
        if args.detached {
            return text::print(job.id).map(|_| Outcome::Finished);
        }
        Attached::new(job).follow(client, OnInterrupt::Cancel).await
    })
}

/// Submits the program that `open` reads. The id is made here, so that however often a change of
/// leader has this repeated, it starts one job.
pub async fn submit<R: AsyncRead + Unpin + Send + 'static>(
    client: &mut Client,
    kind: Kind,
    open: impl AsyncFn() -> std::io::Result<R>,
    arguments: Vec<String>,
    submission: Submission,
) -> Result<JobStatus> {
    let program = program(kind, &open, arguments).await?;
    let hash = program.artifact.clone();
    let id = uuid::Uuid::new_v4().simple().to_string();
    let submission = Submission { program: Some(program), id: Some(id.clone()), ..submission };
    let submitted = client.call(async |connection| {
        upload(&connection, &hash, open().await.or_cannot("read", "the job")?).await?;
        Ok(connection.jobs().submit(submission.clone()).await?.into_inner())
    });
    submitted.await.map_err(|error| match error.is_transient() {
        true => Error::Unavailable(format!(
            "{error}. The job may have been accepted: check `millrace status {id}` before \
             submitting it again"
        )),
        false => error,
    })
}

/// Has the cluster build the job of the program that `open` reads, without starting it.
pub async fn describe<R: AsyncRead + Unpin + Send + 'static>(
    client: &mut Client,
    kind: Kind,
    open: impl AsyncFn() -> std::io::Result<R>,
    arguments: Vec<String>,
) -> Result<Description> {
    let program = program(kind, &open, arguments).await?;
    let described = client.call(async |connection| {
        upload(&connection, &program.artifact, open().await.or_cannot("read", "the job")?).await?;
        Ok(connection.jobs().describe(program.clone()).await?.into_inner())
    });
    described.await
}

async fn program<R: AsyncRead + Unpin + Send + 'static>(
    kind: Kind,
    open: &impl AsyncFn() -> std::io::Result<R>,
    arguments: Vec<String>,
) -> Result<Program> {
    let hash = async { artifacts::hash(open().await?).await }.await.or_cannot("read", "the job")?;
    Ok(Program { kind: kind.into(), artifact: hash, arguments, working_folder: absolute(".")? })
}

/// Uploads an artifact unless the leader has it.
async fn upload(
    connection: &Connection,
    hash: &str,
    content: impl AsyncRead + Send + 'static,
) -> Result<()> {
    let id = ArtifactId { hash: hash.to_owned() };
    if connection.jobs().has_artifact(id.clone()).await?.get_ref().is_present {
        return Ok(());
    }
    let chunks = artifacts::upload_chunks(content);
    if *connection.bulk().jobs().upload_artifact(chunks).await?.get_ref() != id {
        let message = "the job changed or could not be read during its upload. Submit it again";
        return Err(Error::Invalid(message.into()));
    }
    Ok(())
}

/// A path or URL as any other process on this host would find it.
pub fn absolute(location: &str) -> Result<String> {
    Ok(location.parse::<Location>()?.absolute()?.to_string())
}
