//! The join without a bound in time.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use hashbrown::HashSet;
use millrace_runtime::batch::Batch;
use millrace_runtime::exchange::Keyed;
use millrace_runtime::keys::Keys;
use millrace_runtime::operator::{Context, Operator, Output};
use millrace_runtime::state::{Cache, Store};
use millrace_runtime::time::Timestamp;
use millrace_runtime::{Result, async_trait};

use super::probe::{Probe, in_one_table};
use super::shape::Shape;
use super::stored::StoredSide;
use super::{LEFT, RIGHT};
use crate::batch::Changes;

pub(super) struct RegularJoin {
    shape: Arc<Shape>,
    store: Store,
    sides: [StoredSide; 2],
    has_ended: [bool; 2],
}

impl RegularJoin {
    pub fn open(shape: Arc<Shape>, context: &Context<'_>) -> Result<Self> {
        let store = context.store().clone();
        let open = |side| StoredSide::open(&shape, side, &store);
        Ok(Self { sides: [open(LEFT)?, open(RIGHT)?], shape, store, has_ended: [false; 2] })
    }

    /// Rows are kept for the other input's sake, or to tell which of their own changes matter.
    fn is_stored(&self, side: usize) -> bool {
        !self.has_ended[1 - side] || self.sides[side].retracts() || self.holds_only_keys(side)
    }

    fn holds_only_keys(&self, side: usize) -> bool {
        side == RIGHT && self.shape.tests_only_existence()
    }

    /// Makes the rows of `side` ready for looking up `keys`.
    fn prepare(&mut self, side: usize, keys: &Keys) -> Result<()> {
        for group in self.sides[side].piles.close(keys) {
            let mut layer = 0;
            while self.sides[side].sort_layer(group, layer)? {
                self.store.clone().make_room(&mut self.state())?;
                layer += 1;
            }
        }
        Ok(())
    }

    async fn join(&mut self, side: usize, input: &Keyed<Changes>, out: &mut Output) -> Result<()> {
        let Keyed { keys, rows: changes } = input;
        let is_matchable = self.shape.matchable(side, &changes.rows);
        let all = 0..changes.len() as u32;
        let mut rows: Vec<u32> = all.clone().filter(|&row| is_matchable(row as usize)).collect();
        let is_stored = self.is_stored(side);
        let applied = match self.sides[side].retracts() {
            true => {
                let items = self.shape.encode(side, &changes.rows)?;
                let applied = self.sides[side].apply(input, &items, &rows)?;
                rows.clone_from(&applied.rows);
                Some(applied)
            }
            false => None,
        };

        let other = &mut self.sides[1 - side];
        let is_near = other.is_fresh();
        let mut found = rows.iter().zip(other.bags.find(keys.picked(&rows))?).peekable();
        let lookups = all.filter_map(|row| match found.next_if(|(next, _)| **next == row) {
            Some((_, slot)) => Some((row, slot)),
            None => (!is_matchable(row as usize)).then_some((row, None)),
        });
        let probe = Probe::new(&self.shape, side, changes, vec![&mut other.bags], is_near);
        let matches = probe.run(in_one_table(lookups), out).await?;
        if side == LEFT && self.shape.first_match_is_final() {
            rows.retain(|&row| matches[row as usize] == 0);
        }

        match applied {
            Some(applied) => self.sides[side].complete(applied, &matches),
            None if is_stored => {
                let items = self.shape.encode(side, &changes.rows)?;
                self.sides[side].add(keys, &items, &rows, &matches)?;
            }
            None => {}
        }
        Ok(())
    }

    /// Left rows are visited only for keys that the whole batch makes appear or disappear.
    async fn update_keys(&mut self, input: &Keyed<Changes>, out: &mut Output) -> Result<()> {
        let Keyed { keys, rows: changes } = input;
        let [left, right] = &mut self.sides;
        let is_matchable = self.shape.matchable(RIGHT, &changes.rows);
        let mut rows: Vec<u32> = (0..changes.len() as u32).collect();
        rows.retain(|&row| is_matchable(row as usize));
        let slots = right.bags.locate(keys.picked(&rows))?;
        let (mut seen, mut distinct) = (HashSet::new(), Vec::new());
        for (&row, &slot) in rows.iter().zip(&slots) {
            if seen.insert(slot) {
                distinct.push((row, slot, right.bags.values.len(slot) > 0));
            }
        }
        if !right.retracts() {
            let renews = self.shape.spec.ttl[RIGHT].is_some();
            let new = distinct.iter().filter(|(.., existed)| !existed || renews);
            rows = new.map(|&(row, ..)| row).collect();
        }
        let applied = right.apply(input, &self.shape.encode(RIGHT, &changes.rows)?, &rows)?;
        right.complete(applied, &[]);

        distinct.retain(|&(_, slot, existed)| existed != (right.bags.values.len(slot) > 0));
        let flipped: Vec<u32> = distinct.iter().map(|&(row, ..)| row).collect();
        let has_gone = BooleanBuffer::collect_bool(distinct.len(), |index| distinct[index].2);
        let flips = Changes::new(changes.take(&flipped)?.rows, has_gone);
        let (is_near, slots) = (left.is_fresh(), left.bags.find(keys.picked(&flipped))?);
        let probe = Probe::new(&self.shape, RIGHT, &flips, vec![&mut left.bags], is_near);
        probe.run(in_one_table((0..).zip(slots)), out).await.map(drop)
    }
}

#[async_trait(?Send)]
impl Operator for RegularJoin {
    async fn process(&mut self, side: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let input: Keyed<Changes> = batch.downcast()?;
        self.prepare(1 - side, &input.keys)?;
        match self.holds_only_keys(side) {
            true => self.update_keys(&input, out).await,
            false => self.join(side, &input, out).await,
        }
    }

    fn wake_at(&self) -> Option<Timestamp> {
        self.sides.iter().filter_map(StoredSide::wake_at).min()
    }

    async fn wake(&mut self, now: Timestamp, _: &mut Output) -> Result<()> {
        self.sides.iter_mut().try_for_each(|side| side.expire(now))
    }

    async fn end_input(&mut self, side: usize, _: &mut Output) -> Result<()> {
        self.has_ended[side] = true;
        if self.is_stored(1 - side) { Ok(()) } else { self.sides[1 - side].clear() }
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        self.sides.iter_mut().flat_map(StoredSide::caches).collect()
    }
}
