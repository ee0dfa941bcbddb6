//! Requests to a service that speaks JSON over HTTP.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use millrace_runtime::{Error, IoContext, Result};
use reqwest::{Certificate, Method, RequestBuilder, StatusCode, Url};
use serde::de::DeserializeOwned;

use super::{with_causes, without_credentials};
use crate::secret::Secret;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How much of a refusal is quoted.
const QUOTED_CHARACTERS: usize = 600;

/// Where a service is, and how to be let in.
#[derive(Debug, Clone)]
pub struct Endpoint {
    /// One or more URLs, separated by `;` or `,`. They may hold references, as a [`Secret`] does.
    pub urls: String,
    /// A user and a password for basic authentication, or `USER:PASSWORD` alone.
    pub user: Option<(Secret, Option<Secret>)>,
    /// The scheme and the credential of any other `Authorization` header.
    pub authorization: Option<(&'static str, Secret)>,
    /// A PEM file of authorities to trust in place of the system's.
    pub authorities: Option<PathBuf>,
    /// The longest that one request may take.
    pub timeout: Duration,
}

impl Endpoint {
    /// Without authentication.
    pub fn new(urls: impl Into<String>) -> Self {
        let (urls, timeout) = (urls.into(), Duration::from_secs(60));
        Self { urls, user: None, authorization: None, authorities: None, timeout }
    }

    /// The URLs as messages may show them.
    pub fn shown(&self) -> String {
        let urls = self.urls.split([';', ',']).map(|url| without_credentials(url.trim()));
        urls.collect::<Vec<_>>().join(";")
    }

    /// Checks the URLs, unless they are known only where the job runs.
    pub fn check(&self) -> Result<()> {
        if self.urls.contains("${") { Ok(()) } else { self.parse(&self.urls).map(drop) }
    }

    fn parse(&self, urls: &str) -> Result<Vec<Url>> {
        let parse = |url: &str| {
            Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
        };
        // In what is no URL a password cannot be told from the rest, so nothing is quoted.
        urls.split([';', ',']).map(parse).collect::<Option<_>>().ok_or_else(|| {
            Error::Invalid(
                "write each URL as http://HOST:PORT or https://HOST:PORT, and percent-encode a \
                 password in it"
                    .into(),
            )
        })
    }

    /// `service` is its name in messages.
    pub(crate) fn client(&self, service: &str) -> Result<Client> {
        let name = format!("{service} at {}", self.shown());
        let unfit = |cause: reqwest::Error| {
            Error::Invalid(format!("cannot set up TLS for {name}: {}", with_causes(&cause)))
        };
        let urls = self.parse(&Secret::from(&*self.urls).reveal()?)?;
        let mut http = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(self.timeout);
        if let Some(path) = &self.authorities {
            let pem = std::fs::read(path).or_cannot("read the certificates in", path)?;
            http = http.tls_certs_only(Certificate::from_pem_bundle(&pem).map_err(unfit)?);
        } else if urls.iter().all(|url| url.scheme() == "http") {
            // A host without any certificates can still speak plain HTTP.
            http = http.tls_certs_only([]);
        }
        let http = http.build().map_err(unfit)?;
        Ok(Client { http, urls, turn: AtomicUsize::new(0), endpoint: self.clone(), name })
    }
}

/// Sends each request to the next of an endpoint's URLs.
pub(crate) struct Client {
    http: reqwest::Client,
    urls: Vec<Url>,
    turn: AtomicUsize,
    endpoint: Endpoint,
    pub name: String,
}

impl Client {
    /// Each part of `path` stays one segment, whatever it holds.
    pub fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder> {
        if let Some(part) = path.iter().find(|part| matches!(**part, "" | "." | "..")) {
            return Err(Error::Invalid(format!("`{part}` is no name for {}", self.name)));
        }
        let mut url = self.urls[self.turn.fetch_add(1, Relaxed) % self.urls.len()].clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let mut request = self.http.request(method, url);
        if let Some((user, password)) = &self.endpoint.user {
            let (user, password) = (user.reveal()?, password.as_ref().map(Secret::reveal));
            request = match (password.transpose()?, user.split_once(':')) {
                (None, Some((user, password))) => request.basic_auth(user, Some(password)),
                (password, _) => request.basic_auth(&user, password),
            };
        }
        if let Some((scheme, credential)) = &self.endpoint.authorization {
            request = request.header("authorization", format!("{scheme} {}", credential.reveal()?));
        }
        Ok(request)
    }

    /// The body of a successful answer. `action` completes "cannot …".
    pub async fn send(&self, action: &str, request: RequestBuilder) -> Result<Bytes> {
        let (status, body) = self.exchange(action, request).await?;
        if status.is_success() { Ok(body) } else { Err(self.refusal(action, status, &body)) }
    }

    /// The answer, whatever its status.
    pub async fn exchange(
        &self,
        action: &str,
        request: RequestBuilder,
    ) -> Result<(StatusCode, Bytes)> {
        let failed = |cause: reqwest::Error| {
            let is_malformed = cause.is_builder();
            let cause = with_causes(&cause.without_url());
            let message = format!("cannot {action}: no answer from {}: {cause}", self.name);
            match is_malformed || cause.contains("certificate") {
                true => Error::Invalid(message),
                false => Error::Unavailable(message),
            }
        };
        let answer = request.send().await.map_err(failed)?;
        Ok((answer.status(), answer.bytes().await.map_err(failed)?))
    }

    pub fn refusal(&self, action: &str, status: StatusCode, body: &[u8]) -> Error {
        let body: String = String::from_utf8_lossy(body).chars().take(QUOTED_CHARACTERS).collect();
        let message = format!("cannot {action}: {} answered {status}", self.name);
        match status.as_u16() {
            // The body of this answer may repeat what was sent.
            401 => Error::Invalid(format!("{message}. Check the credentials")),
            status if may_pass(status) => Error::Unavailable(format!("{message}: {body}")),
            _ => Error::Invalid(format!("{message}: {body}")),
        }
    }

    pub fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T> {
        serde_json::from_slice(body).map_err(|cause| {
            Error::Invalid(format!(
                "cannot read the answer of {}: {cause}. Check the URL",
                self.name
            ))
        })
    }
}

/// Whether a request that got this status is worth repeating.
pub(crate) fn may_pass(status: u16) -> bool {
    matches!(status, 408 | 429 | 500 | 502..=504)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_that_breaks_its_url_is_not_quoted() {
        for url in ["http://me:hunter,2@host", "http://me:hunter?2@host"] {
            let message = Endpoint::new(url).check().unwrap_err().to_string();
            assert!(!message.contains("hunter"), "{message}");
        }
    }
}
