//! Where a job's executable enters the engine.

mod embedded;
mod home;
mod hosted;
mod marker;
mod terminal;
mod work_folder;

pub use embedded::{Embedded, Finished};
pub use hosted::{HOSTED_VARIABLE, encode_launch, is_hosted};
pub use marker::{inspect, platform};
pub use terminal::{run_in_terminal, watch_in_terminal};

use crate::control::Outcome;
use crate::graph::Graph;
pub use crate::telemetry::init_logging;
use crate::{Error, Result};

/// Runs a job in the way that this process was started.
///
/// Started by a person, this is [`run_in_terminal`]. Started by a task manager, the process
/// describes the job or serves as one of its workers, and then exits: the call does not return.
pub fn execute(graph: Result<Graph>, fresh: bool) -> Result<Outcome> {
    marker::keep();
    if !is_hosted() {
        return run_in_terminal(graph?, fresh);
    }
    hosted::run(graph)?;
    crate::telemetry::flush();
    std::process::exit(0)
}

/// One thread is enough for control, the network and uploads.
fn background_runtime() -> Result<tokio::runtime::Runtime> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    runtime.map_err(|cause| Error::Unavailable(format!("cannot start: {cause}")))
}
