//! The join of rows that are near each other in time.
//!
//! Rows are stored by key and by a stretch of time as long as the interval, so a row looks into two
//! bags at most, however far one input has run ahead. A bag is dropped whole.

use std::sync::Arc;

use arrow::array::UInt32Array;
use millrace_runtime::batch::{BATCH_ROWS, Batch};
use millrace_runtime::encoding::{Reader, put_i64};
use millrace_runtime::exchange::Keyed;
use millrace_runtime::keys::{Key, Keys};
use millrace_runtime::operator::{Context, Operator, Output};
use millrace_runtime::state::{Bags, Cache, Place, Store, Table, Timers};
use millrace_runtime::time::{END_OF_TIME, Timestamp};
use millrace_runtime::{Result, async_trait};

use super::probe::{MATCHES, Probe, TIME};
use super::shape::{Half, Shape, in_order};
use super::{LEFT, RIGHT, SIDE_NAMES};
use crate::batch::Changes;
use crate::ops::lateness::{EventTimes, Lateness};

pub(super) struct IntervalJoin {
    shape: Arc<Shape>,
    store: Store,
    lateness: Lateness,
    stretch: i64,
    sides: [Side; 2],
    has_ended: [bool; 2],
}

struct Side {
    time_column: usize,
    /// From a row's time to the first and last time of its partners.
    reach: [i64; 2],
    bags: Table<Bags>,
    /// For each bag, when its last row can have no more partners.
    expiries: Timers,
    /// The same for each kept row that had no partner when it came: its offset and its bag's key.
    unmatched: Timers,
}

/// Appends to `keys` that of `key`'s bag for a stretch.
fn push_bag_key(keys: &mut Keys, key: Key<'_>, stretch: i64, scratch: &mut Vec<u8>) {
    scratch.clear();
    scratch.extend_from_slice(key.bytes);
    put_i64(scratch, stretch);
    keys.push(Key::in_group(key.group, scratch));
}

impl IntervalJoin {
    /// Left time minus right time is within `bounds`.
    pub fn open(
        shape: Arc<Shape>,
        times: [usize; 2],
        [lower, upper]: [i64; 2],
        context: &Context<'_>,
    ) -> Result<Self> {
        let store = context.store().clone();
        let open = |side: usize, reach| -> Result<Side> {
            let name = SIDE_NAMES[side];
            Ok(Side {
                time_column: times[side],
                reach,
                bags: Table::open(&store, name, Bags::new(TIME + 1))?,
                expiries: Timers::open(&store, &format!("{name} expiries")),
                unmatched: Timers::open(&store, &format!("{name} unmatched")),
            })
        };
        let left = open(LEFT, [upper.saturating_neg(), lower.saturating_neg()])?;
        let sides = [left, open(RIGHT, [lower, upper])?];
        let stretch = upper.saturating_sub(lower).saturating_add(1);
        let lateness = Lateness::new(context);
        Ok(Self { shape, store, lateness, stretch, sides, has_ended: [false; 2] })
    }

    /// Emits the pairs of `rows`, and returns the number of matches of each row of the input.
    async fn probe(
        &mut self,
        side: usize,
        input: &Keyed<Changes>,
        times: &EventTimes,
        rows: &[u32],
        out: &mut Output,
    ) -> Result<Vec<i64>> {
        let reach = self.sides[side].reach;
        let range = |row: u32| reach.map(|step| times.millis(row as usize).saturating_add(step));
        let (mut asking, mut keys, mut scratch) = (Vec::new(), Keys::default(), Vec::new());
        for &row in rows {
            let [first, last] = range(row).map(|time| time.div_euclid(self.stretch));
            for stretch in first..=last {
                asking.push(row);
                push_bag_key(&mut keys, input.keys.get(row as usize), stretch, &mut scratch);
            }
        }
        let stored = &mut self.sides[1 - side].bags;
        let lookups = asking.into_iter().zip(stored.find(keys.iter())?);
        let is_near = |row, bags: &Bags, place| {
            let [first, last] = range(row);
            (first..=last).contains(&bags.note(place, TIME))
        };
        Probe::new(&self.shape, side, &input.rows, stored, is_near).run(lookups, out).await
    }

    fn keep(
        &mut self,
        side: usize,
        input: &Keyed<Changes>,
        times: &EventTimes,
        rows: &[u32],
        matches: &[i64],
    ) -> Result<()> {
        let items = self.shape.encode(side, &input.rows.rows)?;
        let Side { reach: [_, reach], bags, expiries, unmatched, .. } = &mut self.sides[side];
        let (mut keys, mut scratch) = (Keys::with_capacity(rows.len()), Vec::new());
        for row in rows.iter().map(|&row| row as usize) {
            let stretch = times.millis(row).div_euclid(self.stretch);
            push_bag_key(&mut keys, input.keys.get(row), stretch, &mut scratch);
        }
        for ((&row, key), slot) in rows.iter().zip(keys.iter()).zip(bags.locate(keys.iter())?) {
            let (time, matches) = (times.millis(row as usize), matches[row as usize].min(1));
            let place = bags.values.add(slot, &[matches, time], items.get(row as usize))?;
            if place.offset == 0 {
                let rest = self.stretch - 1 - time.rem_euclid(self.stretch);
                expiries.set(time.saturating_add(rest).saturating_add(*reach), key);
            }
            if matches == 0 && self.shape.spec.kind.keeps(side) {
                scratch.clear();
                put_i64(&mut scratch, place.offset as i64);
                scratch.extend_from_slice(key.bytes);
                unmatched.set(time.saturating_add(*reach), Key::in_group(key.group, &scratch));
            }
        }
        Ok(())
    }

    async fn emit_alone(
        &self,
        side: usize,
        len: usize,
        rows: Half<'_>,
        out: &mut Output,
    ) -> Result<()> {
        let halves = in_order(side, rows, Half::Stored(vec![&[]; len]));
        out.emit(Changes::inserts(self.shape.output(len, halves)?).into()).await
    }

    /// Emits a batch of the rows that found no partner up to `complete`, and says if any were due.
    async fn emit_unmatched(
        &mut self,
        side: usize,
        complete: Timestamp,
        out: &mut Output,
    ) -> Result<bool> {
        let (_, due) = self.sides[side].unmatched.take_due(complete, BATCH_ROWS)?;
        let parsed = due.iter().map(|timer| {
            let mut reader = Reader::new(timer.bytes);
            Ok((reader.i64()? as usize, Key::in_group(timer.group, reader.rest())))
        });
        let (offsets, keys): (Vec<_>, Vec<_>) = parsed.collect::<Result<_>>()?;
        let slots = self.sides[side].bags.find(keys.into_iter())?;
        let bags = &self.sides[side].bags.values;
        let places = offsets.into_iter().zip(slots);
        let places = places.filter_map(|(offset, slot)| Some(Place { slot: slot?, offset }));
        let alone = places.filter(|&place| bags.note(place, MATCHES) == 0);
        let alone: Vec<_> = alone.map(|place| bags.item(place)).collect();
        if !alone.is_empty() {
            self.emit_alone(side, alone.len(), Half::Stored(alone), out).await?;
        }
        Ok(!due.is_empty())
    }

    /// Drops a batch of the bags that are of no more use, and says if any were due.
    fn drop_bags(&mut self, side: usize, complete: Timestamp) -> Result<bool> {
        let Side { bags, expiries, .. } = &mut self.sides[side];
        let (_, due) = expiries.take_due(complete, BATCH_ROWS)?;
        bags.locate(due.iter())?.into_iter().for_each(|slot| bags.values.clear(slot));
        Ok(!due.is_empty())
    }
}

#[async_trait(?Send)]
impl Operator for IntervalJoin {
    async fn process(&mut self, side: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let input: Keyed<Changes> = batch.downcast()?;
        let changes = &input.rows;
        let times = EventTimes::nullable(changes, self.sides[side].time_column)?;
        let is_matchable = self.shape.matchable(side, &changes.rows);
        let on_time = self.lateness.admit(side, changes, &times, out).await?;
        let (rows, mut alone): (Vec<u32>, Vec<u32>) = on_time
            .into_iter()
            .partition(|&row| is_matchable(row as usize) && !times.is_null(row as usize));
        let matches = self.probe(side, &input, &times, &rows, out).await?;
        match self.has_ended[1 - side] {
            true => alone.extend(rows.iter().filter(|&&row| matches[row as usize] == 0)),
            false => self.keep(side, &input, &times, &rows, &matches)?,
        }
        if alone.is_empty() || !self.shape.spec.kind.keeps(side) {
            return Ok(());
        }
        let (len, alone) = (alone.len(), Half::Picked(&changes.rows, UInt32Array::from(alone)));
        self.emit_alone(side, len, alone, out).await
    }

    async fn advance(&mut self, watermark: Timestamp, out: &mut Output) -> Result<()> {
        let complete = self.lateness.advance(watermark);
        for side in [LEFT, RIGHT] {
            while self.emit_unmatched(side, complete, out).await? {
                self.store.clone().make_room(&mut self.state())?;
            }
            while watermark != END_OF_TIME && self.drop_bags(side, complete)? {
                self.store.clone().make_room(&mut self.state())?;
            }
        }
        Ok(())
    }

    /// A stored row can still come out until the watermark passes its last partner's time.
    fn output_watermark(&self, input: Timestamp) -> Timestamp {
        let delay = self.sides.iter().map(|side| side.reach[1]).fold(0, i64::max);
        input.saturating_sub(delay).saturating_sub(1)
    }

    async fn end_input(&mut self, side: usize, _: &mut Output) -> Result<()> {
        self.has_ended[side] = true;
        Ok(())
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        let sides = self.sides.iter_mut();
        let caches = sides.flat_map(|side| -> [&mut dyn Cache; 3] {
            [&mut side.bags, &mut side.expiries, &mut side.unmatched]
        });
        caches.collect()
    }
}
