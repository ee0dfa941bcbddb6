//! A table for each of many times.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

use super::changes::{Changes, Prefix, parse_key};
use super::{Cache, KeyIndex, Store, Table, Values};
use crate::Result;
use crate::time::Timestamp;

/// Roughly what a table costs before it has entries.
const BYTES_PER_TABLE: usize = 768;
/// A table that never held this much is closed once it is on disk. It loses its filter by that.
const MIN_BYTES_KEPT_OPEN: usize = 64 << 10;

/// Tables that are told apart by a time, such as a window's end, and dropped whole.
pub struct Scopes<V> {
    maker: Maker<V>,
    /// `None` for one that is closed: all of it is on disk.
    tables: BTreeMap<Timestamp, Option<Box<Scope<V>>>>,
    /// The scopes handed out since the last upkeep; only their sizes can have changed.
    used: Vec<Timestamp>,
    bytes: usize,
    /// From the table dropped last. The next is likely to be as large, and need not grow again.
    spare: Option<KeyIndex>,
    /// The last dropped scope that is still on disk. Each range deletion slows the next read, so
    /// there is one for each write-back.
    dropped: Option<Timestamp>,
}

struct Maker<V> {
    store: Store,
    id: u32,
    prototype: V,
}

impl<V: Values> Maker<V> {
    fn prefix(&self, scope: Timestamp) -> Prefix {
        Prefix { table: self.id, scope }
    }

    fn make(&self, scope: Timestamp, has_stored: bool) -> Box<Scope<V>> {
        let table =
            Table::new(self.store.clone(), self.prefix(scope), self.prototype.empty(), has_stored);
        Box::new(Scope { table, bytes: 0, was_large: false, is_used: false })
    }

    fn lend<'a>(
        &self,
        (scope, entry): (Timestamp, &'a mut Option<Box<Scope<V>>>),
        used: &mut Vec<Timestamp>,
    ) -> &'a mut Table<V> {
        let open = entry.get_or_insert_with(|| self.make(scope, true));
        if !std::mem::replace(&mut open.is_used, true) {
            used.push(scope);
        }
        &mut open.table
    }
}

struct Scope<V> {
    table: Table<V>,
    bytes: usize,
    was_large: bool,
    is_used: bool,
}

impl<V: Values> Scope<V> {
    fn measure(&mut self) -> usize {
        self.bytes = self.table.tidy() + BYTES_PER_TABLE;
        self.was_large |= self.bytes >= MIN_BYTES_KEPT_OPEN;
        self.bytes
    }
}

impl<V: Values> Scopes<V> {
    /// The tables called `name`, with whatever was restored. `prototype` is an empty column.
    pub fn open(store: &Store, name: &str, prototype: V) -> Result<Self> {
        store.note_expiry();
        let maker = Maker { store: store.clone(), id: Store::table_id(name), prototype };
        let mut tables = BTreeMap::new();
        let (first, last) = (maker.prefix(Timestamp::MIN), maker.prefix(Timestamp::MAX));
        if let Some(mut entries) = store.range(&first.bytes(), last.end())? {
            while let Some(key) = entries.key() {
                let (scope, ..) = parse_key(key)?;
                tables.insert(scope, None);
                entries.seek(maker.prefix(scope).end());
            }
            entries.status()?;
        }
        Ok(Self { maker, tables, used: Vec::new(), bytes: 0, spare: None, dropped: None })
    }

    /// The table of `scope`, created if need be.
    pub fn table(&mut self, scope: Timestamp) -> &mut Table<V> {
        let entry = self.tables.entry(scope).or_insert_with(|| {
            let mut new = self.maker.make(scope, false);
            new.table.index = self.spare.take().unwrap_or_default();
            Some(new)
        });
        self.maker.lend((scope, entry), &mut self.used)
    }

    /// The earliest scope that has a table.
    pub fn first(&self) -> Option<Timestamp> {
        self.tables.keys().next().copied()
    }

    /// The tables that exist in a range of scopes, in order.
    pub fn range(
        &mut self,
        scopes: impl RangeBounds<Timestamp>,
    ) -> impl DoubleEndedIterator<Item = (Timestamp, &mut Table<V>)> {
        let entries = self.tables.range_mut(scopes);
        entries.map(|(&scope, entry)| (scope, self.maker.lend((scope, entry), &mut self.used)))
    }

    /// Drops every table up to and including the scope `last`.
    pub fn drop_through(&mut self, last: Timestamp) -> Result<()> {
        while let Some(entry) = self.tables.first_entry().filter(|entry| *entry.key() <= last) {
            let (scope, open) = entry.remove_entry();
            if open.as_ref().is_none_or(|open| open.table.has_stored) {
                self.dropped = self.dropped.max(Some(scope));
            }
            if let Some(open) = open {
                self.bytes -= open.bytes;
                self.spare = open.table.index.recycle();
            }
        }
        Ok(())
    }

    fn shrink(&mut self, shrink: impl Fn(&mut Table<V>)) {
        (self.bytes, self.spare) = (0, None);
        for entry in self.tables.values_mut() {
            entry.take_if(|open| {
                shrink(&mut open.table);
                open.table.has_stored && open.table.keys().is_empty() && !open.was_large
            });
            self.bytes += entry.as_mut().map_or(0, |open| open.measure());
        }
    }
}

impl<V: Values> Cache for Scopes<V> {
    fn tidy(&mut self) -> usize {
        for scope in self.used.drain(..) {
            if let Some(Some(open)) = self.tables.get_mut(&scope) {
                open.is_used = false;
                self.bytes -= open.bytes;
                self.bytes += open.measure();
            }
        }
        self.bytes + self.spare.as_ref().map_or(0, KeyIndex::byte_size)
    }

    fn write_back(&mut self, changes: &mut Changes) -> Result<()> {
        if let Some(last) = self.dropped.take() {
            let (first, last) = (self.maker.prefix(Timestamp::MIN), self.maker.prefix(last));
            self.maker.store.delete_range(first.bytes().to_vec(), last.end())?;
        }
        self.tables.values_mut().flatten().try_for_each(|open| open.table.write_back(changes))
    }

    fn shed(&mut self) {
        self.shrink(Table::shed);
    }

    fn evict(&mut self) {
        self.shrink(Table::evict);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keys::{KEY_GROUPS, Key};
    use crate::state::{Budget, Cells, Inheritance};

    #[test]
    fn many_small_tables_count_as_memory_and_leave_it() {
        let folder = tempfile::tempdir().unwrap();
        let (groups, budget) = (0..KEY_GROUPS as u16, Budget::new(16 << 20));
        let store =
            Store::open(folder.path().into(), &budget, groups, Inheritance::default()).unwrap();
        let mut scopes = Scopes::open(&store, "sparse", Cells::<i64>::default()).unwrap();
        for scope in 0..1000 {
            let table = scopes.table(scope);
            let slot = table.locate_one(Key::new(b"key")).unwrap();
            *table.values.get_mut(slot) = Some(scope);
        }
        assert!(scopes.tidy() > 1000 * size_of::<Table<Cells<i64>>>());
        store.evict(&mut [&mut scopes]).unwrap();
        assert!(scopes.tidy() == 0 && scopes.tables.values().all(Option::is_none));
        let table = scopes.table(7);
        let slot = table.locate_one(Key::new(b"key")).unwrap();
        assert_eq!(table.values.get(slot), Some(&7));
    }
}
