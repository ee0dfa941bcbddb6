//! The operators that SQL plans run on.

pub mod join;
pub mod lateness;
pub mod queue;
pub mod rank;
