//! A table whose rows come from the Rust half of a job.

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Fields};
use chrono_tz::Tz;
use millrace_runtime::graph::Outlet;

use crate::types::timestamp;

/// Batches of changes that already flow in the graph to which queries will be added.
#[derive(Clone, Debug)]
pub struct Input {
    /// Where they leave.
    pub outlet: Outlet,
    /// Their columns, without the event time.
    pub fields: Fields,
    /// Whether they have watermarks, and [`Self::time_field`] as a last column.
    pub has_time: bool,
    /// Whether rows can be taken back.
    pub retracts: bool,
    /// Whether they come to an end.
    pub is_bounded: bool,
}

impl Input {
    /// The column of the event time. Batches hold it without a zone, and queries see it in theirs.
    pub fn time_field(zone: Option<Tz>) -> FieldRef {
        Arc::new(Field::new("rowtime", timestamp(3, zone), true))
    }

    pub(crate) fn time_column(&self) -> Option<usize> {
        self.has_time.then(|| self.fields.len())
    }
}
