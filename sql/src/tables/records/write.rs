//! Divides a row among a record's key, value and metadata.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::{DataType, SchemaRef};
use millrace_connectors::columnar::{Columns, FormatError};
use millrace_connectors::messages::{EncodeMessages, Messages};
use millrace_connectors::records::{Outgoing, Pack};
use millrace_runtime::batch::Batch;
use millrace_runtime::{Error, Result};

use super::{Key, Layout, Part};
use crate::batch::{Changes, record_batch};
use crate::expr::cast_array;

struct PartEncoder {
    columns: Vec<usize>,
    schema: SchemaRef,
    encoder: Box<dyn EncodeMessages<Columns>>,
}

impl PartEncoder {
    fn new(part: &Part) -> Result<Self, FormatError> {
        let (schema, encoder) =
            (part.schema.clone().into(), part.format.message_encoder(&part.schema)?);
        Ok(Self { columns: part.columns.clone(), schema, encoder })
    }

    fn encode(&mut self, changes: &Changes, out: &mut Messages) -> Result<()> {
        let columns = self.columns.iter().map(|&column| changes.rows.column(column).clone());
        let rows = record_batch(self.schema.clone(), columns.collect(), changes.len())?;
        self.encoder.encode(&Columns { rows, retractions: changes.retracted.clone() }, out)
    }
}

/// Takes the physical columns, followed by the written metadata.
pub(super) struct Packer {
    layout: Arc<Layout>,
    values: PartEncoder,
    keys: Option<PartEncoder>,
}

impl Packer {
    pub fn new(layout: &Arc<Layout>) -> Result<Self, FormatError> {
        let keys = match &layout.key {
            Key::Encoded(part) | Key::Primary(part) => Some(PartEncoder::new(part)?),
            Key::None | Key::Joined(..) => None,
        };
        Ok(Self { layout: layout.clone(), values: PartEncoder::new(&layout.value)?, keys })
    }
}

impl Pack for Packer {
    fn pack(&mut self, batch: Batch, out: &mut Outgoing) -> Result<()> {
        let (changes, layout): (Changes, _) = (batch.downcast()?, &self.layout);
        if let Some(keys) = &mut self.keys {
            keys.encode(&Changes::inserts(changes.rows.clone()), &mut out.keys)?;
        }
        if let Key::Joined(columns, delimiter) = &layout.key {
            join(&changes, columns, delimiter, &mut out.keys)?;
        }
        let written = &changes.rows.columns()[layout.spec.physical.fields().len()..];
        for (at, column) in layout.written_metadata().into_iter().zip(written) {
            layout.metadata[at].write(column, layout.spec.zone, out)?;
        }
        let (Key::Primary(_), Some(deleted)) = (&layout.key, &changes.retracted) else {
            return self.values.encode(&changes, &mut out.values);
        };
        let (kept, mut values) = (!deleted, Messages::default());
        let rows = changes.filter(&BooleanArray::from(kept.clone()))?.rows;
        self.values.encode(&Changes::inserts(rows), &mut values)?;
        out.push_values(&values, kept.iter());
        Ok(())
    }
}

fn join(changes: &Changes, columns: &[usize], delimiter: &str, out: &mut Messages) -> Result<()> {
    let text = |&column: &usize| cast_array(changes.rows.column(column), &DataType::Utf8);
    let texts = columns.iter().map(text).collect::<Result<Vec<_>, _>>().map_err(Error::Value)?;
    for row in 0..changes.len() {
        let parts = texts.iter().map(|text| match text.is_null(row) {
            true => "null",
            false => text.as_string::<i32>().value(row),
        });
        out.push(Some(parts.collect::<Vec<_>>().join(delimiter).as_bytes()));
    }
    Ok(())
}
