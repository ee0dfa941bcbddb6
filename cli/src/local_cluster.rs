//! `millrace cluster`: a job manager and task managers as child processes.

use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};

use futures::future::{join_all, try_join_all};
use millrace_runtime::{Error, IoContext, Result};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};

use crate::client::{self, AccessArgs, DEFAULT_ADDRESS};
use crate::{servers, text};

#[derive(clap::Args)]
pub struct Args {
    /// How many task managers to start
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..=64))]
    taskmanagers: u32,
    /// The slots of each
    #[arg(long, value_name = "N", default_value_t = servers::cores())]
    slots: u32,
    /// The job manager's address; port 0 takes any that is free
    #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_ADDRESS)]
    listen: String,
    /// Holds each process's data folder [default: millrace/cluster in the user's data folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    access: AccessArgs,
}

/// A server that is ready.
struct Server {
    child: Child,
    /// The server stops when this closes.
    input: Option<ChildStdin>,
    first_line: String,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let folder = servers::data_folder(args.data_dir.clone(), "cluster")?;
    let flags = ["jobmanager", "--listen", &args.listen];
    let mut job_manager = start(&flags, &folder.join("jobmanager"), &args.access).await?;
    let url = job_manager.first_line.trim_start_matches(servers::LISTENING).to_owned();
    let flags = ["taskmanager", "--jobmanager", &url, "--slots", &args.slots.to_string()];
    let folders = (1..=args.taskmanagers).map(|n| folder.join(format!("taskmanager-{n}")));
    let starts = folders.map(async |folder| start(&flags, &folder, &args.access).await);
    let mut task_managers = try_join_all(starts).await?;
    text::print(format!(
        "Cluster ready at {url} (task managers: {}, slots: {}). Ctrl-C stops it.",
        args.taskmanagers,
        args.taskmanagers * args.slots
    ))?;
    client::print_dashboard(&url, &args.access.for_client()?.0)?;

    // Jobs survive the loss of a task manager, so the cluster goes on while it has any.
    let all_lost = join_all(task_managers.iter_mut().map(|server| server.child.wait()));
    let lost = |what| Err(Error::Unavailable(format!("{what} has stopped")));
    let outcome = tokio::select! {
        stopped = servers::stop_signal() => stopped,
        _ = job_manager.child.wait() => lost("the job manager"),
        _ = all_lost => lost("every task manager"),
    };
    // The job manager goes first, so that it counts no failure against any job.
    for Server { mut child, input, .. } in [job_manager].into_iter().chain(task_managers) {
        drop(input);
        let _ = child.wait().await;
    }
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn start(flags: &[&str], folder: &Path, access: &AccessArgs) -> Result<Server> {
    let executable = servers::own_executable()?;
    let mut command = Command::new(&executable);
    command.args(flags).arg("--supervised").arg("--data-dir").arg(folder);
    // The file's sections for servers describe another cluster.
    command.args(["--config", "/dev/null"]);
    if let Some(file) = &access.token.token_file {
        command.arg("--token-file").arg(file);
    }
    if let Some(folder) = &access.tls_dir {
        command.arg("--tls-dir").arg(folder);
    }
    // In a group of its own, Ctrl-C reaches it only by way of this process.
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
    let mut child = command.spawn().or_cannot("run", &executable)?;
    let first_line = match child.stdout.take() {
        Some(output) => BufReader::new(output).lines().next_line().await.ok().flatten(),
        None => None,
    };
    let failed = || Error::Invalid(format!("`millrace {}` did not start", flags.join(" ")));
    Ok(Server { first_line: first_line.ok_or_else(failed)?, input: child.stdin.take(), child })
}
