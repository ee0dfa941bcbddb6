//! The join of rows that are near each other in time.

use std::sync::Arc;

use arrow::array::UInt32Array;
use millrace_runtime::batch::{BATCH_ROWS, Batch};
use millrace_runtime::encoding::{Reader, put_i64};
use millrace_runtime::exchange::Keyed;
use millrace_runtime::keys::Key;
use millrace_runtime::operator::{Context, Operator, Output};
use millrace_runtime::state::{Bag, Bags, Cache, Found, Place, Queue, Store, TimeBags};
use millrace_runtime::time::Timestamp;
use millrace_runtime::{Result, async_trait};

use super::probe::{MATCHES, Probe, TIME};
use super::shape::{Half, Shape, in_order};
use super::{LEFT, RIGHT, SIDE_NAMES};
use crate::batch::{Changes, Packed};
use crate::ops::lateness::{EventTimes, Lateness};

pub(super) struct IntervalJoin {
    shape: Arc<Shape>,
    store: Store,
    lateness: Lateness,
    sides: [Side; 2],
    has_ended: [bool; 2],
}

struct Side {
    time_column: usize,
    rows: TimeBags,
    /// When each kept row that came without a partner can have none any more. An entry is its time,
    /// its offset in its bag and its own key.
    unmatched: Queue,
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
                rows: TimeBags::open(&store, name, TIME + 1, reach)?,
                unmatched: Queue::open(&store, &format!("{name} unmatched")),
            })
        };
        let left = open(LEFT, [upper.saturating_neg(), lower.saturating_neg()])?;
        let sides = [left, open(RIGHT, [lower, upper])?];
        let lateness = Lateness::new(context);
        Ok(Self { shape, store, lateness, sides, has_ended: [false; 2] })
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
        let time = |row: u32| times.millis(row as usize);
        let stored = &mut self.sides[1 - side].rows;
        let partner_times = stored.partner_times();
        let ranges: Vec<_> = (0..input.keys.len() as u32).map(time).map(partner_times).collect();
        let Found { tables, bags } =
            stored.find(rows.iter().map(|&it| (it, input.keys.get(it as usize), time(it))))?;
        let is_near =
            |row: u32, bags: &Bags, place| ranges[row as usize].contains(&bags.note(place, TIME));
        let probe = Probe::new(&self.shape, side, &input.rows, tables, is_near);
        probe.run(bags.into_iter().map(|(row, bag)| (row, Some(bag))), out).await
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
        let Side { rows: stored, unmatched, .. } = &mut self.sides[side];
        let (delay, mut entry) = (stored.delay(), Vec::new());
        let timed = |&row: &u32| (row, input.keys.get(row as usize), times.millis(row as usize));
        let Found { mut tables, bags } = stored.locate(rows.iter().map(timed))?;
        for (row, Bag { table, slot }) in bags {
            let ((_, key, time), row) = (timed(&row), row as usize);
            let notes = [matches[row].min(1), time];
            let place = tables[table as usize].values.add(slot, &notes, items.get(row))?;
            if matches[row] == 0 && self.shape.spec.kind.keeps(side) {
                entry.clear();
                put_i64(&mut entry, time);
                put_i64(&mut entry, place.offset as i64);
                entry.extend_from_slice(key.bytes);
                unmatched.push(time.saturating_add(delay), key.group, &entry)?;
            }
        }
        Ok(())
    }

    async fn emit_alone(
        shape: &Shape,
        side: usize,
        len: usize,
        rows: Half<'_>,
        out: &mut Output,
    ) -> Result<()> {
        let halves = in_order(side, rows, Half::Stored(vec![&[]; len]));
        out.emit(Changes::inserts(shape.output(len, halves)?).into()).await
    }

    /// Emits a batch of the rows that found no partner up to `complete`, and says if any were due.
    async fn emit_unmatched(
        &mut self,
        side: usize,
        complete: Timestamp,
        out: &mut Output,
    ) -> Result<bool> {
        let (mut groups, mut due) = (Vec::new(), Packed::default());
        self.sides[side].unmatched.take_due(complete, |_, group, entry| {
            groups.push(group);
            due.push(entry);
            due.len() == BATCH_ROWS
        })?;
        let parsed = due.iter().zip(groups).zip(0..).map(|((entry, group), number)| {
            let mut reader = Reader::new(entry);
            let (time, offset) = (reader.i64()?, reader.i64()? as usize);
            Ok((offset, (number, Key::in_group(group, reader.rest()), time)))
        });
        let (offsets, rows): (Vec<_>, Vec<_>) = parsed.collect::<Result<_>>()?;
        let Found { tables, bags } = self.sides[side].rows.locate(rows.into_iter())?;
        let alone =
            offsets.into_iter().zip(bags).filter_map(|(offset, (_, Bag { table, slot }))| {
                let (bags, place) = (&tables[table as usize].values, Place { slot, offset });
                (bags.note(place, MATCHES) == 0).then(|| bags.item(place))
            });
        let alone: Vec<_> = alone.collect();
        if !alone.is_empty() {
            Self::emit_alone(&self.shape, side, alone.len(), Half::Stored(alone), out).await?;
        }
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
        Self::emit_alone(&self.shape, side, len, alone, out).await
    }

    async fn advance(&mut self, watermark: Timestamp, out: &mut Output) -> Result<()> {
        let complete = self.lateness.advance(watermark);
        for side in [LEFT, RIGHT] {
            while self.emit_unmatched(side, complete, out).await? {
                self.store.clone().make_room(&mut self.state())?;
            }
            self.sides[side].rows.drop_expired(complete)?;
        }
        Ok(())
    }

    /// A stored row can still come out until the watermark passes its last partner's time.
    fn output_watermark(&self, input: Timestamp) -> Timestamp {
        let delay = self.sides.iter().map(|side| side.rows.delay()).fold(0, i64::max);
        input.saturating_sub(delay).saturating_sub(1)
    }

    async fn end_input(&mut self, side: usize, _: &mut Output) -> Result<()> {
        self.has_ended[side] = true;
        Ok(())
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        let [left, right] = &mut self.sides;
        vec![&mut left.rows, &mut left.unmatched, &mut right.rows, &mut right.unmatched]
    }
}
