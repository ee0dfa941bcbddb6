//! `millrace apply`: brings the job of a name to a given version, from wherever it stands.

mod plan;

use std::io::Cursor;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use millrace_proto::program::Kind;
use millrace_proto::{
    JobRef, JobState, JobStatus, Nothing, Overview, RescaleRequest, StopRequest, Submission,
};
use millrace_runtime::cluster::artifacts;
use millrace_runtime::settings::parse_duration;
use millrace_runtime::{Error, IoContext, Result, launch};

use self::plan::{Revision, Step};
use crate::client::ClusterArgs;
use crate::retry::Client;
use crate::sql::JobInScript;
use crate::{submit, text};

const PAUSE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// The name under which the job runs, in all of its versions
    name: String,
    /// A compiled job, or a script with one job whose name ends in .sql
    file: PathBuf,
    /// How many slots to run on; with --max-parallelism, the least
    #[arg(short, long, value_name = "N")]
    parallelism: Option<u32>,
    /// Follow the free slots, up to this many
    #[arg(long, value_name = "N")]
    max_parallelism: Option<u32>,
    /// Start from this savepoint if no earlier version has left any state
    #[arg(short = 's', long, value_name = "PATH")]
    from_savepoint: Option<String>,
    /// Leave out this operator's state, unless the version before was told to; may be repeated
    #[arg(long, value_name = "NAME")]
    drop_state: Vec<String>,
    /// Change one of the job's settings
    #[arg(short = 'D', value_name = "NAME=VALUE")]
    settings: Vec<String>,
    /// How long to wait for the cluster, its slots and the job
    #[arg(long, value_name = "DURATION", default_value = "10min")]
    #[arg(value_parser = |text: &str| parse_duration(text).ok_or("expected a duration"))]
    timeout: Duration,
    #[command(flatten)]
    cluster: ClusterArgs,
    /// The job's own arguments
    #[arg(last = true)]
    arguments: Vec<String>,
}

/// The version that is to run.
struct Wanted<'a> {
    args: &'a Args,
    kind: Kind,
    content: Vec<u8>,
    arguments: Vec<String>,
    revision: Revision,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let wanted = Wanted::read(&args).await?;
    let applied = tokio::time::timeout(args.timeout, wanted.apply()).await.map_err(|_| {
        let (name, waited) = (&args.name, humantime::format_duration(args.timeout));
        Error::Unavailable(format!(
            "this version of `{name}` does not run after {waited}. Apply it again to go on"
        ))
    });
    text::print(applied??)
}

impl<'a> Wanted<'a> {
    /// Finds what mistakes it can before the version that runs is touched.
    async fn read(args: &'a Args) -> Result<Self> {
        let file = &args.file;
        artifacts::check_size(file.metadata().or_cannot("read", file)?.len())?;
        let content = std::fs::read(file).or_cannot("read", file)?;
        let mut settings = args.settings.clone();
        settings.push(format!("pipeline.name={}", args.name));
        let (kind, arguments) = if file.extension().is_some_and(|it| it.eq_ignore_ascii_case("sql"))
        {
            if !args.arguments.is_empty() {
                return Err(Error::Invalid("a SQL script takes no arguments after `--`".into()));
            }
            let script = std::io::read_to_string(&content[..]).or_cannot("read", file)?;
            (Kind::Sql, JobInScript::only_job(&script, settings)?.arguments())
        } else {
            launch::inspect(file)?;
            let settings = settings.iter().map(|setting| format!("-D{setting}"));
            (Kind::Executable, args.arguments.iter().cloned().chain(settings).collect())
        };
        let hash = artifacts::hash(&content[..]).await.or_cannot("read", file)?;
        let revision = Revision::new(&hash, &arguments, &args.drop_state);
        Ok(Self { args, kind, content, arguments, revision })
    }

    /// Each step starts from what the cluster says, so an interrupted run can be repeated.
    async fn apply(&self) -> Result<String> {
        let (name, mut client) = (&self.args.name, self.connect().await?);
        let (mut told_to_wait, mut needed) = (false, None);
        loop {
            let overview = overview(&mut client).await?;
            match plan::next(&overview.jobs, name, &self.revision) {
                Step::Nothing => {
                    return Ok(format!("`{name}` has finished, and does not run again."));
                }
                Step::Keep(job) => return self.rescale(&mut client, job).await,
                Step::Submit(Some(earlier)) if earlier.was_drained => {
                    return Err(Error::Invalid(format!(
                        "`{name}` was stopped with --drain, which ended it for good. Give another \
                         name to start afresh"
                    )));
                }
                _ if self.room(&overview) < needed.unwrap_or(1) => {
                    if !std::mem::replace(&mut told_to_wait, true) {
                        eprintln!("Waiting for enough free slots.");
                    }
                    tokio::time::sleep(PAUSE).await;
                }
                // This takes a task manager, so it comes once there is one.
                _ if needed.is_none() => needed = Some(self.needed_slots(&mut client).await?),
                Step::Stop(job) => stop(&mut client, job).await?,
                Step::Cancel(job) => {
                    eprintln!("Cancelling {}, which cannot take a savepoint now.", job.id);
                    let job = JobRef { job: job.id.clone() };
                    client.call(async |it| Ok(it.jobs().cancel(job.clone()).await?)).await?;
                }
                Step::Submit(earlier) => return self.submit(&mut client, earlier).await,
            }
        }
    }

    /// The cluster may be starting along with this command.
    async fn connect(&self) -> Result<Client> {
        let mut connected = self.args.cluster.connect().await;
        if let Some(error) = connected.as_ref().err().filter(|error| error.is_transient()) {
            eprintln!("{error}; waiting");
        }
        while connected.as_ref().is_err_and(Error::is_transient) {
            tokio::time::sleep(PAUSE).await;
            connected = self.args.cluster.connect().await;
        }
        connected
    }

    /// Building the job also finds mistakes in its arguments.
    async fn needed_slots(&self, client: &mut Client) -> Result<u32> {
        let open = async || Ok(Cursor::new(self.content.clone()));
        let job = submit::describe(client, self.kind, open, self.arguments.clone()).await?;
        let own = job.parallelism.filter(|_| self.args.max_parallelism.is_none());
        Ok(self.args.parallelism.or(own).unwrap_or(1))
    }

    /// The slots that the other jobs leave, once they have given up all that they can.
    fn room(&self, overview: &Overview) -> u32 {
        let hosts = overview.task_managers.iter().flat_map(|host| &host.registration);
        let slots: u32 = hosts.filter(|host| !host.is_leaving).map(|host| host.slots).sum();
        let live = overview.jobs.iter().filter(|job| !job.state().has_ended());
        let others = live.filter(|job| job.name != self.args.name);
        let taken: u32 = others.map(|job| job.min_parallelism).sum();
        slots.saturating_sub(taken)
    }

    async fn rescale(&self, client: &mut Client, job: &JobStatus) -> Result<String> {
        let Args { name, parallelism, max_parallelism, .. } = self.args;
        let least = parallelism.unwrap_or(1);
        let most = max_parallelism.or(*parallelism);
        if most.is_none_or(|most| (least, most) == (job.min_parallelism, job.max_parallelism)) {
            return Ok(format!("`{name}` is unchanged, and {}.", text::state(job)));
        }
        let request =
            RescaleRequest { job: job.id.clone(), parallelism: least, max_parallelism: most };
        let job = client.call(async |it| Ok(it.jobs().rescale(request.clone()).await?)).await?;
        Ok(format!("`{name}` runs at parallelism {}.", text::parallelism(job.get_ref())))
    }

    async fn submit(&self, client: &mut Client, earlier: Option<&JobStatus>) -> Result<String> {
        let args = self.args;
        let given = args.from_savepoint.as_deref().map(submit::absolute).transpose()?;
        let savepoint = earlier.and_then(plan::state_of).or(given);
        let is_due = |name: &&String| savepoint.is_some() && !plan::has_dropped(earlier, name);
        let submission = Submission {
            parallelism: args.parallelism,
            max_parallelism: args.max_parallelism,
            dropped_state: args.drop_state.iter().filter(is_due).cloned().collect(),
            savepoint: savepoint.clone(),
            revision: self.revision.to_string(),
            ..Submission::default()
        };
        let open = async || Ok(Cursor::new(self.content.clone()));
        let started = async {
            let job =
                submit::submit(client, self.kind, open, self.arguments.clone(), submission).await?;
            until_started(client, &job.id).await.map(|()| job.id)
        };
        let id = started.await.inspect_err(|_| {
            if let Some(savepoint) = savepoint.as_ref().filter(|_| earlier.is_some()) {
                eprintln!(
                    "The job's state is safe in {savepoint}. Apply a mended or the earlier version, \
                     or leave out an operator's state with --drop-state."
                );
            }
        })?;
        let origin = savepoint.as_deref().unwrap_or("the beginning");
        Ok(format!("`{}` has started from {origin}, as job {id}.", args.name))
    }
}

async fn overview(client: &mut Client) -> Result<Overview> {
    client.call(async |it| Ok(it.jobs().get_overview(Nothing {}).await?.into_inner())).await
}

async fn status(client: &mut Client, id: &str) -> Result<JobStatus> {
    let job = overview(client).await?.jobs.into_iter().find(|job| job.id == id);
    job.ok_or_else(|| Error::Invalid(format!("the job {id} has been forgotten")))
}

async fn stop(client: &mut Client, job: &JobStatus) -> Result<()> {
    eprintln!("Stopping {} with a savepoint.", job.id);
    let request = StopRequest { job: job.id.clone(), ..StopRequest::default() };
    match client.call(async |it| Ok(it.jobs().stop(request.clone()).await?)).await {
        Err(error) if status(client, &job.id).await?.state() == JobState::Running => Err(error),
        // If it has failed or lost its slots meanwhile, the next step is another.
        _ => Ok(()),
    }
}

async fn until_started(client: &mut Client, id: &str) -> Result<()> {
    loop {
        let job = status(client, id).await?;
        match job.state() {
            JobState::Running | JobState::Finished => return Ok(()),
            state if state.has_ended() => {
                let cause = job.failures.last().map(|failure| failure.message.clone());
                return Err(Error::Worker(cause.unwrap_or_else(|| text::summary(&job))));
            }
            _ => tokio::time::sleep(PAUSE).await,
        }
    }
}
