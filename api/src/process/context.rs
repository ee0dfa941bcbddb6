//! What a process function can reach.

use std::any::Any;
use std::marker::PhantomData;

use millrace_runtime::encoding;
use millrace_runtime::keys::Key;
use millrace_runtime::time::{END_OF_TIME, Timestamp};

use super::operator::Core;
use super::{Handle, SideEmitter, Timer};
use crate::records::Records;
use crate::{Data, Result, Stored};

/// The surroundings of one row or timer: its key and time, the state of that key, and the outputs.
pub struct Context<'a, K, U> {
    pub(super) core: &'a mut Core,
    pub(super) output: &'a mut Records<U>,
    pub(super) key: Key<'a>,
    pub(super) time: Timestamp,
    pub(super) carried: Timestamp,
    pub(super) key_type: PhantomData<fn() -> K>,
}

impl<K, U: Data> Context<'_, K, U> {
    /// Emits a row, whose event time is [`Self::time`].
    #[inline]
    pub fn emit(&mut self, row: U) {
        self.output.push(row, self.time, self.carried);
    }

    /// Emits a row to a side output.
    pub fn emit_to<S: Data>(&mut self, side: SideEmitter<S>, row: S) -> Result<()> {
        let index = self.index_of(side.0)?;
        let buffer: &mut dyn Any = &mut *self.core.side_buffers[index];
        let buffer = buffer.downcast_mut::<Records<S>>().ok_or(FOREIGN_HANDLE)?;
        buffer.push(row, self.time, self.carried);
        Ok(())
    }

    /// Emits a row with another event time.
    pub(crate) fn emit_at(&mut self, row: U, time: Timestamp) {
        self.output.push(row, time, self.carried);
    }
}

pub(super) const FOREIGN_HANDLE: &str =
    "a state or side output is used in another process function than the one that declared it";

impl<K, U> Context<'_, K, U> {
    /// The event time of the row or the timer; 0 if the stream has none.
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// How far event time has got: the timers up to here have fired, or are firing.
    pub fn watermark(&self) -> Timestamp {
        self.core.watermark
    }

    /// Whether the row is behind the watermark of its split, which does not depend on timing.
    pub fn is_late(&self) -> bool {
        self.time <= self.row_watermark()
    }

    /// The wall clock.
    pub fn now(&self) -> Timestamp {
        self.core.now
    }

    /// Whether all input has been processed, so that only timers remain.
    pub fn has_ended(&self) -> bool {
        self.core.watermark == END_OF_TIME
    }

    /// The watermark that the row is judged against.
    pub(crate) fn row_watermark(&self) -> Timestamp {
        self.core.watermark.max(self.carried)
    }

    pub(crate) fn count_late_row(&self, row: &impl Stored) {
        self.core.late_rows.add(1, || encoding::show(row));
    }

    #[inline]
    pub(super) fn index_of<V>(&self, handle: Handle<V>) -> Result<usize> {
        if handle.process == self.core.id { Ok(handle.index) } else { Err(FOREIGN_HANDLE.into()) }
    }
}

impl<K: Stored, U> Context<'_, K, U> {
    /// The key of the row or the timer.
    pub fn key(&self) -> Result<K> {
        Ok(encoding::decode(self.key.bytes)?)
    }

    /// Sets a timer for this key. Setting the same one again changes nothing.
    pub fn set_timer(&mut self, timer: Timer) -> Result<()> {
        if let Some(obstacle) = self.core.timer_obstacle(timer) {
            return Err(obstacle.into());
        }
        if self.core.is_finishing && matches!(timer, Timer::ProcessingTime(_)) {
            return Ok(());
        }
        self.core.queue(timer).set(timer.time(), self.key);
        Ok(())
    }

    /// Takes back a timer of this key, if it is set.
    pub fn cancel_timer(&mut self, timer: Timer) -> Result<()> {
        self.core.queue(timer).cancel(timer.time(), self.key);
        Ok(())
    }
}
