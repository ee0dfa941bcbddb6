//! A job's program as a child process, from its download to its exit.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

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
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;

use crate::output::Forwarder;
use crate::session::Session;

const DESCRIPTION_FILE: &str = "description";

/// Runs a process until it ends, and kills it when `deadline` does or the future is dropped.
pub async fn run(
    session: Arc<Session>,
    start: StartProcess,
    deadline: impl Future<Output = ()>,
) -> ProcessExit {
    let mut exit = ProcessExit { process: start.process.clone(), ..ProcessExit::default() };
    if let Err(error) = supervise(&session, start, deadline, &mut exit).await {
        // Trouble on the way to the job manager says nothing about the job.
        exit.crash = Some(Crash { cause: error.to_string(), was_killed: error.is_transient() });
    }
    if let Some(crash) = &exit.crash {
        tracing::warn!("{}", crash.cause);
    }
    exit
}

async fn supervise(
    session: &Session,
    start: StartProcess,
    deadline: impl Future<Output = ()>,
    exit: &mut ProcessExit,
) -> Result<()> {
    let (program, mut deadline) = (start.program.clone().unwrap_or_default(), pin!(deadline));
    let artifact = tokio::select! {
        artifact = fetch(session, &program.artifact) => artifact?,
        () = &mut deadline => return Ok(()),
    };
    let scratch = &session.manager.scratch;
    let folder = std::fs::create_dir_all(scratch).and_then(|()| tempfile::tempdir_in(scratch));
    let folder = folder.or_cannot("write in", scratch)?;
    let mut child = spawn(session, &program, &artifact.path)?;
    let job = start.assignment.as_ref().map(|assignment| assignment.job.clone());
    if let Some(job) = &job {
        tracing::info!(job, pid = child.id(), "started a worker");
    }
    // Held to the end, since the process exits when this closes.
    let mut input = child.stdin.take();
    if let Some(input) = &mut input {
        // If the process has died already, its exit says why.
        let _ = input.write_all(&encode_launch(mode(session, start, folder.path()))).await;
    }

    let exited = CancellationToken::new();
    let forwarder = Forwarder { connection: &session.connection, job, exited: &exited };
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let ending = async {
        let _on_exit = exited.drop_guard_ref();
        let status = tokio::select! {
            biased;
            status = child.wait() => status.map(Some),
            () = deadline => child.kill().await.map(|()| None),
        };
        status.or_cannot("wait for", &artifact.path)
    };
    let (status, _, last_words) =
        tokio::try_join!(ending, forwarder.run(stdout, false), forwarder.run(stderr, true))?;

    exit.crash = status.and_then(|status| crash(session, status, &last_words));
    let description = std::fs::read(folder.path().join(DESCRIPTION_FILE));
    exit.described = description.ok().and_then(|bytes| Described::decode(&bytes[..]).ok());
    tokio::task::spawn_blocking(|| drop(folder));
    Ok(())
}

async fn fetch(session: &Session, hash: &str) -> Result<Arc<Artifact>> {
    let cache = &session.manager.artifacts;
    if let Some(artifact) = cache.get(hash).await {
        return Ok(artifact);
    }
    let id = ArtifactId { hash: hash.to_owned() };
    let chunks = session.connection.hosting().download_artifact(id).await?.into_inner();
    Some(cache.put(chunks).await?).filter(|artifact| artifact.hash == hash).ok_or_else(|| {
        Error::Invalid("the job manager's copy of the job is damaged. Submit it again".into())
    })
}

fn spawn(session: &Session, program: &Program, artifact: &Path) -> Result<Child> {
    let (executable, leading) = match program.kind() {
        Kind::Executable => (artifact, vec![]),
        Kind::Sql => (&*session.manager.config.sql_runner, vec!["sql".as_ref(), artifact]),
    };
    let submitters = Path::new(&program.working_folder);
    Command::new(executable)
        .args(leading)
        .args(&program.arguments)
        .current_dir(if submitters.is_dir() { submitters } else { Path::new(".") })
        .env(HOSTED_VARIABLE, "1")
        .env_remove(TOKEN_VARIABLE)
        .env_remove(CLUSTER_VARIABLE)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        // Ctrl-C in the task manager's terminal must not look like a crash of the job.
        .process_group(0)
        .kill_on_drop(true)
        .spawn()
        .or_cannot("run", executable)
}

fn mode(session: &Session, start: StartProcess, folder: &Path) -> Mode {
    if start.assignment.is_none() {
        return Mode::DescribeTo(folder.join(DESCRIPTION_FILE).display().to_string());
    }
    let config = &session.manager.config;
    Mode::Worker(WorkerLaunch {
        process: start.process,
        assignment: start.assignment,
        job_manager: session.connection.url.to_string(),
        token: config.token.reveal().to_owned(),
        tls_folder: config.tls.folder().map(|folder| folder.display().to_string()),
        folder: folder.join("state").display().to_string(),
        bind_host: config.bind_host.as_ref().unwrap_or(&session.host).clone(),
        advertised_host: session.host.clone(),
        first_port: (*config.worker_ports.start()).into(),
        last_port: (*config.worker_ports.end()).into(),
    })
}

fn crash(session: &Session, status: ExitStatus, last_words: &str) -> Option<Crash> {
    if status.success() {
        return None;
    }
    let mut cause = format!("the job's process on {} ended with {status}", session.host);
    if !last_words.is_empty() {
        cause += &format!(". It last wrote:\n{last_words}");
    }
    let from_outside = [Signal::KILL, Signal::TERM, Signal::INT, Signal::HUP];
    let was_killed = from_outside.iter().any(|signal| status.signal() == Some(signal.as_raw()));
    Some(Crash { cause, was_killed })
}
