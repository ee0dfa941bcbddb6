//! Operators that look at one batch at a time, and the source of constant rows.

mod calc;
mod event_time;
mod unnest;
mod values;
mod windows;

use std::ops::Range;

use millrace_runtime::batch::BATCH_ROWS;

pub(crate) use self::calc::{Calc, Selection};
pub(crate) use self::event_time::{AssignTime, HoldTime};
pub(crate) use self::unnest::{Repeat, Unnest};
pub(crate) use self::values::Values;
pub(crate) use self::windows::AssignWindows;
use crate::expr::EvalError;

impl From<EvalError> for millrace_runtime::Error {
    fn from(error: EvalError) -> Self {
        Self::Value(error.to_string())
    }
}

/// Cuts `items` into batches, so that a row that becomes many never fills memory.
fn in_batches<T>(mut items: impl Iterator<Item = T>) -> impl Iterator<Item = Vec<T>> {
    std::iter::from_fn(move || {
        Some(items.by_ref().take(BATCH_ROWS).collect::<Vec<T>>()).filter(|it| !it.is_empty())
    })
}

/// The row numbers of a batch of `len` rows.
fn rows(len: usize) -> Range<u32> {
    0..len as u32
}
