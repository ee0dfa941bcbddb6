//! How every connection in a cluster is made and accepted, with TLS or without.

mod files;

use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::{Stream, StreamExt};
use rustls::CertificateError;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tonic::Status;
use tonic::codegen::http::uri::Scheme;
use tonic::codegen::http::{Response, StatusCode};
use tonic::transport::server::{Connected, TcpIncoming};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint, Server, Uri};

use crate::{Error, IoContext, Result};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The first byte that a TLS client sends.
const HANDSHAKE_RECORD: u8 = 22;
/// Accepting fails while file handles are used up, and would otherwise spin.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(50);
const NEEDS_TLS: &str = "this cluster needs TLS. Use https://, and give `millrace` the folder \
                         that holds the cluster's ca.crt with --tls-dir DIR";

/// A cluster's TLS setting, which by default is off.
///
/// The files are read anew for each connection, so renewed certificates need no restart.
#[derive(Debug, Clone, Default)]
pub struct Tls {
    folder: Option<PathBuf>,
}

/// An accepted connection.
pub trait Accepted: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Accepted for T {}

impl Connected for Box<dyn Accepted> {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl Tls {
    /// The name that is verified, whatever the address: workers and pods have no lasting one.
    pub const SERVER_NAME: &str = "millrace.internal";
    /// The authorities that are trusted. A client needs no other file.
    pub const CA_FILE: &str = "ca.crt";
    /// The servers' certificate, followed by any intermediate ones.
    pub const CERTIFICATE_FILE: &str = "tls.crt";
    /// The servers' private key.
    pub const KEY_FILE: &str = "tls.key";

    /// TLS with the files in `folder`, or none without a folder.
    pub fn new(folder: Option<&Path>) -> Result<Self> {
        let Some(folder) = folder else { return Ok(Self::default()) };
        // Workers run in other folders.
        let folder = std::path::absolute(folder).or_cannot("find", folder)?;
        files::authorities(&folder)?;
        Ok(Self { folder: Some(folder) })
    }

    /// Where the files are, if TLS is on.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// `https` or `http`.
    pub fn scheme(&self) -> &'static str {
        if self.folder.is_some() { "https" } else { "http" }
    }

    /// Fails unless the files are fit for a server.
    pub fn check_for_serving(&self) -> Result<()> {
        self.folder().map_or(Ok(()), |folder| files::acceptor(folder).map(drop))
    }

    /// Opens a channel. Only the errors that a retry may mend are transient.
    pub async fn connect(
        &self,
        url: &Uri,
        tune: impl FnOnce(Endpoint) -> Endpoint,
    ) -> Result<Channel> {
        let endpoint = tune(self.endpoint(url)?);
        endpoint.connect().await.map_err(|failure| explain(url, &failure))
    }

    /// The endpoint behind [`Tls::connect`]. With TLS on, it encrypts even if `url` says `http`.
    pub fn endpoint(&self, url: &Uri) -> Result<Endpoint> {
        let Some(folder) = self.folder() else {
            if url.scheme() == Some(&Scheme::HTTPS) {
                return Err(Error::Invalid(format!("cannot connect to {url}: {NEEDS_TLS}")));
            }
            return Ok(Endpoint::from(url.clone()));
        };
        let invalid = |cause: &(dyn std::error::Error + 'static)| {
            Error::Invalid(format!("cannot connect to {url} with TLS: {}", root_cause(cause)))
        };
        let mut parts = url.clone().into_parts();
        parts.scheme = Some(Scheme::HTTPS);
        let secure = Uri::from_parts(parts).map_err(|cause| invalid(&cause))?;
        let config = ClientTlsConfig::new()
            .domain_name(Self::SERVER_NAME)
            .trust_anchors(files::authorities(folder)?.roots)
            .timeout(HANDSHAKE_TIMEOUT);
        Endpoint::from(secure).tls_config(config).map_err(|cause| invalid(&cause))
    }

    /// The connections to `listener`, for tonic's `serve_with_incoming`. Handshakes run side by
    /// side, so one that stalls holds up no other.
    pub fn accept(
        &self,
        listener: TcpListener,
    ) -> Result<impl Stream<Item = io::Result<Box<dyn Accepted>>> + Send + use<>> {
        let sockets = TcpIncoming::from(listener).with_nodelay(Some(true)).filter_map(usable);
        let Some(folder) = self.folder.clone() else {
            return Ok(sockets.map(|socket| Ok(Box::new(socket) as Box<dyn Accepted>)).boxed());
        };
        let mut acceptor = files::acceptor(&folder)?;
        let handshakes = sockets.map(move |socket| {
            match files::acceptor(&folder) {
                Ok(current) => acceptor = current,
                Err(error) => tracing::warn!("keeping the earlier certificate: {error}"),
            }
            tokio::time::timeout(HANDSHAKE_TIMEOUT, shake_hands(socket, acceptor.clone()))
        });
        let finished = handshakes.buffer_unordered(usize::MAX);
        Ok(finished.filter_map(|done| std::future::ready(done.ok().flatten().map(Ok))).boxed())
    }
}

async fn usable(accepted: io::Result<TcpStream>) -> Option<TcpStream> {
    if let Err(cause) = &accepted {
        tracing::warn!("cannot accept a connection: {cause}");
        tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
    }
    accepted.ok()
}

async fn shake_hands(socket: TcpStream, acceptor: TlsAcceptor) -> Option<Box<dyn Accepted>> {
    let mut first = [0];
    socket.peek(&mut first).await.ok().filter(|&length| length > 0)?;
    if first != [HANDSHAKE_RECORD] {
        refuse_plain(socket).await;
        return None;
    }
    let peer = socket.peer_addr().ok()?;
    let accepted = acceptor.accept(socket).await;
    let logged = accepted.inspect_err(|cause| tracing::debug!(%peer, "no TLS handshake: {cause}"));
    Some(Box::new(logged.ok()?))
}

/// Tells a caller without TLS what to do, in one answer that both gRPC and HTTP clients show.
async fn refuse_plain(socket: TcpStream) {
    let refusal = tower::service_fn(|_| async {
        let mut response = Response::new(format!("{NEEDS_TLS}\n"));
        *response.status_mut() = StatusCode::BAD_REQUEST;
        let _ = Status::failed_precondition(NEEDS_TLS).add_header(response.headers_mut());
        Ok::<_, Infallible>(response)
    });
    // This returns at once, and leaves the connection to a task of its own.
    let _ = Server::builder()
        .accept_http1(true)
        .max_connection_age(HANDSHAKE_TIMEOUT)
        .max_connection_age_grace(Duration::ZERO)
        .serve_with_incoming(refusal, futures::stream::iter([Ok::<_, Infallible>(socket)]))
        .await;
}

fn explain(url: &Uri, failure: &(dyn std::error::Error + 'static)) -> Error {
    let mut causes = std::iter::successors(Some(failure), |cause| cause.source());
    let refusal =
        causes.find_map(|cause| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref());
    match refusal {
        Some(rustls::Error::InvalidMessage(_)) => Error::Invalid(format!(
            "{url} does not speak TLS. Start it with --tls-dir too, or connect without that setting"
        )),
        Some(rustls::Error::InvalidCertificate(fault)) => {
            Error::Invalid(format!("the certificate of {url} {}", describe(fault)))
        }
        _ => Error::Unavailable(root_cause(failure)),
    }
}

/// Completes "the certificate …".
fn describe(fault: &CertificateError) -> String {
    match fault {
        // A signature is bad if another authority has the same name.
        CertificateError::UnknownIssuer | CertificateError::BadSignature => format!(
            "is not signed by an authority in {}. Use the same file throughout the cluster",
            Tls::CA_FILE
        ),
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            format!("lacks the DNS name {}. Have it issued with that name", Tls::SERVER_NAME)
        }
        other => format!("is not valid: {other}. Renew it, and check this host's clock"),
    }
}

pub(super) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
