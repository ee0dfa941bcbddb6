//! The ways to cut a stream into windows.

use std::time::Duration;

use millrace_runtime::time::millis;
use millrace_runtime::window::{Aligned, Windows as Cut};

use crate::error::EngineResult;

/// How rows are assigned to windows; made by [`Tumbling`], [`Hopping`], [`Sessions`] or
/// [`WholeInput`]. A window holds its start but not its end.
#[derive(Debug, Clone)]
pub struct Windows {
    shape: Shape,
    offset: i64,
    pub(crate) zone: Option<String>,
    pub(crate) uses_clock: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Shape {
    Hopping { size: i64, slide: i64 },
    Sessions { gap: i64 },
    WholeInput,
}

/// Windows of one size that follow each other without gaps.
pub struct Tumbling;

/// Windows of one size that start at regular times, and so may overlap.
pub struct Hopping;

/// Each key's bursts of rows.
pub struct Sessions;

/// One window that closes when a bounded stream ends. It needs no event time.
pub struct WholeInput;

#[expect(clippy::new_ret_no_self, reason = "a name for one kind of `Windows`")]
impl Tumbling {
    /// Windows of `size`, counted from 1970.
    pub fn new(size: Duration) -> Windows {
        Hopping::new(size, size)
    }
}

#[expect(clippy::new_ret_no_self, reason = "a name for one kind of `Windows`")]
impl Hopping {
    /// Windows of `size` that start every `slide`, counted from 1970.
    pub fn new(size: Duration, slide: Duration) -> Windows {
        Windows::of(Shape::Hopping { size: millis(size), slide: millis(slide) })
    }
}

impl Sessions {
    /// Rows that are at most `gap` apart share a window, which ends `gap` after its last row.
    pub fn with_gap(gap: Duration) -> Windows {
        Windows::of(Shape::Sessions { gap: millis(gap) })
    }
}

impl From<WholeInput> for Windows {
    fn from(_: WholeInput) -> Self {
        Self::of(Shape::WholeInput)
    }
}

impl Windows {
    fn of(shape: Shape) -> Self {
        Self { shape, offset: 0, zone: None, uses_clock: false }
    }

    /// Starts tumbling or hopping windows this much later.
    pub fn offset(self, offset: Duration) -> Self {
        Self { offset: millis(offset), ..self }
    }

    /// Cuts windows by the clocks of a zone such as `Europe/Berlin` and not by UTC, so that a day
    /// is a calendar day of 23, 24 or 25 hours.
    pub fn in_zone(self, zone: impl Into<String>) -> Self {
        Self { zone: Some(zone.into()), ..self }
    }

    /// Goes by the time at which rows are processed, and not by their event time.
    pub fn in_processing_time(self) -> Self {
        Self { uses_clock: true, ..self }
    }

    pub(super) fn is_whole_input(&self) -> bool {
        self.shape == Shape::WholeInput
    }

    pub(crate) fn cut(&self) -> EngineResult<Cut> {
        Ok(match self.shape {
            Shape::Hopping { size, slide } => {
                Cut::Aligned(Aligned::hopping(size, slide, self.offset)?)
            }
            Shape::Sessions { gap } => Cut::Session(gap),
            Shape::WholeInput => Cut::Aligned(Aligned::WHOLE_INPUT),
        })
    }
}
