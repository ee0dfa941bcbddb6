//! Steers one attempt of a job from start-up to its end, embedded or in a job manager.
//!
//! This is only the I/O around the [`Coordinator`](crate::checkpoint::Coordinator). A checkpoint
//! counts once the plan's [`Recorder`] has accepted it, and nothing is committed or deleted before
//! that. So a controller that has been replaced, and whose recorder refuses, can do no harm.

mod keeper;
mod remote;
mod shares;
mod steering;
#[cfg(test)]
mod tests;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use millrace_proto::{Checkpoint, Progress};
pub use remote::{Remote, Requests, remote};
use tokio_util::sync::CancellationToken;
pub use workers::{WorkerLink, prefetch};

use self::keeper::Keeper;
use self::steering::Steering;
use self::workers::Workers;
use crate::checkpoint::{CheckpointKey, Storage};
use crate::telemetry::Span;
use crate::{Result, time};

/// Makes a stored checkpoint the one that the job restarts from. It must refuse once a later
/// attempt has been given its checkpoint; the error ends this attempt.
pub type Recorder = Arc<dyn Fn(Completed) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// What an attempt runs.
pub struct Plan {
    /// What traces call the job: its id, or the name of an embedded one.
    pub job: String,
    /// Identifies the job if there is no checkpoint that does; only letters and digits.
    pub lineage: String,
    /// From [`next_epoch`]. No other attempt of the job may ever have it.
    pub epoch: u64,
    /// Of the job's graph; a worker that built another refuses to run.
    pub fingerprint: u64,
    /// Where checkpoints go, if any are kept.
    pub storage: Option<Storage>,
    /// The last recorded checkpoint.
    pub checkpoint: Option<Checkpoint>,
    /// How the controller comes to its workers.
    pub entry: Entry,
    /// The time between checkpoints.
    pub interval: Duration,
    /// How long a checkpoint may take before it is abandoned.
    pub timeout: Duration,
    /// How many checkpoints are kept.
    pub retained: usize,
    /// Awaited for each checkpoint.
    pub record: Recorder,
}

/// How a controller comes to its workers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    /// Someone has started the job.
    First,
    /// The job goes on by itself, after a failure or a suspension.
    Restart,
    /// The workers are running already, and have lost their controller.
    Adopt,
}

/// News of an attempt, for its status.
#[derive(Debug, Clone, PartialEq)]
pub enum Update {
    /// Every worker has been told to start, or has been adopted.
    Running,
    /// Totals over all workers.
    Progress(Progress),
    /// A checkpoint has completed.
    Checkpoint(Completed),
    /// A checkpoint was abandoned. The job runs on, and another follows.
    CheckpointFailed {
        /// Its number.
        id: u64,
        /// What went wrong.
        cause: String,
    },
    /// A savepoint has been written here.
    Savepoint(String),
}

/// A completed checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Completed {
    /// Its number.
    pub id: u64,
    /// Of the attempt that took it.
    pub epoch: u64,
    /// The size of all the state files that it refers to.
    pub bytes: u64,
    /// From its trigger until it was durable.
    pub duration: Duration,
}

impl Completed {
    /// What [`Storage::load`] finds it by.
    pub fn key(&self) -> CheckpointKey {
        CheckpointKey { epoch: self.epoch, id: self.id }
    }
}

/// How an attempt ended without failing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// All input was processed and all output is committed.
    Finished,
    /// It was told to end at once.
    Cancelled,
    /// It ended with a savepoint, and all output up to that is committed.
    Stopped,
    /// It ended at its last checkpoint, for another attempt to go on from.
    Suspended,
}

/// An epoch after `last`. The clock keeps epochs growing across runs that left no checkpoint.
pub fn next_epoch(last: u64) -> u64 {
    last.saturating_add(1).max(time::now().unsigned_abs())
}

/// Runs an attempt until it ends, fails or is cancelled.
pub async fn run_attempt(
    plan: Plan,
    links: Vec<WorkerLink>,
    requests: Requests,
    cancel: &CancellationToken,
    mut observe: impl FnMut(Update) + Send,
) -> Result<Outcome> {
    let attempt = async {
        let (mut workers, mut keeper) = (Workers::new(links), Keeper::new(&plan));
        let last_id = match plan.entry {
            Entry::Adopt => workers.adopt(&plan).await?,
            Entry::First | Entry::Restart => {
                let span = Span::of_job("deploy", &plan.job);
                span.outcome(keeper.claim().await)?;
                span.outcome(workers.start(&plan, keeper.lineage(), &span).await)?
            }
        };
        observe(Update::Running);
        Steering::new(&plan, workers, keeper, last_id, &mut observe).run(requests).await
    };
    cancel.run_until_cancelled(attempt).await.unwrap_or(Ok(Outcome::Cancelled))
}
