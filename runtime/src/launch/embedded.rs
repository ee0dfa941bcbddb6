//! Runs a job inside this process, and decides what running it again means.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use futures::{FutureExt, StreamExt};
use millrace_proto::{Checkpoint, Progress};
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

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(30);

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

    /// Runs the job to its end, resuming from its last checkpoint if there is one. Once it has
    /// completed a checkpoint itself, it also goes on by itself after a failure that may pass.
    pub async fn run(
        &self,
        graph: Graph,
        mut observe: impl FnMut(&Update) + Send,
    ) -> Result<Finished> {
        graph.validate()?;
        let work = WorkFolder::claim(&user_folder(dirs::cache_dir())?.join("work"))?;
        let home = Home::claim(&graph, &work.checkpoints())?;
        let checkpoint = match &home {
            Some(home) => home.starting_point(&graph, self.fresh).await?,
            None => None,
        };
        let finished = Finished {
            outcome: Outcome::Cancelled,
            progress: Progress::default(),
            resumed_from: checkpoint.as_ref().map(|checkpoint| checkpoint.id),
            savepoint: None,
            had_finished: checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.is_final),
            kept: None,
        };
        let graph = Arc::new(graph);
        let mut run = Run { embedded: self, graph, work, home, finished, pause: None };
        let mut ended = run.attempt(checkpoint, Entry::First, &mut observe).await;
        while let (Err(error), Some(pause)) = (&ended, run.pause)
            && error.is_transient()
        {
            tracing::warn!("the job restarts from its last checkpoint in {pause:?}: {error}");
            run.pause = Some(MAX_PAUSE.min(2 * pause));
            ended = tokio::select! {
                () = tokio::time::sleep(pause) => run.restart(&mut observe).await,
                () = self.cancel.cancelled() => Ok(Outcome::Cancelled),
                () = self.stop.cancelled() => Ok(Outcome::Cancelled),
            };
        }
        run.conclude(ended?).await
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
                if let Err(error) = remote.stop(parent).await {
                    tracing::error!("the job ends without a savepoint: {error}");
                    cancel.cancel();
                }
            }
            None => cancel.cancel(),
        }
        std::future::pending().await
    }
}

/// What a run's attempts have in common.
struct Run<'a> {
    embedded: &'a Embedded,
    graph: Arc<Graph>,
    work: WorkFolder,
    home: Option<Home>,
    finished: Finished,
    /// Before the next restart; none until a checkpoint has shown that the job can work.
    pause: Option<Duration>,
}

type Observer<'a> = &'a mut (dyn FnMut(&Update) + Send);

impl Run<'_> {
    async fn restart(&mut self, observe: Observer<'_>) -> Result<Outcome> {
        let latest = OptionFuture::from(self.home.as_ref().map(Home::latest)).await;
        self.attempt(latest.transpose()?.flatten(), Entry::Restart, observe).await
    }

    async fn attempt(
        &mut self,
        checkpoint: Option<Checkpoint>,
        entry: Entry,
        observe: Observer<'_>,
    ) -> Result<Outcome> {
        let plan = self.plan(checkpoint, entry).await?;
        let (link, worker) = local_worker(self.graph.clone(), self.work.state());
        let (remote, requests) = control::remote();
        let cancel = self.embedded.cancel.child_token();
        let attempt = control::run_attempt(plan, vec![link], requests, &cancel, |update| {
            observe(&update);
            match update {
                Update::Checkpoint(_) => {
                    self.home.iter().for_each(Home::note_checkpoint);
                    self.pause = Some(FIRST_PAUSE);
                }
                Update::Progress(progress) => self.finished.progress = progress,
                Update::Savepoint(location) => self.finished.savepoint = Some(location),
                _ => {}
            }
        });
        let savepoints = self.graph.settings.savepoint_dir.as_ref();
        let savepoints = savepoints.map(Location::absolute).transpose()?;
        tokio::select! {
            biased;
            (outcome, ()) = futures::future::join(attempt, worker.run()) => outcome,
            never = self.embedded.stop_when_told(remote, savepoints, &cancel) => match never {},
        }
    }

    async fn plan(&self, checkpoint: Option<Checkpoint>, entry: Entry) -> Result<Plan> {
        let (home, settings) = (self.home.as_ref(), &self.graph.settings);
        let last_epoch = OptionFuture::from(home.map(|home| home.storage.last_epoch())).await;
        Ok(Plan {
            job: self.graph.name().to_owned(),
            lineage: home.map_or_else(|| uuid::Uuid::new_v4().simple().to_string(), Home::lineage),
            epoch: control::next_epoch(last_epoch.unwrap_or(Ok(0))?),
            fingerprint: self.graph.fingerprint(),
            storage: home.map(|home| home.storage.clone()),
            checkpoint,
            entry,
            interval: settings.checkpoint_interval,
            timeout: settings.checkpoint_timeout,
            retained: settings.retained_checkpoints,
            // The next attempt takes the latest in the folder.
            record: Arc::new(|_| std::future::ready(Ok(())).boxed()),
        })
    }

    /// A finished job's checkpoints go, unless the user chose their folder.
    async fn conclude(self, outcome: Outcome) -> Result<Finished> {
        let mut finished = Finished { outcome, ..self.finished };
        if let Some(home) = self.home
            && self.graph.settings.checkpoint_dir.is_none()
            && outcome == Outcome::Finished
            && let Some(folder) = home.storage.location().as_path()
            && folder != self.work.checkpoints()
        {
            if self.embedded.keep_finished {
                finished.kept = Some(folder.to_owned());
            } else {
                home.discard().await?;
                std::fs::remove_dir_all(folder).or_cannot("remove", folder)?;
            }
        }
        Ok(finished)
    }
}

fn local_worker(graph: Arc<Graph>, folder: PathBuf) -> (WorkerLink, Worker) {
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    let slots = graph.settings.parallelism.unwrap_or_else(cores) as u32;
    let ((commands, obeyed), (events, heard)) =
        (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let heard = UnboundedReceiverStream::new(heard).boxed();
    let obeyed = UnboundedReceiverStream::new(obeyed).boxed();
    (
        WorkerLink { name: "the embedded worker".into(), slots, commands, events: heard },
        Worker { graph, folder, cache: None, network: None, commands: obeyed, events },
    )
}
