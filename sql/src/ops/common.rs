//! Small things that several operators need.

use std::time::Duration;

use arrow::datatypes::{DataType, Schema, TimeUnit};
use millrace_runtime::batch::BATCH_ROWS;
use millrace_runtime::operator::Output;
use millrace_runtime::state::{Expiry, Store};
use millrace_runtime::{Result, time};

use crate::batch::Changes;
use crate::types::type_name;

/// How long an operator on a busy stream may hold changes back in order to fold them.
pub(crate) const FOLD_MILLIS: i64 = 200;

/// SQL's names for `types`, as part of a state's layout.
pub(crate) fn type_list<'a>(types: impl IntoIterator<Item = &'a DataType>) -> String {
    types.into_iter().map(type_name).collect::<Vec<_>>().join(", ")
}

/// The types of the columns at `indices`.
pub(crate) fn types_at(schema: &Schema, indices: &[usize]) -> Vec<DataType> {
    indices.iter().map(|&index| schema.field(index).data_type().clone()).collect()
}

/// How many of `unit` make a millisecond.
pub(crate) fn per_milli(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second | TimeUnit::Millisecond => 1,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1_000_000,
    }
}

/// The expiry of an operator's keys.
pub(crate) fn expiry(store: &Store, ttl: Option<Duration>) -> Result<Expiry> {
    Expiry::open(store, "expiry", ttl.map(time::millis))
}

/// Emits `changes`, however many they are, in batches of the usual size.
pub(crate) async fn emit_all(changes: Changes, out: &mut Output) -> Result<()> {
    for start in (0..changes.len()).step_by(2 * BATCH_ROWS) {
        out.emit(changes.slice(start, (changes.len() - start).min(2 * BATCH_ROWS)).into()).await?;
    }
    Ok(())
}
