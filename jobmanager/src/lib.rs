//! The job manager: accepts jobs, places them on task managers, and restarts them after failures.
//!
//! The job managers form a Raft `group` that replicates job records, and its leader does the work.
//! Every decision is made by the `scheduler`, a state machine without I/O. The `driver` feeds it
//! events, replicates the records that it returns, and only then acts on its commands and shows the
//! result. An `attempt` starts or adopts a `crew` of workers through `hosts`, and steers them with
//! the code that steers an embedded job. The `api` serves gRPC and REST on one port, and passes
//! calls on to the leader. The `monitor` listens in on workers, for charts and the diagnosis. No job's
//! code runs in this process.

mod api;
mod artifacts;
mod attempt;
mod cluster;
mod controls;
mod crew;
mod driver;
mod group;
mod hosts;
pub mod json;
mod leader;
mod monitor;
mod output;
mod scheduler;
#[cfg(test)]
mod simulation;
mod submission;
mod verbs;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use millrace_runtime::cluster::{CONNECTION_WINDOW_BYTES, Tls, Token, claim_data_folder};
use millrace_runtime::location::Location;
use millrace_runtime::{Error, IoContext, Result};
use tokio::net::TcpListener;
use tonic::transport::{Server, Uri};

use self::cluster::Cluster;
use self::group::{Group, Peers};
pub use self::scheduler::has_committed;

/// How to run a job manager.
pub struct Config {
    /// `HOST:PORT`.
    pub listen: String,
    /// All members of the group, this one included; none for a group of one.
    pub peers: Vec<Uri>,
    /// Which of `peers` this one is, if `listen` does not say.
    pub advertised: Option<Uri>,
    /// Holds the replicated log, artifacts and jobs' output.
    pub data_folder: PathBuf,
    /// Holds the checkpoints and savepoints of jobs that name no folder.
    pub checkpoints: Location,
    /// What callers must show.
    pub token: Token,
    /// For every connection.
    pub tls: Tls,
    /// How long a task manager or worker may leave a heartbeat unanswered.
    pub heartbeat_timeout: Duration,
}

/// Serves until it fails. Stopping it at any moment is safe: jobs run on, for the next leader.
pub async fn run(config: Config, on_ready: impl FnOnce(SocketAddr)) -> Result<()> {
    let cannot_listen = |cause| {
        Error::Invalid(format!(
            "cannot listen on {}: {cause}. Stop what uses that port, or choose another address \
             with --listen HOST:PORT",
            config.listen
        ))
    };
    let listener = TcpListener::bind(&config.listen).await.map_err(cannot_listen)?;
    let address = listener.local_addr().map_err(cannot_listen)?;
    let folder = std::path::absolute(&config.data_folder).or_cannot("find", &config.data_folder)?;
    let _claim = claim_data_folder(&folder)?;
    let own = own_url(&config, address)?;
    let peers = Peers::new(config.peers, &own, config.token.clone(), config.tls.clone())?;
    let (group, replicating) = Group::open(&folder.join("log"), peers)?;
    let cluster = Cluster::open(group, &folder, config.checkpoints.absolute()?)?;
    let _exporter = monitor::export::otlp(&cluster);
    // The heartbeats are HTTP/2's pings; a connection that misses one is closed.
    let server = Server::builder()
        .accept_http1(true)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .http2_keepalive_interval(Some(config.heartbeat_timeout / 4))
        .http2_keepalive_timeout(Some(config.heartbeat_timeout))
        .serve_with_incoming(
            api::router(cluster.clone(), config.token),
            config.tls.accept(listener)?,
        );
    on_ready(address);
    tokio::select! {
        (replicated, ()) = async { tokio::join!(replicating, cluster.play_role()) } => replicated,
        never = cluster.artifacts.keep() => match never {},
        never = cluster.outputs.sweep() => match never {},
        served = server => served.map_err(|cause| Error::Unavailable(format!("cannot serve: {cause}"))),
    }
}

fn own_url(config: &Config, address: SocketAddr) -> Result<Uri> {
    let listen = if config.peers.is_empty() { address.to_string() } else { config.listen.clone() };
    let url = || format!("{}://{listen}", config.tls.scheme()).parse().ok();
    let unclear = || Error::Invalid(format!("{listen} makes no URL. Give --advertise URL"));
    config.advertised.clone().or_else(url).ok_or_else(unclear)
}

/// Milliseconds since 1970.
fn now() -> u64 {
    millrace_runtime::time::now().unsigned_abs()
}

fn new_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// Whether `text` has the form of a job's id, and so is safe in a path.
fn is_id(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
