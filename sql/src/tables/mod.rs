//! From a table's columns and `WITH` options to a source or sink of the runtime.

mod avro;
mod blackhole;
mod datagen;
mod documents;
mod errors;
mod filesystem;
mod format;
mod input;
mod jdbc;
mod kafka;
mod kinesis;
mod opensearch;
mod options;
mod print;
mod records;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{FieldRef, SchemaRef};
use chrono_tz::Tz;
use millrace_connectors::columnar::FormatError;
use millrace_runtime::sink::Sink;
use millrace_runtime::source::Source;

use self::blackhole::Blackhole;
use self::datagen::Datagen;
pub(crate) use self::errors::{ERROR_STREAM, Rejection, bad_rows_of, error_fields, error_rows};
use self::filesystem::Filesystem;
pub use self::filesystem::infer_table;
pub use self::input::Input;
use self::jdbc::Jdbc;
use self::kafka::Kafka;
use self::kinesis::Kinesis;
use self::opensearch::OpenSearch;
use self::options::Options;
use self::print::Print;
pub use self::print::{interval_as_text, write_value};
use self::records::Layout;
use crate::ops::lookup::Finders;

/// The values of the option `connector`.
const CONNECTORS: &[&str] = &[
    "filesystem",
    "kafka",
    "upsert-kafka",
    "kinesis",
    "jdbc",
    "opensearch",
    "opensearch-2",
    "elasticsearch",
    "elasticsearch-7",
    "elasticsearch-8",
    "datagen",
    "print",
    "blackhole",
];

/// What a connector needs to know of a table.
#[derive(Clone, Debug)]
pub struct TableSpec {
    /// The table's name, for messages.
    pub name: String,
    /// Its `WITH` clause.
    pub options: BTreeMap<String, String>,
    /// The columns that its rows hold, in declared order.
    pub physical: SchemaRef,
    /// The columns that the connector fills.
    pub metadata: Vec<MetadataColumn>,
    /// For each physical column, the `n` of `CHAR(n)` or `VARCHAR(n)`. May be empty.
    pub lengths: Vec<Option<usize>>,
    /// The physical columns of `PRIMARY KEY`; empty if the table has none.
    pub primary_key: Vec<usize>,
    /// The physical columns of `PARTITIONED BY`.
    pub partitioned_by: Vec<String>,
    /// The job's time zone.
    pub zone: Tz,
}

/// A column declared `METADATA`.
#[derive(Clone, Debug)]
pub struct MetadataColumn {
    /// Its name and declared type.
    pub field: FieldRef,
    /// What it holds, such as `file.path`.
    pub key: String,
    /// It is never written, though its connector could.
    pub is_virtual: bool,
}

/// When a sink that writes by primary key gets a change. Either way a batch has at most one change
/// for each key, and a retraction in it deletes its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upserts {
    /// As soon as it is made.
    AtOnce,
    /// If the query retracts rows, once a checkpoint that covers the change has completed. A sink
    /// without transactions is then left with no row that a restart has undone.
    AfterCheckpoint,
}

/// Why a table cannot be used as declared.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct TableError {
    /// What is wrong, and what to do.
    pub message: String,
    /// The option at fault, if it is a single one.
    pub option: Option<String>,
}

impl TableError {
    fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), option: None }
    }

    fn in_option(option: &str, message: impl Into<String>) -> Self {
        Self { message: message.into(), option: Some(option.into()) }
    }
}

impl From<FormatError> for TableError {
    fn from(error: FormatError) -> Self {
        Self::new(error.to_string())
    }
}

/// A table whose options have been checked. It touches no file until a job runs.
#[derive(Clone, Debug)]
pub struct Connector {
    name: String,
    kind: Kind,
    without_effect: Vec<String>,
    diverts_errors: Option<bool>,
}

#[derive(Clone, Debug)]
enum Kind {
    Filesystem(Arc<Filesystem>),
    Jdbc(Arc<Jdbc>),
    OpenSearch(Arc<OpenSearch>),
    Kafka(Arc<Kafka>),
    Kinesis(Arc<Kinesis>),
    Datagen(Datagen),
    Print(Print),
    Blackhole,
    Input(Input),
    Errors { is_bounded: bool },
}

impl Kind {
    fn records(&self) -> Option<&Layout> {
        match self {
            Self::Kafka(kafka) => Some(&kafka.layout),
            Self::Kinesis(kinesis) => Some(&kinesis.layout),
            _ => None,
        }
    }
}

impl Connector {
    /// Checks every option of the table.
    pub fn new(spec: TableSpec) -> Result<Self, TableError> {
        let mut options = Options::new(&spec.options);
        let connector = options.required_choice("connector", CONNECTORS)?;
        let kind = match connector {
            "filesystem" => Kind::Filesystem(Arc::new(Filesystem::new(&spec, &mut options)?)),
            "kafka" => Kind::Kafka(Arc::new(Kafka::new(&spec, &mut options, false)?)),
            "upsert-kafka" => Kind::Kafka(Arc::new(Kafka::new(&spec, &mut options, true)?)),
            "kinesis" => Kind::Kinesis(Arc::new(Kinesis::new(&spec, &mut options)?)),
            "jdbc" => Kind::Jdbc(Arc::new(Jdbc::new(&spec, &mut options)?)),
            "opensearch" | "opensearch-2" | "elasticsearch" | "elasticsearch-7"
            | "elasticsearch-8" => {
                Kind::OpenSearch(Arc::new(OpenSearch::new(&spec, &mut options)?))
            }
            "datagen" => Kind::Datagen(Datagen::new(&spec, &mut options)?),
            "print" => Kind::Print(Print::new(&mut options)?),
            _ => Kind::Blackhole,
        };
        // As in Flink, a sink made `LIKE` another table may keep that table's metadata columns.
        if let (Kind::Datagen(_), [column, ..]) = (&kind, &spec.metadata[..]) {
            let name = column.field.name();
            return Err(TableError::new(format!(
                "datagen has no metadata for column `{name}`; remove METADATA"
            )));
        }
        options.without_effect(&[
            "property-version",
            "scan.parallelism",
            "scan.watermark.alignment.group",
            "scan.watermark.alignment.max-drift",
            "scan.watermark.alignment.update-interval",
            "scan.watermark.emit.strategy",
            "sink.parallelism",
        ]);
        if kind.records().is_none() {
            options.without_effect(&["scan.watermark.idle-timeout"]);
        }
        let on_error = options.choice("on-error", &["fail", "error-stream"])?;
        let diverts_errors = on_error.map(|choice| choice != "fail");
        Ok(Self {
            diverts_errors,
            without_effect: options.finish(connector)?,
            name: spec.name,
            kind,
        })
    }

    pub(crate) fn of_input(name: &str, input: Input) -> Self {
        Self {
            name: name.to_owned(),
            kind: Kind::Input(input),
            without_effect: Vec::new(),
            diverts_errors: None,
        }
    }

    pub(crate) fn of_errors(is_bounded: bool) -> Self {
        let (name, kind) = (ERROR_STREAM.into(), Kind::Errors { is_bounded });
        Self { name, kind, without_effect: Vec::new(), diverts_errors: None }
    }

    pub(crate) fn is_error_stream(&self) -> bool {
        matches!(self.kind, Kind::Errors { .. })
    }

    /// Whether bad rows go to `error_stream`, if the table says.
    pub(crate) fn diverts_errors(&self) -> Option<bool> {
        self.diverts_errors
    }

    /// The rows of a table that has no source of its own.
    pub(crate) fn input(&self) -> Option<&Input> {
        if let Kind::Input(input) = &self.kind { Some(input) } else { None }
    }

    /// The options that were given but only tune Flink, to be reported as having no effect.
    pub fn without_effect(&self) -> &[String] {
        &self.without_effect
    }

    /// Fails for a connector that is only a sink.
    pub fn check_readable(&self) -> Result<(), TableError> {
        self.source(&[]).map(drop)
    }

    /// Fails for a connector that is only a source, or a format that cannot write the columns.
    pub fn check_writable(&self) -> Result<(), TableError> {
        self.sink().map(drop)
    }

    /// Whether reading comes to an end.
    pub fn is_bounded(&self) -> bool {
        !matches!(&self.kind, Kind::Datagen(datagen) if !datagen.is_bounded())
            && !matches!(&self.kind, Kind::Filesystem(files) if !files.is_bounded())
            && !matches!(self.kind, Kind::Errors { is_bounded: false })
            && !matches!(&self.kind, Kind::Kafka(kafka) if !kafka.is_bounded())
            && !matches!(&self.kind, Kind::Kinesis(_))
            && self.input().is_none_or(|input| input.is_bounded)
    }

    /// Whether the source takes rows back.
    pub fn emits_retractions(&self) -> bool {
        matches!(&self.kind, Kind::Filesystem(files) if files.carries_changes())
            || self.kind.records().is_some_and(|records| records.value.carries_changes())
            || self.emits_upserts()
            || self.input().is_some_and(|input| input.retracts)
    }

    /// Whether the source's rows replace those with their primary key, and its retractions hold
    /// only that key.
    pub(crate) fn emits_upserts(&self) -> bool {
        matches!(&self.kind, Kind::Kafka(kafka) if kafka.is_upsert())
    }

    /// Which of the metadata columns the sink takes, after the physical ones.
    pub(crate) fn written_metadata(&self) -> Vec<usize> {
        self.kind.records().map(Layout::written_metadata).unwrap_or_default()
    }

    /// Whether the sink can take a row back.
    pub fn takes_retractions(&self) -> bool {
        matches!(self.kind, Kind::Print(_) | Kind::Blackhole)
            || self.emits_retractions()
            || self.upserts().is_some()
    }

    /// How the sink takes changes, if it writes them by the table's primary key.
    pub fn upserts(&self) -> Option<Upserts> {
        match &self.kind {
            Kind::Jdbc(jdbc) => jdbc.shape.upserts(),
            Kind::OpenSearch(index) => index.upserts(),
            Kind::Kafka(kafka) if kafka.is_upsert() => Some(Upserts::AtOnce),
            _ => None,
        }
    }

    /// Whether a join `AS OF` processing time asks for rows by key instead of reading them all.
    pub(crate) fn answers_lookups(&self) -> bool {
        matches!(self.kind, Kind::Jdbc(_))
    }

    /// What finds rows by the columns of `key`, and gives those of `projection`.
    pub(crate) fn finders(&self, key: &[usize], projection: &[usize]) -> Option<Finders> {
        if let Kind::Jdbc(jdbc) = &self.kind { Some(jdbc.finders(key, projection)) } else { None }
    }

    /// A source of changes with these columns, numbered through the physical and then the metadata ones.
    pub fn source(&self, projection: &[usize]) -> Result<Arc<dyn Source>, TableError> {
        match &self.kind {
            Kind::Filesystem(files) => files.source(projection),
            Kind::Jdbc(jdbc) => jdbc.source(projection),
            Kind::OpenSearch(index) => index.source(projection),
            Kind::Kafka(kafka) => kafka.source(projection),
            Kind::Kinesis(kinesis) => kinesis.source(projection),
            Kind::Datagen(datagen) => Ok(datagen.source(projection)),
            Kind::Print(_) | Kind::Blackhole => Err(self.cannot_be("read", "a sink")),
            Kind::Input(_) | Kind::Errors { .. } => {
                Err(self.cannot_be("read here", "a part of its own job"))
            }
        }
    }

    /// A sink for changes with the physical columns, and then the written metadata.
    pub fn sink(&self) -> Result<Arc<dyn Sink>, TableError> {
        match &self.kind {
            Kind::Filesystem(files) => files.sink(),
            Kind::Jdbc(jdbc) => jdbc.sink(),
            Kind::OpenSearch(index) => index.sink(),
            Kind::Kafka(kafka) => kafka.sink(),
            Kind::Kinesis(kinesis) => kinesis.sink(),
            Kind::Print(print) => Ok(print.sink()),
            Kind::Blackhole => Ok(Arc::new(Blackhole)),
            Kind::Datagen(_) | Kind::Input(_) | Kind::Errors { .. } => {
                Err(self.cannot_be("written", "a source"))
            }
        }
    }

    fn cannot_be(&self, used: &str, role: &str) -> TableError {
        TableError::new(format!(
            "table `{}` cannot be {used}, since its connector is only {role}",
            self.name
        ))
    }
}
