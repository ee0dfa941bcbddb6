//! Connections to a job manager.

use std::str::FromStr;
use std::time::Duration;

use millrace_proto::hosting_client::HostingClient;
use millrace_proto::jobs_client::JobsClient;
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

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(20);

/// A channel that shows the token with each call.
pub type Transport = InterceptedService<Channel, Token>;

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

impl JobManagers {
    /// Connects to the first that answers.
    pub async fn connect(&self, token: &Token, tls: &Tls) -> Result<Connection> {
        let mut failures = Vec::new();
        for url in &self.0 {
            let tune = |endpoint: Endpoint| {
                endpoint
                    .connect_timeout(CONNECT_TIMEOUT)
                    .http2_keep_alive_interval(PING_INTERVAL)
                    .keep_alive_timeout(PING_TIMEOUT)
            };
            match tls.connect(url, tune).await {
                Ok(channel) => {
                    let transport = InterceptedService::new(channel, token.clone());
                    return Ok(Connection { url: url.clone(), transport });
                }
                Err(error) if error.is_transient() => failures.push(format!("{url} ({error})")),
                Err(error) => return Err(error),
            }
        }
        Err(Error::Unavailable(format!(
            "cannot reach a job manager at {}. Check the address, or start one with `millrace \
             cluster`",
            failures.join(" or ")
        )))
    }
}

/// An open connection. Clones share it.
#[derive(Clone)]
pub struct Connection {
    /// The job manager that answered.
    pub url: Uri,
    transport: Transport,
}

impl Connection {
    /// The calls for people and their tools.
    pub fn jobs(&self) -> JobsClient<Transport> {
        JobsClient::new(self.transport.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// The calls for task managers and workers.
    pub fn hosting(&self) -> HostingClient<Transport> {
        HostingClient::new(self.transport.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }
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
