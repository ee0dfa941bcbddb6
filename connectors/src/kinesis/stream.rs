//! How to reach a stream, and which of the SDK's errors may pass.

use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region};
use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::config::retry::RetryConfig;
use aws_sdk_kinesis::config::timeout::TimeoutConfig;
use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};
use millrace_runtime::{Error, Result};
use tokio::sync::OnceCell;

use crate::secret::Secret;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// They come with a status that otherwise means a wrong request.
const PASSING: [&str; 7] = [
    "ExpiredTokenException",
    "KMSThrottlingException",
    "LimitExceededException",
    "ProvisionedThroughputExceededException",
    "RequestTimeoutException",
    "ResourceInUseException",
    "ThrottlingException",
];

/// A stream, and the way to it. What is not given is found as by AWS's own tools.
#[derive(Debug, Clone, Default)]
pub struct Stream {
    /// Its name or ARN.
    pub id: String,
    /// An ARN has its own.
    pub region: Option<String>,
    /// The URL of a service other than AWS's.
    pub endpoint: Option<String>,
    /// Who makes the requests.
    pub credentials: Credentials,
    /// A role to assume with those credentials.
    pub role: Option<Role>,
}

/// Who makes requests to AWS.
#[derive(Debug, Clone, Default)]
pub enum Credentials {
    /// From the environment, the profile, a web identity token, the container or the instance.
    #[default]
    Automatic,
    /// From this profile.
    Profile(String),
    /// An access key's id and its secret.
    AccessKey(Secret, Secret),
}

/// An IAM role.
#[derive(Debug, Clone)]
pub struct Role {
    /// Its ARN.
    pub arn: String,
    /// The session's name in audit logs.
    pub session: Option<String>,
    /// What the role's trust policy may ask for.
    pub external_id: Option<Secret>,
}

impl Stream {
    /// The stream with this name or ARN.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), ..Self::default() }
    }

    /// The name alone, also of an ARN.
    pub fn name(&self) -> &str {
        self.id.rsplit_once(":stream/").map_or(&self.id, |(_, name)| name)
    }

    pub(super) fn arn(&self) -> Option<String> {
        self.id.starts_with("arn:").then(|| self.id.clone())
    }

    /// Requests take the name only where there is no ARN.
    pub(super) fn plain_name(&self) -> Option<String> {
        self.arn().is_none().then(|| self.id.clone())
    }

    async fn connect(&self) -> Result<Client> {
        let timeouts = TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT);
        let timeouts = timeouts.operation_attempt_timeout(REQUEST_TIMEOUT).build();
        let mut loader = aws_config::defaults(BehaviorVersion::latest()).timeout_config(timeouts);
        let of_arn = || self.arn()?.split(':').nth(3).map(String::from);
        if let Some(region) = self.region.clone().or_else(of_arn) {
            loader = loader.region(Region::new(region));
        }
        match &self.credentials {
            Credentials::Automatic => {}
            Credentials::Profile(name) => {
                let profile = aws_config::profile::ProfileFileCredentialsProvider::builder();
                loader = loader
                    .profile_name(name)
                    .credentials_provider(profile.profile_name(name).build());
            }
            Credentials::AccessKey(id, secret) => {
                let (id, secret) = (id.reveal()?, secret.reveal()?);
                let key =
                    aws_sdk_kinesis::config::Credentials::new(id, secret, None, None, "millrace");
                loader = loader.credentials_provider(key);
            }
        }
        let shared = loader.load().await;
        if shared.region().is_none() {
            return Err(Error::Invalid(format!(
                "the region of the Kinesis stream `{}` is unknown. Give its ARN or its region, or \
                 set AWS_REGION",
                self.id
            )));
        }
        // Callers retry, and know what has been accepted.
        let mut config =
            aws_sdk_kinesis::config::Builder::from(&shared).retry_config(RetryConfig::disabled());
        if let Some(endpoint) = &self.endpoint {
            config = config.endpoint_url(endpoint);
        }
        if let Some(Role { arn, session, external_id }) = &self.role {
            let role = AssumeRoleProvider::builder(arn).configure(&shared);
            let mut role = role.session_name(session.as_deref().unwrap_or("millrace"));
            if let Some(id) = external_id {
                role = role.external_id(id.reveal()?);
            }
            config = config.credentials_provider(role.build().await);
        }
        Ok(Client::from_conf(config.build()))
    }
}

/// A stream with the client that is made at its first use.
#[derive(Clone)]
pub(super) struct Connection(Arc<(Stream, OnceCell<Client>)>);

impl Connection {
    pub fn new(stream: Stream) -> Self {
        Self(Arc::new((stream, OnceCell::new())))
    }

    pub fn stream(&self) -> &Stream {
        &self.0.0
    }

    pub async fn client(&self) -> Result<&Client> {
        self.0.1.get_or_try_init(|| self.stream().connect()).await
    }

    /// `action` completes "cannot … the stream".
    pub fn explain<E>(&self, action: &str, error: &SdkError<E>) -> Error
    where
        E: ProvideErrorMetadata + StdError + 'static,
    {
        let problem = format!("cannot {action} the Kinesis stream `{}`", self.stream().name());
        let Some(code) = error.code() else {
            // Their debug forms would show whole responses.
            let causes = std::iter::successors(error.source(), |&cause| cause.source());
            let causes: Vec<_> = causes.map(ToString::to_string).collect();
            return Error::Unavailable(format!("{problem}: {error}: {}", causes.join(": ")));
        };
        let is_servers_fault = error.raw_response().is_some_and(|it| it.status().is_server_error());
        // The message of a wrong signature quotes the request's headers, session token and all.
        let message = error.message().and_then(|it| it.lines().next()).unwrap_or_default();
        let problem = format!("{problem}: {code}: {}", message.trim_end_matches('.'));
        match is_servers_fault || PASSING.contains(&code) {
            true => Error::Unavailable(problem),
            false => Error::Invalid(format!("{problem}. Check its name, region and permissions")),
        }
    }
}
