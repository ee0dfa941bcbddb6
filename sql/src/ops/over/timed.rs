//! `OVER` in the order of event time or of arrival.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use millrace_runtime::batch::{BATCH_ROWS, Batch};
use millrace_runtime::exchange::Keyed;
use millrace_runtime::operator::{Context, Operator, Output};
use millrace_runtime::state::{Cache, Expiry, Slot, Store, Table, Timers, Values};
use millrace_runtime::time::{self, END_OF_TIME, Timestamp};
use millrace_runtime::window::check_time;
use millrace_runtime::{Result, async_trait};

use super::OverSpec;
use super::partitions::{History, Partitions};
use super::pending::{Due, Pending, Record};
use super::reach::Reach;
use super::walk::{Functions, Ordered, Walk};
use crate::batch::{
    Changes, Packed, columns_at, decode_columns, decode_rows, encode_rows, record_batch,
};
use crate::ops::common::{emit_all, expiry, types_at};
use crate::ops::lateness::{EventTimes, Lateness};
use crate::ops::window::Clock;

pub(super) struct TimedOver {
    functions: Arc<Functions>,
    reach: Reach,
    clock: Clock,
    /// The input columns that are no arguments. A stored row has the arguments, and then these.
    rest: Vec<usize>,
    stored_types: Vec<DataType>,
    /// For each input column, its place in a stored row.
    places: Vec<usize>,
    output: SchemaRef,
    pending: Pending,
    partitions: Table<Partitions>,
    /// For rows that wait for time to pass, and for partitions that it makes obsolete.
    timers: Timers,
    next_timer: Option<Timestamp>,
    expiry: Expiry,
    store: Store,
    lateness: Lateness,
    /// The wall clock, kept from running backwards.
    now: Timestamp,
}

/// A partition during a walk, which copies out the arguments of the rows that it refers to.
struct Visit<'a> {
    history: &'a History,
    arguments: &'a mut Packed,
    has_ties: bool,
}

impl Ordered for Visit<'_> {
    #[inline]
    fn len(&self) -> u64 {
        self.history.len()
    }

    #[inline]
    fn compare(&self, other: u64, current: u64, offset: i64) -> Ordering {
        match (self.history.time(other) - self.history.time(current)).cmp(&offset) {
            Ordering::Equal if offset == 0 && !self.has_ties => other.cmp(&current),
            ordering => ordering,
        }
    }

    #[inline]
    fn reference(&mut self, row: u64) -> u32 {
        self.arguments.push(self.history.row(row));
        self.arguments.len() as u32 - 1
    }
}

impl TimedOver {
    pub fn open(
        spec: &OverSpec,
        clock: Clock,
        functions: Arc<Functions>,
        context: &Context<'_>,
    ) -> Result<Self> {
        let (store, reach, width) =
            (context.store(), Reach::of(&functions), spec.input.fields().len());
        let rest: Vec<_> =
            (0..width).filter(|column| !functions.arguments.contains(column)).collect();
        let stored = [&functions.arguments[..], &rest].concat();
        let mut places = Vec::from_iter(0..width);
        places.sort_by_key(|&place| stored[place]);
        let mut timers = Timers::open(store, "timers");
        Ok(Self {
            clock,
            rest,
            stored_types: types_at(&spec.input, &stored),
            places,
            output: spec.output.clone(),
            pending: Pending::open(store)?,
            partitions: Table::open(store, "partitions", Partitions::new(functions.aggregates()))?,
            next_timer: timers.earliest()?,
            timers,
            expiry: expiry(store, spec.ttl.filter(|_| !reach.is_bounded()))?,
            store: store.clone(),
            lateness: Lateness::new(context),
            now: time::now(),
            functions,
            reach,
        })
    }

    /// Adds `due` to its partitions, and gives results to all of their rows that are ready now
    /// that every row up to the time `complete` is there.
    fn walk(&mut self, due: &Due, complete: Timestamp) -> Result<Changes> {
        let slots = self.partitions.locate(due.keys.iter())?;
        let (partitions, looks_ahead) = (&mut self.partitions.values, self.reach.looks_ahead());
        let was_vacant: Vec<bool> = slots.iter().map(|&slot| partitions.is_vacant(slot)).collect();
        for row in &due.rows {
            let (slot, bytes) = (slots[row.key as usize], &due.bytes[row.bytes.clone()]);
            let kept = if looks_ahead { bytes } else { &bytes[..row.arguments_len as usize] };
            // The clock of the machine that the state came from may be ahead.
            let time =
                partitions.get(slot).0.last_time().map_or(row.time, |last| last.max(row.time));
            partitions.push(slot, time, kept);
        }
        let mut walk = Walk::new(&self.functions);
        let (mut arguments, mut waited) = (Packed::default(), Packed::default());
        let has_ties = self.clock != Clock::Processing;
        let mut step = |slot: Slot| {
            let (history, cursor) = partitions.get(slot);
            let is_ready = self.reach.is_ready(history, cursor.next, complete);
            if is_ready {
                if looks_ahead {
                    waited.push(history.row(cursor.next));
                }
                walk.step(
                    slot,
                    cursor,
                    &mut Visit { history, arguments: &mut arguments, has_ties },
                );
            }
            is_ready
        };
        // One step for each row first, so that rows which need not wait leave in their order.
        due.rows.iter().for_each(|row| _ = step(slots[row.key as usize]));
        slots.iter().for_each(|&slot| while step(slot) {});

        let rows: Vec<&[u8]> = match looks_ahead {
            true => waited.iter().collect(),
            false => due.rows.iter().map(|row| &due.bytes[row.bytes.clone()]).collect(),
        };
        let mut changes = Changes::inserts(RecordBatch::new_empty(self.output.clone()));
        if !rows.is_empty() {
            let types = &self.stored_types[..self.functions.arguments.len()];
            let decoded = decode_rows(types, arguments.iter())?;
            let arguments =
                record_batch(self.functions.argument_schema.clone(), decoded, arguments.len())?;
            let mut columns =
                decode_columns(&self.stored_types, &self.places, rows.iter().copied())?;
            columns.extend(walk.finish(&arguments, &mut partitions.aggregates)?);
            changes.rows = record_batch(self.output.clone(), columns, rows.len())?;
        }
        self.tidy(due, &slots, &was_vacant, complete)?;
        Ok(changes)
    }

    /// Drops what the partitions of `due` no longer need, and sets their timers.
    fn tidy(
        &mut self,
        due: &Due,
        slots: &[Slot],
        was_vacant: &[bool],
        complete: Timestamp,
    ) -> Result<()> {
        let (partitions, mut obsolete) = (&mut self.partitions.values, Vec::new());
        for ((key, &slot), &was_vacant) in due.keys.iter().zip(slots).zip(was_vacant) {
            let (history, cursor) = partitions.get(slot);
            let obsolete_at = self.reach.obsolete_at(history);
            if complete == END_OF_TIME || obsolete_at.is_some_and(|time| time <= complete) {
                obsolete.push(slot);
                continue;
            }
            // A partition's timer for becoming obsolete is moved on only when it is due.
            let obsolete_at = obsolete_at.filter(|_| was_vacant || due.rows.is_empty());
            for time in self.reach.ready_at(history, cursor.next).into_iter().chain(obsolete_at) {
                self.timers.set(time, key);
            }
            let needed = self.functions.first_needed(cursor);
            partitions.forget_before(slot, needed);
        }
        partitions.take(&obsolete);
        self.next_timer = self.timers.earliest()?;
        if due.rows.is_empty() { Ok(()) } else { self.expiry.renew(due.keys.iter()) }
    }

    async fn release(&mut self, due: &Due, complete: Timestamp, out: &mut Output) -> Result<()> {
        emit_all(self.walk(due, complete)?, out).await?;
        self.store.clone().make_room(&mut self.state())
    }

    async fn fire_timers(&mut self, complete: Timestamp, out: &mut Output) -> Result<()> {
        while self.next_timer.is_some_and(|time| time <= complete) {
            let (_, keys) = self.timers.take_due(complete, BATCH_ROWS)?;
            self.release(&Due { keys, ..Due::default() }, complete, out).await?;
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Operator for TimedOver {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let Keyed { keys, rows: changes } = batch.downcast::<Keyed<Changes>>()?;
        let encode = |columns| encode_rows(&columns_at(&changes.rows, columns), changes.len());
        let (arguments, rest) = (encode(&self.functions.arguments)?, encode(&self.rest)?);
        let record =
            |row, time| Record { time, arguments: arguments.get(row), rest: rest.get(row) };
        let Clock::Event(column) = self.clock else {
            self.now = self.now.max(time::now());
            let mut due = Due { keys, ..Due::default() };
            (0..changes.len()).for_each(|row| due.push(row, record(row, self.now)));
            let results = self.walk(&due, self.now - 1)?;
            let carried = changes.carried.filter(|_| !self.reach.looks_ahead());
            return emit_all(Changes { carried, ..results }, out).await;
        };
        let times = EventTimes::of(&changes, column)?;
        let on_time = self.lateness.admit(0, &changes, &times, out).await?;
        let on_time = on_time.iter().map(|&row| row as usize);
        on_time.clone().try_for_each(|row| check_time(times.millis(row)).map(drop))?;
        self.pending.add(on_time.map(|row| (keys.get(row), record(row, times.millis(row)))));
        Ok(())
    }

    async fn advance(&mut self, watermark: Timestamp, out: &mut Output) -> Result<()> {
        if self.clock == Clock::Processing {
            return Ok(());
        }
        // At the end, `finish` sees to the rows that wait, and nothing needs to be freed.
        let last = self.lateness.advance(watermark).min(END_OF_TIME - 1);
        loop {
            let (due, complete) = self.pending.take(last, BATCH_ROWS)?;
            if due.rows.is_empty() {
                break;
            }
            self.release(&due, complete, out).await?;
        }
        if watermark == END_OF_TIME { Ok(()) } else { self.fire_timers(last, out).await }
    }

    /// A row at the watermark has not left yet.
    fn output_watermark(&self, input: Timestamp) -> Timestamp {
        input.saturating_sub((self.clock != Clock::Processing).into())
    }

    fn wake_at(&self) -> Option<Timestamp> {
        let timer = self.next_timer.filter(|_| self.clock == Clock::Processing);
        timer.map(|time| time.saturating_add(1)).into_iter().chain(self.expiry.wake_at()).min()
    }

    async fn wake(&mut self, now: Timestamp, out: &mut Output) -> Result<()> {
        if self.clock == Clock::Processing {
            self.now = self.now.max(now);
            self.fire_timers(self.now - 1, out).await?;
        }
        let expired = Due { keys: self.expiry.take_expired(now)?, ..Due::default() };
        self.release(&expired, END_OF_TIME, out).await
    }

    async fn finish(&mut self, out: &mut Output) -> Result<()> {
        if !self.reach.looks_ahead() {
            return Ok(());
        }
        let (mut scan, mut pieces) = (self.partitions.scan()?, Vec::new());
        while let Some(piece) = scan.next_piece(BATCH_ROWS)? {
            pieces.push(Due { keys: piece.keys.select(piece.slots), ..Due::default() });
        }
        drop(scan);
        for piece in pieces {
            self.release(&piece, END_OF_TIME, out).await?;
        }
        Ok(())
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        let own: [&mut dyn Cache; 3] = [&mut self.partitions, &mut self.timers, &mut self.expiry];
        own.into_iter().chain(self.pending.state()).collect()
    }
}
