//! Merged runs of slices, so that a window of many slices is a merge of few parts.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Accumulators, Aligned, Window};
use crate::Result;
use crate::batch::BATCH_ROWS;
use crate::state::{Cache, Changes, Entries, KeyIndex, Scopes, Slot, Table};

/// How many parts make a block. Fewer would save merges and cost memory.
const PARTS: i64 = 8;

/// The accumulators of several tables, merged by key.
pub(super) struct Merged<A> {
    pub index: KeyIndex,
    pub accumulators: A,
}

impl<A: Accumulators> Merged<A> {
    pub fn new(accumulators: A) -> Self {
        Self { index: KeyIndex::default(), accumulators }
    }

    pub fn add(&mut self, entries: Entries<'_, A>) -> Result<()> {
        let slots = self.index.insert_all(entries.keys.picked(entries.slots));
        self.accumulators.grow(self.index.keys().len());
        self.accumulators.merge(&slots, entries.values, entries.slots)
    }

    pub fn add_table(&mut self, table: &mut Table<A>) -> Result<()> {
        read(table, |entries| self.add(entries))
    }

    pub fn byte_size(&self) -> usize {
        self.index.byte_size() + self.accumulators.byte_size()
    }

    pub fn slots(&self) -> Vec<Slot> {
        (0..self.index.keys().len() as Slot).collect()
    }
}

/// Calls `each` with all of a table's entries, a piece at a time.
pub(super) fn read<A: Accumulators>(
    table: &mut Table<A>,
    mut each: impl FnMut(Entries<'_, A>) -> Result<()>,
) -> Result<()> {
    if table.is_resident() {
        let slots = table.filled_slots();
        return each(Entries { keys: table.keys(), values: &table.values, slots: &slots });
    }
    let mut scan = table.scan()?;
    while let Some(entries) = scan.next_piece(BATCH_ROWS)? {
        each(entries)?;
    }
    Ok(())
}

/// A block is a run of slices whose length is a power of [`PARTS`], and divides its first number.
/// It is made once a window that holds it fires. From then on no row is added to its slices.
pub(super) struct Blocks<A> {
    windows: Aligned,
    /// By the numbers of the first slice and of the one after the last; each with its size.
    blocks: BTreeMap<(i64, i64), (Merged<A>, usize)>,
    bytes: usize,
}

impl<A: Accumulators> Blocks<A> {
    pub fn new(windows: Aligned) -> Self {
        Self { windows, blocks: BTreeMap::new(), bytes: 0 }
    }

    /// Adds the slices of a closed window in order.
    pub fn merge(
        &mut self,
        window: Window,
        slices: &mut Scopes<A>,
        into: &mut Merged<A>,
    ) -> Result<()> {
        let numbers = self.windows.slice_numbers(window);
        while let Some(past) = self.blocks.first_entry().filter(|it| it.key().0 < numbers.start) {
            self.bytes -= past.remove().1;
        }
        let longest = numbers.end - numbers.start - 1;
        self.merge_run(numbers, longest, slices, into)
    }

    /// Uses blocks of up to `longest` slices.
    fn merge_run(
        &mut self,
        mut run: Range<i64>,
        longest: i64,
        slices: &mut Scopes<A>,
        into: &mut Merged<A>,
    ) -> Result<()> {
        while !run.is_empty() {
            let (mut length, room) = (1, longest.min(run.end - run.start));
            while length <= room / PARTS && run.start % (length * PARTS) == 0 {
                length *= PARTS;
            }
            self.merge_block(run.start..run.start + length, slices, into)?;
            run.start += length;
        }
        Ok(())
    }

    fn merge_block(
        &mut self,
        run: Range<i64>,
        slices: &mut Scopes<A>,
        into: &mut Merged<A>,
    ) -> Result<()> {
        let name = (run.start, run.end);
        if !self.blocks.contains_key(&name) {
            let ends = self.windows.slice_ends(&run);
            if slices.range(ends.clone()).nth(PARTS as usize / 2).is_none() {
                return slices.range(ends).try_for_each(|(_, table)| into.add_table(table));
            }
            let mut block = Merged::new(into.accumulators.empty());
            self.merge_run(run.clone(), (run.end - run.start) / PARTS, slices, &mut block)?;
            // Its parts are wanted only once a window starts inside it, and are made again then.
            let parts =
                self.blocks.extract_if((run.start, run.start)..(run.end, run.end), |_, _| true);
            self.bytes -= parts.map(|(_, (_, bytes))| bytes).sum::<usize>();
            let bytes = block.byte_size();
            self.bytes += bytes;
            self.blocks.insert(name, (block, bytes));
        }
        let (block, _) = &self.blocks[&name];
        into.add(Entries {
            keys: block.index.keys(),
            values: &block.accumulators,
            slots: &block.slots(),
        })
    }
}

/// Nothing is stored, since blocks can be made again.
impl<A: Accumulators> Cache for Blocks<A> {
    fn tidy(&mut self) -> usize {
        self.bytes
    }

    fn write_back(&mut self, _: &mut Changes) -> Result<()> {
        Ok(())
    }

    fn evict(&mut self) {
        *self = Self::new(self.windows);
    }
}
