//! The `millrace` command.

mod apply;
mod attached;
mod certificates;
mod client;
mod config;
mod help;
mod jobs;
mod local_cluster;
mod new;
mod query;
mod retry;
mod servers;
mod sql;
mod steer;
mod submit;
mod text;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use millrace_runtime::control::Outcome;
use millrace_runtime::{Error, Result};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The exit code if the same request would be refused again. It is clap's too.
const REFUSED: u8 = 2;
/// The exit code if trying again later may help.
const UNAVAILABLE: u8 = 3;
/// The exit code after Ctrl-C or a cancellation.
const INTERRUPTED: u8 = 130;

/// A distributed stream processor with exactly-once results.
#[derive(Parser)]
#[command(name = "millrace", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a SQL script, or open a SQL shell
    Sql(sql::Args),
    /// Write a crate with a job and its test
    New(new::Args),
    /// Run a compiled job on a cluster
    Submit(submit::Args),
    /// Make this version of a job the one that runs, upgrading it through a savepoint if need be
    Apply(apply::Args),
    /// List a cluster's jobs
    List(jobs::ListArgs),
    /// Show how a job is doing
    Status(jobs::JobArgs),
    /// Print what a job has written to standard output and standard error
    Logs(jobs::LogsArgs),
    /// Print what a running job's table holds for a key, as JSON
    Query(query::Args),
    /// Write a savepoint of a job that runs on, and print its path
    Savepoint(steer::SavepointArgs),
    /// End a job with a savepoint, and print its path
    Stop(steer::StopArgs),
    /// Change a job's parallelism while it runs
    Rescale(steer::RescaleArgs),
    /// End a job now, keeping its last checkpoint
    Cancel(jobs::JobArgs),
    /// Run a job manager and task managers on this machine, until Ctrl-C
    Cluster(local_cluster::Args),
    /// Run a job manager, which schedules jobs
    Jobmanager(servers::JobManagerArgs),
    /// Run a task manager, which hosts jobs' workers
    Taskmanager(servers::TaskManagerArgs),
    /// Print the cluster's token
    Token(client::PrintTokenArgs),
    /// Write a folder of certificates for --tls-dir
    Certificates(certificates::Args),
    /// Print the script with which a shell completes commands and flags
    Completions(help::CompletionArgs),
}

fn main() -> ExitCode {
    parse().and_then(run).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        match error {
            Error::Invalid(_) => REFUSED.into(),
            Error::Unavailable(_) => UNAVAILABLE.into(),
            _ => ExitCode::FAILURE,
        }
    })
}

fn definition() -> clap::Command {
    help::with_examples(config::with_variables(Cli::command()))
}

fn parse() -> Result<Cli> {
    let definition = definition();
    let words = config::complete(&definition, std::env::args_os().collect())?;
    let matches = definition.get_matches_from(words);
    Ok(Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()))
}

fn run(cli: Cli) -> Result<ExitCode> {
    if matches!(cli.command, Command::Jobmanager(_) | Command::Taskmanager(_)) {
        servers::restart_with_small_heap()?;
    }
    match cli.command {
        Command::Sql(args) => sql::run(args).map(exit_code),
        Command::Submit(args) => block_on(submit::run(args)),
        Command::Apply(args) => block_on(apply::run(args)),
        Command::List(args) => block_on(jobs::list(args)),
        Command::Status(args) => block_on(jobs::status(args)),
        Command::Logs(args) => block_on(jobs::logs(args)),
        Command::Query(args) => block_on(query::run(args)),
        Command::New(args) => new::run(&args),
        Command::Savepoint(args) => block_on(steer::savepoint(args)),
        Command::Stop(args) => block_on(steer::stop(args)),
        Command::Rescale(args) => block_on(steer::rescale(args)),
        Command::Cancel(args) => block_on(jobs::cancel(args)),
        Command::Cluster(args) => block_on(local_cluster::run(args)),
        Command::Jobmanager(args) => block_on(servers::job_manager(args)),
        Command::Taskmanager(args) => block_on(servers::task_manager(args)),
        Command::Token(args) => client::print_token(&args),
        Command::Certificates(args) => certificates::run(&args),
        Command::Completions(args) => help::completions(&args),
    }
}

fn exit_code(outcome: Outcome) -> ExitCode {
    match outcome {
        Outcome::Finished | Outcome::Stopped => ExitCode::SUCCESS,
        Outcome::Cancelled | Outcome::Suspended => INTERRUPTED.into(),
    }
}

/// These commands only pass messages, for which one thread is enough.
fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|cause| Error::Unavailable(format!("cannot start: {cause}")))?;
    let outcome = runtime.block_on(command);
    runtime.shutdown_background();
    outcome
}
