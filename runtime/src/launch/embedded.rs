//! Runs a job inside this process, and decides what running it again means.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use futures::{FutureExt, StreamExt};
use millrace_proto::Progress;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;

use super::home::{Home, user_folder};
use super::work_folder::WorkFolder;
use crate::control::{self, Entry, Outcome, Plan, Remote, Update, WorkerLink};
use crate::graph::Graph;
use crate::location::Location;
use crate::worker::Worker;
use crate::{IoContext, Result};

/// How to run a job in this process.
#[derive(Debug, Clone, Default)]
pub struct Embedded {
    /// Discard the job's checkpoints and start from the beginning.
    pub fresh: bool,
    /// Stops the job; its checkpoints stay.
    pub cancel: CancellationToken,
    /// Stops the job with a savepoint if it has a folder for them, and else as `cancel` does.
    pub stop: CancellationToken,
    /// More jobs follow in this run, so a rerun after a crash must still find this one finished.
    pub keep_finished: bool,
}

/// How a run ended.
#[derive(Debug, Clone)]
pub struct Finished {
    /// Whether the job reached its end.
    pub outcome: Outcome,
    /// The last figures.
    pub progress: Progress,
    /// The checkpoint that the run started from.
    pub resumed_from: Option<u64>,
    /// Where the job stopped.
    pub savepoint: Option<String>,
    /// An earlier run had done all the work.
    pub had_finished: bool,
    /// The folder that [`Embedded::keep_finished`] saved, for the caller to remove in the end.
    pub kept: Option<PathBuf>,
}

impl Embedded {
    /// [`Self::run`] for a caller that is not async.
    pub fn run_to_end(&self, graph: Graph) -> Result<Finished> {
        let runtime = super::background_runtime()?;
        let finished = runtime.block_on(self.run(graph, |_| {}));
        runtime.shutdown_background();
        finished
    }

    /// Runs the job to its end, resuming from its last checkpoint if there is one.
    pub async fn run(
        &self,
        graph: Graph,
        mut observe: impl FnMut(&Update) + Send,
    ) -> Result<Finished> {
        graph.validate()?;
        let work = WorkFolder::claim(&user_folder(dirs::cache_dir())?.join("work"))?;
        let home = Home::claim(&graph, &work.checkpoints())?;
        let plan = self.plan(&graph, home.as_ref()).await?;
        let mut finished = Finished {
            outcome: Outcome::Cancelled,
            progress: Progress::default(),
            resumed_from: plan.checkpoint.as_ref().map(|checkpoint| checkpoint.id),
            savepoint: None,
            had_finished: plan.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.is_final),
            kept: None,
        };
        let settings = graph.settings.clone();
        let ((link, worker), (remote, requests)) =
            (local_worker(graph, work.state()), control::remote());
        let cancel = self.cancel.child_token();
        let attempt = control::run_attempt(plan, vec![link], requests, &cancel, |update| {
            observe(&update);
            match update {
                Update::Checkpoint(_) => home.iter().for_each(Home::note_checkpoint),
                Update::Progress(progress) => finished.progress = progress,
                Update::Savepoint(location) => finished.savepoint = Some(location),
                _ => {}
            }
        });
        let savepoints = settings.savepoint_dir.as_ref().map(Location::absolute).transpose()?;
        let outcome = tokio::select! {
            (outcome, ()) = futures::future::join(attempt, worker.run()) => outcome?,
            never = self.stop_when_told(remote, savepoints, &cancel) => match never {},
        };
        finished.outcome = outcome;
        if let Some(home) = home
            && settings.checkpoint_dir.is_none()
            && outcome == Outcome::Finished
            && let Some(folder) = home.storage.location().as_path()
            && folder != work.checkpoints()
        {
            if self.keep_finished {
                return Ok(Finished { kept: Some(folder.to_owned()), ..finished });
            }
            home.discard().await?;
            std::fs::remove_dir_all(folder).or_cannot("remove", folder)?;
        }
        Ok(finished)
    }

    async fn plan(&self, graph: &Graph, home: Option<&Home>) -> Result<Plan> {
        let (checkpoint, last_epoch) = match home {
            Some(home) => {
                (home.starting_point(graph, self.fresh).await?, home.storage.last_epoch().await?)
            }
            None => (None, 0),
        };
        Ok(Plan {
            job: graph.name().to_owned(),
            lineage: home.map_or_else(|| uuid::Uuid::new_v4().simple().to_string(), Home::lineage),
            epoch: control::next_epoch(last_epoch),
            fingerprint: graph.fingerprint(),
            storage: home.map(|home| home.storage.clone()),
            checkpoint,
            entry: Entry::First,
            interval: graph.settings.checkpoint_interval,
            timeout: graph.settings.checkpoint_timeout,
            retained: graph.settings.retained_checkpoints,
            // A rerun takes the latest in the folder.
            record: Arc::new(|_| std::future::ready(Ok(())).boxed()),
        })
    }

    async fn stop_when_told(
        &self,
        remote: Remote,
        savepoints: Option<Location>,
        cancel: &CancellationToken,
    ) -> Infallible {
        self.stop.cancelled().await;
        match savepoints {
            Some(parent) => {
                if let Err(error) = remote.stop(parent, false).await {
                    tracing::error!("the job ends without a savepoint: {error}");
                    cancel.cancel();
                }
            }
            None => cancel.cancel(),
        }
        std::future::pending().await
    }
}

fn local_worker(graph: Graph, folder: PathBuf) -> (WorkerLink, Worker) {
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    let slots = graph.settings.parallelism.unwrap_or_else(cores) as u32;
    let ((commands, obeyed), (events, heard)) =
        (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let heard = UnboundedReceiverStream::new(heard).boxed();
    let obeyed = UnboundedReceiverStream::new(obeyed).boxed();
    (
        WorkerLink { name: "the embedded worker".into(), slots, commands, events: heard },
        Worker {
            graph: Arc::new(graph),
            folder,
            cache: None,
            network: None,
            commands: obeyed,
            events,
        },
    )
}
