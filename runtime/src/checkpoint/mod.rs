//! When checkpoints are taken, and how they and savepoints are stored.

mod cleanup;
mod coordinator;
mod files;
mod savepoint;
#[cfg(test)]
mod simulation;
mod storage;
#[cfg(test)]
mod tests;

pub use coordinator::{Action, Coordinator, Event, Purpose};
pub(crate) use files::{files_of, is_immutable, verify_local};
pub(crate) use storage::check_metadata_size;
pub use storage::{CheckpointKey, FORMAT_VERSION, Storage};
