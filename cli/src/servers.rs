//! `millrace jobmanager` and `millrace taskmanager`.

use std::ops::RangeInclusive;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use millrace_runtime::cluster::{CLUSTER_VARIABLE, JobManagers};
use millrace_runtime::location::Location;
use millrace_runtime::settings::{MIN_MEMORY, parse_bytes, parse_duration};
use millrace_runtime::{Error, IoContext, Result, launch};
use millrace_taskmanager::EAGER_HEAP_VARIABLE;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::client::{AccessArgs, DEFAULT_ADDRESS, print_dashboard};
use crate::text;

/// The start of the line that a job manager prints when it is ready; its URL follows.
pub const LISTENING: &str = "Job manager listening on ";

#[derive(clap::Args)]
pub struct JobManagerArgs {
    /// The address for gRPC and REST; port 0 takes any that is free
    #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_ADDRESS)]
    listen: String,
    /// All three or five job managers of a group, this one included [default: this one alone]
    #[arg(long, value_name = "URL,URL,URL")]
    peers: Option<JobManagers>,
    /// Which of --peers this one is [default: the one that equals --listen]
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    advertise: Option<JobManagers>,
    /// Where jobs and their output are kept [default: millrace/jobmanager in the user's data folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A folder that all hosts share, or an s3:// URL, for the checkpoints and savepoints of jobs
    /// that name none [default: checkpoints in --data-dir; for a group, millrace/checkpoints in the
    /// user's data folder]
    #[arg(long, value_name = "DIR")]
    checkpoint_dir: Option<Location>,
    /// How long a task manager or worker may be silent before it counts as lost
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_timeout)]
    heartbeat_timeout: Duration,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(clap::Args)]
pub struct TaskManagerArgs {
    /// The cluster's job managers
    #[arg(long, env = CLUSTER_VARIABLE, value_name = "URL[,URL]", default_value = DEFAULT_ADDRESS)]
    jobmanager: JobManagers,
    /// How many parallel subtasks may run here, over all jobs
    #[arg(long, value_name = "N", default_value_t = cores())]
    slots: u32,
    /// The memory that the workers share by their slots, such as the container's limit [default: no
    /// limit; each job's own budget holds]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    memory: Option<u64>,
    /// Where executables and working state are kept [default: millrace/taskmanager in the user's
    /// data folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The name or address by which other hosts reach this one [default: the address that faces the
    /// job manager]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// The address on which workers listen [default: the advertised one]
    #[arg(long, value_name = "HOST")]
    bind: Option<String>,
    /// The ports on which workers listen, two for each job [default: any]
    #[arg(long, value_name = "FIRST-LAST", value_parser = parse_ports)]
    worker_ports: Option<RangeInclusive<u16>>,
    /// Serve /healthz and /readyz here, over plain HTTP
    #[arg(long, value_name = "HOST:PORT")]
    health_listen: Option<String>,
    /// After SIGTERM, how long handing its work over may take
    #[arg(long, value_name = "DURATION", default_value = "25s", value_parser = parse_timeout)]
    drain_timeout: Duration,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(clap::Args)]
struct CommonArgs {
    #[command(flatten)]
    access: AccessArgs,
    /// Stop when standard input closes, as it does when the parent process dies
    #[arg(long, hide = true)]
    supervised: bool,
}

/// Huge pages would make up most of a manager's heap, and the allocator reads its options before
/// `main`. So the process replaces itself once.
pub fn restart_with_small_heap() -> Result<()> {
    if std::env::var_os(EAGER_HEAP_VARIABLE).is_some() {
        return Ok(());
    }
    let executable = own_executable()?;
    let mut command = std::process::Command::new(&executable);
    command.args(std::env::args_os().skip(1)).env(EAGER_HEAP_VARIABLE, "0");
    Err(command.exec()).or_cannot("run", executable)
}

pub async fn job_manager(args: JobManagerArgs) -> Result<ExitCode> {
    launch::init_logging("info");
    let (token, tls) = args.common.access.for_server()?;
    let scheme = tls.scheme();
    let peers = args.peers.map(|peers| peers.urls().to_vec()).unwrap_or_default();
    let own_folder = data_folder(args.data_dir, "jobmanager")?;
    let checkpoints = match args.checkpoint_dir {
        Some(given) => given,
        // They must outlive any one member's folder.
        None if peers.len() > 1 => Location::Local(data_folder(None, "checkpoints")?),
        None => Location::Local(own_folder.join("checkpoints")),
    };
    let config = millrace_jobmanager::Config {
        peers,
        advertised: args.advertise.and_then(|own| own.urls().first().cloned()),
        checkpoints,
        listen: args.listen,
        data_folder: own_folder,
        token: token.clone(),
        tls,
        heartbeat_timeout: args.heartbeat_timeout,
    };
    let announce = |address| {
        let url = format!("{scheme}://{address}");
        let _ = text::print(format!("{LISTENING}{url}")).and(print_dashboard(&url, &token));
    };
    serve(millrace_jobmanager::run(config, announce), stop_signal(), args.common.supervised).await
}

pub async fn task_manager(args: TaskManagerArgs) -> Result<ExitCode> {
    launch::init_logging("info");
    let (token, tls) = args.common.access.for_server()?;
    let config = millrace_taskmanager::Config {
        job_managers: args.jobmanager,
        token,
        tls,
        slots: args.slots,
        memory: args.memory,
        data_folder: data_folder(args.data_dir, "taskmanager")?,
        advertised_host: args.advertise,
        bind_host: args.bind,
        worker_ports: args.worker_ports.unwrap_or(0..=0),
        sql_runner: own_executable()?,
        health_listen: args.health_listen,
        drain_timeout: args.drain_timeout,
    };
    let announce = |id: &str| _ = text::print(format!("Registered as task manager {id}"));
    // SIGTERM asks for a hand-over, and Ctrl-C does not wait for one.
    let mut terminate = signal(SignalKind::terminate()).or_cannot("listen for", "signals")?;
    let server = millrace_taskmanager::run(config, async { _ = terminate.recv().await }, announce);
    let interrupt = async { tokio::signal::ctrl_c().await.or_cannot("listen for", "signals") };
    serve(server, interrupt, args.common.supervised).await
}

async fn serve(
    server: impl Future<Output = Result<()>>,
    stop: impl Future<Output = Result<()>>,
    is_supervised: bool,
) -> Result<ExitCode> {
    allow_many_files();
    let orphaned = async { tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await };
    tokio::select! {
        served = server => served?,
        stopped = stop => stopped?,
        _ = orphaned, if is_supervised => {}
    }
    millrace_runtime::telemetry::flush();
    Ok(ExitCode::SUCCESS)
}

/// A job manager has two connections for each host, and a worker, which inherits this, two for each
/// peer. The usual soft limit of 1,024 would end that at 500.
fn allow_many_files() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

/// Waits for Ctrl-C or SIGTERM.
pub async fn stop_signal() -> Result<()> {
    let listen = |kind| signal(kind).or_cannot("listen for", "signals");
    let (mut interrupt, mut terminate) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

/// The folder that was given, or else the user's for `role`.
pub fn data_folder(given: Option<PathBuf>, role: &str) -> Result<PathBuf> {
    let missing = || Error::Invalid("the user has no home folder. Pass --data-dir DIR".into());
    given.or_else(|| Some(dirs::data_local_dir()?.join("millrace").join(role))).ok_or_else(missing)
}

pub fn own_executable() -> Result<PathBuf> {
    std::env::current_exe().or_cannot("find the executable", "millrace")
}

pub fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let sensible = Duration::from_millis(100)..=Duration::from_secs(3600);
    let timeout = parse_duration(text).filter(|timeout| sensible.contains(timeout));
    timeout.ok_or("expected a duration from 100ms to 1h")
}

fn parse_url(text: &str) -> Result<JobManagers> {
    let several = || Error::Invalid("expected one URL".into());
    Some(text.parse::<JobManagers>()?).filter(|list| list.urls().len() == 1).ok_or_else(several)
}

fn parse_memory(text: &str) -> Result<u64, &'static str> {
    let bytes = parse_bytes(text).filter(|&bytes| bytes >= 4 * MIN_MEMORY);
    bytes.map(|bytes| bytes as u64).ok_or("expected a size of at least 64 mb, such as `4 gb`")
}

fn parse_ports(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected a port, or a range such as 6121-6130"),
    }
}
