//! Debezium's envelope: `{"before": row, "after": row, "op": "u"}`.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use arrow::error::ArrowError;
use chrono_tz::Tz;
use millrace_runtime::Result;

use super::{JsonDecoder, JsonEncoder, JsonOptions};
use crate::columnar::column::{Rows, Values};
use crate::columnar::{Columns, FormatError, unbuildable};
use crate::format::{BadInput, Block, Decoder, Flaw, Progress};
use crate::messages::{EncodeMessages, Messages};
use crate::syntax::excerpt;

const BEFORE: usize = 0;
const AFTER: usize = 1;
const OP: usize = 2;

/// The sides of the envelope that an operation uses: `before` is retracted, `after` inserted.
fn sides(op: &[u8]) -> Option<&'static [usize]> {
    match op {
        b"c" | b"r" => Some(&[AFTER]),
        b"u" => Some(&[BEFORE, AFTER]),
        b"d" => Some(&[BEFORE]),
        _ => None,
    }
}

pub struct ChangeDecoder {
    envelopes: JsonDecoder,
    schema: SchemaRef,
    in_payload: bool,
    /// For each row, its side and its envelope.
    picks: Vec<(usize, usize)>,
}

impl ChangeDecoder {
    pub fn new(
        declared: &Fields,
        read: Schema,
        options: &JsonOptions,
        in_payload: bool,
        zone: Tz,
    ) -> Result<Self, FormatError> {
        let envelope = |row: &Fields| {
            let side = |name| Field::new_struct(name, row.clone(), true);
            let fields =
                vec![side("before"), side("after"), Field::new("op", DataType::Utf8, true)];
            Fields::from(if in_payload {
                vec![Field::new_struct("payload", fields, false)]
            } else {
                fields
            })
        };
        let read_envelope = Schema::new(envelope(read.fields()));
        let envelopes = JsonDecoder::new(&envelope(declared), read_envelope, options, zone)?;
        Ok(Self { envelopes, schema: Arc::new(read), in_payload, picks: Vec::new() })
    }

    fn open(&mut self, envelopes: RecordBatch) -> Result<Columns, ArrowError> {
        let envelopes = match self.in_payload {
            true => envelopes.column(0).as_struct().clone(),
            false => StructArray::from(envelopes),
        };
        let picks = std::mem::take(&mut self.picks);
        let side = |side: usize, column| envelopes.column(side).as_struct().column(column).as_ref();
        let columns = (0..self.schema.fields().len())
            .map(|column| interleave(&[side(BEFORE, column), side(AFTER, column)], &picks))
            .collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(picks.len()));
        let rows = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?;
        let retractions = picks.iter().map(|&(side, _)| side == BEFORE).collect();
        Ok(Columns { rows, retractions: Some(retractions) })
    }
}

impl Decoder<Columns> for ChangeDecoder {
    fn read(&mut self, block: Block<'_>) -> Result<Progress, BadInput> {
        self.envelopes.read_checked(block, |envelopes| {
            let sides = sides_of_last(envelopes)?;
            self.picks.extend(sides.iter().map(|&side| (side, envelopes.len - 1)));
            Ok(())
        })
    }

    fn resume(&mut self, head: &[u8]) -> Result<(), BadInput> {
        self.envelopes.resume(head)
    }

    fn end(&mut self) -> Result<(), Flaw> {
        self.envelopes.end()
    }

    fn row_count(&self) -> usize {
        self.picks.len()
    }

    fn truncate(&mut self, rows: usize) {
        self.picks.truncate(rows);
        self.envelopes.truncate(self.picks.last().map_or(0, |&(_, envelope)| envelope + 1));
    }

    fn take(&mut self) -> Result<Columns> {
        let envelopes = self.envelopes.take()?;
        self.open(envelopes.rows).map_err(unbuildable)
    }

    fn absent_columns(&self) -> Vec<String> {
        let prefix = if self.in_payload { "payload.after." } else { "after." };
        let absent = self.envelopes.absent_columns();
        absent.iter().filter_map(|name| Some(name.strip_prefix(prefix)?.to_owned())).collect()
    }
}

fn sides_of_last(rows: &Rows) -> Result<&'static [usize], String> {
    if let [payload] = &rows.columns[..]
        && let Values::Row(envelopes) = &payload.values
    {
        return sides_of_last(envelopes);
    }
    let op = rows.columns[OP].last_text();
    match sides(op).map(|sides| sides.iter().find(|&&side| rows.columns[side].last_is_null())) {
        Some(None) => Ok(sides(op).unwrap_or_default()),
        Some(Some(&BEFORE)) => Err("an update or delete lacks `before`; have the database log \
                                    whole rows (REPLICA IDENTITY FULL in PostgreSQL)"
            .into()),
        Some(Some(_)) => Err("an insert or update lacks `after`".into()),
        None if op.is_empty() => Err("the change lacks `op`; if it is inside `payload`, set \
                                      'debezium-json.schema-include' = 'true'"
            .into()),
        None => Err(format!("`op` is {}, and not c, r, u or d", excerpt(op))),
    }
}

/// Writes an update as a delete and an insert.
pub struct ChangeEncoder(JsonEncoder);

impl ChangeEncoder {
    pub fn new(table: &Schema, options: &JsonOptions) -> Result<Self, FormatError> {
        JsonEncoder::new(table, options).map(Self)
    }
}

impl EncodeMessages<Columns> for ChangeEncoder {
    fn encode(&mut self, columns: &Columns, out: &mut Messages) -> Result<()> {
        Ok(self.0.encode_between(&columns.rows, out, |row| {
            match columns.retractions.as_ref().is_some_and(|bits| bits.value(row)) {
                true => (r#"{"before":"#, r#","after":null,"op":"d"}"#),
                false => (r#"{"before":null,"after":"#, r#","op":"c"}"#),
            }
        })?)
    }
}
