//! `OVER` in any order, on rows that may be retracted.
//!
//! One new row can change every result of its partition. So changes are gathered, for longer as
//! that gets more costly, and then each partition that they touch is walked as it was and as it is.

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
use millrace_runtime::state::{Cache, Entries, Expiry, Lists, Slot, Store, Table, Values};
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
/// Changes gather for at least this many times as long as the last ones took to apply.
const REST_FACTOR: i64 = 2;

pub(super) struct UpdatingOver {
    /// Each partition's changes that are yet to be applied: whether it retracts, and the sized row.
    gathered: Table<Lists>,
    applied: Applied,
    /// When to apply them at the latest, if there are any.
    due: Option<Timestamp>,
    rests_until: Timestamp,
}

/// The rows whose results have been emitted.
struct Applied {
    spec: OverSpec,
    order: Vec<SortKey>,
    functions: Arc<Functions>,
    /// Each partition's rows in order, each behind its length.
    partitions: Table<Lists>,
    expiry: Expiry,
    store: Store,
}

fn write_row(row: &[u8], out: &mut Vec<u8>) {
    encoding::put_u32(out, row.len() as u32);
    out.extend_from_slice(row);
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
    fn add(&mut self, slot: Slot, stored: &[u8], changes: &[u8]) -> Result<()> {
        let (start, mut reader) = (self.rows.len(), Reader::new(stored));
        while !reader.rest().is_empty() {
            self.rows.push(reader.sized()?);
            self.presence.push([true, true]);
        }
        let mut retracted: HashMap<&[u8], usize> = HashMap::new();
        let mut changes = Reader::new(changes);
        while !changes.rest().is_empty() {
            let ([is_retraction], row) = (changes.array()?, changes.sized()?);
            if is_retraction != 0 {
                *retracted.entry(row).or_default() += 1;
            } else {
                self.rows.push(row);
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
        let store = context.store();
        let applied = Applied {
            spec: spec.clone(),
            order: order.to_vec(),
            functions,
            partitions: Table::open(store, "partitions", Lists::default())?,
            expiry: expiry(store, spec.ttl)?,
            store: store.clone(),
        };
        let (gathered, now) = (Table::open(store, "gathered", Lists::default())?, time::now());
        Ok(Self {
            due: (!gathered.is_resident()).then_some(now),
            gathered,
            applied,
            rests_until: now,
        })
    }

    async fn apply(&mut self, out: &mut Output) -> Result<()> {
        let (started, mut scan) = (time::now(), self.gathered.scan()?);
        while let Some(changes) = scan.next_piece(PARTITIONS_PER_READ)? {
            self.applied.apply(changes, out).await?;
        }
        drop(scan);
        let now = time::now();
        (self.due, self.rests_until) = (None, now + REST_FACTOR * (now - started));
        self.gathered.clear()
    }
}

impl Applied {
    async fn apply(&mut self, changes: Entries<'_, Lists>, out: &mut Output) -> Result<()> {
        let slots = self.partitions.locate(changes.keys.picked(changes.slots))?;
        let mut revision = Revision::default();
        for (index, (&pick, &slot)) in changes.slots.iter().zip(&slots).enumerate() {
            revision.add(slot, self.partitions.values.get(slot), changes.values.get(pick))?;
            if revision.rows.len() >= BATCH_ROWS || index + 1 == slots.len() {
                emit_all(self.revise(&std::mem::take(&mut revision))?, out).await?;
            }
        }
        self.expiry.renew(changes.keys.picked(changes.slots))?;
        self.store.make_room(&mut [&mut self.partitions, &mut self.expiry])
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
                    write_row(revision.rows.get(row as usize), stored);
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
    async fn process(&mut self, _: usize, batch: Batch, _: &mut Output) -> Result<()> {
        let Keyed { keys, rows: changes } = batch.downcast::<Keyed<Changes>>()?;
        let rows = encode_rows(changes.rows.columns(), changes.len())?;
        for (row, slot) in self.gathered.locate_to_append(keys.iter()).into_iter().enumerate() {
            self.gathered.values.append(slot, |out| {
                out.push(changes.is_retraction(row).into());
                write_row(rows.get(row), out);
            });
        }
        self.due.get_or_insert_with(|| self.rests_until.max(time::now() + FOLD_MILLIS));
        Ok(())
    }

    async fn flush(&mut self, out: &mut Output) -> Result<()> {
        match self.due {
            Some(_) if self.rests_until <= time::now() => self.apply(out).await,
            due => {
                self.due = due.map(|_| self.rests_until);
                Ok(())
            }
        }
    }

    fn wake_at(&self) -> Option<Timestamp> {
        self.due.into_iter().chain(self.applied.expiry.wake_at()).min()
    }

    async fn wake(&mut self, now: Timestamp, out: &mut Output) -> Result<()> {
        self.flush(out).await?;
        let Applied { partitions, expiry, .. } = &mut self.applied;
        for slot in partitions.locate(expiry.take_expired(now)?.iter())? {
            partitions.values.edit(slot, Vec::clear);
        }
        Ok(())
    }

    async fn finish(&mut self, out: &mut Output) -> Result<()> {
        self.apply(out).await
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![&mut self.gathered, &mut self.applied.partitions, &mut self.applied.expiry]
    }
}
