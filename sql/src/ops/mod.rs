//! The operators that SQL plans run on.

pub(crate) mod common;
pub mod complete;
pub mod group;
pub mod join;
pub mod lateness;
pub(crate) mod lookup;
#[cfg(test)]
mod model;
pub mod over;
pub mod queue;
pub mod rank;
pub(crate) mod remember;
pub(crate) mod stateless;
pub(crate) mod upsert;
pub mod window;
