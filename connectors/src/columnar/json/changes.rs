//! Debezium's envelope: `{"before": row, "after": row, "op": "u"}`.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use arrow::error::ArrowError;
use chrono_tz::Tz;

use super::{JsonDecoder, JsonEncoder, JsonOptions};
use crate::columnar::column::{Rows, Values};
use crate::columnar::{BadRow, Block, Decoded, Decoder, Encoder, FormatError, excerpt};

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
        Ok(Self { envelopes, schema: Arc::new(read), in_payload })
    }

    fn unwrap(&self, envelopes: RecordBatch) -> Result<(RecordBatch, BooleanBuffer), ArrowError> {
        let envelopes = match self.in_payload {
            true => envelopes.column(0).as_struct().clone(),
            false => StructArray::from(envelopes),
        };
        let mut picks = Vec::with_capacity(envelopes.len());
        for (row, op) in envelopes.column(OP).as_string::<i32>().iter().enumerate() {
            let sides = op.and_then(|op| sides(op.as_bytes())).unwrap_or_default();
            picks.extend(sides.iter().map(|&side| (side, row)));
        }
        let side = |side: usize, column| envelopes.column(side).as_struct().column(column).as_ref();
        let columns = (0..self.schema.fields().len())
            .map(|column| interleave(&[side(BEFORE, column), side(AFTER, column)], &picks))
            .collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(picks.len()));
        let rows = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?;
        Ok((rows, picks.iter().map(|&(side, _)| side == BEFORE).collect()))
    }
}

impl Decoder for ChangeDecoder {
    fn decode(&mut self, block: Block<'_>) -> Result<Decoded, BadRow> {
        let decoded = self.envelopes.decode_checked(block, check_last_change)?;
        let (rows, retractions) =
            self.unwrap(decoded.rows).map_err(|error| block.unbuildable(error))?;
        Ok(Decoded { rows, retractions: Some(retractions), ..decoded })
    }
}

fn check_last_change(rows: &Rows) -> Result<(), String> {
    if let [payload] = &rows.columns[..]
        && let Values::Row(envelopes) = &payload.values
    {
        return check_last_change(envelopes);
    }
    let op = rows.columns[OP].last_text();
    match sides(op).map(|sides| sides.iter().find(|&&side| rows.columns[side].last_is_null())) {
        Some(None) => Ok(()),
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

impl Encoder for ChangeEncoder {
    fn encode(
        &mut self,
        rows: &RecordBatch,
        retractions: Option<&BooleanBuffer>,
        out: &mut Vec<u8>,
    ) -> Result<(), FormatError> {
        self.0.encode_between(rows, out, |row| {
            match retractions.is_some_and(|bits| bits.value(row)) {
                true => (r#"{"before":"#, ",\"after\":null,\"op\":\"d\"}\n"),
                false => (r#"{"before":null,"after":"#, ",\"op\":\"c\"}\n"),
            }
        })
    }
}
