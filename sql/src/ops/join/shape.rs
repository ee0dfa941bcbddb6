//! Which columns of a join's inputs are stored, tested and shown.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, NullArray, RecordBatch, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::take_arrays;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use millrace_runtime::Result;

use super::{JoinSpec, JoinTiming, LEFT, RIGHT};
use crate::batch::{
    OrEngineError, Packed, columns_at, decode_columns, describe_types, encode_rows, record_batch,
};

/// A join's spec, with what follows from it.
pub(super) struct Shape {
    pub spec: JoinSpec,
    /// Each side's stored columns. Those that the residual reads come first.
    stored: [Vec<usize>; 2],
    stored_types: [Vec<DataType>; 2],
    tested_schema: SchemaRef,
    output_schema: SchemaRef,
}

/// One side's rows in a list of pairs.
pub(super) enum Half<'a> {
    /// Rows of an input batch; a null stands for a row of nulls.
    Picked(&'a RecordBatch, UInt32Array),
    /// Stored rows; one without bytes stands for a row of nulls.
    Stored(Vec<&'a [u8]>),
}

/// `own` and `other` in the order of the inputs, where `own` belongs to `side`.
pub(super) fn in_order<T>(side: usize, own: T, other: T) -> [T; 2] {
    if side == LEFT { [own, other] } else { [other, own] }
}

impl Shape {
    pub fn new(spec: JoinSpec) -> Self {
        let fields = spec.sides.iter().flat_map(|side| side.schema.fields().iter());
        let fields: Vec<Field> =
            fields.map(|field| Field::clone(field).with_nullable(true)).collect();
        let reads = spec.residual.as_ref().map_or(&[][..], |residual| &residual.reads);
        let left_width = spec.sides[LEFT].schema.fields().len();
        let (mut stored, mut stored_types) = ([vec![], vec![]], [vec![], vec![]]);
        for &column in reads.iter().chain(&spec.output) {
            let (side, own) = locate(left_width, column);
            if !stored[side].contains(&own) {
                stored[side].push(own);
                stored_types[side].push(fields[column].data_type().clone());
            }
        }
        let tested =
            fields.iter().enumerate().map(|(column, field)| match reads.contains(&column) {
                true => field.clone(),
                false => field.clone().with_data_type(DataType::Null),
            });
        let tested_schema = Arc::new(Schema::new(tested.collect::<Vec<_>>()));
        let shown: Vec<_> = spec.output.iter().map(|&column| fields[column].clone()).collect();
        let output_schema = Arc::new(Schema::new(shown));
        Self { spec, stored, stored_types, tested_schema, output_schema }
    }

    /// Everything that gives the stored state its meaning.
    pub fn layout(&self) -> String {
        let JoinSpec { kind, keys, sides, residual, timing, ttl, .. } = &self.spec;
        let timing = match timing {
            JoinTiming::Regular => {
                format!("at any time, expiring {:?},", ttl.map(|it| it.is_some()))
            }
            JoinTiming::Interval { lower, upper, .. } => {
                format!("by stretches within {lower} to {upper} ms")
            }
            JoinTiming::Window { calendar, .. } => format!("in windows of {}", calendar.name()),
            JoinTiming::Temporal { .. } => "as of event time".into(),
            JoinTiming::Lookup { awaits_right: true } => "as of the right side's end".into(),
            JoinTiming::Lookup { awaits_right: false } => "as of arrival".into(),
        };
        let key_type = |column| sides[LEFT].schema.field(column).data_type();
        let key_types = describe_types(keys.iter().map(|key| key_type(key.columns[LEFT])));
        let null_safe: Vec<_> = keys.iter().map(|key| key.null_safe).collect();
        let counted = residual.as_ref().filter(|_| kind.keeps(LEFT) || kind.keeps(RIGHT));
        let counted = counted.map_or("", |residual| &residual.text);
        let [left, right] = [LEFT, RIGHT].map(|side| {
            let changes = if sides[side].retracts { "changes" } else { "rows" };
            format!("{changes} ({})", describe_types(&self.stored_types[side]))
        });
        format!(
            "{kind:?} join {timing} of {left} and {right} on ({key_types}) {null_safe:?} {counted}"
        )
    }

    pub fn width(&self, side: usize) -> usize {
        self.spec.sides[side].schema.fields().len()
    }

    pub fn key_columns(&self, side: usize) -> Vec<usize> {
        self.spec.keys.iter().map(|key| key.columns[side]).collect()
    }

    /// Whether all that matters about the right side is which keys it has.
    pub fn tests_only_existence(&self) -> bool {
        !self.spec.kind.shows_pairs() && self.spec.residual.is_none()
    }

    /// Whether one match tells all about a left row, so that the others need not be counted.
    pub fn needs_one_match(&self) -> bool {
        let is_revised = self.spec.timing == JoinTiming::Regular && self.spec.sides[RIGHT].retracts;
        self.tests_only_existence() || !self.spec.kind.shows_pairs() && !is_revised
    }

    /// Whether nothing more can happen to a left row once it has a match.
    pub fn first_match_is_final(&self) -> bool {
        !self.spec.kind.shows_pairs() && self.spec.sides.iter().all(|side| !side.retracts)
    }

    /// Whether a row can match at all, which it cannot with a null in an ordinary key.
    pub fn matchable(&self, side: usize, rows: &RecordBatch) -> impl Fn(usize) -> bool + use<> {
        let strict = self.spec.keys.iter().filter(|key| !key.null_safe);
        let nulls = strict.fold(None, |all: Option<NullBuffer>, key| {
            NullBuffer::union(all.as_ref(), rows.column(key.columns[side]).logical_nulls().as_ref())
        });
        move |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    /// What is stored of each row.
    pub fn encode(&self, side: usize, rows: &RecordBatch) -> Result<Packed> {
        encode_rows(&columns_at(rows, &self.stored[side]), rows.num_rows())
    }

    /// Which of `len` pairs meet the residual. `halves` is called only if there is one.
    pub fn test<'a>(
        &self,
        len: usize,
        halves: impl FnOnce() -> [Half<'a>; 2],
    ) -> Result<BooleanBuffer> {
        let Some(residual) = self.spec.residual.as_ref().filter(|_| len > 0) else {
            return Ok(BooleanBuffer::new_set(len));
        };
        let unread: ArrayRef = Arc::new(NullArray::new(len));
        let mut columns = vec![unread; self.tested_schema.fields().len()];
        for (&index, column) in residual.reads.iter().zip(self.gather(&residual.reads, halves())?) {
            columns[index] = column;
        }
        let passes = (residual.test)(&record_batch(self.tested_schema.clone(), columns, len)?)?;
        Ok(passes.nulls().map_or(passes.values().clone(), |nulls| passes.values() & nulls.inner()))
    }

    /// The output for `len` pairs.
    pub fn output(&self, len: usize, halves: [Half<'_>; 2]) -> Result<RecordBatch> {
        record_batch(self.output_schema.clone(), self.gather(&self.spec.output, halves)?, len)
    }

    fn gather(&self, columns: &[usize], halves: [Half<'_>; 2]) -> Result<Vec<ArrayRef>> {
        let places = columns.iter().map(|&column| locate(self.width(LEFT), column));
        let mut gathered = Vec::new();
        for (side, half) in halves.into_iter().enumerate() {
            let own = places.clone().filter(|place| place.0 == side).map(|place| place.1);
            gathered.push(self.gather_side(side, &own.collect::<Vec<_>>(), half)?.into_iter());
        }
        Ok(places.filter_map(|(side, _)| gathered[side].next()).collect())
    }

    fn gather_side(&self, side: usize, columns: &[usize], half: Half<'_>) -> Result<Vec<ArrayRef>> {
        match half {
            Half::Picked(rows, picks) => {
                let columns = columns_at(rows, columns);
                let is_whole = picks.null_count() == 0
                    && picks.values().iter().copied().eq(0..rows.num_rows() as u32);
                if is_whole { Ok(columns) } else { take_arrays(&columns, &picks, None).or_engine() }
            }
            Half::Stored(rows) => {
                let position = |column| self.stored[side].iter().position(|it| it == column);
                let wanted: Vec<_> = columns.iter().filter_map(position).collect();
                decode_columns(&self.stored_types[side], &wanted, rows)
            }
        }
    }
}

/// The side of a column that is counted through both inputs, and its index there.
fn locate(left_width: usize, column: usize) -> (usize, usize) {
    column.checked_sub(left_width).map_or((LEFT, column), |own| (RIGHT, own))
}
