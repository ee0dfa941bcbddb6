//! A job's executable as the child of a task manager.

use std::io::{Read, Write};
use std::net::Ipv6Addr;
use std::path::Path;
use std::sync::Arc;

use futures::StreamExt;
use millrace_proto::launch::Mode;
use millrace_proto::{Described, Description, Launch, PROTOCOL_VERSION, WorkerLaunch, described};
use prost::Message;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;

use crate::cluster::attachment::Attachment;
use crate::cluster::{Tls, Token};
use crate::exchange::Network;
use crate::graph::Graph;
use crate::location::Location;
use crate::worker::{Worker, failure_event};
use crate::{Error, IoContext, Result};

/// Set for a process that is to read a [`Launch`] from its standard input.
pub const HOSTED_VARIABLE: &str = "MILLRACE_HOSTED";

/// Whether a task manager started this process.
pub fn is_hosted() -> bool {
    std::env::var_os(HOSTED_VARIABLE).is_some()
}

/// What to write to a hosted process's standard input.
pub fn encode_launch(mode: Mode) -> Vec<u8> {
    let message = Launch { mode: Some(mode) }.encode_to_vec();
    [&(message.len() as u32).to_be_bytes()[..], &message].concat()
}

fn read_launch() -> Option<Mode> {
    let (mut input, mut length, mut message) = (std::io::stdin(), [0; 4], Vec::new());
    input.read_exact(&mut length).ok()?;
    input.take(u32::from_be_bytes(length).into()).read_to_end(&mut message).ok()?;
    Launch::decode(&message[..]).ok()?.mode
}

pub(super) fn run(graph: Result<Graph>) -> Result<()> {
    let mode = read_launch().ok_or_else(|| {
        Error::Invalid(format!(
            "{HOSTED_VARIABLE} is set, but no task manager's message is on standard input. Unset \
             it, and do not read standard input in a job that runs on a cluster"
        ))
    })?;
    let asked_to_end = CancellationToken::new();
    let end = asked_to_end.clone();
    std::thread::spawn(move || obey_task_manager(&end));
    let graph = graph.and_then(|graph| graph.validate().map(|()| graph));
    match mode {
        Mode::DescribeTo(path) => {
            let kind = match graph.and_then(|graph| describe(&graph)) {
                Ok(description) => described::Kind::Description(description),
                Err(error) => described::Kind::Error(error.to_string()),
            };
            std::fs::write(&path, Described { kind: Some(kind) }.encode_to_vec())
                .or_cannot("write", &path)
        }
        Mode::Worker(launch) => {
            let runtime = super::background_runtime()?;
            let served = runtime.block_on(serve(graph, launch, asked_to_end));
            runtime.shutdown_background();
            let _ = std::io::stdout().flush();
            served
        }
    }
}

/// The task manager holds the other end of standard input, however it ends. A byte asks to end.
fn obey_task_manager(end: &CancellationToken) {
    let _ = std::io::stdin().read_exact(&mut [0]);
    end.cancel();
    let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
    // `exit` would run RocksDB's static destructors under the slots' feet.
    let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
}

fn describe(graph: &Graph) -> Result<Description> {
    let settings = &graph.settings;
    let absolute = |location: &Option<Location>| {
        location.as_ref().map(|it| it.absolute().map(|it| it.to_string())).transpose()
    };
    Ok(Description {
        protocol_version: PROTOCOL_VERSION,
        name: graph.name().to_owned(),
        parallelism: settings.parallelism.map(|parallelism| parallelism as u32),
        fingerprint: graph.fingerprint(),
        checkpoint_interval_ms: settings.checkpoint_interval.as_millis().max(1) as u64,
        checkpoint_dir: absolute(&settings.checkpoint_dir)?,
        checkpoint_timeout_ms: settings.checkpoint_timeout.as_millis().max(1) as u64,
        savepoint_dir: absolute(&settings.savepoint_dir)?,
        savepoint: absolute(&settings.savepoint)?,
        retained_checkpoints: settings.retained_checkpoints as u32,
    })
}

async fn serve(graph: Result<Graph>, launch: WorkerLaunch, end: CancellationToken) -> Result<()> {
    let tls = Tls::new(launch.tls_folder.as_deref().map(Path::new))?;
    let ((events, said), (told, commands)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let attachment = Attachment {
        job_managers: launch.job_managers.parse()?,
        token: Token::new(&launch.token)?,
        tls: tls.clone(),
        process: launch.process.clone(),
        commands: told,
        events: said,
    };
    let attached = tokio::spawn(attachment.run());
    let commands = UnboundedReceiverStream::new(commands);
    let mut commands = commands.take_until(end.cancelled_owned()).boxed();
    match async { Ok((graph?, prepare(&launch, tls).await?)) }.await {
        Ok((mut graph, network)) => {
            let given = launch.memory_budget.map(|bytes| bytes as usize);
            graph.settings.memory_budget =
                graph.settings.memory_budget.into_iter().chain(given).min();
            let (graph, folder) = (Arc::new(graph), launch.folder.into());
            let cache = Some(launch.cache_folder.into());
            Worker { graph, folder, cache, network, commands, events }.run().await;
        }
        Err(error) => {
            while commands.next().await.is_some() {
                let _ = events.send(failure_event(&error));
            }
        }
    }
    attached.abort();
    attached.await.map_or(Ok(()), |refused| refused.map(drop))
}

async fn prepare(launch: &WorkerLaunch, tls: Tls) -> Result<Option<Network>> {
    let assignment = launch.assignment.clone().unwrap_or_default();
    // The job manager has made the folder. State that went anywhere else could not be restored.
    if let Some(folder) = assignment.checkpoint_folder.parse::<Location>()?.as_path()
        && !folder.try_exists().or_cannot("find", folder)?
    {
        return Err(Error::Checkpoint(format!(
            "the task manager on {} cannot see the checkpoint folder {}. Set \
             `execution.checkpointing.dir`, or the job managers' --checkpoint-dir, to a folder \
             that all hosts share or to an s3:// URL",
            launch.advertised_host, assignment.checkpoint_folder
        )));
    }
    if !assignment.has_peers {
        return Ok(None);
    }
    let (listener, port) = listen(launch).await.map_err(|cause| {
        Error::Invalid(format!(
            "a worker cannot listen on {}, ports {} to {}: {cause}. Check the task manager's \
             --bind, --advertise and --worker-ports",
            launch.bind_host, launch.first_port, launch.last_port
        ))
    })?;
    let url = match launch.advertised_host.parse::<Ipv6Addr>() {
        Ok(address) => format!("http://[{address}]:{port}"),
        Err(_) => format!("http://{}:{port}", launch.advertised_host),
    };
    Ok(Some(Network { listener, url, token: launch.token.clone(), tls }))
}

async fn listen(launch: &WorkerLaunch) -> std::io::Result<(TcpListener, u16)> {
    let mut port = launch.first_port;
    loop {
        match TcpListener::bind((launch.bind_host.as_str(), port as u16)).await {
            Ok(listener) => return listener.local_addr().map(|address| (listener, address.port())),
            Err(_) if port < launch.last_port => port += 1,
            Err(cause) => return Err(cause),
        }
    }
}
