//! How a table's columns lie in the key, value and metadata of Kafka's and Kinesis's records.

mod metadata;
mod read;
mod write;

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::Schema;
use millrace_connectors::columnar::Format;
use millrace_connectors::records::{IDLE_TIMEOUT, Packers, Unpackers};
use millrace_runtime::did_you_mean;

pub(super) use self::metadata::Metadata;
use self::read::Unpacker;
use self::write::Packer;
use super::options::Options;
use super::{TableError, TableSpec};

/// Some of the physical columns, in a format.
#[derive(Debug)]
pub(super) struct Part {
    format: Format,
    columns: Vec<usize>,
    /// Those columns, by the names that the format knows them by.
    schema: Schema,
}

impl Part {
    /// Inside the format, names lack their `prefix`.
    pub fn new(spec: &TableSpec, format: Format, columns: Vec<usize>, prefix: &str) -> Self {
        let fields = columns.iter().map(|&column| {
            let field = spec.physical.field(column);
            field.clone().with_name(field.name().strip_prefix(prefix).unwrap_or(field.name()))
        });
        Self { format, schema: Schema::new(fields.collect::<Vec<_>>()), columns }
    }

    pub fn carries_changes(&self) -> bool {
        self.format.carries_changes()
    }
}

#[derive(Debug)]
pub(super) enum Key {
    None,
    /// Kafka's key.
    Encoded(Part),
    /// The same, where each record replaces its key's row, and a tombstone deletes it.
    Primary(Part),
    /// Kinesis's partition key: these columns as text, with a delimiter between them.
    Joined(Vec<usize>, String),
}

#[derive(Debug)]
pub(super) struct Layout {
    pub spec: TableSpec,
    pub key: Key,
    pub value: Part,
    /// For each metadata column.
    pub metadata: Vec<Metadata>,
}

impl Layout {
    /// The metadata columns that an `INSERT` fills, counted among all metadata columns.
    pub fn written_metadata(&self) -> Vec<usize> {
        let is_written =
            |&at: &usize| self.metadata[at].is_writable() && !self.spec.metadata[at].is_virtual;
        (0..self.metadata.len()).filter(is_written).collect()
    }

    pub fn unpackers(self: &Arc<Self>, projection: &[usize]) -> Result<Unpackers, TableError> {
        Unpacker::new(self, &Vec::from_iter(0..self.spec.physical.fields().len()))?;
        let (layout, projection) = (self.clone(), projection.to_vec());
        Ok(Arc::new(move || Ok(Box::new(Unpacker::new(&layout, &projection)?))))
    }

    pub fn packers(self: &Arc<Self>) -> Result<Packers, TableError> {
        Packer::new(self)?;
        let layout = self.clone();
        Ok(Arc::new(move || Ok(Box::new(Packer::new(&layout)?))))
    }
}

/// The physical columns that `option` names.
pub(super) fn columns_named<'a>(
    spec: &TableSpec,
    option: &str,
    names: impl Iterator<Item = &'a str>,
) -> Result<Vec<usize>, TableError> {
    let find = |name: &str| {
        spec.physical.index_of(name).map_err(|_| {
            let nearest = did_you_mean(name, spec.physical.fields().iter().map(|it| &**it.name()));
            TableError::in_option(option, format!("there is no physical column `{name}`{nearest}"))
        })
    };
    names.map(find).collect()
}

pub(super) fn idle_timeout(options: &mut Options) -> Result<Option<Duration>, TableError> {
    let timeout = options.duration("scan.watermark.idle-timeout")?.unwrap_or(IDLE_TIMEOUT);
    Ok(Some(timeout).filter(|timeout| !timeout.is_zero()))
}
