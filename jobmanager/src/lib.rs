//! The job manager: accepts jobs, places them on task managers, and restarts them after failures.
//!
//! Every decision is made by the `scheduler`, a state machine without I/O. The `driver` feeds it
//! events, makes the job `records` that it returns durable, and only then acts on its commands and
//! shows the result. An `attempt` starts a job's workers through `hosts` and steers them with the
//! code that steers an embedded job. The `api` serves gRPC and REST on one port. No job's code
//! runs in this process.

mod api;
mod attempt;
mod driver;
mod hosts;
pub mod json;
mod output;
mod records;
mod scheduler;
mod submission;
mod tables;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use millrace_runtime::cluster::{self, Tls, Token};
use millrace_runtime::{Error, IoContext, Result};
use tokio::net::TcpListener;
use tonic::transport::Server;

use self::driver::Driver;

/// How to run a job manager.
pub struct Config {
    /// `HOST:PORT`.
    pub listen: String,
    /// Holds job records, artifacts, jobs' output and, by default, their checkpoints.
    pub data_folder: PathBuf,
    /// What callers must show.
    pub token: Token,
    /// For every connection.
    pub tls: Tls,
    /// How long a task manager or worker may leave a heartbeat unanswered.
    pub heartbeat_timeout: Duration,
}

/// Serves until it fails. Stopping it at any moment is safe: jobs resume at the next start.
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
    let _claim = cluster::claim_data_folder(&folder)?;
    let (driver, cluster) = Driver::recover(folder).await?;
    // The heartbeats are HTTP/2's pings; a connection that misses one is closed.
    let server = Server::builder()
        .accept_http1(true)
        .http2_keepalive_interval(Some(config.heartbeat_timeout / 4))
        .http2_keepalive_timeout(Some(config.heartbeat_timeout))
        .serve_with_incoming(api::router(cluster, config.token), config.tls.accept(listener)?);
    on_ready(address);
    tokio::select! {
        driven = driver.run() => driven,
        served = server => served.map_err(|cause| Error::Unavailable(format!("cannot serve: {cause}"))),
    }
}

/// Milliseconds since 1970.
fn now() -> u64 {
    millrace_runtime::time::now().unsigned_abs()
}

fn new_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
