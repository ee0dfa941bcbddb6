//! How to reach a cluster. Properties take librdkafka's names, or those of Kafka's Java client.

use std::collections::BTreeMap;

use millrace_runtime::{Error, Result, did_you_mean};
use rdkafka::ClientConfig;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;

use super::faults::Faults;
use crate::secret::Secret;

const JAAS: &str = "sasl.jaas.config";

/// Java's names, with librdkafka's.
const RENAMED: [(&str, &str); 8] = [
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("max.request.size", "message.max.bytes"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
    ("ssl.truststore.location", "ssl.ca.location"),
];

/// They tune only the Java client, a group's members, or what the engine does itself.
const WITHOUT_EFFECT: [&str; 20] = [
    "auto.commit.interval.ms",
    "buffer.memory",
    "default.api.timeout.ms",
    "enable.auto.commit",
    "heartbeat.interval.ms",
    "key.deserializer",
    "key.serializer",
    "max.block.ms",
    "max.poll.interval.ms",
    "max.poll.records",
    "partition.assignment.strategy",
    "register.consumer.metrics",
    "register.producer.metrics",
    "session.timeout.ms",
    "ssl.enabled.protocols",
    "ssl.keystore.type",
    "ssl.protocol",
    "ssl.truststore.type",
    "value.deserializer",
    "value.serializer",
];

const SET_BY_THE_CONNECTOR: &str = "the connector sets it itself";
const REFUSED: [(&str, &str); 10] = [
    ("auto.offset.reset", "it is part of where the source starts"),
    ("commit.offsets.on.checkpoint", "offsets are committed if the source has a group"),
    ("delivery.report.only.error", SET_BY_THE_CONNECTOR),
    ("enable.partition.eof", SET_BY_THE_CONNECTOR),
    ("group.id", "give the source its group"),
    ("partition.discovery.interval.ms", "give the source its interval of discovery"),
    ("sasl.client.callback.handler.class", "Java's classes cannot be loaded"),
    ("sasl.login.callback.handler.class", "Java's classes cannot be loaded"),
    ("ssl.truststore.password", "give the trusted certificates as a PEM file"),
    ("transactional.id", "give the sink a prefix for its transactional ids"),
];

/// What a misspelt name is compared with, besides the names above.
const COMMON: [&str; 20] = [
    "acks",
    "batch.size",
    "bootstrap.servers",
    "client.id",
    "compression.type",
    "fetch.max.bytes",
    "fetch.min.bytes",
    "group.id",
    "isolation.level",
    "linger.ms",
    "max.partition.fetch.bytes",
    "request.timeout.ms",
    JAAS,
    "sasl.mechanism",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "ssl.ca.location",
    "ssl.key.password",
    "transaction.timeout.ms",
];

/// A cluster's address, and the properties of its clients.
#[derive(Debug, Clone)]
pub struct Brokers {
    servers: String,
    properties: BTreeMap<String, Secret>,
}

/// What became of a property.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// The clients get it.
    Applied,
    /// It only tunes the Java client.
    None,
}

impl Brokers {
    /// `servers` is `HOST:PORT`, or several with commas or semicolons between them.
    pub fn new(servers: &str) -> Self {
        Self { servers: servers.replace(';', ","), properties: BTreeMap::new() }
    }

    /// Checks the property's name. Its value is looked at only when a client connects.
    pub fn set(&mut self, name: &str, value: Secret) -> Result<Effect> {
        if WITHOUT_EFFECT.contains(&name) {
            return Ok(Effect::None);
        }
        if let Some((_, why)) = REFUSED.iter().find(|(refused, _)| *refused == name) {
            return Err(Error::Invalid(format!(
                "the Kafka property `{name}` cannot be set: {why}"
            )));
        }
        let name = RENAMED.iter().find(|(java, _)| *java == name).map_or(name, |(_, own)| own);
        let probe = ClientConfig::new().set(name, "").create_native_config();
        let is_unknown = matches!(
            probe,
            Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..))
        );
        if is_unknown && name != JAAS {
            let nearest =
                did_you_mean(name, COMMON.into_iter().chain(RENAMED.map(|(java, _)| java)));
            return Err(Error::Invalid(format!("unknown Kafka property `{name}`{nearest}")));
        }
        self.properties.insert(name.to_owned(), value);
        Ok(Effect::Applied)
    }

    /// The user's properties over `defaults`, with all credentials revealed.
    pub(super) fn config(&self, defaults: &[(&str, &str)]) -> Result<ClientConfig> {
        if self.servers.trim().is_empty() {
            return Err(Error::Invalid(
                "Kafka's bootstrap servers are empty. Give HOST:PORT".into(),
            ));
        }
        let mut config = ClientConfig::new();
        config.set_log_level(RDKafkaLogLevel::Error);
        config.set("bootstrap.servers", &self.servers).set("client.id", "millrace");
        config.set("reconnect.backoff.max.ms", "2000").set("socket.keepalive.enable", "true");
        config.extend(defaults.iter().map(|&(name, value)| (name.into(), value.into())));
        for (name, value) in &self.properties {
            match (name.as_str(), value.reveal()?) {
                (JAAS, line) => config
                    .set("sasl.username", jaas_field(&line, "username")?)
                    .set("sasl.password", jaas_field(&line, "password")?),
                ("ssl.endpoint.identification.algorithm", value) if value.is_empty() => {
                    config.set(name, "none")
                }
                ("socket.receive.buffer.bytes" | "socket.send.buffer.bytes", value)
                    if value == "-1" =>
                {
                    config.set(name, "0")
                }
                ("ssl.ca.location" | "ssl.keystore.location", path) if path.ends_with(".jks") => {
                    return Err(Error::Invalid(format!(
                        "{path} is a Java key store, which cannot be read. Export the trusted \
                         certificates as PEM, and a client's key as PKCS #12"
                    )));
                }
                (_, value) => config.set(name, value),
            };
        }
        Ok(config)
    }
}

/// Makes a client. librdkafka's own words about a wrong value would quote it.
pub(super) fn connect<C: FromClientConfigAndContext<Faults>>(config: &ClientConfig) -> Result<C> {
    // Started so, OpenSSL frees nothing at exit, when a client's threads may still be using it.
    openssl_sys::init();
    let servers = config.get("bootstrap.servers").unwrap_or_default();
    config.create_with_context(Faults::new(servers)).map_err(|error| {
        Error::Invalid(match error {
            KafkaError::ClientConfig(_, _, name, _) => format!(
                "the Kafka property `{name}` has a value that is not supported. librdkafka's \
                 CONFIGURATION.md lists those that are"
            ),
            KafkaError::ClientCreation(cause) => {
                format!("cannot make a Kafka client: {cause}. Check its properties")
            }
            other => format!("cannot make a Kafka client: {other}"),
        })
    })
}

/// The value of `name` in a line such as `Module required username="a" password="b";`.
fn jaas_field(line: &str, name: &str) -> Result<String> {
    let mut rest = line;
    while let Some((before, after)) = rest.split_once('=') {
        let (value, tail) = jaas_value(after.trim_start());
        if before.split_whitespace().next_back() == Some(name) {
            return Ok(value);
        }
        rest = tail;
    }
    Err(Error::Invalid(format!(
        "the Kafka property `{JAAS}` has no {name}. Only the mechanisms PLAIN and SCRAM are \
         supported"
    )))
}

/// A word or quoted text at the start of `text`, and what follows it.
fn jaas_value(text: &str) -> (String, &str) {
    let quote = text.chars().next().filter(|first| matches!(first, '"' | '\''));
    let (mut value, mut rest) = (String::new(), text[usize::from(quote.is_some())..].chars());
    while let Some(next) = rest.next() {
        match (next, quote) {
            (_, Some(quote)) if next == quote => break,
            (_, None) if next == ';' || next.is_whitespace() => break,
            ('\\', Some(_)) => value.extend(rest.next()),
            _ => value.push(next),
        }
    }
    (value, rest.as_str())
}

#[cfg(test)]
mod tests {
    use rdkafka::consumer::BaseConsumer;

    use super::*;

    fn brokers(properties: &[(&str, &str)]) -> Result<Brokers> {
        let mut brokers = Brokers::new("127.0.0.1:1");
        properties
            .iter()
            .try_for_each(|&(name, value)| brokers.set(name, value.into()).map(drop))?;
        Ok(brokers)
    }

    #[test]
    fn javas_properties_are_translated() {
        let jaas = r#"a.ScramLoginModule required password = "x username=\"y;" username=me;"#;
        let brokers = brokers(&[(JAAS, jaas), ("max.request.size", "5000"), ("max.block.ms", "1")]);
        let config = brokers.unwrap().config(&[("message.max.bytes", "1")]).unwrap();
        let names = ["sasl.username", "sasl.password", "message.max.bytes", "max.block.ms"];
        let expected = [Some("me"), Some("x username=\"y;"), Some("5000"), None];
        assert_eq!(names.map(|name| config.get(name)), expected);
    }

    #[test]
    fn mistakes_are_named_and_values_are_not() {
        let refusal = |name, value| {
            let config = brokers(&[(name, value)]).and_then(|brokers| brokers.config(&[]));
            config.and_then(|it| connect::<BaseConsumer<_>>(&it)).err().unwrap().to_string()
        };
        assert!(refusal("sasl.pasword", "").ends_with("did you mean `sasl.password`?"));
        assert!(refusal("transactional.id", "a").contains("prefix"));
        assert!(refusal("ssl.truststore.location", "trust.jks").contains("PEM"));
        for name in [JAAS, "security.protocol"] {
            let message = refusal(name, "hunter2");
            assert!(message.contains(name) && !message.contains("hunter2"), "{message}");
        }
        assert!(!format!("{:?}", brokers(&[("sasl.password", "hunter2")])).contains("hunter2"));
    }
}
