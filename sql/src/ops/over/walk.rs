//! Slides frames along a partition, so that each row enters and leaves each frame once.
//!
//! A walk only notes what is to be done, for any number of partitions. Then each function does its
//! part in one pass.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{interleave, take};
use arrow::datatypes::{Schema, SchemaRef};
use millrace_runtime::Result;
use millrace_runtime::state::Slot;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Frame, OverCall, Units};
use crate::aggregate::{Aggregates, Call, Program, Read, Removal};
use crate::batch::OrEngineError;

/// The calls, made ready to run on just the columns that they read.
pub(super) struct Functions {
    /// Those columns, by their place in the input.
    pub arguments: Vec<usize>,
    pub argument_schema: SchemaRef,
    /// Each different frame, with the aggregates over it.
    pub frames: Vec<(Frame, Arc<Program>)>,
    pub shifts: Vec<Shift>,
    pub has_ranks: bool,
    sources: Vec<Source>,
}

#[derive(Debug)]
pub(super) struct Shift {
    value: usize,
    pub offset: i64,
    default: Option<usize>,
}

/// Where a call's result comes from.
#[derive(Debug)]
enum Source {
    Aggregate {
        frame: usize,
        call: usize,
    },
    Shift(usize),
    /// The row number, the rank or the dense rank.
    Place(usize),
}

fn place_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|it| *it == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

impl Functions {
    pub fn new(input: &Schema, calls: &[OverCall]) -> Result<Self> {
        let (mut arguments, mut frames, mut shifts) = (Vec::new(), Vec::new(), Vec::new());
        let mut framed: Vec<Vec<Call>> = Vec::new();
        let mut argument = |column: usize| place_in(&mut arguments, column);
        let source = |call: &OverCall| match call {
            OverCall::Aggregate(call, frame) => {
                let frame = place_in(&mut frames, *frame);
                framed.resize_with(frames.len(), Vec::new);
                let args = call.args.iter().copied().map(&mut argument).collect();
                framed[frame].push(Call {
                    args,
                    filter: call.filter.map(&mut argument),
                    ..call.clone()
                });
                Source::Aggregate { frame, call: framed[frame].len() - 1 }
            }
            &OverCall::Shift { value, offset, default } => {
                shifts.push(Shift {
                    value: argument(value),
                    offset,
                    default: default.map(&mut argument),
                });
                Source::Shift(shifts.len() - 1)
            }
            OverCall::RowNumber => Source::Place(0),
            OverCall::Rank => Source::Place(1),
            OverCall::DenseRank => Source::Place(2),
        };
        let sources: Vec<_> = calls.iter().map(source).collect();
        let argument_schema = Arc::new(input.project(&arguments).or_engine()?);
        let frames = frames.into_iter().zip(framed).map(|(frame, calls)| {
            let removal = if frame.start.is_some() { Removal::OldestFirst } else { Removal::Never };
            Ok((frame, Program::new(&argument_schema, &calls, removal)?))
        });
        let frames = frames.collect::<Result<_>>()?;
        let has_ranks = sources.iter().any(|source| matches!(source, Source::Place(_)));
        Ok(Self { arguments, argument_schema, frames, shifts, has_ranks, sources })
    }

    pub fn layout(&self) -> String {
        let Self { arguments, shifts, sources, .. } = self;
        let frames =
            self.frames.iter().map(|(frame, program)| format!("{frame:?}: {}", program.layout()));
        format!("{sources:?} of {arguments:?}, {shifts:?}, {:?}", frames.collect::<Vec<_>>())
    }

    /// An empty column for each frame.
    pub fn aggregates(&self) -> Vec<Aggregates> {
        self.frames.iter().map(|(_, program)| program.aggregates()).collect()
    }

    /// The first row that a walk may still look at.
    pub fn first_needed(&self, cursor: &Cursor) -> u64 {
        let framed = self.frames.iter().zip(&cursor.spans);
        let framed = framed.map(|((frame, _), span)| frame.start.map_or(span.end, |_| span.start));
        let shifted =
            self.shifts.iter().map(|shift| cursor.next.saturating_add_signed(shift.offset));
        framed.chain(shifted).fold(cursor.next.saturating_sub(self.has_ranks.into()), u64::min)
    }
}

/// A partition's rows in order, numbered from 0.
pub(super) trait Ordered {
    fn len(&self) -> u64;

    /// How the place of `other` compares with that of `current` moved on by `offset`.
    fn compare(&self, other: u64, current: u64, offset: i64) -> Ordering;

    /// Where the row will be among the arguments that [`Walk::finish`] gets.
    fn reference(&mut self, row: u64) -> u32;
}

/// How far a partition has been walked. Checkpoints depend on its fields and their order.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// The first row without results.
    pub next: u64,
    rank: u64,
    dense_rank: u64,
    /// The rows that are in each frame's aggregates.
    spans: SmallVec<[Range<u64>; 1]>,
}

#[derive(Default)]
struct FrameSteps {
    slots: Vec<Slot>,
    rows: Vec<u32>,
    weights: Vec<i8>,
    reads: Vec<Read>,
}

impl FrameSteps {
    #[inline]
    fn push(&mut self, slot: Slot, row: u32, weight: i8) {
        self.slots.push(slot);
        self.rows.push(row);
        self.weights.push(weight);
    }
}

pub(super) struct Walk<'a> {
    functions: &'a Functions,
    frames: Vec<FrameSteps>,
    /// For each shift and row: 0 and the other row, or 1 and this one if there is no other.
    shifts: Vec<Vec<(usize, usize)>>,
    places: [Vec<i64>; 3],
}

impl<'a> Walk<'a> {
    pub fn new(functions: &'a Functions) -> Self {
        let frames = functions.frames.iter().map(|_| FrameSteps::default()).collect();
        let shifts = vec![Vec::new(); functions.shifts.len()];
        Self { functions, frames, shifts, places: Default::default() }
    }

    /// Takes the partition's next row. Its aggregates are those at `slot`.
    #[inline]
    pub fn step(&mut self, slot: Slot, cursor: &mut Cursor, rows: &mut impl Ordered) {
        let (current, functions) = (cursor.next, self.functions);
        cursor.next += 1;
        if current == 0 {
            cursor.spans.resize(functions.frames.len(), 0..0);
        }
        for (((frame, _), span), steps) in
            functions.frames.iter().zip(&mut cursor.spans).zip(&mut self.frames)
        {
            let side = |rows: &_, other: u64, bound: i64| match frame.units {
                Units::Rows => (other as i64 - current as i64).cmp(&bound),
                Units::Range => Ordered::compare(rows, other, current, bound),
            };
            while span.end < rows.len()
                && frame.end.is_none_or(|end| side(rows, span.end, end).is_le())
            {
                steps.push(slot, rows.reference(span.end), 1);
                span.end += 1;
            }
            while !span.is_empty()
                && frame.start.is_some_and(|start| side(rows, span.start, start).is_lt())
            {
                steps.push(slot, rows.reference(span.start), -1);
                span.start += 1;
            }
            steps.reads.push(Read { after: steps.slots.len(), slot });
        }
        for (shift, picks) in functions.shifts.iter().zip(&mut self.shifts) {
            let other =
                current.checked_add_signed(shift.offset).filter(|&other| other < rows.len());
            picks.push((other.is_none().into(), rows.reference(other.unwrap_or(current)) as usize));
        }
        if functions.has_ranks {
            if current == 0 || rows.compare(current - 1, current, 0).is_ne() {
                (cursor.rank, cursor.dense_rank) = (cursor.next, cursor.dense_rank + 1);
            }
            for (places, place) in
                self.places.iter_mut().zip([cursor.next, cursor.rank, cursor.dense_rank])
            {
                places.push(place as i64);
            }
        }
    }

    /// A column for each call, with a value for each step.
    pub fn finish(
        self,
        arguments: &RecordBatch,
        frames: &mut [Aggregates],
    ) -> Result<Vec<ArrayRef>> {
        let framed = frames.iter_mut().zip(&self.frames).map(|(aggregates, steps)| {
            aggregates.run(arguments, (&steps.slots, &steps.rows, &steps.weights), &steps.reads)
        });
        let framed = framed.collect::<Result<Vec<_>>>()?;
        let column = |source: &Source| match *source {
            Source::Aggregate { frame, call } => Ok(framed[frame][call].clone()),
            Source::Shift(shift) => self.shifted(shift, arguments),
            Source::Place(kind) => Ok(Arc::new(Int64Array::from(self.places[kind].clone())) as _),
        };
        self.functions.sources.iter().map(column).collect()
    }

    fn shifted(&self, index: usize, arguments: &RecordBatch) -> Result<ArrayRef> {
        let (shift, picks) = (&self.functions.shifts[index], &self.shifts[index]);
        let values = arguments.column(shift.value);
        match shift.default {
            Some(default) => interleave(&[values, arguments.column(default)], picks),
            None => {
                let picks = picks.iter().map(|&(side, row)| (side == 0).then_some(row as u32));
                take(values, &UInt32Array::from_iter(picks), None)
            }
        }
        .or_engine()
    }
}
