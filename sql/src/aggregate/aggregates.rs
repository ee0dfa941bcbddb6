//! The state of a program's calls, for many groups.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use millrace_runtime::encoding::{self, Reader};
use millrace_runtime::keys::Keys;
use millrace_runtime::state::{Change, Slot, Values};
use millrace_runtime::window::{Accumulators, SlidingSets};
use millrace_runtime::{Error, Result};

use super::annex::Owners;
use super::fold::{Accumulator, Run, Sliding};
use super::program::Unit;
use super::series::{Results, Series};
use super::{Annex, Call, Program, Read, Removal};
use crate::batch::{Changes, columns_at};

/// More rows than will ever be retracted.
const PIN: i64 = 1 << 62;

/// A group that is smaller than this on disk is always written whole.
const MIN_APPENDED_TO: usize = if cfg!(test) { 32 } else { 512 };

/// A column with one group's accumulators in each slot.
pub struct Aggregates {
    program: Arc<Program>,
    /// The rows added, less those removed.
    rows: Vec<i64>,
    /// One for each of the program's units.
    accumulators: Vec<Box<dyn Accumulator>>,
    /// How many bytes may yet be appended to the stored group before it is written whole again,
    /// which keeps it within a few times its size. Empty unless there are sets, which alone gain.
    allowances: Vec<usize>,
}

impl Aggregates {
    pub(super) fn new(program: Arc<Program>) -> Self {
        let accumulators = program.units.iter().map(|unit| unit.prototype.empty()).collect();
        Self { program, rows: Vec::new(), accumulators, allowances: Vec::new() }
    }

    /// Whether more rows were added to the group than were removed.
    #[inline]
    pub fn has_rows(&self, slot: Slot) -> bool {
        self.rows[slot as usize] > 0
    }

    /// Makes a vacant group count as having rows for good.
    pub fn pin(&mut self, slot: Slot) {
        self.rows[slot as usize] = PIN;
    }

    /// For each `i` in order, adds the row `picks[i]` to the group `slots[i]` with `weights[i]`.
    /// Returns a column for each call, with its result at each of `reads`.
    pub fn run(
        &mut self,
        rows: &RecordBatch,
        (slots, picks, weights): (&[Slot], &[u32], &[i8]),
        reads: &[Read],
    ) -> Result<Vec<ArrayRef>> {
        for (&slot, &weight) in slots.iter().zip(weights) {
            self.rows[slot as usize] += i64::from(weight);
        }
        self.run_units(slots, reads, |unit, calls| {
            let args = columns_at(rows, &calls[unit.calls[0]].args);
            let mut present = weights.to_vec();
            for nulls in args.iter().filter(|_| unit.skips_nulls).filter_map(Array::logical_nulls) {
                keep_where(&mut present, nulls.inner(), picks);
            }
            let mut weights = vec![present; unit.calls.len()];
            for (weights, &call) in weights.iter_mut().zip(&unit.calls) {
                if let Some(filter) = calls[call].filter {
                    keep_where(weights, &where_true(rows.column(filter)), picks);
                }
            }
            Ok((unit.input.read(&args, picks)?, weights))
        })
    }

    /// A column for each call, with the result of each group at `slots`.
    pub fn results(&mut self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        let reads: Vec<Read> = slots.iter().map(|&slot| Read { after: 0, slot }).collect();
        self.run_units(&[], &reads, |unit, _| {
            Ok((Series::default(), vec![vec![]; unit.calls.len()]))
        })
    }

    /// Merges `from`'s groups at `picks` into those at `slots`. With an annex and the key of each
    /// of `from`'s groups, what grows large is kept there; such groups take nothing but merges.
    pub fn merge_annexed(
        &mut self,
        slots: &[Slot],
        from: &Self,
        picks: &[Slot],
        annex: Option<(&mut Annex, &Keys)>,
    ) -> Result<()> {
        for (&slot, &pick) in slots.iter().zip(picks) {
            self.rows[slot as usize] += from.rows[pick as usize];
            if let (0, Some(allowance)) =
                (self.rows[slot as usize], self.allowances.get_mut(slot as usize))
            {
                // It may now be deleted, after which there is nothing to append to.
                *allowance = 0;
            }
        }
        let mut owners = annex.map(|(annex, keys)| Owners { annex, keys, accumulator: 0 });
        for (accumulator, from) in self.accumulators.iter_mut().zip(&from.accumulators) {
            accumulator.merge(slots, &**from, picks, owners.as_mut())?;
            owners.iter_mut().for_each(|owners| owners.accumulator += 1);
        }
        Ok(())
    }

    /// `input` gives a unit's values, and their weights in each of its calls.
    fn run_units(
        &mut self,
        slots: &[Slot],
        reads: &[Read],
        input: impl Fn(&Unit, &[Call]) -> Result<(Series, Vec<Vec<i8>>)>,
    ) -> Result<Vec<ArrayRef>> {
        let Program { calls, units, .. } = &*self.program;
        let mut columns = vec![None; calls.len()];
        for (unit, accumulator) in units.iter().zip(&mut self.accumulators) {
            let (values, weights) = input(unit, calls)?;
            let mut results = Vec::from_iter(unit.calls.iter().map(|_| Results::default()));
            accumulator.run(&Run { slots, values: &values, reads }, &weights, &mut results);
            if let Some(failure) = results[0].failure.take() {
                return Err(Error::Value(format!("{failure} in {}", calls[unit.calls[0]].text)));
            }
            if reads.is_empty() && !slots.is_empty() {
                continue;
            }
            for (&index, results) in unit.calls.iter().zip(results) {
                let call = &calls[index];
                let column = unit.output.write(results, &call.result)?;
                columns[index] = Some(column.ok_or_else(|| overflow(call))?);
            }
        }
        Ok(columns.into_iter().flatten().collect())
    }
}

fn overflow(call: &Call) -> Error {
    Error::Value(format!(
        "overflow in {}: the result does not fit its type. CAST the argument to a wider one",
        call.text
    ))
}

fn where_true(condition: &ArrayRef) -> BooleanBuffer {
    match condition.as_boolean_opt().map(|it| (it.values(), it.nulls())) {
        Some((values, Some(nulls))) => values & nulls.inner(),
        Some((values, None)) => values.clone(),
        None => BooleanBuffer::new_unset(condition.len()),
    }
}

fn keep_where(weights: &mut [i8], keep: &BooleanBuffer, picks: &[u32]) {
    for (weight, &row) in weights.iter_mut().zip(picks) {
        *weight *= i8::from(keep.value(row as usize));
    }
}

impl Values for Aggregates {
    fn empty(&self) -> Self {
        let accumulators = self.accumulators.iter().map(|it| it.empty()).collect();
        Self {
            program: self.program.clone(),
            rows: Vec::new(),
            accumulators,
            allowances: Vec::new(),
        }
    }

    fn grow(&mut self, len: usize) {
        self.rows.resize(len, 0);
        if self.program.has_sets() {
            self.allowances.resize(len, 0);
        }
        self.accumulators.iter_mut().for_each(|accumulator| accumulator.grow(len));
    }

    /// A group whose rows add up to none still holds something if a retraction came early.
    #[inline]
    fn is_vacant(&self, slot: Slot) -> bool {
        self.rows[slot as usize] == 0
            && (self.program.removal != Removal::Any
                || self.accumulators.iter().all(|accumulator| accumulator.is_blank(slot)))
    }

    fn take(&mut self, slots: &[Slot]) -> Self {
        let allowance = |&slot: &Slot| self.allowances.get_mut(slot as usize).map(std::mem::take);
        Self {
            allowances: slots.iter().map_while(allowance).collect(),
            program: self.program.clone(),
            rows: slots.iter().map(|&slot| std::mem::take(&mut self.rows[slot as usize])).collect(),
            accumulators: self.accumulators.iter_mut().map(|it| it.take(slots)).collect(),
        }
    }

    fn encode(&self, slot: Slot, out: &mut Vec<u8>) -> Result<()> {
        encoding::put_i64(out, self.rows[slot as usize]);
        self.accumulators.iter().try_for_each(|accumulator| accumulator.encode(slot, out))
    }

    fn encode_change(&mut self, slot: Slot, out: &mut Vec<u8>) -> Result<Change> {
        let start = out.len();
        let (change, allowance) = match self.allowances.get(slot as usize) {
            None => return self.encode(slot, out).map(|()| Change::Put),
            Some(0) => {
                self.encode(slot, out)?;
                (Change::Put, Some(out.len() - start).filter(|&len| len >= MIN_APPENDED_TO))
            }
            Some(allowance) => {
                encoding::put_i64(out, self.rows[slot as usize]);
                self.accumulators.iter().try_for_each(|it| it.encode_since_mark(slot, out))?;
                (Change::Append, allowance.checked_sub(out.len() - start))
            }
        };
        self.allowances[slot as usize] = allowance.unwrap_or_default();
        self.accumulators.iter_mut().for_each(|it| it.mark(slot, allowance.is_some()));
        Ok(change)
    }

    fn decode(&mut self, slot: Slot, bytes: &[u8]) -> Result<()> {
        let mut reader = Reader::new(bytes);
        while !reader.rest().is_empty() {
            self.rows[slot as usize] = reader.i64()?;
            self.accumulators.iter_mut().try_for_each(|it| it.decode(slot, &mut reader))?;
        }
        Ok(())
    }

    fn byte_size(&self) -> usize {
        let accumulators: usize = self.accumulators.iter().map(|it| it.byte_size()).sum();
        (self.rows.capacity() + self.allowances.capacity()) * size_of::<i64>() + accumulators
    }
}

impl Accumulators for Aggregates {
    type Rows = Changes;

    fn add(&mut self, slots: &[Slot], changes: &Changes, picks: &[u32]) -> Result<()> {
        let weights = match &changes.retracted {
            None => vec![1; picks.len()],
            Some(mask) => {
                picks.iter().map(|&row| 1 - 2 * i8::from(mask.value(row as usize))).collect()
            }
        };
        self.run(&changes.rows, (slots, picks, &weights), &[]).map(drop)
    }

    fn merge(&mut self, slots: &[Slot], from: &Self, picks: &[Slot]) -> Result<()> {
        self.merge_annexed(slots, from, picks, None)
    }

    fn sliding_sets(&self) -> Option<Box<dyn SlidingSets<Self>>> {
        let units = self.accumulators.iter().enumerate();
        let sets: Vec<_> =
            units.filter_map(|(unit, it)| Some((unit, it.sliding_sets()?))).collect();
        (!sets.is_empty()).then(|| Box::new(UnitSets(self.program.clone(), sets)) as Box<_>)
    }
}

/// The counts of those units that have sets, each with its number.
struct UnitSets(Arc<Program>, Vec<(usize, Sliding)>);

impl SlidingSets<Aggregates> for UnitSets {
    fn without_sets(&self) -> Aggregates {
        let mut column = self.0.aggregates();
        self.1.iter().for_each(|(unit, sets)| column.accumulators[*unit] = sets.without_sets());
        column
    }

    fn grow(&mut self, len: usize) {
        self.1.iter_mut().for_each(|(_, sets)| sets.grow(len));
    }

    fn count(
        &mut self,
        slots: &[Slot],
        from: &Aggregates,
        picks: &[Slot],
        weight: i8,
    ) -> Result<()> {
        let mut units = self.1.iter_mut();
        units.try_for_each(|(unit, sets)| {
            sets.count(slots, &from.accumulators[*unit], picks, weight)
        })
    }

    fn complete(&self, picks: &[Slot], into: &mut Aggregates, slots: &[Slot]) -> Result<()> {
        let mut units = self.1.iter();
        units
            .try_for_each(|(unit, sets)| sets.complete(picks, &mut into.accumulators[*unit], slots))
    }

    fn byte_size(&self) -> usize {
        self.1.iter().map(|(_, sets)| sets.byte_size()).sum()
    }
}
