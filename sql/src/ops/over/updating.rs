//! `OVER` in any order, on rows that may be retracted.
//!
//! One new row can change every result of its partition. So changes are gathered for a while, and
//! then each partition that they touch is walked as it was and as it is.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use hashbrown::HashMap;
use millrace_runtime::batch::{BATCH_ROWS, Batch};
use millrace_runtime::encoding::{self, Reader};
use millrace_runtime::exchange::Keyed;
use millrace_runtime::operator::{Context, Operator, Output};
use millrace_runtime::state::{Cache, Expiry, KeyIndex, Lists, Slot, Store, Table, Values};
use millrace_runtime::time::{self, Timestamp};
use millrace_runtime::{Result, async_trait};

use super::OverSpec;
use super::positions::Positions;
use super::walk::{Cursor, Functions, Ordered, Walk};
use crate::batch::{
    Changes, OrEngineError, Packed, SortKey, decode_rows, encode_rows, record_batch, types_of,
};
use crate::ops::common::{FOLD_MILLIS, emit_all, expiry};

/// How many partitions are brought into memory at a time.
const PARTITIONS_PER_READ: usize = 256;

pub(super) struct UpdatingOver {
    spec: OverSpec,
    order: Vec<SortKey>,
    functions: Arc<Functions>,
    /// Each partition's rows in order, each behind its length.
    partitions: Table<Lists>,
    expiry: Expiry,
    store: Store,
    gathered: Gathered,
    max_bytes: usize,
    due: Option<Timestamp>,
}

#[derive(Default)]
struct Gathered {
    keys: KeyIndex,
    rows: Packed,
    /// For each key, its rows and whether each is retracted.
    changes: Vec<Vec<(usize, bool)>>,
}

/// The old and the new rows of several partitions.
#[derive(Default)]
struct Revision {
    rows: Packed,
    /// For each row, whether it was there before and whether it is now.
    presence: Vec<[bool; 2]>,
    partitions: Vec<(Slot, Range<usize>)>,
}

impl Revision {
    /// A retraction takes the latest equal row. One that finds none, which has expired, is ignored.
    fn add(
        &mut self,
        slot: Slot,
        stored: &[u8],
        changes: &[(usize, bool)],
        rows: &Packed,
    ) -> Result<()> {
        let (start, mut reader) = (self.rows.len(), Reader::new(stored));
        while !reader.rest().is_empty() {
            self.rows.push(reader.sized()?);
            self.presence.push([true, true]);
        }
        let mut retracted: HashMap<&[u8], usize> = HashMap::new();
        for &(row, is_retraction) in changes {
            if is_retraction {
                *retracted.entry(rows.get(row)).or_default() += 1;
            } else {
                self.rows.push(rows.get(row));
                self.presence.push([false, true]);
            }
        }
        for row in (start..self.rows.len()).rev() {
            if let Some(count @ 1..) = retracted.get_mut(self.rows.get(row)) {
                *count -= 1;
                self.presence[row][1] = false;
            }
        }
        self.partitions.push((slot, start..self.rows.len()));
        Ok(())
    }
}

/// Where a row's old and new results are, if it has them.
type Places = [Option<u32>; 2];

/// A partition as it was or as it is.
struct Version<'a> {
    rows: &'a [u32],
    positions: &'a Positions,
}

impl Ordered for Version<'_> {
    fn len(&self) -> u64 {
        self.rows.len() as u64
    }

    fn compare(&self, other: u64, current: u64, offset: i64) -> Ordering {
        let [other, current] = [other, current].map(|row| self.rows[row as usize] as usize);
        self.positions.compare(other, current, offset)
    }

    fn reference(&mut self, row: u64) -> u32 {
        self.rows[row as usize]
    }
}

impl UpdatingOver {
    pub fn open(
        spec: &OverSpec,
        order: &[SortKey],
        functions: Arc<Functions>,
        context: &Context<'_>,
    ) -> Result<Self> {
        Ok(Self {
            spec: spec.clone(),
            order: order.to_vec(),
            functions,
            partitions: Table::open(context.store(), "partitions", Lists::default())?,
            expiry: expiry(context.store(), spec.ttl)?,
            store: context.store().clone(),
            gathered: Gathered::default(),
            max_bytes: context.buffer_budget,
            due: None,
        })
    }

    /// Stores the new rows of `revision`, and returns how the results have changed.
    fn revise(&mut self, revision: &Revision) -> Result<Changes> {
        let (input, len) = (&self.spec.input, revision.rows.len());
        let rows =
            record_batch(input.clone(), decode_rows(&types_of(input), revision.rows.iter())?, len)?;
        let positions = Positions::of(&rows, &self.order, &self.functions)?;
        let mut sorted = Vec::from_iter(0..len as u32);
        for (slot, range) in &revision.partitions {
            let sorted = &mut sorted[range.clone()];
            sorted.sort_by_key(|&row| positions.sort_keys.get(row as usize));
            self.partitions.values.edit(*slot, |stored| {
                stored.clear();
                for &row in sorted.iter().filter(|&&row| revision.presence[row as usize][1]) {
                    encoding::put_u32(stored, revision.rows.get(row as usize).len() as u32);
                    stored.extend_from_slice(revision.rows.get(row as usize));
                }
            });
        }
        let (results, places) = self.results(revision, &rows, &sorted, &positions)?;
        let encoded = encode_rows(&results, places.iter().flatten().flatten().count())?;
        // Retractions go first, so that a key made of a result is never taken twice.
        let mut sides = [Vec::new(), Vec::new()];
        for &row in &sorted {
            let [old, new] = places[row as usize].map(|place| Some(encoded.get(place? as usize)));
            for (side, place) in sides.iter_mut().zip(places[row as usize]).filter(|_| old != new) {
                side.extend(place.map(|place| (row, place)));
            }
        }
        let (picks, places): (Vec<u32>, Vec<u32>) = sides.iter().flatten().copied().unzip();
        let retracted: Vec<bool> = (0..picks.len()).map(|index| index < sides[0].len()).collect();
        let mut columns =
            take_arrays(rows.columns(), &UInt32Array::from(picks), None).or_engine()?;
        columns.extend(take_arrays(&results, &UInt32Array::from(places), None).or_engine()?);
        Ok(Changes::new(
            record_batch(self.spec.output.clone(), columns, retracted.len())?,
            retracted,
        ))
    }

    /// The calls' results, and each row's places among them.
    fn results(
        &self,
        revision: &Revision,
        rows: &RecordBatch,
        sorted: &[u32],
        positions: &Positions,
    ) -> Result<(Vec<ArrayRef>, Vec<Places>)> {
        let (mut walk, mut places) = (Walk::new(&self.functions), vec![[None; 2]; sorted.len()]);
        let (mut present, mut versions, mut steps) = (Vec::new(), 0, 0);
        for ((_, range), side) in revision.partitions.iter().flat_map(|it| [(it, 0), (it, 1)]) {
            present.clear();
            present.extend(
                sorted[range.clone()].iter().filter(|&&row| revision.presence[row as usize][side]),
            );
            let mut cursor = Cursor::default();
            for &row in &present {
                walk.step(versions, &mut cursor, &mut Version { rows: &present, positions });
                places[row as usize][side] = Some(steps);
                steps += 1;
            }
            versions += 1;
        }
        let mut frames = self.functions.aggregates();
        frames.iter_mut().for_each(|frame| frame.grow(versions as usize));
        let arguments = rows.project(&self.functions.arguments).or_engine()?;
        Ok((walk.finish(&arguments, &mut frames)?, places))
    }
}

#[async_trait(?Send)]
impl Operator for UpdatingOver {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let Keyed { keys, rows: changes } = batch.downcast::<Keyed<Changes>>()?;
        let (rows, gathered) =
            (encode_rows(changes.rows.columns(), changes.len())?, &mut self.gathered);
        for (row, key) in keys.iter().enumerate() {
            let slot = gathered.keys.insert(key) as usize;
            gathered.changes.resize_with(gathered.keys.keys().len(), Vec::new);
            gathered.changes[slot].push((gathered.rows.len(), changes.is_retraction(row)));
            gathered.rows.push(rows.get(row));
        }
        self.due.get_or_insert_with(|| time::now() + FOLD_MILLIS);
        let bytes = gathered.keys.byte_size() + gathered.rows.byte_len() + 24 * gathered.rows.len();
        if bytes > self.max_bytes { self.flush(out).await } else { Ok(()) }
    }

    async fn flush(&mut self, out: &mut Output) -> Result<()> {
        let Gathered { keys, rows, changes } = std::mem::take(&mut self.gathered);
        self.due = None;
        for picks in Vec::from_iter(0..changes.len() as u32).chunks(PARTITIONS_PER_READ) {
            let slots = self.partitions.locate(keys.keys().picked(picks))?;
            let mut revision = Revision::default();
            for (index, (&pick, slot)) in picks.iter().zip(slots).enumerate() {
                revision.add(
                    slot,
                    self.partitions.values.get(slot),
                    &changes[pick as usize],
                    &rows,
                )?;
                if revision.rows.len() >= BATCH_ROWS || index + 1 == picks.len() {
                    emit_all(self.revise(&std::mem::take(&mut revision))?, out).await?;
                }
            }
            self.expiry.renew(keys.keys().picked(picks))?;
            self.store.clone().make_room(&mut self.state())?;
        }
        Ok(())
    }

    fn wake_at(&self) -> Option<Timestamp> {
        self.due.into_iter().chain(self.expiry.wake_at()).min()
    }

    async fn wake(&mut self, now: Timestamp, out: &mut Output) -> Result<()> {
        self.flush(out).await?;
        for slot in self.partitions.locate(self.expiry.take_expired(now)?.iter())? {
            self.partitions.values.edit(slot, Vec::clear);
        }
        Ok(())
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![&mut self.partitions, &mut self.expiry]
    }
}
