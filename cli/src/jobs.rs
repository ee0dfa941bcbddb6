//! `millrace list`, `status`, `logs` and `cancel`.

use std::io::ErrorKind;
use std::process::ExitCode;

use millrace_jobmanager::json;
use millrace_proto::{JobRef, JobState, JobStatus, Nothing, Output, OutputRequest};
use millrace_runtime::{Error, IoContext, Result};
use tokio::io::AsyncWriteExt;

use crate::client::ClusterArgs;
use crate::retry::Client;
use crate::text;

#[derive(clap::Args)]
pub struct ListArgs {
    /// Print JSON, as `GET /jobs/overview` does
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Args)]
pub struct JobArgs {
    /// The job's name, its id, or the start of its id
    job: String,
    /// Print JSON; a job's status is as from `GET /jobs/ID`
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Args)]
pub struct LogsArgs {
    /// The job's name, its id, or the start of its id
    job: String,
    /// Go on until the job has ended
    #[arg(short, long)]
    follow: bool,
    /// Print each line as {"stream": "stdout" or "stderr", "line": …}
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

impl JobArgs {
    /// A name is looked up once, so that a repeated call cannot hit a later job.
    pub async fn find(&self) -> Result<(Client, JobStatus)> {
        let mut client = self.cluster.connect().await?;
        find(&mut client, &self.job).await.map(|status| (client, status))
    }
}

async fn find(client: &mut Client, job: &str) -> Result<JobStatus> {
    let status = client.call(async |it| {
        Ok(it.jobs().watch(JobRef { job: job.to_owned() }).await?.into_inner().message().await?)
    });
    status.await?.ok_or_else(|| Error::Invalid("the job has been forgotten".into()))
}

/// Returns once the job has ended.
pub async fn end(client: &mut Client, job: &str) -> Result<JobStatus> {
    let cancelled =
        client.call(async |it| Ok(it.jobs().cancel(JobRef { job: job.into() }).await?));
    Ok(cancelled.await?.into_inner())
}

pub async fn list(args: ListArgs) -> Result<ExitCode> {
    let mut client = args.cluster.connect().await?;
    let overview = client.call(async |it| Ok(it.jobs().get_overview(Nothing {}).await?));
    let overview = overview.await?.into_inner();
    text::print(if args.json { json::jobs(&overview).to_string() } else { text::list(&overview) })
}

pub async fn status(args: JobArgs) -> Result<ExitCode> {
    let (_, status) = args.find().await?;
    text::print(if args.json { json::job(&status).to_string() } else { text::status(&status) })
}

pub async fn cancel(args: JobArgs) -> Result<ExitCode> {
    let (mut client, status) = args.find().await?;
    let status = end(&mut client, &status.id).await?;
    text::print(match status.state() {
        _ if args.json => json::job(&status).to_string(),
        JobState::Canceled => text::summary(&status),
        _ => format!("Too late to cancel: {}", text::summary(&status)),
    })
}

pub async fn logs(args: LogsArgs) -> Result<ExitCode> {
    let mut client = args.cluster.connect().await?;
    let job = find(&mut client, &args.job).await?.id;
    let mut request = OutputRequest { job, follow: args.follow, ..OutputRequest::default() };
    let printed = client.call(async |connection| {
        let mut outputs = connection.jobs().read_output(request.clone()).await?.into_inner();
        while let Some(output) = outputs.message().await? {
            request.seen.insert(output.source, output.number);
            let lines = if args.json { as_json(&output) } else { output.lines };
            if !relay(&Output { lines, ..Output::default() }).await? {
                break;
            }
        }
        Ok(ExitCode::SUCCESS)
    });
    printed.await
}

fn as_json(output: &Output) -> Vec<u8> {
    let stream = if output.is_stderr { "stderr" } else { "stdout" };
    let as_line = |line| format!("{}\n", serde_json::json!({ "stream": stream, "line": line }));
    String::from_utf8_lossy(&output.lines).lines().map(as_line).collect::<String>().into()
}

/// Writes a job's output to this process's own, and says whether anybody still reads that. The
/// thread stays free to answer heartbeats while a slow reader holds the writing up.
pub async fn relay(output: &Output) -> Result<bool> {
    async fn write(mut to: impl AsyncWriteExt + Unpin, lines: &[u8]) -> std::io::Result<()> {
        to.write_all(lines).await?;
        to.flush().await
    }
    let written = match output.is_stderr {
        true => write(tokio::io::stderr(), &output.lines).await,
        false => write(tokio::io::stdout(), &output.lines).await,
    };
    match written {
        Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).or_cannot("write", "the job's output"),
    }
}
