//! One value for each key.

use std::sync::Arc;

use millrace_runtime::encoding;
use millrace_runtime::state::{Cells, Convert};
use millrace_runtime::time::Timestamp;

use super::StateName;
use crate::process::{Context, Handle, Process};
use crate::{Data, Result, Stored};

/// A value of type `V` for each key, or none.
pub struct ValueState<V>(Handle<Cells<(Timestamp, V)>>);

copy_handle!(ValueState<V>);

impl<K: Stored, T: Data, U: Data> Process<K, T, U> {
    /// Declares a value for each key.
    pub fn value<V: Stored>(&mut self, name: impl Into<StateName>) -> ValueState<V> {
        let shape = self.stream.job.shape_of::<V>();
        ValueState(self.declare(name.into(), "value", shape, behind_time))
    }
}

/// Converts a value that follows the time at which it was written.
pub(super) fn behind_time(convert: Convert) -> Convert {
    Arc::new(move |entry, out| {
        encoding::encode(&entry.value::<Timestamp>()?, out)?;
        convert(entry, out)
    })
}

impl<V: Stored> ValueState<V> {
    /// A copy of the current key's value.
    #[inline]
    pub fn get<K, U>(self, context: &mut Context<'_, K, U>) -> Result<Option<V>> {
        let access = self.0.access(context)?;
        let expired = access.expired;
        let entry = access.read()?.and_then(|(cells, slot)| cells.get(slot));
        Ok(entry.filter(|(written, _)| *written > expired).map(|(_, value)| value.clone()))
    }

    /// Replaces the current key's value.
    #[inline]
    pub fn set<K, U>(self, context: &mut Context<'_, K, U>, value: V) -> Result<()> {
        self.update(context, |old| *old = Some(value))
    }

    /// Changes the current key's value in place, and returns what `change` does.
    #[inline]
    pub fn update<K, U, R>(
        self,
        context: &mut Context<'_, K, U>,
        change: impl FnOnce(&mut Option<V>) -> R,
    ) -> Result<R> {
        let access = self.0.access(context)?;
        let (now, expired) = (access.now, access.expired);
        let (cells, slot) = access.write()?;
        let cell = cells.get_mut(slot);
        let mut value =
            cell.take().filter(|(written, _)| *written > expired).map(|(_, value)| value);
        let outcome = change(&mut value);
        *cell = value.map(|value| (now, value));
        Ok(outcome)
    }

    /// Removes the current key's value, and returns it.
    #[inline]
    pub fn take<K, U>(self, context: &mut Context<'_, K, U>) -> Result<Option<V>> {
        let access = self.0.access(context)?;
        let expired = access.expired;
        let entry = access.edit()?.and_then(|(cells, slot)| cells.get_mut(slot).take());
        Ok(entry.filter(|(written, _)| *written > expired).map(|(_, value)| value))
    }
}
