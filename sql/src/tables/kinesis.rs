//! The `kinesis` connector, with the option names of Flink's present connector and its older one.

use std::sync::Arc;
use std::time::Duration;

use chrono::DateTime;
use millrace_connectors::kinesis::{
    Consumption, Credentials, KinesisSink, KinesisSource, Role, Start, Stream,
};
use millrace_runtime::sink::Sink;
use millrace_runtime::source::Source;
use millrace_runtime::time::Timestamp;

use super::options::Options;
use super::records::{self, Key, Layout, Metadata, Part, columns_named};
use super::{TableError, TableSpec, format};

const PROVIDER: &str = "aws.credentials.provider";

#[derive(Debug)]
pub(super) struct Kinesis {
    pub layout: Arc<Layout>,
    consumption: Consumption,
}

impl Kinesis {
    pub fn new(spec: &TableSpec, options: &mut Options) -> Result<Self, TableError> {
        options.choice("source.reader.type", &["POLLING"])?;
        options.choice("scan.stream.recordpublisher", &["POLLING"])?;
        options.choice("sink.partitioner", &["random"])?;
        options.without_effect(&[
            "sink.batch.max-size",
            "sink.fail-on-error",
            "sink.flush-buffer.size",
            "sink.flush-buffer.timeout",
            "sink.http-client.max-concurrency",
            "sink.requests.max-buffered",
            "sink.requests.max-inflight",
        ]);
        let key = match &spec.partitioned_by[..] {
            [] => Key::None,
            names => Key::Joined(
                columns_named(spec, "connector", names.iter().map(String::as_str))?,
                options.text("sink.partitioner-field-delimiter").unwrap_or("|").into(),
            ),
        };
        let every_column = (0..spec.physical.fields().len()).collect();
        let value = Part::new(spec, format::from_options(options, "")?, every_column, "");
        let metadata = Metadata::of(spec, Metadata::KINESIS)?;
        let layout = Arc::new(Layout { spec: spec.clone(), key, value, metadata });
        Ok(Self { layout, consumption: consumption(spec, options)? })
    }

    pub fn source(&self, projection: &[usize]) -> Result<Arc<dyn Source>, TableError> {
        Ok(Arc::new(KinesisSource::new(
            self.consumption.clone(),
            self.layout.unpackers(projection)?,
        )))
    }

    pub fn sink(&self) -> Result<Arc<dyn Sink>, TableError> {
        if self.layout.value.carries_changes() {
            return Err(TableError::new(
                "changes cannot be written to Kinesis, where retries repeat and reorder records",
            ));
        }
        Ok(Arc::new(KinesisSink::new(self.consumption.stream.clone(), self.layout.packers()?)))
    }
}

fn consumption(spec: &TableSpec, options: &mut Options) -> Result<Consumption, TableError> {
    let mut consumption = Consumption::new(stream(options)?);
    // An option has its present name unless only the older one is given.
    let name = |present, older| match spec.options.contains_key(older) {
        true if !spec.options.contains_key(present) => older,
        _ => present,
    };
    let time_key = name("source.init.timestamp", "scan.stream.initpos-timestamp");
    let expected = "a time such as '2026-01-31T12:00:00.000+01:00', or seconds since 1970";
    let time = options.parsed(time_key, expected, parse_time)?;
    let position_key = name("source.init.position", "scan.stream.initpos");
    consumption.start =
        match (options.choice(position_key, &["LATEST", "TRIM_HORIZON", "AT_TIMESTAMP"])?, time) {
            (None | Some("AT_TIMESTAMP"), Some(time)) => Start::Timestamp(time),
            (Some("AT_TIMESTAMP"), None) => return Err(options.missing(time_key, expected)),
            (_, Some(_)) => {
                let message = format!("'{time_key}' needs '{position_key}' = 'AT_TIMESTAMP'");
                return Err(TableError::in_option(time_key, message));
            }
            (Some("TRIM_HORIZON"), None) => Start::TrimHorizon,
            (_, None) => Start::Latest,
        };
    let mut interval = |present, older, default| {
        let interval = options.duration(name(present, older))?;
        Ok::<Duration, TableError>(interval.unwrap_or(default).max(Duration::from_millis(1)))
    };
    let (discovery, poll) = (consumption.discovery_interval, consumption.poll_interval);
    consumption.discovery_interval = interval(
        "source.shard.discovery.interval",
        "scan.shard.discovery.intervalmillis",
        discovery,
    )?;
    consumption.poll_interval = interval(
        "source.shard.get-records.interval",
        "scan.shard.getrecords.intervalmillis",
        poll,
    )?;
    let limit_key =
        name("source.shard.get-records.max-record-count", "scan.shard.getrecords.maxrecordcount");
    let limit = options.parsed(limit_key, "a whole number from 1 to 10000", |text| {
        text.trim()
            .parse()
            .ok()
            .filter(|it| (1..=Consumption::MAX_RECORDS_PER_REQUEST).contains(it))
    })?;
    consumption.records_per_request = limit.unwrap_or(consumption.records_per_request);
    consumption.idle_timeout = records::idle_timeout(options)?;
    consumption.rows_per_second = options.count("rows-per-second", 1)?;
    Ok(consumption)
}

fn parse_time(text: &str) -> Option<Timestamp> {
    let seconds = || text.trim().parse::<f64>().ok().filter(|it| (0.0..1e11).contains(it));
    let written = DateTime::parse_from_rfc3339(text.trim()).ok().map(|it| it.timestamp_millis());
    written.or_else(|| Some((seconds()? * 1000.0).round() as Timestamp))
}

fn stream(options: &mut Options) -> Result<Stream, TableError> {
    let id = options.text("stream.arn").or(options.text("stream"));
    let id =
        id.ok_or_else(|| options.missing("stream.arn", "the stream's ARN, or else 'stream'"))?;
    let providers = ["AUTO", "BASIC", "PROFILE", "ASSUME_ROLE", "ENV_VAR", "WEB_IDENTITY_TOKEN"];
    let provider = options.choice(PROVIDER, &providers)?;
    let key = ["accesskeyid", "secretkey"]
        .map(|part| options.secret(&format!("aws.credentials.basic.{part}")));
    let credentials = match (key, options.text("aws.credentials.profile.name"), provider) {
        ([Some(id), Some(secret)], None, None | Some("AUTO" | "BASIC" | "ASSUME_ROLE")) => {
            Credentials::AccessKey(id, secret)
        }
        ([None, None], name, Some("PROFILE")) => {
            Credentials::Profile(name.unwrap_or("default").into())
        }
        ([None, None], Some(name), None | Some("AUTO" | "ASSUME_ROLE")) => {
            Credentials::Profile(name.into())
        }
        ([None, None], None, _) if provider != Some("BASIC") => Credentials::Automatic,
        _ => {
            return Err(TableError::new(format!(
                "'{PROVIDER}' = 'BASIC' takes both 'aws.credentials.basic.accesskeyid' and \
                 '….secretkey', 'PROFILE' takes 'aws.credentials.profile.name', and the others neither"
            )));
        }
    };
    let role = options.text("aws.credentials.role.arn").map(|arn| Role {
        arn: arn.into(),
        session: options.text("aws.credentials.role.sessionName").map(String::from),
        external_id: options.secret("aws.credentials.role.externalId"),
    });
    if provider == Some("ASSUME_ROLE") && role.is_none() {
        return Err(options.missing("aws.credentials.role.arn", "the role to assume"));
    }
    let mut text = |key| options.text(key).map(String::from);
    Ok(Stream {
        id: id.into(),
        region: text("aws.region"),
        endpoint: text("aws.endpoint"),
        credentials,
        role,
    })
}
