//! Timers that can be cancelled.

use millrace_runtime::batch::BATCH_ROWS;
use millrace_runtime::encoding::put_i64;
use millrace_runtime::keys::{Key, Keys};
use millrace_runtime::state::{Cache, Cells, Store, Table, Timers};
use millrace_runtime::time::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::EngineResult;

/// A moment at which a process function or a trigger wants to be called for a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Timer {
    /// When the watermark reaches this time.
    EventTime(Timestamp),
    /// When the wall clock reaches this time.
    ProcessingTime(Timestamp),
}

impl Timer {
    /// The time that it is set for.
    pub fn time(self) -> Timestamp {
        let (Self::EventTime(time) | Self::ProcessingTime(time)) = self;
        time
    }
}

/// A cancelled timer stays in the queue, and is marked so that it is skipped.
pub(super) struct Queue {
    timers: Timers,
    cancelled: Table<Cells<()>>,
    scratch: Vec<u8>,
}

fn mark<'a>(time: Timestamp, key: Key<'_>, scratch: &'a mut Vec<u8>) -> Key<'a> {
    scratch.clear();
    put_i64(scratch, time);
    scratch.extend_from_slice(key.bytes);
    Key::in_group(key.group, scratch)
}

impl Queue {
    pub fn open(store: &Store, name: &str) -> EngineResult<Self> {
        let cancelled = Table::open(store, &format!("cancelled {name}"), Cells::default())?;
        Ok(Self { timers: Timers::open(store, name), cancelled, scratch: Vec::new() })
    }

    pub fn set(&mut self, time: Timestamp, key: Key<'_>) -> EngineResult<()> {
        self.timers.set(time, key);
        self.unmark(time, key).map(drop)
    }

    pub fn cancel(&mut self, time: Timestamp, key: Key<'_>) -> EngineResult<()> {
        // Set in any case, since it is the timer that clears the mark away.
        self.timers.set(time, key);
        let slot = self.cancelled.locate_one(mark(time, key, &mut self.scratch))?;
        *self.cancelled.values.get_mut(slot) = Some(());
        Ok(())
    }

    pub fn earliest(&mut self) -> EngineResult<Option<Timestamp>> {
        self.timers.earliest()
    }

    /// Some keys of the earliest timers, if those are due. They all have one time, so a timer that
    /// one of them sets still fires in its turn.
    pub fn take_due(&mut self, now: Timestamp) -> EngineResult<Option<(Timestamp, Keys)>> {
        let Some(time) = self.earliest()?.filter(|&time| time <= now) else { return Ok(None) };
        let (_, mut keys) = self.timers.take_due(time, BATCH_ROWS)?;
        if self.may_have_marks() {
            for key in std::mem::take(&mut keys).iter() {
                if !self.unmark(time, key)? {
                    keys.push(key);
                }
            }
        }
        Ok(Some((time, keys)))
    }

    pub fn caches(&mut self) -> [&mut dyn Cache; 2] {
        [&mut self.timers, &mut self.cancelled]
    }

    fn may_have_marks(&self) -> bool {
        !(self.cancelled.is_resident() && self.cancelled.keys().is_empty())
    }

    /// Says whether the timer was cancelled.
    fn unmark(&mut self, time: Timestamp, key: Key<'_>) -> EngineResult<bool> {
        if !self.may_have_marks() {
            return Ok(false);
        }
        let slot = self.cancelled.find_one(mark(time, key, &mut self.scratch))?;
        if let Some(slot) = slot {
            self.cancelled.touch(slot);
            *self.cancelled.values.get_mut(slot) = None;
        }
        Ok(slot.is_some())
    }
}
