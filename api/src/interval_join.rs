//! The join of rows that are near each other in event time.

use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use millrace_runtime::batch::{BATCH_ROWS, Batch};
use millrace_runtime::exchange::Keyed;
use millrace_runtime::operator::{LateRows, Operator, Output};
use millrace_runtime::state::{Bag, Cache, Found, TimeBags};
use millrace_runtime::time::Timestamp;
use millrace_runtime::window::LATE_PORT;
use millrace_runtime::{async_trait, encoding};

use crate::error::EngineResult;
use crate::records::Records;
use crate::{Data, Either, KeyedStream, SideOutput, Stored, Stream};

/// Two keyed streams whose rows are paired by their times; made by [`KeyedStream::interval_join`].
#[must_use = "nothing is joined until `join` is called"]
pub struct IntervalJoin<K, A, B> {
    left: KeyedStream<K, A>,
    right: KeyedStream<K, B>,
    /// Inclusive.
    bounds: Option<[i64; 2]>,
    late_rows: Option<SideOutput<Either<A, B>>>,
}

impl<K: Stored, A: Stored> KeyedStream<K, A> {
    /// Pairs each row with the rows of `other` that have its key, and whose time minus its own, in
    /// milliseconds, is within `offsets`: `0..10_000` is the ten seconds from the row on.
    pub fn interval_join<B: Stored>(
        self,
        other: KeyedStream<K, B>,
        offsets: impl RangeBounds<i64>,
    ) -> IntervalJoin<K, A, B> {
        let inclusive = |bound: Bound<&i64>, inward: i64| match bound {
            Bound::Included(&offset) => Some(offset),
            Bound::Excluded(offset) => offset.checked_add(inward),
            Bound::Unbounded => None,
        };
        let bounds = inclusive(offsets.start_bound(), 1).zip(inclusive(offsets.end_bound(), -1));
        let bounds = bounds.filter(|(first, last)| first <= last).map(<[i64; 2]>::from);
        IntervalJoin { left: self, right: other, bounds, late_rows: None }
    }
}

impl<K: Stored, A: Stored, B: Stored> IntervalJoin<K, A, B> {
    /// Sends the rows that are behind their watermark, and so join nothing, to `side`. They are
    /// counted either way.
    pub fn late_rows_to(self, side: &SideOutput<Either<A, B>>) -> Self {
        Self { late_rows: Some(side.clone()), ..self }
    }

    /// Emits what `join` makes of each pair, at the later of the two times. The rows that may still
    /// find partners are restored by `name`.
    pub fn join<U: Data>(
        self,
        name: &str,
        join: impl Fn(&A, &B) -> U + Send + Sync + 'static,
    ) -> Stream<U> {
        let (left, right) = (&self.left.stream, &self.right.stream);
        let job = &left.job;
        if !(left.has_time && right.has_time) {
            job.refuse(format!("both inputs of `{name}` need a time. Call `event_time` on each"));
        }
        let [first, last] = self.bounds.unwrap_or_else(|| {
            job.refuse(format!("the interval of `{name}` must have two ends and not be empty"));
            [0, 0]
        });
        let layout = format!(
            "a join by stretches from {first} to {last} ms of {} and {} by {}",
            job.shape_of::<A>(),
            job.shape_of::<B>(),
            self.left.key_shape
        );
        let (inputs, join) = ([self.left.shuffle(name), self.right.shuffle(name)], Arc::new(join));
        let mut joined = left.then(job.graph(|graph| {
            graph.stateful(name, &layout, inputs, move |context| {
                let side = |name, reach| TimeBags::open(context.store(), name, 1, reach);
                let reverse = [last.saturating_neg(), first.saturating_neg()];
                let sides = Sides {
                    sides: [side("left", [first, last])?, side("right", reverse)?],
                    has_ended: [false; 2],
                    watermark: context.restored_watermark(),
                    late_rows: context.late_rows(),
                };
                let join: Join<A, B, U> = join.clone();
                Ok(Joiner { sides, join })
            })
        }));
        joined.is_bounded &= right.is_bounded;
        joined
            .sides
            .extend(self.late_rows.map(|side| (side.identity, joined.outlet.side(LATE_PORT))));
        joined
    }
}

type Join<A, B, U> = Arc<dyn Fn(&A, &B) -> U>;

struct Joiner<A, B, U> {
    sides: Sides,
    join: Join<A, B, U>,
}

struct Sides {
    /// Each row's one note is its time.
    sides: [TimeBags; 2],
    has_ended: [bool; 2],
    watermark: Timestamp,
    late_rows: LateRows,
}

impl Sides {
    /// Joins and stores rows of the side numbered `port`, and returns those that are late.
    async fn take<Own: Stored, Other: Stored, U: Data>(
        &mut self,
        port: usize,
        batch: Batch,
        join: impl Fn(&Own, &Other) -> U,
        out: &mut Output,
    ) -> EngineResult<Records<Own>> {
        let Keyed { keys, rows }: Keyed<Records<Own>> = batch.downcast()?;
        let time = |row: u32| rows.stamps.time(row as usize);
        let is_on_time =
            |&row: &u32| time(row) > self.watermark.max(rows.stamps.carried(row as usize));
        let (on_time, late): (Vec<u32>, Vec<u32>) = (0..keys.len() as u32).partition(is_on_time);

        let (other, mut pairs) = (&mut self.sides[1 - port], Records::default());
        let timed = || on_time.iter().map(|&row| (row, keys.get(row as usize), time(row)));
        let partner_times = other.partner_times();
        let Found { tables, bags } = other.find(timed())?;
        for (row, Bag { table, slot }) in bags {
            let (times, bags) = (partner_times(time(row)), &tables[table as usize].values);
            for place in bags.places(slot) {
                let partner_time = bags.note(place, 0);
                if times.contains(&partner_time) {
                    pairs.values.push(join(
                        &rows.values[row as usize],
                        &encoding::decode(bags.item(place))?,
                    ));
                    pairs.stamps.times.push(partner_time.max(time(row)));
                    if pairs.values.len() == BATCH_ROWS {
                        out.emit(Batch::new(std::mem::take(&mut pairs))).await?;
                    }
                }
            }
        }
        out.emit(Batch::new(pairs)).await?;

        if !self.has_ended[1 - port] {
            let Found { mut tables, bags } = self.sides[port].locate(timed())?;
            let mut item = Vec::new();
            for (row, Bag { table, slot }) in bags {
                item.clear();
                encoding::encode(&rows.values[row as usize], &mut item)?;
                tables[table as usize].values.add(slot, &[time(row)], &item)?;
            }
        }
        self.late_rows.add(late.len() as u64, || encoding::show(&rows.values[late[0] as usize]));
        Ok(rows.select(&late))
    }
}

/// A pair is emitted when its second row comes, at a time no earlier than that row's, so the
/// watermark need not be held back.
#[async_trait(?Send)]
impl<A: Stored, B: Stored, U: Data> Operator for Joiner<A, B, U> {
    async fn process(&mut self, port: usize, batch: Batch, out: &mut Output) -> EngineResult<()> {
        let join = &*self.join;
        let late = match port {
            0 => self.sides.take(port, batch, join, out).await?.map(Either::Left),
            _ => self.sides.take(port, batch, |b, a| join(a, b), out).await?.map(Either::Right),
        };
        out.emit_to(LATE_PORT, Batch::new(late)).await
    }

    async fn advance(&mut self, watermark: Timestamp, _: &mut Output) -> EngineResult<()> {
        self.sides.watermark = watermark;
        self.sides.sides.iter_mut().try_for_each(|side| side.drop_expired(watermark))
    }

    async fn end_input(&mut self, port: usize, _: &mut Output) -> EngineResult<()> {
        self.sides.has_ended[port] = true;
        Ok(())
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        self.sides.sides.iter_mut().map(|side| side as &mut dyn Cache).collect()
    }
}
