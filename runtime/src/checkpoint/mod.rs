//! When checkpoints are taken, and how they are stored.

mod adopt;
mod coordinator;
mod files;
mod storage;
#[cfg(test)]
mod tests;

pub use coordinator::{Action, Coordinator, Event};
pub use storage::{FORMAT_VERSION, Storage};
