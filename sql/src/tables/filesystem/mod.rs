//! The `filesystem` connector: local files in a format.

mod infer;
mod partitions;
mod reader;

use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::Schema;
use millrace_connectors::columnar::Format;
use millrace_connectors::files::{self, FileSink, FileSource};
use millrace_connectors::format::encoders;
use millrace_runtime::sink::Sink;
use millrace_runtime::source::Source;

pub use self::infer::infer_table;
use self::partitions::Partitions;
use self::reader::Metadata;
use super::options::Options;
use super::{TableError, TableSpec, format};
use crate::batch::Changes;

#[derive(Debug)]
pub(super) struct Filesystem {
    spec: TableSpec,
    location: PathBuf,
    format: Format,
    rows_per_second: Option<u64>,
    partitions: Partitions,
    /// The columns inside the files: the physical ones that do not name a folder.
    stored: Schema,
    metadata: Vec<Metadata>,
}

impl Filesystem {
    pub fn new(spec: &TableSpec, options: &mut Options) -> Result<Self, TableError> {
        let path = options
            .text("path")
            .ok_or_else(|| options.missing("path", "a file, a folder or a glob"))?;
        let location = files::resolve(path)
            .map_err(|error| TableError::in_option("path", error.to_string()))?;
        options.unsupported(
            "source.monitor-interval",
            "the files are listed each time the job starts",
        )?;
        options.unsupported("source.path.regex-pattern", "write a glob as the 'path'")?;
        options.unsupported(
            "sink.partition-commit.policy.kind",
            "files are committed at each checkpoint, with no marker",
        )?;
        options.without_effect(&[
            "auto-compaction",
            "compaction.file-size",
            "partition.time-extractor.kind",
            "partition.time-extractor.timestamp-formatter",
            "partition.time-extractor.timestamp-pattern",
            "sink.partition-commit.delay",
            "sink.partition-commit.trigger",
            "sink.partition-commit.watermark-time-zone",
            "sink.rolling-policy.check-interval",
            "sink.rolling-policy.file-size",
            "sink.rolling-policy.inactivity-interval",
            "sink.rolling-policy.rollover-interval",
            "sink.shuffle-by-partition.enable",
            "source.report-statistics",
        ]);
        let partitions = Partitions::new(spec, options)?;
        let stored = spec
            .physical
            .fields()
            .iter()
            .filter(|field| !spec.partitioned_by.contains(field.name()));
        Ok(Self {
            location,
            format: format::from_options(options, "")?,
            rows_per_second: options.count("rows-per-second", 1)?,
            partitions,
            stored: Schema::new(stored.cloned().collect::<Vec<_>>()),
            metadata: spec.metadata.iter().map(Metadata::new).collect::<Result<_, _>>()?,
            spec: spec.clone(),
        })
    }

    pub fn carries_changes(&self) -> bool {
        self.format.carries_changes()
    }

    pub fn source(self: &Arc<Self>, projection: &[usize]) -> Result<Arc<dyn Source>, TableError> {
        let every_column: Vec<_> = (0..self.stored.fields().len()).collect();
        self.format.decoder(&self.stored, &every_column, self.spec.zone)?;
        let (table, projection) = (self.clone(), projection.to_vec());
        Ok(Arc::new(FileSource {
            location: self.location.clone(),
            rows_per_second: self.rows_per_second,
            decoders: Box::new(move |path| reader::decoder(&table, &projection, path)),
        }))
    }

    pub fn sink(self: &Arc<Self>) -> Result<Arc<dyn Sink>, TableError> {
        self.format.encoder(&self.stored)?;
        let (table, partitions) = (self.clone(), self.partitions.clone());
        Ok(Arc::new(FileSink {
            folder: self.location.clone(),
            extension: if matches!(self.format, Format::Csv(_)) { "csv" } else { "json" },
            encoders: encoders::<Changes, _>(move || Ok(table.format.encoder(&table.stored)?)),
            partition: match self.spec.partitioned_by.is_empty() {
                true => None,
                false => Some(Arc::new(move |batch| partitions.divide(&batch.downcast()?))),
            },
        }))
    }
}
