//! One attempt of a job: starts its workers, steers them, and sees them end.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use millrace_proto::{Assignment, JobRecord, JobStatus};
use millrace_runtime::Result;
use millrace_runtime::checkpoint::{CheckpointKey, Storage};
use millrace_runtime::control::{self, Entry, Outcome, Plan};
use tokio_util::sync::CancellationToken;

use crate::driver::Cluster;
use crate::hosts::Process;
use crate::output::OutputLog;
use crate::scheduler::{Ending, Event};

/// For a worker to write its last output and close its state.
const GRACE_AFTER_SUCCESS: Duration = Duration::from_secs(10);
/// Long enough to tell a worker that has died from one that has to be killed.
const GRACE_OTHERWISE: Duration = Duration::from_millis(500);

pub struct Attempt {
    pub cluster: Cluster,
    pub record: JobRecord,
    pub status: JobStatus,
    pub output: Arc<OutputLog>,
    pub abort: CancellationToken,
}

impl Attempt {
    /// Always ends with [`Event::Ended`].
    pub async fn run(self) {
        let mut workers = Vec::new();
        let ending = match self.steer(&mut workers).await {
            Ok(Outcome::Finished) => Ending::Finished(crate::now()),
            Ok(_) => Ending::Aborted,
            Err(error) if error.is_transient() => Ending::Transient(error.to_string()),
            Err(error) => Ending::Fatal(error.to_string()),
        };
        self.cluster.tables.close(&self.status.id);
        let has_finished = matches!(ending, Ending::Finished(_));
        let grace = if has_finished { GRACE_AFTER_SUCCESS } else { GRACE_OTHERWISE };
        let exits = join_all(workers.into_iter().map(|worker| worker.exit(grace))).await;
        let crash = exits.into_iter().flatten().find_map(|exit| exit.crash);
        let ending = match (self.output.take_failure(), ending, crash) {
            (Some(error), ..) => Ending::Fatal(format!("the job's output was lost: {error}")),
            (None, Ending::Transient(_), Some(crash)) => Ending::Crashed(crash),
            (None, ending, _) => ending,
        };
        self.cluster.tell(Event::Ended { job: self.status.id, epoch: self.record.epoch, ending });
    }

    async fn steer(&self, workers: &mut Vec<Process>) -> Result<Outcome> {
        let (status, epoch) = (&self.status, self.record.epoch);
        let description = self.record.description.clone().unwrap_or_default();
        let storage = Storage::open(&status.checkpoint_folder.parse()?)?;
        let checkpoint = match (storage.latest().await?, status.last_checkpoint) {
            (None, Some(last)) => Some(storage.load(CheckpointKey { epoch, id: last.id }).await?),
            (latest, _) => latest,
        };
        let is_restart = status.restarts > 0 || status.last_checkpoint.is_some();
        let plan = Plan {
            lineage: self.record.lineage.clone(),
            epoch: epoch.max(checkpoint.as_ref().map_or(0, |last| last.epoch + 1)),
            fingerprint: description.fingerprint,
            checkpoint,
            entry: if is_restart { Entry::Restart } else { Entry::First },
            timeout: Duration::from_millis(description.checkpoint_timeout_ms),
            record: Arc::new(|_| Box::pin(async { Ok(()) })),
            storage: Some(storage),
            interval: Duration::from_millis(description.checkpoint_interval_ms),
            retained: description.retained_checkpoints.max(1) as usize,
        };
        let assignment = Assignment {
            job: status.id.clone(),
            checkpoint_folder: status.checkpoint_folder.clone(),
            has_peers: status.workers.len() > 1,
        };
        let mut links = Vec::new();
        for worker in &status.workers {
            let program = self.record.program.clone().unwrap_or_default();
            let (process, link) = self.cluster.hosts.start_worker(
                &worker.task_manager,
                worker.slots,
                program,
                assignment.clone(),
            );
            workers.push(process);
            links.push(link);
        }
        self.cluster.tables.open(&status.id, &mut links);
        control::run_attempt(plan, links, control::remote().1, &self.abort, |update| {
            self.cluster.tell(Event::Updated { job: status.id.clone(), epoch, update });
        })
        .await
    }
}
