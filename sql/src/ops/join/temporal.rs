//! The join with the version of a row that holds at an event time.
//!
//! Rows of both inputs wait in one queue and are replayed in the order of time, so only each key's
//! current version is kept. A version that is late is counted, yet holds from the watermark that it
//! missed: dropping it would make every later result wrong. A retraction on the left is never
//! late, and meets the version that its row met.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use millrace_runtime::batch::Batch;
use millrace_runtime::encoding::Reader;
use millrace_runtime::exchange::Keyed;
use millrace_runtime::keys::Key;
use millrace_runtime::operator::{Context, Operator, Output};
use millrace_runtime::state::{Bags, Cache, Lists, Store, Table};
use millrace_runtime::time::Timestamp;
use millrace_runtime::{Result, async_trait};

use super::shape::{Half, Shape};
use super::{JoinKind, LEFT, RIGHT};
use crate::batch::{Changes, Packed};
use crate::ops::lateness::{EventTimes, ExactTime, Lateness};
use crate::ops::queue::{Due, RowQueue};

/// What follows the time in an entry's order. A version holds from its own time on.
const VERSION: u8 = 0;
const PROBE: u8 = 1;

/// What precedes the row in an entry's payload.
const ADDED: u8 = 0;
const DELETED: u8 = 1;
/// The first half of an update. If it repeats the old version's time, it says nothing about when
/// that version ends.
const REPLACED: u8 = 2;

fn kind_of(Keyed { keys, rows: changes }: &Keyed<Changes>, row: usize) -> u8 {
    let next = row + 1;
    if !changes.is_retraction(row) {
        ADDED
    } else if next < keys.len() && !changes.is_retraction(next) && keys.get(row) == keys.get(next) {
        REPLACED
    } else {
        DELETED
    }
}

pub(super) struct TemporalJoin {
    shape: Arc<Shape>,
    store: Store,
    times: [usize; 2],
    lateness: Lateness,
    queue: RowQueue,
    /// Each key's version: its time, and the row.
    current: Table<Lists>,
    /// If the left input retracts: for each of its rows, the versions that its copies met.
    met: Table<Bags>,
}

impl TemporalJoin {
    pub fn open(shape: Arc<Shape>, times: [usize; 2], context: &Context<'_>) -> Result<Self> {
        let store = context.store().clone();
        let queue = RowQueue::open(&store, "queue");
        let current = Table::open(&store, "versions", Lists::default())?;
        let met = Table::open(&store, "met", Bags::new(0))?;
        Ok(Self { shape, store, times, lateness: Lateness::new(context), queue, current, met })
    }

    /// The left rows that are on time, and all retractions.
    async fn admit_probes(
        &self,
        changes: &Changes,
        times: &EventTimes,
        out: &mut Output,
    ) -> Result<Vec<u32>> {
        let (late, rows): (Vec<u32>, Vec<u32>) =
            (0..changes.len() as u32).partition(|&row| self.is_late(changes, times, row as usize));
        self.lateness.report(LEFT, changes, &late, out).await.map(|()| rows)
    }

    fn is_late(&self, changes: &Changes, times: &EventTimes, row: usize) -> bool {
        !changes.is_retraction(row)
            && !times.is_null(row)
            && times.millis(row) < self.lateness.watermark_of(changes, row)
    }

    /// The right rows that can match.
    async fn admit_versions(
        &self,
        changes: &Changes,
        times: &EventTimes,
        out: &mut Output,
    ) -> Result<Vec<u32>> {
        let is_matchable = self.shape.matchable(RIGHT, &changes.rows);
        let matters = |&row: &usize| is_matchable(row) && !times.is_null(row);
        let rows: Vec<u32> = (0..changes.len()).filter(matters).map(|row| row as u32).collect();
        let mut late = rows.clone();
        late.retain(|&row| self.is_late(changes, times, row as usize));
        self.lateness.report(RIGHT, changes, &late, out).await?;
        Ok(rows)
    }

    async fn replay(&mut self, due: Due, out: &mut Output) -> Result<()> {
        let entries = due.entries()?;
        let keyed = entries.iter().map(|entry| entry.keyed()).collect::<Result<Vec<_>>>()?;
        let slots = self.current.locate(keyed.iter().map(|(key, _)| *key))?;
        let (mut probes, mut versions) = (Vec::new(), Packed::default());
        for ((entry, (key, payload)), slot) in entries.iter().zip(keyed).zip(slots) {
            let (mut order, mut payload) = (Reader::new(entry.order), Reader::new(payload));
            let (time, [role]): (ExactTime, _) = (order.array()?, order.array()?);
            let ([kind], row) = (payload.array()?, payload.rest());
            let is_retraction = kind != ADDED;
            let supersedes =
                |since: &ExactTime| *since < time || *since == time && kind != REPLACED;
            let current = self.current.values.get(slot).split_first_chunk();
            if role == PROBE {
                let mut stamped = Cow::Borrowed(self.current.values.get(slot));
                if self.shape.spec.sides[LEFT].retracts {
                    let name = [key.bytes, &time, row].concat();
                    let slot = self.met.locate_one(Key::in_group(key.group, &name))?;
                    let met = &mut self.met.values;
                    if is_retraction {
                        // Without an entry, the row itself was late.
                        let Some(oldest) = met.next(slot, &mut 0) else { continue };
                        stamped = met.item(oldest).to_vec().into();
                        met.remove(slot, &stamped);
                        met.compact(slot);
                    } else {
                        met.add(slot, &[], &stamped)?;
                    }
                }
                let version = stamped.get(size_of::<ExactTime>()..);
                if version.is_some() || self.shape.spec.kind == JoinKind::Left {
                    probes.push(Probe { row, is_retraction, has_version: version.is_some() });
                    versions.push(version.unwrap_or_default());
                }
            } else if current.is_none_or(|(since, _)| supersedes(since)) {
                self.current.values.edit(slot, |version| {
                    version.clear();
                    if !is_retraction {
                        version.extend_from_slice(&time);
                        version.extend_from_slice(row);
                    }
                });
            }
        }
        out.emit(self.output(&probes, &versions)?.into()).await
    }

    fn output(&self, probes: &[Probe<'_>], versions: &Packed) -> Result<Changes> {
        let paired: Vec<_> = (0..probes.len()).filter(|&index| probes[index].has_version).collect();
        let passes = self.shape.test(paired.len(), || {
            let pairs = paired.iter().map(|&index| (probes[index].row, versions.get(index)));
            <[_; 2]>::from(pairs.unzip()).map(Half::Stored)
        })?;
        let mut passes = passes.iter();
        let (mut left, mut right, mut retracted) = (Vec::new(), Vec::new(), Vec::new());
        for (probe, version) in probes.iter().zip(versions.iter()) {
            let is_match = probe.has_version && passes.next() == Some(true);
            if is_match || self.shape.spec.kind == JoinKind::Left {
                left.push(probe.row);
                right.push(if is_match { version } else { &[] });
                retracted.push(probe.is_retraction);
            }
        }
        let rows = self.shape.output(retracted.len(), [left, right].map(Half::Stored))?;
        Ok(Changes::new(rows, BooleanBuffer::from(retracted)))
    }
}

/// A left row whose time has come.
struct Probe<'a> {
    row: &'a [u8],
    is_retraction: bool,
    has_version: bool,
}

#[async_trait(?Send)]
impl Operator for TemporalJoin {
    async fn process(&mut self, side: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let input: Keyed<Changes> = batch.downcast()?;
        let changes = &input.rows;
        let (role, times, rows) = if side == LEFT {
            let times = EventTimes::of(changes, self.times[LEFT])?;
            let rows = self.admit_probes(changes, &times, out).await?;
            (PROBE, times, rows)
        } else {
            let times = EventTimes::nullable(changes, self.times[RIGHT])?;
            let rows = self.admit_versions(changes, &times, out).await?;
            (VERSION, times, rows)
        };
        let items = self.shape.encode(side, &changes.rows)?;
        let mut order = [role; size_of::<ExactTime>() + 1];
        for row in rows.into_iter().map(|row| row as usize) {
            let due = times.millis(row).max(self.lateness.watermark_of(changes, row));
            order[..size_of::<ExactTime>()].copy_from_slice(&times.exact(row));
            let payload = [&[kind_of(&input, row)], items.get(row)];
            self.queue.push_keyed(due, input.keys.get(row), &order, payload)?;
        }
        Ok(())
    }

    async fn advance(&mut self, watermark: Timestamp, out: &mut Output) -> Result<()> {
        let complete = self.lateness.advance(watermark);
        while let Some(due) = self.queue.take_due(complete)? {
            self.replay(due, out).await?;
            self.store.clone().make_room(&mut self.state())?;
        }
        Ok(())
    }

    fn output_watermark(&self, input: Timestamp) -> Timestamp {
        input.saturating_sub(1)
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![self.queue.cache(), &mut self.current, &mut self.met]
    }
}
