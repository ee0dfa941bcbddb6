//! Joins the columns inside a file with those that come from its path and attributes.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use chrono::{DateTime, SecondsFormat, Utc};
use millrace_connectors::columnar::{Decoder, parse_value};
use millrace_connectors::format::{BadRow, Block, Consumed, Decode};
use millrace_runtime::{Error, IoContext, Result, did_you_mean};

use super::Filesystem;
use crate::batch::{Changes, OrEngineError, record_batch};
use crate::tables::{MetadataColumn, TableError};

#[derive(Clone, Copy, Debug)]
pub(super) enum Metadata {
    Path,
    Name,
    Size,
    ModificationTime,
}

impl Metadata {
    const ALL: [(&str, Self); 4] = [
        ("file.path", Self::Path),
        ("file.name", Self::Name),
        ("file.size", Self::Size),
        ("file.modification-time", Self::ModificationTime),
    ];

    pub fn new(MetadataColumn { field, key }: &MetadataColumn) -> Result<Self, TableError> {
        let Some((_, metadata)) = Self::ALL.into_iter().find(|(name, _)| name == key) else {
            let nearest = did_you_mean(key, Self::ALL.map(|(name, _)| name));
            return Err(TableError::new(format!("files have no metadata '{key}'{nearest}")));
        };
        let wanted = match (metadata, field.data_type()) {
            (_, DataType::Utf8) | (Self::ModificationTime, DataType::Timestamp(..)) => {
                return Ok(metadata);
            }
            (Self::Size, number) if number.is_numeric() => return Ok(metadata),
            (Self::Path | Self::Name, _) => "STRING",
            (Self::Size, _) => "BIGINT",
            (Self::ModificationTime, _) => "TIMESTAMP_LTZ(3)",
        };
        Err(TableError::new(format!(
            "column `{}` holds '{key}', so declare it {wanted}",
            field.name()
        )))
    }

    fn text(self, path: &Path) -> Result<String> {
        let attributes = || path.metadata().or_cannot("read", path);
        Ok(match self {
            Self::Path => path.to_string_lossy().into(),
            Self::Name => path.file_name().unwrap_or_default().to_string_lossy().into(),
            Self::Size => attributes()?.len().to_string(),
            Self::ModificationTime => {
                let time = attributes()?.modified().or_cannot("read", path)?;
                DateTime::<Utc>::from(time).to_rfc3339_opts(SecondsFormat::Millis, true)
            }
        })
    }
}

/// Where a column of the output comes from.
enum Origin {
    Decoded(usize),
    /// One value for the whole file.
    Constant(ArrayRef),
}

pub(super) struct FileDecoder {
    decoder: Box<dyn Decoder>,
    schema: SchemaRef,
    origins: Vec<Origin>,
}

impl FileDecoder {
    pub fn new(table: &Filesystem, projection: &[usize], path: &Path) -> Result<Self> {
        let (physical, zone) = (table.spec.physical.fields(), table.spec.zone);
        let (mut fields, mut origins, mut decoded) = (Vec::new(), Vec::new(), Vec::new());
        for &column in projection {
            let metadata = column.checked_sub(physical.len());
            let field: &FieldRef =
                metadata.map_or_else(|| &physical[column], |at| &table.spec.metadata[at].field);
            let constant = match (metadata, table.stored.fields().find(field.name())) {
                (Some(at), _) => parse_value(field, Some(&table.metadata[at].text(path)?), zone),
                (None, None) => table.partitions.value(field, path, zone),
                (None, Some((stored, _))) => {
                    if !decoded.contains(&stored) {
                        decoded.push(stored);
                    }
                    origins
                        .extend(decoded.iter().position(|&at| at == stored).map(Origin::Decoded));
                    fields.push(field.clone());
                    continue;
                }
            };
            let refuse = |cause| {
                Error::Invalid(format!("{}, column `{}`: {cause}", path.display(), field.name()))
            };
            origins.push(Origin::Constant(constant.map_err(refuse)?));
            fields.push(field.clone());
        }
        let decoder = table.format.decoder(&table.stored, &decoded, zone);
        let decoder = decoder.map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(Self { decoder, schema: Arc::new(Schema::new(fields)), origins })
    }

    fn complete(&self, decoded: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.origins.iter().map(|origin| match origin {
            Origin::Decoded(column) => Ok(decoded.column(*column).clone()),
            Origin::Constant(value) => {
                take(value, &UInt32Array::from_value(0, decoded.num_rows()), None)
            }
        });
        record_batch(
            self.schema.clone(),
            columns.collect::<Result<_, _>>().or_engine()?,
            decoded.num_rows(),
        )
    }
}

impl Decode for FileDecoder {
    fn decode(&mut self, block: Block<'_>) -> Result<Consumed, BadRow> {
        let decoded = self.decoder.decode(block)?;
        let unbuildable =
            |error: Error| BadRow { line: block.line, field: None, cause: error.to_string() };
        let rows = self.complete(&decoded.rows).map_err(unbuildable)?;
        let changes = match decoded.retractions {
            Some(retractions) => Changes::new(rows, retractions),
            None => Changes::inserts(rows),
        };
        Ok(Consumed { rows: changes.into(), bytes: decoded.bytes, lines: decoded.lines })
    }

    fn resume(&mut self, head: &[u8]) -> Result<(), BadRow> {
        self.decoder.resume(head)
    }
}
