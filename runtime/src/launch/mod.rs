//! Where a job's executable enters the engine.

mod embedded;
mod terminal;

pub use embedded::{Embedded, Finished};
pub use terminal::{init_logging, run_in_terminal};
