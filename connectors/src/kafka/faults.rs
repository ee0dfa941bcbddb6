//! What librdkafka reports from its own threads, and which of its errors may pass.

use std::time::{Duration, Instant};

use millrace_runtime::{Error, Result};
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};

/// For any request that the connector waits for.
pub(super) const TIMEOUT: Duration = Duration::from_secs(15);
/// The client goes on trying by itself, and reports each attempt.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
const CREATION_TIME: Duration = Duration::from_secs(5);

/// A client's context.
pub(super) struct Faults {
    servers: String,
    /// The latest trouble with a connection, and when it was logged.
    connection: Mutex<Option<(Instant, Code, String)>>,
    /// The first record that was lost for good.
    undelivered: Mutex<Option<KafkaError>>,
}

impl Faults {
    pub fn new(servers: &str) -> Self {
        Self {
            servers: servers.into(),
            connection: Mutex::default(),
            undelivered: Mutex::default(),
        }
    }

    /// `action` completes "cannot …". A request that merely timed out is explained by what the
    /// connection went through meanwhile.
    pub fn explain(&self, action: &str, error: &KafkaError) -> Error {
        let code = error.rdkafka_error_code().unwrap_or(Code::Unknown);
        let is_recent =
            |(since, ..): &(Instant, _, _)| since.elapsed() < TIMEOUT + WARNING_INTERVAL;
        let (code, cause) = match self.connection.lock().clone().filter(is_recent) {
            Some((_, trouble, cause)) if advice(code).is_none() => (trouble, cause),
            _ if code == Code::Unknown => (code, error.to_string()),
            _ => (code, code.to_string()),
        };
        let problem = format!("cannot {action} in Kafka at {}: {cause}", self.servers);
        match advice(code) {
            Some(advice) => Error::Invalid(format!("{problem}. {advice}")),
            None => Error::Unavailable(problem),
        }
    }

    /// Fails once any record could not be written to `topic`.
    pub fn check_deliveries(&self, topic: &str) -> Result<()> {
        let undelivered = self.undelivered.lock();
        undelivered
            .iter()
            .try_for_each(|error| Err(self.explain(&format!("write to `{topic}`"), error)))
    }
}

/// Tries `look_up` for a moment, since a topic that has just been made is unknown at first.
pub(super) fn once_created<T>(mut look_up: impl FnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match look_up() {
            Err(_) if started.elapsed() < CREATION_TIME => std::thread::sleep(CREATION_TIME / 50),
            outcome => return outcome,
        }
    }
}

/// What to do about an error that will repeat.
fn advice(code: Code) -> Option<&'static str> {
    Some(match code {
        Code::Authentication | Code::SaslAuthenticationFailed | Code::UnsupportedSASLMechanism => {
            "Check the credentials, `sasl.mechanism` and `security.protocol`"
        }
        Code::TopicAuthorizationFailed
        | Code::GroupAuthorizationFailed
        | Code::ClusterAuthorizationFailed
        | Code::TransactionalIdAuthorizationFailed
        | Code::PolicyViolation => "Ask the cluster's operator for that permission",
        Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::InvalidTopic => {
            "Create the topic, or correct its name"
        }
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
            "Raise the topic's `max.message.bytes` and the property `max.request.size`"
        }
        Code::InvalidRecord | Code::InvalidTimestamp => {
            "Check what the topic demands of keys and timestamps"
        }
        Code::InvalidTransactionTimeout => {
            "Set `transaction.timeout.ms` within the brokers' `transaction.max.timeout.ms`"
        }
        Code::UnsupportedFeature | Code::UnsupportedVersion => {
            "Where brokers lack transactions, set the sink's guarantee to at-least-once"
        }
        Code::BadCompression | Code::NotImplemented => "The records' format cannot be read",
        _ => return None,
    })
}

impl ClientContext for Faults {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka, {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code().unwrap_or(Code::Unknown);
        // The others only repeat these, or concern a single partition and reach its reader.
        if !matches!(
            code,
            Code::BrokerTransportFailure | Code::Resolve | Code::SSL | Code::Authentication
        ) {
            return;
        }
        let mut connection = self.connection.lock();
        let warned = connection.as_ref().map(|(since, ..)| *since);
        let warned =
            warned.filter(|since| since.elapsed() < WARNING_INTERVAL).unwrap_or_else(|| {
                tracing::warn!("Kafka is out of reach: {reason}; trying again");
                Instant::now()
            });
        *connection = Some((warned, code, reason.into()));
    }
}

impl ConsumerContext for Faults {}

impl ProducerContext for Faults {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.undelivered.lock().get_or_insert_with(|| error.clone());
        }
    }
}
