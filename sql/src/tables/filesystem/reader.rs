//! Joins the columns inside a file with those that come from its path and attributes.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use chrono::{DateTime, SecondsFormat, Utc};
use millrace_connectors::columnar::{Columns, parse_value};
use millrace_connectors::files::{Contents, Entry};
use millrace_connectors::format::converting;
use millrace_connectors::parquet::Extraction;
use millrace_runtime::{Error, Result, did_you_mean};

use super::Filesystem;
use super::settings::FileFormat;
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

    pub fn new(MetadataColumn { field, key, .. }: &MetadataColumn) -> Result<Self, TableError> {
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

    fn text(self, file: &Entry) -> String {
        match self {
            Self::Path => file.name.clone(),
            Self::Name => file.name.rsplit('/').next().unwrap_or_default().into(),
            Self::Size => file.size.to_string(),
            Self::ModificationTime => {
                DateTime::<Utc>::from(file.modified).to_rfc3339_opts(SecondsFormat::Millis, true)
            }
        }
    }
}

/// Where a column of the output comes from.
enum Origin {
    Decoded(usize),
    /// One value for the whole file.
    Constant(ArrayRef),
}

pub(super) fn contents(table: &Filesystem, projection: &[usize], file: &Entry) -> Result<Contents> {
    let (physical, zone) = (table.spec.physical.fields(), table.spec.zone);
    let (mut fields, mut origins, mut decoded) = (Vec::new(), Vec::new(), Vec::new());
    for &column in projection {
        let metadata = column.checked_sub(physical.len());
        let field: &FieldRef =
            metadata.map_or_else(|| &physical[column], |at| &table.spec.metadata[at].field);
        let constant = match (metadata, table.stored.fields().find(field.name())) {
            (Some(at), _) => parse_value(field, Some(&table.metadata[at].text(file)), zone),
            (None, None) => table.partitions.value(field, file.name.as_ref(), zone),
            (None, Some((stored, _))) => {
                if !decoded.contains(&stored) {
                    decoded.push(stored);
                }
                origins.extend(decoded.iter().position(|&at| at == stored).map(Origin::Decoded));
                fields.push(field.clone());
                continue;
            }
        };
        let refuse =
            |cause| Error::Invalid(format!("{}, column `{}`: {cause}", file.name, field.name()));
        origins.push(Origin::Constant(constant.map_err(refuse)?));
        fields.push(field.clone());
    }
    let schema = Arc::new(Schema::new(fields));
    let finish = move |columns: Columns| {
        let rows = complete(&schema, &origins, &columns.rows)?;
        Ok(Changes::from(Columns { rows, ..columns }).into())
    };
    Ok(match &table.format {
        FileFormat::Text(format, _) => {
            Contents::Text(converting(format.decoder(&table.stored, &decoded, zone)?, finish))
        }
        FileFormat::Parquet(_) => {
            let columns = Arc::new(table.stored.project(&decoded).or_engine()?);
            Contents::Parquet(Extraction::new(columns, zone, move |rows| finish(rows.into())))
        }
    })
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
