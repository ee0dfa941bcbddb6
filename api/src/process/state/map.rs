//! A map for each key.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_runtime::encoding;
use millrace_runtime::state::{Cells, Convert};
use millrace_runtime::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::StateName;
use super::value::behind_time;
use crate::process::{Context, Handle, Process};
use crate::{Data, Result, Stored};

/// An ordered map from `M` to `V` for each key. One key's map must fit in memory, and a checkpoint
/// writes it whole if it has changed.
pub struct MapState<M: Ord, V>(Handle<Cells<Entries<M, V>>>);

copy_handle!(MapState<M: Ord, V>);

#[derive(Serialize, Deserialize)]
struct Entries<M: Ord, V> {
    /// When expired entries were last removed.
    swept: Timestamp,
    /// Each value with the time at which it was written.
    map: BTreeMap<M, (Timestamp, V)>,
}

impl<K: Stored, T: Data, U: Data> Process<K, T, U> {
    /// Declares a map for each key.
    pub fn map<M: Stored + Ord, V: Stored>(
        &mut self,
        name: impl Into<StateName>,
    ) -> MapState<M, V> {
        let job = &self.stream.job;
        let (kind, shape) = (format!("map by {}", job.shape_of::<M>()), job.shape_of::<V>());
        MapState(self.declare(name.into(), &kind, shape, each_entry::<M>))
    }
}

/// Converts the values in encoded [`Entries`].
fn each_entry<M: Stored>(convert: Convert) -> Convert {
    let convert = behind_time(convert);
    Arc::new(move |entries, out| {
        let (swept, len): (Timestamp, usize) = entries.value()?;
        encoding::encode(&(swept, len), out)?;
        (0..len).try_for_each(|_| {
            encoding::encode(&entries.value::<M>()?, out)?;
            convert(entries, out)
        })
    })
}

impl<M: Stored + Ord, V: Stored> MapState<M, V> {
    /// A copy of the value under `entry` in the current key's map.
    pub fn get<K, U>(self, context: &mut Context<'_, K, U>, entry: &M) -> Result<Option<V>> {
        let access = self.0.access(context)?;
        let expired = access.expired;
        let found = access.read()?.and_then(|(cells, slot)| cells.get(slot)?.map.get(entry));
        Ok(found.filter(|(written, _)| *written > expired).map(|(_, value)| value.clone()))
    }

    /// Puts `value` under `entry`, and returns what was there.
    pub fn insert<K, U>(
        self,
        context: &mut Context<'_, K, U>,
        entry: M,
        value: V,
    ) -> Result<Option<V>> {
        let access = self.0.access(context)?;
        let (now, expired) = (access.now, access.expired);
        let (cells, slot) = access.write()?;
        let entries =
            cells.get_mut(slot).get_or_insert(Entries { swept: now, map: BTreeMap::new() });
        if entries.swept <= expired {
            entries.swept = now;
            entries.map.retain(|_, (written, _)| *written > expired);
        }
        let old = entries.map.insert(entry, (now, value));
        Ok(old.filter(|(written, _)| *written > expired).map(|(_, value)| value))
    }

    /// Removes `entry`, and returns its value.
    pub fn remove<K, U>(self, context: &mut Context<'_, K, U>, entry: &M) -> Result<Option<V>> {
        let access = self.0.access(context)?;
        let expired = access.expired;
        let Some((cells, slot)) = access.edit()? else { return Ok(None) };
        let cell = cells.get_mut(slot);
        let old = cell.as_mut().and_then(|entries| entries.map.remove(entry));
        cell.take_if(|entries| entries.map.is_empty());
        Ok(old.filter(|(written, _)| *written > expired).map(|(_, value)| value))
    }

    /// A copy of all the current key's entries, in order.
    pub fn entries<K, U>(self, context: &mut Context<'_, K, U>) -> Result<Vec<(M, V)>> {
        let access = self.0.access(context)?;
        let expired = access.expired;
        let entries = access.read()?.and_then(|(cells, slot)| cells.get(slot));
        let live = entries
            .into_iter()
            .flat_map(|it| &it.map)
            .filter(|(_, (written, _))| *written > expired);
        Ok(live.map(|(entry, (_, value))| (entry.clone(), value.clone())).collect())
    }

    /// Empties the current key's map.
    pub fn clear<K, U>(self, context: &mut Context<'_, K, U>) -> Result<()> {
        self.0.access(context)?.clear()
    }
}
