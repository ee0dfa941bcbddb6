//! Connections to a job manager.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use millrace_proto::Nothing;
use millrace_proto::hosting_client::HostingClient;
use millrace_proto::jobs_client::JobsClient;
use tokio::time::Instant;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint, Uri};
use tonic::{Code, Request, Status};

use super::tls::root_cause;
use super::{TOKEN_VARIABLE, Tls, Token};
use crate::{Error, Result};

/// The largest control message. A checkpoint's metadata travels in one.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;
/// Says which worker is attaching.
pub const PROCESS_HEADER: &str = "millrace-process";

/// HTTP/2's largest, so that a stream whose reader has stalled holds up no other.
pub const CONNECTION_WINDOW_BYTES: u32 = u32::MAX >> 1;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const PING_INTERVAL: Duration = Duration::from_secs(1);
const CONTROL_PING_TIMEOUT: Duration = Duration::from_secs(3);
/// A ping may queue behind megabytes.
const BULK_PING_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a member that is there may take to find a leader.
const ELECTION_PATIENCE: Duration = Duration::from_secs(4);
const ELECTION_PAUSE: Duration = Duration::from_millis(25);

/// A channel that shows the token with each call.
pub type Transport = InterceptedService<Channel, Token>;

/// Opens a channel that soon notices a silent peer.
pub async fn control_channel(url: &Uri, tls: &Tls) -> Result<Channel> {
    tls.connect(url, |endpoint| tuned(endpoint, CONTROL_PING_TIMEOUT)).await
}

/// A channel for large transfers, which connects whenever it is used and has no connection.
pub fn bulk_channel(url: &Uri, tls: &Tls) -> Result<Channel> {
    Ok(tuned(tls.endpoint(url)?, BULK_PING_TIMEOUT).connect_lazy())
}

fn tuned(endpoint: Endpoint, ping_timeout: Duration) -> Endpoint {
    endpoint
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(ping_timeout)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
}

impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let header = format!("Bearer {}", self.reveal()).parse();
        let mut header: tonic::metadata::AsciiMetadataValue =
            header.map_err(|_| Status::unauthenticated("malformed token"))?;
        header.set_sensitive(true);
        request.metadata_mut().insert("authorization", header);
        Ok(request)
    }
}

/// The addresses of a cluster's job managers, parsed from `URL[,URL]`.
#[derive(Debug, Clone)]
pub struct JobManagers(Vec<Uri>);

impl FromStr for JobManagers {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self> {
        let parse = |text: &str| {
            let scheme = if text.contains("://") { "" } else { "http://" };
            let url = format!("{scheme}{text}").parse::<Uri>().ok();
            url.filter(|url| matches!(url.scheme_str(), Some("http" | "https"))).ok_or_else(|| {
                Error::Invalid(format!("`{text}` is not of the form http://HOST:PORT"))
            })
        };
        list.split(',').map(str::trim).map(parse).collect::<Result<_>>().map(Self)
    }
}

impl fmt::Display for JobManagers {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.iter().map(Uri::to_string).collect::<Vec<_>>().join(","))
    }
}

impl JobManagers {
    /// In the order given.
    pub fn urls(&self) -> &[Uri] {
        &self.0
    }

    /// Tries all at once, and keeps the first through which the leader answers.
    pub async fn connect(&self, token: &Token, tls: &Tls) -> Result<Connection> {
        let open = |url| async move { (url, Connection::open(url, token, tls).await) };
        let mut tries: FuturesUnordered<_> = self.0.iter().map(open).collect();
        let (mut failures, mut refusal) = (Vec::new(), None);
        while let Some((url, tried)) = tries.next().await {
            match tried {
                Ok(connection) => return Ok(connection),
                Err(error) if error.is_transient() => failures.push(format!("{url} ({error})")),
                Err(error) => refusal = Some(error),
            }
        }
        Err(refusal.unwrap_or_else(|| {
            Error::Unavailable(format!(
                "cannot reach a job manager at {}. Check the address, or start one with `millrace \
                 cluster`",
                failures.join(" or ")
            ))
        }))
    }
}

/// An open connection. Clones share it.
#[derive(Clone)]
pub struct Connection {
    /// The job manager that answered.
    pub url: Uri,
    transport: Transport,
    bulk: Transport,
}

impl Connection {
    async fn open(url: &Uri, token: &Token, tls: &Tls) -> Result<Self> {
        let transport = InterceptedService::new(control_channel(url, tls).await?, token.clone());
        let bulk = InterceptedService::new(bulk_channel(url, tls)?, token.clone());
        let connection = Self { url: url.clone(), transport, bulk };
        let deadline = Instant::now() + ELECTION_PATIENCE;
        loop {
            match connection.jobs().ping(Nothing {}).await {
                Ok(_) => return Ok(connection),
                Err(status) if says_to_retry(&status) && Instant::now() < deadline => {
                    tokio::time::sleep(ELECTION_PAUSE).await;
                }
                Err(status) => return Err(status.into()),
            }
        }
    }

    /// A second connection to the same member, for artifacts.
    pub fn bulk(&self) -> Self {
        Self { transport: self.bulk.clone(), ..self.clone() }
    }

    /// The calls for people and their tools.
    pub fn jobs(&self) -> JobsClient<Transport> {
        JobsClient::new(self.transport.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// The calls for task managers and workers.
    pub fn hosting(&self) -> HostingClient<Transport> {
        HostingClient::new(self.transport.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }
}

/// Whether a job manager has itself answered so, and no connection has broken.
fn says_to_retry(status: &Status) -> bool {
    status.code() == Code::Unavailable && std::error::Error::source(status).is_none()
}

/// A job manager's refusal is final; anything else is trouble on the way there.
impl From<Status> for Error {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::Unauthenticated => Self::Invalid(format!(
                "the job manager refused the token. Set {TOKEN_VARIABLE} to what `millrace token` \
                 prints on its host"
            )),
            Code::PermissionDenied | Code::FailedPrecondition => {
                Self::Invalid(status.message().to_owned())
            }
            _ if says_to_retry(&status) => Self::Unavailable(status.message().to_owned()),
            _ => Self::Unavailable(format!(
                "lost touch with the job manager: {}",
                std::error::Error::source(&status).map_or(status.message().into(), root_cause)
            )),
        }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = if error.is_transient() { Code::Unavailable } else { Code::FailedPrecondition };
        Self::new(code, error.to_string())
    }
}
