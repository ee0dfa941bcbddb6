//! The state that a process function keeps for each key.

mod list;
mod map;
mod value;

use std::any::Any;
use std::ops::Range;
use std::time::Duration;

pub use list::ListState;
pub use map::MapState;
use millrace_runtime::keys::{Key, Keys};
use millrace_runtime::state::{Cache, Content, Convert, Expiry, Slot, Store, Table, Values};
use millrace_runtime::time::{self, Timestamp};
pub use value::ValueState;

use super::context::FOREIGN_HANDLE;
use super::{Context, Handle, Process};
use crate::error::EngineResult;
use crate::{Data, Result, Stored};

/// A state's name within its process function, and how long its entries live. A `&str` is a name
/// for state that lives until it is cleared.
#[derive(Debug, Clone)]
pub struct StateName {
    name: String,
    ttl: Option<i64>,
}

impl StateName {
    /// State whose values, list items and map entries each vanish `ttl` after they were last
    /// written, by the wall clock.
    pub fn with_ttl(name: &str, ttl: Duration) -> Self {
        Self { name: name.to_owned(), ttl: Some(time::millis(ttl)) }
    }
}

impl From<&str> for StateName {
    fn from(name: &str) -> Self {
        Self { name: name.to_owned(), ttl: None }
    }
}

pub(super) type OpenState = Box<dyn Fn(&Store) -> EngineResult<Box<dyn KeyState>> + Send + Sync>;

/// One declared state, whatever its type.
pub(super) trait KeyState: Any {
    fn prefetch(&mut self, keys: &Keys) -> EngineResult<()>;
    fn warm(&self, keys: &Keys, range: Range<usize>);
    fn expires_at(&self) -> Option<Timestamp>;
    /// Frees keys that have not been written for their whole time to live.
    fn expire(&mut self, now: Timestamp) -> EngineResult<()>;
    fn caches(&mut self) -> [&mut dyn Cache; 2];
}

struct Kept<V> {
    table: Table<V>,
    ttl: Option<i64>,
    expiry: Expiry,
}

impl<V: Values> KeyState for Kept<V> {
    fn prefetch(&mut self, keys: &Keys) -> EngineResult<()> {
        self.table.prefetch(keys)
    }

    fn warm(&self, keys: &Keys, range: Range<usize>) {
        self.table.warm(keys, range);
    }

    fn expires_at(&self) -> Option<Timestamp> {
        self.expiry.wake_at()
    }

    fn expire(&mut self, now: Timestamp) -> EngineResult<()> {
        let slots = self.table.locate(self.expiry.take_expired(now)?.iter())?;
        self.table.values.take(&slots);
        Ok(())
    }

    fn caches(&mut self) -> [&mut dyn Cache; 2] {
        [&mut self.table, &mut self.expiry]
    }
}

/// One state of the current key.
struct Access<'a, V> {
    kept: &'a mut Kept<V>,
    key: Key<'a>,
    /// Stamps the entries that are written.
    now: Timestamp,
    /// Entries stamped at or before this have expired.
    expired: Timestamp,
}

impl<V: Values> Handle<V> {
    #[inline]
    fn access<'a, K, U>(self, context: &'a mut Context<'_, K, U>) -> Result<Access<'a, V>> {
        let (index, now) = (context.index_of(self)?, context.core.now);
        let state: &mut dyn Any = &mut *context.core.states[index];
        let kept: &mut Kept<V> = state.downcast_mut().ok_or(FOREIGN_HANDLE)?;
        let expired = kept.ttl.map_or(Timestamp::MIN, |ttl| now.saturating_sub(ttl));
        Ok(Access { kept, key: context.key, now, expired })
    }
}

impl<'a, V: Values> Access<'a, V> {
    /// The column and the key's slot, if the key has anything.
    #[inline]
    fn read(self) -> Result<Option<(&'a V, Slot)>> {
        let slot = self.kept.table.find_one(self.key)?;
        Ok(slot.map(|slot| (&self.kept.table.values, slot)))
    }

    /// The same, to remove from.
    #[inline]
    fn edit(self) -> Result<Option<(&'a mut V, Slot)>> {
        let slot = self.kept.table.find_one(self.key)?.inspect(|&slot| self.kept.table.touch(slot));
        Ok(slot.map(|slot| (&mut self.kept.table.values, slot)))
    }

    /// The column and the key's slot, to write to.
    #[inline]
    fn write(self) -> Result<(&'a mut V, Slot)> {
        self.kept.expiry.renew(std::iter::once(self.key))?;
        let slot = self.kept.table.locate_one(self.key)?;
        Ok((&mut self.kept.table.values, slot))
    }

    fn clear(self) -> Result<()> {
        self.edit().map(|entry| _ = entry.map(|(values, slot)| values.take(&[slot])))
    }
}

impl<K: Stored, T: Data, U: Data> Process<K, T, U> {
    /// `layer` says where in an entry the values of the given `shape` are.
    fn declare<V: Values + Default>(
        &mut self,
        name: StateName,
        kind: &str,
        shape: String,
        layer: fn(Convert) -> Convert,
    ) -> Handle<V> {
        let StateName { name, ttl } = name;
        if self.definition.states.iter().any(|(other, _)| *other == name) {
            self.stream.job.refuse(format!("`{}` has two states called `{name}`", self.name));
        }
        let (table, expiry) = (format!("state {name}"), format!("expiry of state {name}"));
        let mut content = Content::values(&name, shape).within(layer);
        content.described.kind =
            format!("{}{kind}", if ttl.is_some() { "short-lived " } else { "" });
        content.described.tables = vec![table.clone()];
        content.described.companions = Expiry::tables(&expiry).into();
        self.contents.push(content);
        let open = move |store: &Store| {
            let expiry = Expiry::open(store, &expiry, ttl)?;
            let table = Table::open(store, &table, V::default())?;
            Ok(Box::new(Kept { table, ttl, expiry }) as Box<dyn KeyState>)
        };
        self.definition.states.push((name, Box::new(open)));
        self.handle(self.definition.states.len() - 1)
    }
}
