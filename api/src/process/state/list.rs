//! A list for each key.

use std::marker::PhantomData;

use millrace_runtime::encoding::{self, Reader};
use millrace_runtime::state::{Lists, each_item};
use millrace_runtime::time::Timestamp;

use super::StateName;
use crate::error::EngineResult;
use crate::process::{Context, Handle, Process};
use crate::{Data, Result, Stored};

/// A list of `V` for each key. A checkpoint writes only the items that are new. One key's list
/// must fit in memory.
pub struct ListState<V>(Handle<Lists>, PhantomData<fn() -> V>);

copy_handle!(ListState<V>);

impl<K: Stored, T: Data, U: Data> Process<K, T, U> {
    /// Declares a list for each key.
    pub fn list<V: Stored>(&mut self, name: impl Into<StateName>) -> ListState<V> {
        let shape = self.stream.job.shape_of::<V>();
        ListState(self.declare(name.into(), "list", shape, each_item::<8>), PhantomData)
    }
}

/// The items, each a time and an encoded value, from the first that was written after `expired`.
fn unexpired(list: &[u8], expired: Timestamp) -> EngineResult<&[u8]> {
    let mut reader = Reader::new(list);
    loop {
        let rest = reader.rest();
        if rest.is_empty() || reader.i64()? > expired {
            return Ok(rest);
        }
        reader.sized()?;
    }
}

impl<V: Stored> ListState<V> {
    /// Adds an item to the end of the current key's list.
    pub fn push<K, U>(self, context: &mut Context<'_, K, U>, item: &V) -> Result<()> {
        let access = self.0.access(context)?;
        let (now, expired) = (access.now, access.expired);
        let (lists, slot) = access.write()?;
        // Dropping items rewrites the list, so it waits until the first is twice as old as allowed.
        let (list, long_expired) =
            (lists.get(slot), expired.saturating_sub(now.saturating_sub(expired)));
        if !list.is_empty() && Reader::new(list).i64()? <= long_expired {
            let dropped = list.len() - unexpired(list, expired)?.len();
            lists.edit(slot, |list| _ = list.drain(..dropped));
        }
        Ok(lists.append(slot, |list| {
            encoding::put_i64(list, now);
            encoding::put_sized(list, |out| encoding::encode(item, out))
        })?)
    }

    /// The current key's items, oldest first.
    pub fn get<K, U>(self, context: &mut Context<'_, K, U>) -> Result<Vec<V>> {
        let access = self.0.access(context)?;
        let expired = access.expired;
        let list = access.read()?.map_or(&[][..], |(lists, slot)| lists.get(slot));
        let (mut reader, mut items) = (Reader::new(unexpired(list, expired)?), Vec::new());
        while !reader.rest().is_empty() {
            reader.i64()?;
            items.push(encoding::decode(reader.sized()?)?);
        }
        Ok(items)
    }

    /// Empties the current key's list.
    pub fn clear<K, U>(self, context: &mut Context<'_, K, U>) -> Result<()> {
        self.0.access(context)?.clear()
    }
}
