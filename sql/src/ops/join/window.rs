//! The join of the rows in each window, when it closes.

use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;
use millrace_runtime::batch::{BATCH_ROWS, Batch};
use millrace_runtime::exchange::Keyed;
use millrace_runtime::keys::{KEY_GROUPS, Key, Keys};
use millrace_runtime::operator::{Context, Operator, Output};
use millrace_runtime::state::{Bags, Cache, Entries, Scopes};
use millrace_runtime::time::{Calendar, Timestamp};
use millrace_runtime::{Result, async_trait};

use super::shape::{Half, Shape, in_order};
use super::{LEFT, RIGHT, SIDE_NAMES};
use crate::batch::{BATCH_BYTES, Changes};
use crate::ops::lateness::{Lateness, last_closed_end};

/// How many key groups of a window are read from disk at a time.
const GROUPS_PER_READ: usize = 16;

pub(super) struct WindowJoin {
    shape: Arc<Shape>,
    ends: [usize; 2],
    calendar: Calendar,
    lateness: Lateness,
    windows: [Scopes<Bags>; 2],
}

impl WindowJoin {
    pub fn open(
        shape: Arc<Shape>,
        ends: [usize; 2],
        calendar: Calendar,
        context: &Context<'_>,
    ) -> Result<Self> {
        let open = |side: usize| Scopes::open(context.store(), SIDE_NAMES[side], Bags::new(0));
        let windows = [open(LEFT)?, open(RIGHT)?];
        Ok(Self { shape, ends, calendar, lateness: Lateness::new(context), windows })
    }

    async fn close(&mut self, end: Timestamp, out: &mut Output) -> Result<()> {
        let [left, right] = self.windows.each_mut().map(|windows| windows.table(end));
        let is_resident = left.is_resident() && right.is_resident();
        let step = if is_resident { KEY_GROUPS } else { GROUPS_PER_READ };
        let (mut left, mut right) = (left.scan()?, right.scan()?);
        while let Some(first) = left.next_group()?.into_iter().chain(right.next_group()?).min() {
            let last = first + step as u16 - 1;
            let pieces = [left.through_group(last)?, right.through_group(last)?];
            Meeting::new(&self.shape, &pieces).emit(out).await?;
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Operator for WindowJoin {
    async fn process(&mut self, side: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let Keyed::<Changes> { keys, rows: changes } = batch.downcast()?;
        let window = (self.ends[side], self.calendar);
        let windows = self.lateness.admit_to_windows(side, &changes, window, out).await?;
        let items = self.shape.encode(side, &changes.rows)?;
        let is_matchable = self.shape.matchable(side, &changes.rows);
        for (end, mut rows) in windows {
            rows.retain(|&row| is_matchable(row as usize) || self.shape.spec.kind.keeps(side));
            let mut bag_keys = Keys::with_capacity(rows.len());
            for (&row, key) in rows.iter().zip(keys.picked(&rows)) {
                match is_matchable(row as usize) {
                    true => bag_keys.push(key),
                    // A key that the other side cannot have.
                    false => bag_keys
                        .push(Key::in_group(key.group, &[key.bytes, &[side as u8]].concat())),
                }
            }
            let table = self.windows[side].table(end);
            for (&row, slot) in rows.iter().zip(table.locate_to_append(bag_keys.iter())) {
                table.values.add(slot, &[], items.get(row as usize))?;
            }
        }
        Ok(())
    }

    async fn advance(&mut self, watermark: Timestamp, out: &mut Output) -> Result<()> {
        self.lateness.advance(watermark);
        let closed = last_closed_end(self.calendar, watermark);
        while let Some(end) = self.windows.iter().filter_map(Scopes::first).min()
            && end <= closed
        {
            self.close(end, out).await?;
            self.windows.iter_mut().try_for_each(|windows| windows.drop_through(end))?;
        }
        Ok(())
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        self.windows.iter_mut().map(|windows| windows as &mut dyn Cache).collect()
    }
}

/// The rows that both sides have in some key groups of a window.
struct Meeting<'a> {
    shape: &'a Shape,
    rows: [Vec<&'a [u8]>; 2],
    is_matched: [Vec<bool>; 2],
    /// For each key that both sides have, its rows on each.
    shared: Vec<[Range<usize>; 2]>,
}

impl<'a> Meeting<'a> {
    fn new(shape: &'a Shape, pieces: &'a [Option<Entries<'a, Bags>>; 2]) -> Self {
        let (mut rows, mut shared) = ([Vec::new(), Vec::new()], Vec::new());
        let mut left_keys = HashMap::new();
        for (side, piece) in pieces.iter().enumerate() {
            let Some(Entries { keys, values, slots }) = piece else { continue };
            for &slot in *slots {
                let (key, start) = (keys.get(slot as usize).bytes, rows[side].len());
                rows[side].extend(values.places(slot).map(|place| values.item(place)));
                let mut own = start..rows[side].len();
                if side == LEFT {
                    left_keys.insert(key, own);
                } else if let Some(left) = left_keys.remove(key) {
                    if shape.tests_only_existence() {
                        own.end = start + 1;
                    }
                    shared.push([left, own]);
                }
            }
        }
        let is_matched = rows.each_ref().map(|rows| vec![false; rows.len()]);
        Self { shape, rows, is_matched, shared }
    }

    async fn emit(mut self, out: &mut Output) -> Result<()> {
        let (mut pairs, mut bytes) = (Vec::new(), 0);
        let kind = self.shape.spec.kind;
        for [left, right] in std::mem::take(&mut self.shared) {
            let mut open: Vec<usize> = left.collect();
            for right in right {
                let mut has_tested = false;
                for &left in &open {
                    pairs.push([left, right]);
                    bytes += self.rows[LEFT][left].len() + self.rows[RIGHT][right].len();
                    if pairs.len() >= BATCH_ROWS || bytes >= BATCH_BYTES {
                        self.emit_pairs(&std::mem::take(&mut pairs), out).await?;
                        (bytes, has_tested) = (0, true);
                    }
                }
                if has_tested && !kind.shows_pairs() {
                    open.retain(|&left| !self.is_matched[LEFT][left]);
                }
            }
        }
        self.emit_pairs(&pairs, out).await?;
        for side in [LEFT, RIGHT].into_iter().filter(|&side| kind.keeps(side)) {
            let rows = self.rows[side].iter().zip(&self.is_matched[side]);
            let alone = rows.filter(|(_, is_matched)| kind.shows_alone(**is_matched));
            for rows in alone.map(|(row, _)| *row).collect::<Vec<_>>().chunks(BATCH_ROWS) {
                let halves = in_order(side, rows.to_vec(), vec![&[]; rows.len()]).map(Half::Stored);
                out.emit(Changes::inserts(self.shape.output(rows.len(), halves)?).into()).await?;
            }
        }
        Ok(())
    }

    async fn emit_pairs(&mut self, candidates: &[[usize; 2]], out: &mut Output) -> Result<()> {
        let passes = self.shape.test(candidates.len(), || self.halves(candidates))?;
        let pairs: Vec<_> = passes.set_indices().map(|index| candidates[index]).collect();
        for &[left, right] in &pairs {
            (self.is_matched[LEFT][left], self.is_matched[RIGHT][right]) = (true, true);
        }
        if pairs.is_empty() || !self.shape.spec.kind.shows_pairs() {
            return Ok(());
        }
        out.emit(Changes::inserts(self.shape.output(pairs.len(), self.halves(&pairs))?).into())
            .await
    }

    fn halves(&self, pairs: &[[usize; 2]]) -> [Half<'a>; 2] {
        let rows = |side: usize| pairs.iter().map(|pair| self.rows[side][pair[side]]).collect();
        [LEFT, RIGHT].map(|side| Half::Stored(rows(side)))
    }
}
