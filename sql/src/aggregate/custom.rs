//! The accumulators of an aggregate function that a compiled job brings along.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::DataType;
use millrace_runtime::encoding::{self, Reader};
use millrace_runtime::state::{Cells, Slot, Values};
use millrace_runtime::{Error, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::annex::Owners;
use super::fold::{Accumulator, Run, same_kind};
use super::series::Results;
use super::{Call, Removal};
use crate::batch::{decode_rows, encode_rows};
use crate::custom::AggregateFunction;

type Create = dyn Fn(&[DataType]) -> Box<dyn Accumulator> + Send + Sync;

/// An [`AggregateFunction`], with its types erased.
#[derive(Clone)]
pub struct Custom {
    /// The function's name and the layout of its state.
    identity: String,
    can_retract: bool,
    create: Arc<Create>,
}

impl Custom {
    pub(crate) fn new<F: AggregateFunction>(name: String, function: Arc<F>) -> Self {
        Self {
            identity: format!("{name} {}", function.layout()),
            can_retract: function.can_retract(),
            create: Arc::new(move |types| {
                let (function, groups) = (function.clone(), Mutex::default());
                Box::new(Column { function, types: types.into(), groups })
            }),
        }
    }

    /// It takes and gives values as encoded rows.
    pub(super) fn accumulator(
        &self,
        call: &Call,
        types: &[DataType],
        removal: Removal,
    ) -> Result<Box<dyn Accumulator>> {
        let problem = match removal {
            _ if call.distinct => "does not take DISTINCT. Apply it to a SELECT DISTINCT",
            Removal::OldestFirst | Removal::Any if !self.can_retract => {
                "must take rows out again here, since they are updated or leave its frame. \
                 Implement `Retract`, and define it with `retracting_aggregate`"
            }
            _ => return Ok((self.create)(types)),
        };
        Err(Error::Invalid(format!("{} {problem}", call.text)))
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.identity)
    }
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl Eq for Custom {}

impl Hash for Custom {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity.hash(state);
    }
}

#[derive(Serialize, Deserialize)]
struct Group<S> {
    /// Those added, less those retracted.
    rows: i64,
    /// The same sum of the rows' hashes. A retraction may come ahead of its row, so `rows` alone
    /// cannot tell that nothing is left.
    digest: u64,
    state: S,
}

struct Column<F: AggregateFunction> {
    function: Arc<F>,
    types: Arc<[DataType]>,
    /// The lock only makes the column `Sync`, as a prototype must be.
    groups: Mutex<Cells<Group<F::State>>>,
}

impl<F: AggregateFunction> Column<F> {
    fn with(&self, groups: Cells<Group<F::State>>) -> Box<dyn Accumulator> {
        let (function, types) = (self.function.clone(), self.types.clone());
        Box::new(Self { function, types, groups: groups.into() })
    }

    fn change(
        &mut self,
        slot: Slot,
        (rows, digest): (i64, u64),
        change: impl FnOnce(&F, &mut F::State) -> Result<()>,
    ) -> Result<()> {
        let cell = self.groups.get_mut().get_mut(slot);
        let blank = || Group { rows: 0, digest: 0, state: self.function.create() };
        let group = cell.get_or_insert_with(blank);
        change(&self.function, &mut group.state)?;
        (group.rows, group.digest) = (group.rows + rows, group.digest.wrapping_add(digest));
        cell.take_if(|group| (group.rows, group.digest) == (0, 0));
        Ok(())
    }

    fn try_run(&mut self, run: &Run<'_>, weights: &[i8], results: &mut Results) -> Result<()> {
        let rows = Vec::from_iter((0..run.slots.len()).filter(|&row| weights[row] != 0));
        let columns = decode_rows(&self.types, rows.iter().map(|&row| run.values.blobs.get(row)))?;
        let arguments = self.function.read(&columns, rows.len())?;
        let steps = rows.into_iter().zip(arguments).filter_map(|(row, it)| Some((row, it?)));
        let (mut steps, mut outputs) = (steps.peekable(), Vec::new());
        for read in run.reads.iter().map(Some).chain([None]) {
            let until = read.map_or(usize::MAX, |read| read.after);
            while let Some((row, arguments)) = steps.next_if(|(row, _)| *row < until) {
                let weight = i64::from(weights[row]);
                let digest = xxh3_64(run.values.blobs.get(row)).wrapping_mul(weight as u64);
                self.change(run.slots[row], (weight, digest), |function, state| match weight {
                    1 => function.add(state, &arguments),
                    _ => function.retract(state, &arguments),
                })?;
            }
            if let Some(read) = read {
                let group = self.groups.get_mut().get(read.slot).filter(|group| group.rows > 0);
                outputs.push(group.map(|group| self.function.result(&group.state)).transpose()?);
            }
        }
        results.values.blobs = encode_rows(&[self.function.write(&outputs)?], outputs.len())?;
        results.valid = vec![true; outputs.len()];
        Ok(())
    }
}

impl<F: AggregateFunction> Accumulator for Column<F> {
    fn empty(&self) -> Box<dyn Accumulator> {
        self.with(Cells::default())
    }

    fn grow(&mut self, len: usize) {
        self.groups.get_mut().grow(len);
    }

    fn take(&mut self, slots: &[Slot]) -> Box<dyn Accumulator> {
        let groups = self.groups.get_mut().take(slots);
        self.with(groups)
    }

    fn run(&mut self, run: &Run<'_>, weights: &[Vec<i8>], results: &mut [Results]) {
        results[0].failure = self.try_run(run, &weights[0], &mut results[0]).err();
    }

    fn merge(
        &mut self,
        slots: &[Slot],
        from: &dyn Accumulator,
        picks: &[Slot],
        _: Option<&mut Owners<'_>>,
    ) -> Result<()> {
        let from = same_kind::<Self>(from)?.groups.lock();
        for (&slot, &pick) in slots.iter().zip(picks) {
            if let Some(Group { rows, digest, state: other }) = from.get(pick) {
                self.change(slot, (*rows, *digest), |function, state| {
                    function.merge(state, other)
                })?;
            }
        }
        Ok(())
    }

    fn is_blank(&self, slot: Slot) -> bool {
        self.groups.lock().is_vacant(slot)
    }

    fn encode(&self, slot: Slot, out: &mut Vec<u8>) -> Result<()> {
        encoding::put_sized(out, |out| encoding::encode(&self.groups.lock().get(slot), out))
    }

    fn decode(&mut self, slot: Slot, reader: &mut Reader<'_>) -> Result<()> {
        *self.groups.get_mut().get_mut(slot) = encoding::decode(reader.sized()?)?;
        Ok(())
    }

    fn byte_size(&self) -> usize {
        self.groups.lock().byte_size()
    }
}
