//! Sends records to a topic, and learns of any that was lost.

use std::time::Duration;

use millrace_runtime::{Error, Result};
use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};

use super::brokers::connect;
use super::faults::{Faults, TIMEOUT, once_created};
use super::{Partitioner, Target};
use crate::records::Record;

/// How often to look whether the brokers have taken what was sent.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Keys go to the partitions that Java's producer would choose.
const DEFAULTS: [(&str, &str); 4] = [
    ("delivery.report.only.error", "true"),
    ("message.max.bytes", "1048576"),
    ("partitioner", "murmur2_random"),
    ("queue.buffering.max.kbytes", "32768"),
];
const IDEMPOTENCE: &str = "enable.idempotence";
const IN_FLIGHT: &str = "max.in.flight.requests.per.connection";
/// A record that is not taken in this time fails the job, which then restarts.
const DELIVERY_TIMEOUT_MS: &str = "60000";
/// What the format adds to a single record, at most, and to each of its headers.
const RECORD_OVERHEAD: usize = 128;
const HEADER_OVERHEAD: usize = 10;

pub(super) struct Producer {
    client: BaseProducer<Faults>,
    topic: String,
    partition: Option<i32>,
}

/// Retries keep their order.
fn config(target: &Target, transactional_id: Option<&str>) -> Result<ClientConfig> {
    let mut defaults = DEFAULTS.to_vec();
    defaults.push(match transactional_id {
        Some(id) => ("transactional.id", id),
        None => ("message.timeout.ms", DELIVERY_TIMEOUT_MS),
    });
    if target.partitioner == Partitioner::Spread {
        defaults.extend([("partitioner", "random"), ("sticky.partitioning.linger.ms", "0")]);
    }
    let mut config = target.brokers.config(&defaults)?;
    if transactional_id.is_some() {
        // A record has as long as its transaction.
        config.remove("delivery.timeout.ms").remove("message.timeout.ms");
    } else if config.get(IDEMPOTENCE).is_none() {
        let is_possible = allows_idempotence(&config);
        config.set(IDEMPOTENCE, is_possible.to_string());
        if !is_possible && config.get(IN_FLIGHT).is_none() {
            config.set(IN_FLIGHT, "1");
        }
    }
    Ok(config)
}

/// Java's producer goes without it where other properties rule it out; librdkafka would refuse.
fn allows_idempotence(config: &ClientConfig) -> bool {
    let number = |name| config.get(name).and_then(|value| value.parse::<i64>().ok());
    number("acks").is_none_or(|acks| acks < 0)
        && number("retries") != Some(0)
        && number(IN_FLIGHT).is_none_or(|requests| requests <= 5)
}

impl Producer {
    pub fn new(target: &Target, subtask: usize, transactional_id: Option<&str>) -> Result<Self> {
        let client = connect(&config(target, transactional_id)?)?;
        let mut producer = Self { client, topic: target.topic.clone(), partition: None };
        if target.partitioner == Partitioner::Fixed {
            producer.partition = Some((subtask % producer.partition_count()?) as i32);
        }
        Ok(producer)
    }

    /// Fails if the topic does not exist, and the brokers do not make it.
    pub fn partition_count(&self) -> Result<usize> {
        let action = format!("look up `{}`", self.topic);
        let look_up = || {
            let metadata =
                self.call(&action, |it| it.client().fetch_metadata(Some(&self.topic), TIMEOUT))?;
            let topic = metadata.topics().first();
            let code =
                topic.and_then(|topic| topic.error()).map_or(Code::LeaderNotAvailable, Into::into);
            let count = topic.map(|topic| topic.partitions().len()).filter(|&count| count > 0);
            self.call(&action, |_| count.ok_or(KafkaError::MetadataFetch(code)))
        };
        once_created(look_up)
    }

    /// Says whether there was room for the record.
    pub fn offer(&self, record: Record<'_>) -> Result<bool> {
        self.offer_to(&self.topic, self.partition, record)
    }

    pub fn offer_to(
        &self,
        topic: &str,
        partition: Option<i32>,
        record: Record<'_>,
    ) -> Result<bool> {
        let Record { key, value: payload, timestamp, headers } = record;
        let headers = (!headers.is_empty()).then(|| {
            headers.iter().fold(OwnedHeaders::new(), |all, (key, value)| {
                all.insert(Header { key, value: value.as_deref() })
            })
        });
        let record =
            BaseRecord { topic, partition, payload, key, timestamp, headers, delivery_opaque: () };
        match self.client.send(record) {
            Ok(()) => Ok(true),
            Err((KafkaError::MessageProduction(Code::QueueFull), _)) => {
                self.is_drained().map(|_| false)
            }
            Err((error, _)) => self.call(&format!("write to `{topic}`"), |_| Err(error)),
        }
    }

    /// Whether the brokers have taken every record. Fails if any is lost.
    pub fn is_drained(&self) -> Result<bool> {
        self.client.poll(Duration::ZERO);
        // A failure counts as in flight until it has been polled.
        let is_drained = self.client.in_flight_count() == 0;
        self.client.context().check_deliveries(&self.topic).map(|()| is_drained)
    }

    /// Runs `request`, whose failure is explained by any that came before it.
    pub fn call<T>(
        &self,
        action: &str,
        request: impl FnOnce(&BaseProducer<Faults>) -> KafkaResult<T>,
    ) -> Result<T> {
        request(&self.client).or_else(|error| {
            self.client.poll(POLL_INTERVAL);
            self.client.context().check_deliveries(&self.topic)?;
            Err(self.client.context().explain(action, &error))
        })
    }
}

/// Refuses a record at once. In a completed checkpoint it would block all output behind it.
pub(super) struct Limits {
    bytes: usize,
}

impl Limits {
    pub fn of(target: &Target) -> Result<Self> {
        let bytes = config(target, None)?.get("message.max.bytes").and_then(|it| it.parse().ok());
        let refusal = || Error::Invalid("`max.request.size` must be a number of bytes".into());
        Ok(Self { bytes: bytes.ok_or_else(refusal)? })
    }

    pub fn check(&self, record: Record<'_>) -> Result<()> {
        let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let headers = record.headers.iter();
        let headers =
            headers.map(|(name, value)| HEADER_OVERHEAD + name.len() + length(value.as_deref()));
        let bytes =
            RECORD_OVERHEAD + length(record.key) + length(record.value) + headers.sum::<usize>();
        if bytes > self.bytes {
            return Err(Error::Value(format!(
                "a record takes {bytes} bytes, and the limit is {}. Raise the topic's \
                 `max.message.bytes` and the property `max.request.size`",
                self.bytes
            )));
        }
        // librdkafka takes 0 to mean now, and Kafka has no earlier times.
        match record.timestamp {
            Some(time @ ..=0) => Err(Error::Value(format!(
                "a record's timestamp is {time} ms, and Kafka takes only times after 1970 began"
            ))),
            _ => Ok(()),
        }
    }
}
