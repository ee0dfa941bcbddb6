//! The `filesystem` connector: files in a format, on a disk or in S3.

mod infer;
mod partitions;
mod reader;
mod settings;

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use millrace_connectors::columnar::Format;
use millrace_connectors::files::{FileSink, FileSource, Layout, Place, ReadOptions, Rolling};
use millrace_connectors::format::encoders;
use millrace_connectors::parquet;
use millrace_runtime::Error;
use millrace_runtime::sink::Sink;
use millrace_runtime::source::Source;

pub use self::infer::infer_table;
use self::partitions::Partitions;
use self::reader::Metadata;
use self::settings::FileFormat;
use super::options::Options;
use super::{TableError, TableSpec};
use crate::batch::{Changes, record_batch};

#[derive(Debug)]
pub(super) struct Filesystem {
    spec: TableSpec,
    place: Place,
    format: FileFormat,
    reading: ReadOptions,
    rolling: Rolling,
    partitions: Partitions,
    /// The columns inside the files: the physical ones that do not name a folder.
    stored: SchemaRef,
    metadata: Vec<Metadata>,
}

fn refuse(error: Error) -> TableError {
    TableError::new(error.to_string())
}

impl Filesystem {
    pub fn new(spec: &TableSpec, options: &mut Options) -> Result<Self, TableError> {
        let stored = spec
            .physical
            .fields()
            .iter()
            .filter(|field| !spec.partitioned_by.contains(field.name()));
        Ok(Self {
            place: settings::place(options)?,
            reading: settings::reading(options)?,
            rolling: settings::rolling(options)?,
            partitions: Partitions::new(spec, options)?,
            format: settings::file_format(options)?,
            stored: Arc::new(Schema::new(stored.cloned().collect::<Vec<_>>())),
            metadata: spec.metadata.iter().map(Metadata::new).collect::<Result<_, _>>()?,
            spec: spec.clone(),
        })
    }

    pub fn carries_changes(&self) -> bool {
        matches!(&self.format, FileFormat::Text(format, _) if format.carries_changes())
    }

    pub fn is_bounded(&self) -> bool {
        self.reading.is_bounded()
    }

    pub fn source(self: &Arc<Self>, projection: &[usize]) -> Result<Arc<dyn Source>, TableError> {
        self.reading.check(&self.place).map_err(refuse)?;
        match &self.format {
            FileFormat::Text(format, _) => {
                let every_column: Vec<_> = (0..self.stored.fields().len()).collect();
                format.decoder(&self.stored, &every_column, self.spec.zone)?;
            }
            FileFormat::Parquet(_) if self.reading.follow || self.place.is_standard() => {
                return Err(TableError::new("Parquet can be read only from complete files"));
            }
            FileFormat::Parquet(_) => {}
        }
        let (table, projection) = (self.clone(), projection.to_vec());
        let contents = move |file: &_| reader::contents(&table, &projection, file);
        Ok(Arc::new(FileSource::new(self.place.clone(), self.reading.clone(), contents)))
    }

    pub fn sink(self: &Arc<Self>) -> Result<Arc<dyn Sink>, TableError> {
        let (stored, partitions) = (self.stored.clone(), self.partitions.clone());
        let (extension, layout) = match &self.format {
            FileFormat::Text(..) if self.reading.encoding.is_some() => {
                return Err(TableError::in_option(
                    "encoding",
                    "files are written as UTF-8; remove 'encoding'",
                ));
            }
            FileFormat::Text(format, compression) => {
                format.encoder(&stored)?;
                let extension = match format {
                    Format::Csv(_) => "csv",
                    Format::Raw(_) => "txt",
                    Format::Avro(_) => "avro",
                    _ => "json",
                };
                let format = format.clone();
                let encoders = encoders::<Changes, _>(move || Ok(format.encoder(&stored)?));
                (extension, Layout::Lines(encoders, *compression))
            }
            FileFormat::Parquet(codec) => {
                let layout = parquet::layout(stored.clone(), *codec, move |batch| {
                    let changes: Changes = batch.downcast()?;
                    record_batch(stored.clone(), changes.rows.columns().to_vec(), changes.len())
                });
                ("parquet", layout.map_err(refuse)?)
            }
        };
        let sink = FileSink {
            place: self.place.clone(),
            extension,
            layout,
            partition: match self.spec.partitioned_by.is_empty() {
                true => None,
                false => Some(Box::new(move |batch| partitions.divide(&batch.downcast()?))),
            },
            rolling: self.rolling,
        };
        sink.build().map_err(refuse)
    }
}
