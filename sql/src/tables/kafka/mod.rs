//! The `kafka` and `upsert-kafka` connectors.

mod bounds;
mod layout;

use std::sync::Arc;

use millrace_connectors::kafka::{
    Brokers, Effect, Guarantee, KafkaSink, KafkaSource, Partitioner, Subscription, Target, Topics,
    Transactional,
};
use millrace_runtime::sink::Sink;
use millrace_runtime::source::Source;

use super::options::Options;
use super::records::{self, Key, Layout};
use super::{TableError, TableSpec};

const PROPERTIES: &str = "properties.";
const SERVERS: &str = "properties.bootstrap.servers";
const GROUP: &str = "properties.group.id";
const RESET: &str = "properties.auto.offset.reset";

#[derive(Debug)]
pub(super) struct Kafka {
    pub layout: Arc<Layout>,
    subscription: Subscription,
    partitioner: Partitioner,
    guarantee: Guarantee,
}

impl Kafka {
    pub fn new(
        spec: &TableSpec,
        options: &mut Options,
        is_upsert: bool,
    ) -> Result<Self, TableError> {
        let mut subscription = Subscription::new(brokers(spec, options)?, topics(options)?);
        subscription.group = options.text(GROUP).map(String::from);
        subscription.end = bounds::end(options)?;
        if !is_upsert {
            subscription.start = bounds::start(options, subscription.group.is_some())?;
        } else {
            options.without_effect(&[RESET]);
            options.unsupported(
                bounds::START,
                "a table of upserts is read from its earliest record",
            )?;
        }
        if let Some(interval) = options.duration("scan.topic-partition-discovery.interval")? {
            subscription.discovery_interval = Some(interval).filter(|it| !it.is_zero());
        }
        subscription.idle_timeout = records::idle_timeout(options)?;
        subscription.rows_per_second = options.count("rows-per-second", 1)?;
        subscription.check().map_err(|error| TableError::new(error.to_string()))?;
        options.without_effect(&[
            "sink.buffer-flush.interval",
            "sink.buffer-flush.max-rows",
            "sink.transaction-naming-strategy",
        ]);
        let layout = Arc::new(layout::from_options(spec, options, is_upsert)?);
        let partitioner = partitioner(options, &layout)?;
        Ok(Self { layout, subscription, partitioner, guarantee: guarantee(options)? })
    }

    pub fn is_bounded(&self) -> bool {
        self.subscription.end.is_some()
    }

    pub fn is_upsert(&self) -> bool {
        matches!(self.layout.key, Key::Primary(_))
    }

    pub fn source(&self, projection: &[usize]) -> Result<Arc<dyn Source>, TableError> {
        Ok(Arc::new(KafkaSource::new(
            self.subscription.clone(),
            self.layout.unpackers(projection)?,
        )))
    }

    pub fn sink(&self) -> Result<Arc<dyn Sink>, TableError> {
        let topic = match &self.subscription.topics {
            Topics::Named(topics) if topics.len() == 1 => topics[0].clone(),
            _ => return Err(TableError::new("a table that is written needs a single 'topic'")),
        };
        let target = Target {
            brokers: self.subscription.brokers.clone(),
            topic,
            partitioner: self.partitioner,
        };
        let sink = KafkaSink::new(target, self.guarantee.clone(), self.layout.packers()?);
        Ok(Arc::new(sink.map_err(|error| TableError::new(error.to_string()))?))
    }
}

fn brokers(spec: &TableSpec, options: &mut Options) -> Result<Brokers, TableError> {
    let mut brokers = Brokers::new(options.required(SERVERS, "HOST:PORT")?);
    for key in spec.options.keys().filter(|key| ![SERVERS, GROUP, RESET].contains(&key.as_str())) {
        let Some(name) = key.strip_prefix(PROPERTIES) else { continue };
        let Some(value) = options.secret(key) else { continue };
        let effect = brokers.set(name, value);
        if effect.map_err(|error| TableError::in_option(key, error.to_string()))? == Effect::None {
            options.without_effect(&[key]);
        }
    }
    Ok(brokers)
}

fn topics(options: &mut Options) -> Result<Topics, TableError> {
    const PATTERN: &str = "topic-pattern";
    match (options.text("topic"), options.text(PATTERN)) {
        (Some(names), None) => {
            Ok(Topics::Named(names.split(';').map(|it| it.trim().into()).collect()))
        }
        (None, Some(pattern)) => Topics::matching(pattern)
            .map_err(|error| TableError::in_option(PATTERN, error.to_string())),
        (None, None) => Err(options.missing("topic", "a topic, or several with `;` between them")),
        _ => Err(TableError::in_option(PATTERN, "give either 'topic' or 'topic-pattern'")),
    }
}

/// A row's changes must keep to one partition, or its deletion could be read before it.
fn partitioner(options: &mut Options, layout: &Layout) -> Result<Partitioner, TableError> {
    let has_changes = layout.value.carries_changes();
    let choices: &[_] = match layout.key {
        Key::Primary(_) => &["default"],
        _ if has_changes => &["default", "fixed"],
        _ => &["default", "fixed", "round-robin"],
    };
    Ok(match options.choice("sink.partitioner", choices)? {
        Some("fixed") => Partitioner::Fixed,
        Some("round-robin") => Partitioner::Spread,
        _ if has_changes && matches!(layout.key, Key::None) => Partitioner::Fixed,
        _ => Partitioner::ByKey,
    })
}

fn guarantee(options: &mut Options) -> Result<Guarantee, TableError> {
    let choices = ["exactly-once", "at-least-once", "none"];
    let (mut transactional, older) =
        (Transactional::default(), options.choice("sink.semantic", &choices)?);
    if let Some(prefix) = options.text("sink.transactional-id-prefix") {
        transactional.id_prefix = prefix.into();
    }
    if let Some(topic) = options.text("sink.commit-topic") {
        transactional.marker_topic = topic.into();
    }
    Ok(match options.choice("sink.delivery-guarantee", &choices)?.or(older) {
        None | Some("exactly-once") => Guarantee::ExactlyOnce(transactional),
        Some(_) => Guarantee::AtLeastOnce,
    })
}
