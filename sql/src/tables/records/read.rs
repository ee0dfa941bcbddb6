//! Joins the columns from a record's value with those from its key and metadata.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::{Schema, SchemaRef};
use millrace_connectors::columnar::{Columns, FormatError};
use millrace_connectors::format::Flaw;
use millrace_connectors::messages::{DecodeMessages, Unpacked};
use millrace_connectors::records::{Received, Unpack};
use millrace_runtime::Result;
use millrace_runtime::batch::Batch;

use super::{Key, Layout, Metadata, Part};
use crate::batch::{Changes, OrEngineError, record_batch};

type Decoder = Box<dyn DecodeMessages<Columns>>;

/// Where a column of the output comes from.
#[derive(Clone, Copy)]
enum Origin {
    Value(usize),
    Key(usize),
    Metadata(Metadata),
}

pub(super) struct Unpacker {
    layout: Arc<Layout>,
    schema: SchemaRef,
    origins: Vec<Origin>,
    values: Decoder,
    /// If any column comes from the key.
    keys: Option<Decoder>,
}

/// For each row of the output: its record, and its place among the decoded values and keys.
#[derive(Default)]
struct Picks {
    records: Vec<u32>,
    values: Vec<Option<u32>>,
    keys: Vec<Option<u32>>,
}

impl Unpacker {
    pub fn new(layout: &Arc<Layout>, projection: &[usize]) -> Result<Self, FormatError> {
        let (spec, physical) = (&layout.spec, layout.spec.physical.fields());
        let key = match &layout.key {
            Key::Encoded(part) | Key::Primary(part) => Some(part),
            Key::None | Key::Joined(..) => None,
        };
        let (mut fields, mut origins) = (Vec::new(), Vec::new());
        let (mut of_value, mut of_key) = (Vec::new(), Vec::new());
        for &column in projection {
            let metadata = column.checked_sub(physical.len());
            let field = metadata.map_or_else(|| &physical[column], |at| &spec.metadata[at].field);
            // A record may lack its key or its value.
            fields.push(field.as_ref().clone().with_nullable(field.is_nullable() || key.is_some()));
            let place = |part: &Part| part.columns.iter().position(|&it| it == column);
            let in_value = place(&layout.value);
            let in_key = key.and_then(place).filter(|_| in_value.is_none() || is_upsert(layout));
            origins.extend(match (in_key, in_value) {
                (Some(at), _) => Some(Origin::Key(index_in(&mut of_key, at))),
                (_, Some(at)) => Some(Origin::Value(index_in(&mut of_value, at))),
                _ => metadata.map(|at| Origin::Metadata(layout.metadata[at])),
            });
        }
        let decoder = |part: &Part, read: &[usize]| {
            part.format.message_decoder(&part.schema, read, spec.zone)
        };
        Ok(Self {
            values: decoder(&layout.value, &of_value)?,
            keys: key
                .filter(|_| !of_key.is_empty())
                .map(|key| decoder(key, &of_key))
                .transpose()?,
            layout: layout.clone(),
            schema: Arc::new(Schema::new(fields)),
            origins,
        })
    }

    /// Adds to the values' flaws those of the keys, whose records then give no row.
    fn pair(
        &self,
        records: &Received<'_>,
        values: &mut Unpacked<Columns>,
        keys: &mut Unpacked<Columns>,
    ) -> Picks {
        let (mut picks, is_upsert) = (Picks::default(), is_upsert(&self.layout));
        let mut key_flaws = std::mem::take(&mut keys.bad).into_iter().peekable();
        for (record, value) in (0..).zip(&records.values) {
            let rows_of = |origins: &[u32]| {
                origins.partition_point(|&it| it < record) as u32
                    ..origins.partition_point(|&it| it <= record) as u32
            };
            let key = rows_of(&keys.origins).next();
            let flaw = match key_flaws.next_if(|(index, _)| *index == record as usize) {
                Some((_, flaw)) => {
                    Some(Flaw { cause: format!("in the key: {}", flaw.cause), ..flaw })
                }
                None => {
                    (is_upsert && key.is_none()).then(|| "the record has no key".to_owned().into())
                }
            };
            if let Some(flaw) = flaw {
                values.bad.push((record as usize, flaw));
                continue;
            }
            let tombstone = (is_upsert && value.is_none()).then_some(None);
            for row in rows_of(&values.origins).map(Some).chain(tombstone) {
                picks.records.push(record);
                picks.values.push(row);
                picks.keys.push(key);
            }
        }
        values.bad.sort_by_key(|(index, _)| *index);
        values.bad.dedup_by_key(|(index, _)| *index);
        picks
    }
}

impl Unpack for Unpacker {
    fn unpack(&mut self, records: &Received<'_>) -> Result<(Batch, Vec<(usize, Flaw)>)> {
        let mut values = self.values.decode(&records.values)?;
        let mut of_value = values.rows.rows.columns().to_vec();
        let (mut retractions, mut of_key) = (values.rows.retractions.take(), Vec::new());
        if let Some(decoder) = &mut self.keys {
            let mut keys = decoder.decode(&records.keys)?;
            let picks = self.pair(records, &mut values, &mut keys);
            let is_retraction = |row: &Option<u32>| {
                row.is_none_or(|row| retractions.as_ref().is_some_and(|it| it.value(row as usize)))
            };
            retractions = Some(picks.values.iter().map(is_retraction).collect::<BooleanBuffer>());
            of_value = take_all(&of_value, &picks.values.into())?;
            of_key = take_all(keys.rows.rows.columns(), &picks.keys.into())?;
            values.origins = picks.records;
        }
        let rows = UInt32Array::from(values.origins);
        let columns =
            self.origins.iter().zip(self.schema.fields()).map(|(origin, field)| match origin {
                Origin::Value(at) => Ok(of_value[*at].clone()),
                Origin::Key(at) => Ok(of_key[*at].clone()),
                Origin::Metadata(metadata) => {
                    let column =
                        metadata.read(records, field.data_type(), self.layout.spec.zone)?;
                    take(&column, &rows, None).or_engine()
                }
            });
        let rows = record_batch(self.schema.clone(), columns.collect::<Result<_>>()?, rows.len())?;
        Ok((Changes::from(Columns { rows, retractions }).into(), values.bad))
    }

    fn reads_headers(&self) -> bool {
        self.origins.iter().any(|origin| matches!(origin, Origin::Metadata(Metadata::Headers)))
    }
}

fn is_upsert(layout: &Layout) -> bool {
    matches!(layout.key, Key::Primary(_))
}

/// Where `item` is in `list`, to which it is added if need be.
fn index_in(list: &mut Vec<usize>, item: usize) -> usize {
    list.iter().position(|&it| it == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

fn take_all(columns: &[ArrayRef], picks: &UInt32Array) -> Result<Vec<ArrayRef>> {
    arrow::compute::take_arrays(columns, picks, None).or_engine()
}
