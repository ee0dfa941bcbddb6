//! The shapes of windows, whichever way a query spells them.

use std::fmt;
use std::time::Duration;

use arrow::datatypes::{DataType, TimeUnit};
use millrace_runtime::window::{Aligned, Windows};

use crate::error::{Error, Result};

/// The type of `window_start` and `window_end`: local time, whatever the type of the rows' time.
pub(crate) const BOUND_TYPE: DataType = DataType::Timestamp(TimeUnit::Millisecond, None);

/// The most windows that one row may fall into.
const MAX_OVERLAP: i64 = 1_000_000;

/// Lengths are in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum WindowShape {
    Tumble { size: i64, offset: i64 },
    Hop { slide: i64, size: i64, offset: i64 },
    Cumulate { step: i64, size: i64, offset: i64 },
    Session { gap: i64 },
    Stagger { size: i64 },
}

impl WindowShape {
    /// Whether a row's windows follow from its time alone.
    pub fn is_aligned(self) -> bool {
        !matches!(self, Self::Session { .. } | Self::Stagger { .. })
    }

    pub fn checked(self) -> Result<Self> {
        self.windows()?;
        match self {
            Self::Hop { slide: stride, size, .. } | Self::Cumulate { step: stride, size, .. }
                if size / stride > MAX_OVERLAP =>
            {
                Err(Error::new(format!("each row would fall into more than {MAX_OVERLAP} windows")))
            }
            Self::Session { gap: ..=0 } | Self::Stagger { size: ..=0 } => {
                Err(Error::new("a window's gap or length must be at least 1 ms"))
            }
            _ => Ok(self),
        }
    }

    /// The runtime's form.
    pub fn windows(self) -> Result<Windows> {
        Ok(match self {
            Self::Tumble { size, offset } => Windows::Aligned(Aligned::tumbling(size, offset)?),
            Self::Hop { slide, size, offset } => {
                Windows::Aligned(Aligned::hopping(size, slide, offset)?)
            }
            Self::Cumulate { step, size, offset } => {
                Windows::Aligned(Aligned::cumulating(size, step, offset)?)
            }
            Self::Session { gap } => Windows::Session(gap),
            Self::Stagger { size } => Windows::Stagger(size),
        })
    }
}

impl fmt::Display for WindowShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, lengths, offset) = match *self {
            Self::Tumble { size, offset } => ("TUMBLE", vec![size], offset),
            Self::Hop { slide, size, offset } => ("HOP", vec![slide, size], offset),
            Self::Cumulate { step, size, offset } => ("CUMULATE", vec![step, size], offset),
            Self::Session { gap } => ("SESSION", vec![gap], 0),
            Self::Stagger { size } => ("STAGGER", vec![size], 0),
        };
        let lengths = lengths.into_iter().chain((offset != 0).then_some(offset));
        write!(f, "{name}({})", lengths.map(show_millis).collect::<Vec<_>>().join(", "))
    }
}

/// `-1m 30s` for -90,000.
pub(crate) fn show_millis(millis: i64) -> String {
    let sign = if millis < 0 { "-" } else { "" };
    format!("{sign}{}", humantime::format_duration(Duration::from_millis(millis.unsigned_abs())))
}
