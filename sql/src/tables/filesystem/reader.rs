//! Joins the columns inside a file with those that come from its path and attributes.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use chrono::{DateTime, SecondsFormat, Utc};
use millrace_connectors::columnar::{Columns, parse_value};
use millrace_connectors::format::{Decoder, converting};
use millrace_runtime::batch::Batch;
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

pub(super) fn decoder(
    table: &Filesystem,
    projection: &[usize],
    path: &Path,
) -> Result<Box<dyn Decoder<Batch>>> {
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
                origins.extend(decoded.iter().position(|&at| at == stored).map(Origin::Decoded));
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
    let decoder = table.format.decoder(&table.stored, &decoded, zone)?;
    let schema = Arc::new(Schema::new(fields));
    Ok(converting(decoder, move |columns: Columns| {
        let rows = complete(&schema, &origins, &columns.rows)?;
        Ok(Changes::from(Columns { rows, ..columns }).into())
    }))
}

fn complete(schema: &SchemaRef, origins: &[Origin], decoded: &RecordBatch) -> Result<RecordBatch> {
    let columns = origins.iter().map(|origin| match origin {
        Origin::Decoded(column) => Ok(decoded.column(*column).clone()),
        Origin::Constant(value) => {
            take(value, &UInt32Array::from_value(0, decoded.num_rows()), None)
        }
    });
    let columns = columns.collect::<Result<_, _>>().or_engine()?;
    record_batch(schema.clone(), columns, decoded.num_rows())
}
