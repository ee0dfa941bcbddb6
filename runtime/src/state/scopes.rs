//! A table for each of many times.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

use super::changes::{Changes, Prefix, parse_key};
use super::{Cache, KeyIndex, Store, Table, Values};
use crate::Result;
use crate::time::Timestamp;

/// Tables that are told apart by a time, such as a window's end, and dropped whole.
pub struct Scopes<V> {
    store: Store,
    id: u32,
    prototype: V,
    tables: BTreeMap<Timestamp, Scope<V>>,
    /// The scopes handed out since the last upkeep; only their sizes can have changed.
    used: Vec<Timestamp>,
    bytes: usize,
    /// From the table dropped last. The next is likely to be as large, and need not grow again.
    spare: Option<KeyIndex>,
    /// The last dropped scope that is still on disk. Each range deletion slows the next read, so
    /// there is one for each write-back.
    dropped: Option<Timestamp>,
}

struct Scope<V> {
    table: Table<V>,
    bytes: usize,
    is_used: bool,
}

impl<V> Scope<V> {
    fn new(table: Table<V>) -> Self {
        Self { table, bytes: 0, is_used: false }
    }

    fn lend(&mut self, scope: Timestamp, used: &mut Vec<Timestamp>) -> &mut Table<V> {
        if !std::mem::replace(&mut self.is_used, true) {
            used.push(scope);
        }
        &mut self.table
    }
}

impl<V: Values> Scopes<V> {
    /// The tables called `name`, with whatever was restored. `prototype` is an empty column.
    pub fn open(store: &Store, name: &str, prototype: V) -> Result<Self> {
        store.note_expiry();
        let id = Store::table_id(name);
        let prefix = |scope| Prefix { table: id, scope };
        let mut tables = BTreeMap::new();
        let (first, last) = (prefix(Timestamp::MIN), prefix(Timestamp::MAX));
        if let Some(mut entries) = store.range(&first.bytes(), last.end())? {
            while let Some(key) = entries.key() {
                let (scope, ..) = parse_key(key)?;
                let table = Table::new(store.clone(), prefix(scope), prototype.empty(), true);
                tables.insert(scope, Scope::new(table));
                entries.seek(prefix(scope).end());
            }
            entries.status()?;
        }
        Ok(Self {
            store: store.clone(),
            id,
            prototype,
            tables,
            used: Vec::new(),
            bytes: 0,
            spare: None,
            dropped: None,
        })
    }

    /// The table of `scope`, created if need be.
    pub fn table(&mut self, scope: Timestamp) -> &mut Table<V> {
        let entry = self.tables.entry(scope).or_insert_with(|| {
            let prefix = Prefix { table: self.id, scope };
            let mut table = Table::new(self.store.clone(), prefix, self.prototype.empty(), false);
            table.index = self.spare.take().unwrap_or_default();
            Scope::new(table)
        });
        entry.lend(scope, &mut self.used)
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
        self.tables
            .range_mut(scopes)
            .map(|(&scope, entry)| (scope, entry.lend(scope, &mut self.used)))
    }

    /// Drops every table up to and including the scope `last`.
    pub fn drop_through(&mut self, last: Timestamp) -> Result<()> {
        while let Some(entry) = self.tables.first_entry().filter(|entry| *entry.key() <= last) {
            let mut scope = entry.remove();
            self.bytes -= scope.bytes;
            self.spare = std::mem::take(&mut scope.table.index).recycle();
            self.dropped =
                self.dropped.max(scope.table.has_stored.then_some(scope.table.prefix.scope));
        }
        Ok(())
    }

    fn shrink(&mut self, shrink: impl Fn(&mut Table<V>)) {
        (self.bytes, self.spare) = (0, None);
        for scope in self.tables.values_mut() {
            shrink(&mut scope.table);
            scope.bytes = scope.table.tidy();
            self.bytes += scope.bytes;
        }
    }
}

impl<V: Values> Cache for Scopes<V> {
    fn tidy(&mut self) -> usize {
        for scope in self.used.drain(..) {
            if let Some(scope) = self.tables.get_mut(&scope) {
                scope.is_used = false;
                self.bytes -= scope.bytes;
                scope.bytes = scope.table.tidy();
                self.bytes += scope.bytes;
            }
        }
        self.bytes + self.spare.as_ref().map_or(0, KeyIndex::byte_size)
    }

    fn write_back(&mut self, changes: &mut Changes) -> Result<()> {
        if let Some(last) = self.dropped.take() {
            let prefix = |scope| Prefix { table: self.id, scope };
            self.store.delete_range(prefix(Timestamp::MIN).bytes().to_vec(), prefix(last).end())?;
        }
        self.tables.values_mut().try_for_each(|scope| scope.table.write_back(changes))
    }

    fn shed(&mut self) {
        self.shrink(Table::shed);
    }

    fn evict(&mut self) {
        self.shrink(Table::evict);
    }
}
