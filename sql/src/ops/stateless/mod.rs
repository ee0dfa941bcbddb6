//! Operators that look at one batch at a time, and the source of constant rows.

mod calc;
mod diverting;
mod event_time;
mod limited;
mod unnest;
mod values;
mod windows;

use std::ops::Range;

use arrow::array::{ArrayRef, TimestampMillisecondArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use millrace_runtime::batch::BATCH_ROWS;
use millrace_runtime::{Error, Result};

pub(crate) use self::calc::{Calc, Selection};
pub(crate) use self::diverting::Diverting;
pub(crate) use self::event_time::{AssignTime, HoldTime};
pub(crate) use self::limited::Limited;
pub(crate) use self::unnest::{Repeat, Unnest};
pub(crate) use self::values::Values;
pub(crate) use self::windows::AssignWindows;
use crate::expr::EvalError;

impl From<EvalError> for Error {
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

/// Event times in the `data_type` of their column.
fn timestamps(millis: TimestampMillisecondArray, data_type: &DataType) -> Result<ArrayRef> {
    let zone = if let DataType::Timestamp(_, zone) = data_type { zone.clone() } else { None };
    let checked = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(&millis.with_timezone_opt(zone), data_type, &checked)
        .map_err(|_| Error::Value("a time is later than its column's type can hold".into()))
}
