//! A process function's timers.

use millrace_runtime::batch::BATCH_ROWS;
use millrace_runtime::keys::Keys;
use millrace_runtime::state::Timers;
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

/// Some keys of the earliest timers, if those are due. They all have one time, so a timer that one
/// of them sets still fires in its turn.
pub(super) fn take_due(
    timers: &mut Timers,
    now: Timestamp,
) -> EngineResult<Option<(Timestamp, Keys)>> {
    let Some(time) = timers.earliest()?.filter(|&time| time <= now) else { return Ok(None) };
    Ok(Some((time, timers.take_due(time, BATCH_ROWS)?.1)))
}
