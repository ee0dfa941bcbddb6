//! Matching a batch from one input against the stored rows of the other.

use arrow::array::UInt32Array;
use arrow::buffer::BooleanBuffer;
use millrace_runtime::Result;
use millrace_runtime::batch::{BATCH_ROWS, Rows};
use millrace_runtime::operator::Output;
use millrace_runtime::state::{Bag, Bags, Place, Slot, Table};

use super::shape::{Half, Shape, in_order};
use super::{JoinTiming, LEFT};
use crate::batch::{BATCH_BYTES, Changes};

/// The note in which a stored row of a side that is kept counts its matches.
pub(super) const MATCHES: usize = 0;
/// The note with a stored row's time, where it has one.
pub(super) const TIME: usize = 1;

/// Goes through the candidate pairs in pieces of bounded size, and emits in the input's order.
pub(super) struct Probe<'a, F> {
    shape: &'a Shape,
    side: usize,
    input: &'a Changes,
    tables: Vec<&'a mut Table<Bags>>,
    is_near: F,
    /// Whether rows without a partner are emitted at once, and retracted when that changes.
    is_eager: bool,
    row_bytes: usize,
    matches: Vec<i64>,
    /// A row without a place has had all its candidates.
    candidates: Vec<(u32, Option<Stored>)>,
    candidate_bytes: usize,
    /// The bags with rows that have found their first match and are needed no more.
    spent: Vec<Bag>,
}

/// Where a stored row is.
#[derive(Clone, Copy)]
struct Stored {
    bag: Bag,
    offset: usize,
}

impl Stored {
    #[inline]
    fn place(self) -> Place {
        Place { slot: self.bag.slot, offset: self.offset }
    }
}

/// The lookups of a probe that has a single table.
pub(super) fn in_one_table(
    slots: impl Iterator<Item = (u32, Option<Slot>)>,
) -> impl Iterator<Item = (u32, Option<Bag>)> {
    slots.map(|(row, slot)| (row, slot.map(|slot| Bag { table: 0, slot })))
}

/// How far a row has got through a bag.
struct Search {
    row: u32,
    bag: Bag,
    cursor: usize,
}

/// A row of the output.
struct Line {
    row: Option<u32>,
    place: Option<Stored>,
    is_retraction: bool,
}

impl<'a, F: Fn(u32, &Bags, Place) -> bool> Probe<'a, F> {
    /// `input` comes from `side`, and `tables` are of the other one. A row's candidates are the
    /// rows in its bags that `is_near` accepts.
    pub fn new(
        shape: &'a Shape,
        side: usize,
        input: &'a Changes,
        tables: Vec<&'a mut Table<Bags>>,
        is_near: F,
    ) -> Self {
        Self {
            shape,
            side,
            input,
            tables,
            is_near,
            is_eager: !matches!(shape.spec.timing, JoinTiming::Interval { .. }),
            row_bytes: input.byte_size() / input.len().max(1),
            matches: vec![0; input.len()],
            candidates: Vec::new(),
            candidate_bytes: 0,
            spent: Vec::new(),
        }
    }

    /// Matches rows against their bags. Returns the number of matches of every row of the input,
    /// or where that does not matter at least whether there is one.
    pub async fn run(
        mut self,
        lookups: impl Iterator<Item = (u32, Option<Bag>)>,
        out: &mut Output,
    ) -> Result<Vec<i64>> {
        let may_stand_alone = self.is_eager && self.shape.spec.kind.keeps(self.side);
        let mut lookups: Vec<_> = lookups.collect();
        if self.side == LEFT && self.shape.needs_one_match() {
            let searches = lookups.iter_mut().filter_map(|(row, bag)| Some((*row, bag.take()?)));
            let searches = searches.map(|(row, bag)| Search { row, bag, cursor: 0 });
            self.find_one_each(searches.collect(), out).await?;
        }
        for (row, bag) in lookups {
            if let Some(bag) = bag {
                let mut search = Search { row, bag, cursor: 0 };
                while self.gather(&mut search, usize::MAX) {
                    self.settle(out).await?;
                }
            }
            if may_stand_alone {
                self.candidates.push((row, None));
            }
            if !self.spent.is_empty() {
                self.finish(out).await?;
            }
        }
        self.finish(out).await?;
        Ok(self.matches)
    }

    /// Tries ever more candidates for the rows that have no match yet.
    async fn find_one_each(&mut self, mut searches: Vec<Search>, out: &mut Output) -> Result<()> {
        if self.shape.tests_only_existence() {
            searches.drain(..).for_each(|search| self.matches[search.row as usize] = 1);
        }
        let mut quota = 1;
        while !searches.is_empty() {
            let mut unfinished = Vec::new();
            for mut search in searches {
                if self.gather(&mut search, quota) {
                    unfinished.push(search);
                }
                if self.is_full() {
                    self.settle(out).await?;
                }
            }
            self.settle(out).await?;
            unfinished.retain(|search| self.matches[search.row as usize] == 0);
            (searches, quota) = (unfinished, BATCH_ROWS.min(2 * quota));
        }
        Ok(())
    }

    /// Adds candidates until there are enough or `quota` more, and says if the bag may have others.
    #[inline]
    fn gather(&mut self, search: &mut Search, mut quota: usize) -> bool {
        let (bag, bags) = (search.bag, &self.tables[search.bag.table as usize].values);
        while let Some(place) = bags.next(bag.slot, &mut search.cursor) {
            if (self.is_near)(search.row, bags, place) {
                self.candidates.push((search.row, Some(Stored { bag, offset: place.offset })));
                self.candidate_bytes += self.row_bytes + (search.cursor - place.offset);
                quota -= 1;
                if quota == 0 || self.is_full() {
                    return true;
                }
            }
        }
        false
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.candidates.len() >= BATCH_ROWS || self.candidate_bytes >= BATCH_BYTES
    }

    /// Settles all candidates, after which stored rows may move.
    async fn finish(&mut self, out: &mut Output) -> Result<()> {
        self.settle(out).await?;
        self.spent.sort_unstable();
        self.spent.dedup();
        for Bag { table, slot } in self.spent.drain(..) {
            let bags = &mut self.tables[table as usize].values;
            bags.retain(slot, |bags, place| bags.note(place, MATCHES) == 0);
        }
        Ok(())
    }

    /// Tests the candidates so far, and emits what follows from them.
    async fn settle(&mut self, out: &mut Output) -> Result<()> {
        let mut candidates = std::mem::take(&mut self.candidates);
        let pairs = candidates.iter().filter_map(|&(row, place)| Some((row, place?)));
        let passes = self.shape.test(pairs.clone().count(), || {
            let rows = UInt32Array::from_iter_values(pairs.clone().map(|(row, _)| row));
            self.halves(rows, pairs.map(|(_, place)| Some(place)))
        })?;
        let (mut passes, mut lines) = (passes.iter(), Vec::with_capacity(candidates.len()));
        for (row, place) in candidates.drain(..) {
            let is_retraction = self.input.is_retraction(row as usize);
            let line = Line { row: Some(row), place, is_retraction };
            match place {
                Some(place) if passes.next() == Some(true) => {
                    self.matches[row as usize] += 1;
                    self.pair(line, place, &mut lines);
                }
                None if self.shape.spec.kind.shows_alone(self.matches[row as usize] > 0) => {
                    lines.push(line);
                }
                _ => {}
            }
        }
        (self.candidates, self.candidate_bytes) = (candidates, 0);
        for lines in lines.chunks(BATCH_ROWS) {
            out.emit(self.output(lines)?.into()).await?;
        }
        Ok(())
    }

    /// Adds a matching pair, and any change in whether its stored row stands alone.
    #[inline]
    fn pair(&mut self, pair: Line, place: Stored, lines: &mut Vec<Line>) {
        let kind = self.shape.spec.kind;
        let flips = kind.keeps(1 - self.side) && self.count_match(place, pair.is_retraction);
        let is_retraction = !kind.shows_alone(!pair.is_retraction);
        let alone = flips.then_some(Line { row: None, place: Some(place), is_retraction });
        let pair = kind.shows_pairs().then_some(pair);
        // An update is a retraction and then an addition.
        let (first, second) = if is_retraction { (alone, pair) } else { (pair, alone) };
        lines.extend(first);
        lines.extend(second);
    }

    /// Says whether the output must follow the stored row's first match, or the loss of its last.
    fn count_match(&mut self, stored: Stored, is_retraction: bool) -> bool {
        let (table, place) = (&mut *self.tables[stored.bag.table as usize], stored.place());
        let before = table.values.note(place, MATCHES);
        let after = match (self.shape.spec.sides[self.side].retracts, is_retraction) {
            // A match that is never taken back need not be counted, which saves writing it.
            (false, _) => 1,
            (true, false) => before + 1,
            (true, true) => (before - 1).max(0),
        };
        if after != before {
            table.values.set_note(place, MATCHES, after);
            table.touch(place.slot);
            if self.shape.first_match_is_final() {
                self.spent.push(stored.bag);
            }
        }
        self.is_eager && (before > 0) != (after > 0)
    }

    fn output(&self, lines: &[Line]) -> Result<Changes> {
        let picks: UInt32Array = lines.iter().map(|line| line.row).collect();
        let halves = self.halves(picks.clone(), lines.iter().map(|line| line.place));
        let rows = self.shape.output(lines.len(), halves)?;
        if matches!(self.shape.spec.timing, JoinTiming::Lookup { .. }) {
            return Ok(self.input.beside(rows, picks.values()));
        }
        let retracted = BooleanBuffer::collect_bool(lines.len(), |line| lines[line].is_retraction);
        Ok(Changes::new(rows, retracted))
    }

    fn halves(
        &self,
        rows: UInt32Array,
        places: impl Iterator<Item = Option<Stored>>,
    ) -> [Half<'_>; 2] {
        let item = |it: Stored| self.tables[it.bag.table as usize].values.item(it.place());
        let items = places.map(|place| place.map_or(&[][..], item));
        in_order(self.side, Half::Picked(&self.input.rows, rows), Half::Stored(items.collect()))
    }
}
