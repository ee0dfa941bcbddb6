//! `millrace savepoint`, `stop` and `rescale`.

use std::process::ExitCode;

use millrace_jobmanager::json;
use millrace_proto::{RescaleRequest, SavepointRequest, StopRequest};
use millrace_runtime::{Error, Result};

use crate::jobs::JobArgs;
use crate::submit::absolute;
use crate::text;

#[derive(clap::Args)]
pub struct SavepointArgs {
    #[command(flatten)]
    job: JobArgs,
    /// The folder or s3:// URL under which it goes [default: the job's
    /// `execution.checkpointing.savepoint-dir`, or else `savepoints` beside its checkpoints]
    #[arg(value_name = "DIR")]
    target: Option<String>,
    /// The same as DIR
    #[arg(
        short = 'p',
        long,
        alias = "savepointPath",
        value_name = "DIR",
        conflicts_with = "target"
    )]
    savepoint_path: Option<String>,
}

#[derive(clap::Args)]
pub struct StopArgs {
    #[command(flatten)]
    savepoint: SavepointArgs,
    /// First fire all open windows, as at the end of the input
    #[arg(short, long)]
    drain: bool,
}

#[derive(clap::Args)]
pub struct RescaleArgs {
    #[command(flatten)]
    job: JobArgs,
    /// How many slots to run on; with --max-parallelism, the least [default there: 1]
    #[arg(short, long, value_name = "N", required_unless_present = "max_parallelism")]
    parallelism: Option<u32>,
    /// Follow the free slots, up to this many
    #[arg(long, value_name = "N")]
    max_parallelism: Option<u32>,
}

impl SavepointArgs {
    fn target(&self) -> Result<Option<String>> {
        self.target.as_deref().or(self.savepoint_path.as_deref()).map(absolute).transpose()
    }
}

pub async fn savepoint(args: SavepointArgs) -> Result<ExitCode> {
    let (target, (mut client, job)) = (args.target()?, args.job.find().await?);
    let request = SavepointRequest { job: job.id.clone(), target };
    let saved = client.call(async |it| Ok(it.jobs().take_savepoint(request.clone()).await?));
    let path = saved.await?.into_inner().path;
    text::print(match args.job.json {
        true => serde_json::json!({ "jid": job.id, "savepoint": path }).to_string(),
        false => path,
    })
}

pub async fn stop(StopArgs { savepoint: args, drain }: StopArgs) -> Result<ExitCode> {
    let (target, (mut client, job)) = (args.target()?, args.job.find().await?);
    let request = StopRequest { job: job.id, target, drain };
    let job =
        client.call(async |it| Ok(it.jobs().stop(request.clone()).await?)).await?.into_inner();
    let Some(path) = job.last_savepoint.as_ref().filter(|_| job.was_stopped) else {
        return Err(Error::Invalid(format!("too late to stop: {}", text::summary(&job))));
    };
    if args.job.json {
        return text::print(json::job(&job));
    }
    eprintln!("{}", text::summary(&job));
    text::print(path)
}

pub async fn rescale(args: RescaleArgs) -> Result<ExitCode> {
    let (mut client, job) = args.job.find().await?;
    let (parallelism, max_parallelism) = (args.parallelism.unwrap_or(1), args.max_parallelism);
    let request = RescaleRequest { job: job.id, parallelism, max_parallelism };
    let rescaled = client.call(async |it| Ok(it.jobs().rescale(request.clone()).await?));
    let job = rescaled.await?.into_inner();
    text::print(match args.job.json {
        true => json::job(&job).to_string(),
        false => format!("The job runs at parallelism {}.", text::parallelism(&job)),
    })
}
