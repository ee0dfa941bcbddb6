//! The columns of a table in a database, whose rows travel as JSON objects.

use std::sync::Arc;

use millrace_connectors::columnar::{Columns, Format, JsonOptions};
use millrace_connectors::documents::{Documents, Encoders, Reading};
use millrace_connectors::messages::Unpacked;

use super::options::Options;
use super::{TableError, TableSpec, Upserts};
use crate::batch::Changes;

pub(super) const GUARANTEE: &str = "sink.delivery-guarantee";

#[derive(Debug)]
pub(super) struct Shape {
    pub spec: TableSpec,
    pub format: Format,
    /// Whether `exactly-once` or `at-least-once` was asked for.
    pub is_exact: Option<bool>,
    rows_per_second: Option<u64>,
}

impl Shape {
    pub fn new(
        spec: &TableSpec,
        json: JsonOptions,
        options: &mut Options,
    ) -> Result<Self, TableError> {
        if let [column, ..] = &spec.metadata[..] {
            let name = column.field.name();
            return Err(TableError::new(format!(
                "this connector has no metadata for column `{name}`; remove METADATA"
            )));
        }
        let guarantee = options.choice(GUARANTEE, &["exactly-once", "at-least-once", "none"])?;
        Ok(Self {
            spec: spec.clone(),
            format: Format::Json(json),
            is_exact: guarantee.map(|guarantee| guarantee == "exactly-once"),
            rows_per_second: options.count("rows-per-second", 1)?,
        })
    }

    pub fn names(&self, columns: impl IntoIterator<Item = usize>) -> Vec<String> {
        columns.into_iter().map(|column| self.spec.physical.field(column).name().clone()).collect()
    }

    pub fn all_names(&self) -> Vec<String> {
        self.names(0..self.spec.physical.fields().len())
    }

    pub fn key(&self) -> Vec<String> {
        self.names(self.spec.primary_key.iter().copied())
    }

    pub fn upserts(&self) -> Option<Upserts> {
        match self.is_exact {
            _ if self.spec.primary_key.is_empty() => None,
            Some(false) => Some(Upserts::AtOnce),
            _ => Some(Upserts::AfterCheckpoint),
        }
    }

    pub fn reading(&self, projection: &[usize]) -> Result<Reading, TableError> {
        let (format, table, zone) =
            (self.format.clone(), self.spec.physical.clone(), self.spec.zone);
        format.message_decoder(&table, projection, zone)?;
        let (fields, projection) = (self.names(projection.iter().copied()), projection.to_vec());
        Ok(Reading {
            fields: Some(fields),
            decoders: Box::new(move || {
                let mut decoder = format.message_decoder(&table, &projection, zone)?;
                Ok(Box::new(move |objects| {
                    let Unpacked { rows, origins, bad } = decoder.decode(objects)?;
                    Ok(Unpacked { rows: Changes::inserts(rows.rows).into(), origins, bad })
                }))
            }),
            rows_per_second: self.rows_per_second,
        })
    }

    pub fn encoders(&self) -> Result<Encoders, TableError> {
        let (format, table) = (self.format.clone(), self.spec.physical.clone());
        format.message_encoder(&table)?;
        Ok(Arc::new(move || {
            let mut encoder = format.message_encoder(&table)?;
            Ok(Box::new(move |batch, out: &mut Documents| {
                let changes: Changes = batch.downcast()?;
                out.deletes.extend((0..changes.len()).map(|row| changes.is_retraction(row)));
                encoder.encode(&Columns::from(changes.rows), &mut out.objects)
            }))
        }))
    }
}
