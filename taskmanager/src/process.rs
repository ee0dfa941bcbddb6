//! A job's program as a child process, from its download to its exit.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use millrace_proto::launch::Mode;
use millrace_proto::program::Kind;
use millrace_proto::{
    ArtifactId, Crash, Described, ProcessExit, Program, StartProcess, WorkerLaunch,
};
use millrace_runtime::cluster::artifacts::Artifact;
use millrace_runtime::cluster::{CLUSTER_VARIABLE, TOKEN_VARIABLE};
use millrace_runtime::launch::{HOSTED_VARIABLE, encode_launch};
use millrace_runtime::{Error, IoContext, Result};
use prost::Message;
use rustix::io::Errno;
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::output::Forwarder;
use crate::{TaskManager, caches};

const DESCRIPTION_FILE: &str = "description";

/// When a process is to be killed, once it has been told to stop.
pub struct Deadline(pub watch::Receiver<Option<Instant>>);

impl Deadline {
    /// Waits for it, and asks the process to end as soon as it is set.
    async fn passes(&mut self, mut input: Option<&mut ChildStdin>) {
        loop {
            let deadline = *self.0.borrow_and_update();
            if let Some(input) = input.take_if(|_| deadline.is_some()) {
                let _ = input.write_all(&[0]).await;
            }
            let wait = deadline.map_or(Duration::MAX, |at| at - Instant::now());
            if !matches!(tokio::time::timeout(wait, self.0.changed()).await, Ok(Ok(()))) {
                return;
            }
        }
    }
}

/// Runs a process until it ends, and kills it when `deadline` passes or the future is dropped.
/// `host` is how other hosts reach this one.
pub async fn run(
    manager: Arc<TaskManager>,
    host: String,
    start: StartProcess,
    deadline: Deadline,
) -> ProcessExit {
    let mut exit = ProcessExit { process: start.process.clone(), ..ProcessExit::default() };
    if let Err(error) = supervise(&manager, &host, start, deadline, &mut exit).await {
        let is_hosts_fault = !matches!(error, Error::Invalid(_));
        let cause = format!("the task manager on {host} failed: {error}");
        exit.crash = Some(Crash { cause, was_killed: false, is_hosts_fault });
    }
    if let Some(crash) = &exit.crash {
        tracing::warn!("{}", crash.cause);
    }
    exit
}

async fn supervise(
    manager: &TaskManager,
    host: &str,
    start: StartProcess,
    mut deadline: Deadline,
    exit: &mut ProcessExit,
) -> Result<()> {
    let program = start.program.clone().unwrap_or_default();
    let artifact = tokio::select! {
        artifact = fetch(manager, &program.artifact) => artifact?,
        () = deadline.passes(None) => return Ok(()),
    };
    let scratch = &manager.scratch;
    let folder = std::fs::create_dir_all(scratch).and_then(|()| tempfile::tempdir_in(scratch));
    let folder = folder.or_cannot("write in", scratch)?;
    let job = start.assignment.as_ref().map(|assignment| assignment.job.clone());
    let cache = job.as_ref().map(|job| manager.caches.of(job, scratch)).transpose();
    let cache = cache.or_cannot("write in", scratch)?;
    let mut child = spawn(manager, &program, &artifact.path)?;
    if let Some(job) = &job {
        tracing::info!(job, pid = child.id(), "started a worker");
    }
    // Held to the end, since the process exits when this closes.
    let mut input = child.stdin.take();
    if let Some(input) = &mut input {
        let mode = mode(manager, host, start, folder.path(), cache.as_deref().map(|it| it.path()));
        // If the process has died already, its exit says why.
        let _ = input.write_all(&encode_launch(mode)).await;
    }

    let exited = CancellationToken::new();
    let forwarder = Forwarder { manager, job, exited: &exited };
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let ending = async {
        let _on_exit = exited.drop_guard_ref();
        let status = tokio::select! {
            biased;
            status = child.wait() => status.map(Some),
            () = deadline.passes(input.as_mut()) => child.kill().await.map(|()| None),
        };
        status.or_cannot("wait for", &artifact.path)
    };
    let (status, _, last_words) =
        tokio::try_join!(ending, forwarder.run(stdout, false), forwarder.run(stderr, true))?;

    exit.crash = status.and_then(|status| crash(host, status, &last_words));
    let description = std::fs::read(folder.path().join(DESCRIPTION_FILE));
    exit.described = description.ok().and_then(|bytes| Described::decode(&bytes[..]).ok());
    tokio::task::spawn_blocking(|| drop(folder));
    cache.into_iter().for_each(caches::release);
    Ok(())
}

async fn fetch(manager: &TaskManager, hash: &str) -> Result<Arc<Artifact>> {
    let cache = &manager.artifacts;
    if let Some(artifact) = cache.get(hash).await {
        return Ok(artifact);
    }
    let download = manager.call(|connection| async move {
        let id = ArtifactId { hash: hash.to_owned() };
        let chunks = connection.bulk().hosting().download_artifact(id).await?.into_inner();
        let mut is_cut_off = false;
        let stored = cache.put(chunks.inspect_err(|_| is_cut_off = true)).await;
        // Only a broken download is repeated here. If this disk is full, another host should try.
        if is_cut_off { stored.map(Ok) } else { Ok(stored) }
    });
    Some(download.await??).filter(|artifact| artifact.hash == hash).ok_or_else(|| {
        Error::Invalid("the job manager's copy of the job is damaged. Submit it again".into())
    })
}

fn spawn(manager: &TaskManager, program: &Program, artifact: &Path) -> Result<Child> {
    let (executable, leading) = match program.kind() {
        Kind::Executable => (artifact, vec![]),
        Kind::Sql => (&*manager.config.sql_runner, vec!["sql".as_ref(), artifact]),
    };
    let submitters = Path::new(&program.working_folder);
    Command::new(executable)
        .args(leading)
        .args(&program.arguments)
        .current_dir(if submitters.is_dir() { submitters } else { Path::new(".") })
        .env(HOSTED_VARIABLE, "1")
        .env_remove(TOKEN_VARIABLE)
        .env_remove(CLUSTER_VARIABLE)
        .env_remove(crate::EAGER_HEAP_VARIABLE)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        // Ctrl-C in the task manager's terminal must not look like a crash of the job.
        .process_group(0)
        .kill_on_drop(true)
        .spawn()
        .map_err(|cause| {
            let message = format!("cannot run {}: {cause}", executable.display());
            // These say that the file is no program for this host, and not that the host is busy.
            match Errno::from_io_error(&cause) {
                Some(Errno::NOEXEC | Errno::NOENT | Errno::ACCESS) => Error::Invalid(message),
                _ => Error::Unavailable(message),
            }
        })
}

/// Only a worker has a `cache`.
fn mode(
    manager: &TaskManager,
    host: &str,
    start: StartProcess,
    folder: &Path,
    cache: Option<&Path>,
) -> Mode {
    let Some(cache) = cache else {
        return Mode::DescribeTo(folder.join(DESCRIPTION_FILE).display().to_string());
    };
    let config = &manager.config;
    Mode::Worker(WorkerLaunch {
        memory_budget: start.assignment.as_ref().and_then(|it| config.memory_budget(it.slots)),
        process: start.process,
        assignment: start.assignment,
        job_managers: config.job_managers.to_string(),
        token: config.token.reveal().to_owned(),
        tls_folder: config.tls.folder().map(|folder| folder.display().to_string()),
        folder: folder.join("state").display().to_string(),
        cache_folder: cache.display().to_string(),
        bind_host: config.bind_host.as_deref().unwrap_or(host).to_owned(),
        advertised_host: host.to_owned(),
        first_port: (*config.worker_ports.start()).into(),
        last_port: (*config.worker_ports.end()).into(),
    })
}

fn crash(host: &str, status: ExitStatus, last_words: &str) -> Option<Crash> {
    if status.success() {
        return None;
    }
    let mut cause = format!("the job's process on {host} ended with {status}");
    if !last_words.is_empty() {
        cause += &format!(". It last wrote:\n{last_words}");
    }
    let from_outside = [Signal::KILL, Signal::TERM, Signal::INT, Signal::HUP];
    let was_killed = from_outside.iter().any(|signal| status.signal() == Some(signal.as_raw()));
    Some(Crash { cause, was_killed, is_hosts_fault: false })
}
