//! `millrace list`, `status`, `logs` and `cancel`.

use std::io::ErrorKind;
use std::process::ExitCode;

use millrace_jobmanager::json;
use millrace_proto::{JobRef, JobState, Nothing, Output, OutputRequest};
use millrace_runtime::{Error, IoContext, Result};
use tokio::io::AsyncWriteExt;

use crate::client::ClusterArgs;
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
    /// Print the job's status as JSON, as `GET /jobs/ID` does
    #[arg(long)]
    json: bool,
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

pub async fn list(args: ListArgs) -> Result<ExitCode> {
    let mut client = args.cluster.connect().await?.jobs();
    let overview = client.get_overview(Nothing {}).await?.into_inner();
    text::print(if args.json { json::jobs(&overview).to_string() } else { text::list(&overview) })
}

pub async fn status(args: JobArgs) -> Result<ExitCode> {
    let mut client = args.cluster.connect().await?.jobs();
    let status = client.watch(JobRef { job: args.job }).await?.into_inner().message().await?;
    let status = status.ok_or_else(|| Error::Invalid("the job has been forgotten".into()))?;
    text::print(if args.json { json::job(&status).to_string() } else { text::status(&status) })
}

pub async fn cancel(args: JobArgs) -> Result<ExitCode> {
    let mut client = args.cluster.connect().await?.jobs();
    let status = client.cancel(JobRef { job: args.job }).await?.into_inner();
    text::print(match status.state() {
        _ if args.json => json::job(&status).to_string(),
        JobState::Canceled => text::summary(&status),
        _ => format!("Too late to cancel: {}", text::summary(&status)),
    })
}

pub async fn logs(args: LogsArgs) -> Result<ExitCode> {
    let mut client = args.cluster.connect().await?.jobs();
    let request = OutputRequest { job: args.job, follow: args.follow, ..OutputRequest::default() };
    let mut records = client.read_output(request).await?.into_inner();
    while let Some(record) = records.message().await? {
        let output = record.output.unwrap_or_default();
        let lines = if args.json { as_json(&output) } else { output.lines };
        if !relay(&Output { is_stderr: false, lines }).await? {
            break;
        }
    }
    Ok(ExitCode::SUCCESS)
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
