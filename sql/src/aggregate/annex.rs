//! Entries of their own for what would make one group's state too large to hold or rewrite whole.

use std::iter::once;

use millrace_runtime::Result;
use millrace_runtime::encoding;
use millrace_runtime::keys::{Key, Keys};
use millrace_runtime::state::{Cache, Cells, Lists, Slot, Store, Table};

/// The overflow of large `DISTINCT` sets, and of the values behind a retractable `MIN` or `MAX`.
pub struct Annex {
    members: Table<Cells<i64>>,
    pages: Table<Lists>,
}

impl Annex {
    /// The annex in `store`, with whatever was restored.
    pub fn open(store: &Store) -> Result<Self> {
        Ok(Self {
            members: Table::open(store, "members", Cells::default())?,
            pages: Table::open(store, "pages", Lists::default())?,
        })
    }

    /// Its tables, for the engine to checkpoint and evict.
    pub fn state(&mut self) -> [&mut dyn Cache; 2] {
        [&mut self.members, &mut self.pages]
    }
}

/// One accumulator's share of an annex, for the groups that are being merged.
pub(super) struct Owners<'a> {
    pub annex: &'a mut Annex,
    /// By the slot that is merged from.
    pub keys: &'a Keys,
    pub accumulator: u32,
}

impl Owners<'_> {
    #[inline]
    pub fn of(&mut self, pick: Slot) -> Owner<'_> {
        let (keys, accumulator) = (self.keys, self.accumulator);
        Owner { annex: self.annex, keys, pick, accumulator }
    }

    /// Calls `update` with the number and the tally of each member, which is 0 for a new one.
    pub fn tally(&mut self, members: &Keys, mut update: impl FnMut(usize, &mut i64)) -> Result<()> {
        let table = &mut self.annex.members;
        for (member, slot) in table.locate(members.iter())?.into_iter().enumerate() {
            let cell = table.values.get_mut(slot);
            let mut tally = cell.unwrap_or_default();
            update(member, &mut tally);
            *cell = (tally != 0).then_some(tally);
        }
        Ok(())
    }
}

/// One group's share.
pub(super) struct Owner<'a> {
    annex: &'a mut Annex,
    keys: &'a Keys,
    pick: Slot,
    accumulator: u32,
}

impl Owner<'_> {
    /// The key of one of the group's entries, whose name `write` appends.
    #[inline]
    pub fn entry<'b>(&self, buffer: &'b mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> Key<'b> {
        // No group's key is a prefix of another's, so it needs no length.
        let group = self.keys.get(self.pick as usize);
        buffer.clear();
        buffer.extend_from_slice(group.bytes);
        encoding::put_u32(buffer, self.accumulator);
        write(buffer);
        Key::in_group(group.group, buffer)
    }

    /// Adds to the end of a page without reading it.
    pub fn append(&mut self, page: i64, write: impl FnOnce(&mut Vec<u8>)) {
        let mut buffer = Vec::new();
        let key = self.entry(&mut buffer, |out| encoding::put_i64(out, page));
        let slots = self.annex.pages.locate_to_append(once(key));
        self.annex.pages.values.append(slots[0], write);
    }

    /// Removes a page and returns its bytes.
    pub fn take(&mut self, page: i64) -> Result<Vec<u8>> {
        let mut buffer = Vec::new();
        let key = self.entry(&mut buffer, |out| encoding::put_i64(out, page));
        let slots = self.annex.pages.locate(once(key))?;
        Ok(self.annex.pages.values.edit(slots[0], std::mem::take))
    }
}
