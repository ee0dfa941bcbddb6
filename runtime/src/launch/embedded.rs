//! Runs a job inside this process, and decides what running it again means.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::StreamExt;
use millrace_proto::{Checkpoint, Progress};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64;

use super::work_folder::WorkFolder;
use crate::checkpoint::Storage;
use crate::control::{self, Outcome, Plan, Update, WorkerLink};
use crate::graph::Graph;
use crate::worker::Worker;
use crate::{Error, IoContext, Result};

/// Keeps a job's name from leading out of its folder.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
/// Tells a checkpoint folder that has lost its metadata from one that never had any.
const HAS_CHECKPOINTS: &str = "has-checkpoints";
const MAX_NAME_BYTES: usize = 200;

/// How to run a job in this process.
#[derive(Debug, Clone, Default)]
pub struct Embedded {
    /// Discard the job's checkpoints and start from the beginning.
    pub fresh: bool,
    /// Stops the job; its checkpoints stay.
    pub cancel: CancellationToken,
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
        let folder = checkpoint_folder(&graph)?;
        let storage = folder.as_deref().map(Storage::open).transpose()?;
        let _lock = folder.as_deref().map(lock).transpose()?;
        let restored = match &storage {
            Some(storage) => self.checkpoint_to_restore(storage).await?,
            None => None,
        };
        let mut finished = Finished {
            outcome: Outcome::Cancelled,
            progress: Progress::default(),
            resumed_from: restored.as_ref().map(|checkpoint| checkpoint.id),
            had_finished: restored.as_ref().is_some_and(|checkpoint| checkpoint.is_final),
            kept: None,
        };
        // The same on a rerun, which therefore clears away what a crash left behind.
        let lineage = match &folder {
            Some(folder) => format!("{:016x}", xxh3_64(folder.as_os_str().as_encoded_bytes())),
            None => uuid::Uuid::new_v4().simple().to_string(),
        };
        let work = WorkFolder::claim(&user_folder(dirs::cache_dir())?.join("work"))?;
        let plan = Plan {
            lineage,
            last_epoch: 0,
            fingerprint: graph.fingerprint(),
            storage: storage.clone(),
            restored,
            is_restart: false,
            interval: graph.settings.checkpoint_interval,
            retained: graph.settings.retained_checkpoints,
        };
        let is_kept = graph.settings.checkpoint_dir.is_some();
        let (link, worker) = local_worker(graph, work.state());
        let attempt = control::run_attempt(plan, vec![link], &self.cancel, |update| {
            observe(&update);
            if let (Update::Checkpoint(_), Some(folder)) = (&update, &folder) {
                // Without it the job is no less right; only one kind of damage goes unnoticed.
                let _ = File::create(folder.join(HAS_CHECKPOINTS));
            }
            if let Update::Progress(progress) = update {
                finished.progress = progress;
            }
        });
        let (outcome, ()) = tokio::join!(attempt, worker.run());
        finished.outcome = outcome?;
        if let Some(storage) = storage.filter(|_| !is_kept && finished.outcome == Outcome::Finished)
        {
            if self.keep_finished {
                return Ok(Finished { kept: folder, ..finished });
            }
            discard(&storage).await?;
            std::fs::remove_dir_all(storage.folder()).or_cannot("remove", storage.folder())?;
        }
        Ok(finished)
    }

    async fn checkpoint_to_restore(&self, storage: &Storage) -> Result<Option<Checkpoint>> {
        if self.fresh {
            return discard(storage).await.map(|()| None);
        }
        match storage.latest().await? {
            None if storage.folder().join(HAS_CHECKPOINTS).exists() => {
                Err(Error::Checkpoint(format!(
                    "the checkpoints' metadata in {} is gone. Put it back, or start the job over with --fresh",
                    storage.folder().display()
                )))
            }
            latest => Ok(latest),
        }
    }
}

async fn discard(storage: &Storage) -> Result<()> {
    let marker = storage.folder().join(HAS_CHECKPOINTS);
    if marker.exists() {
        std::fs::remove_file(&marker).or_cannot("remove", marker)?;
    }
    storage.clear().await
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
        Worker { graph: Arc::new(graph), folder, network: None, commands: obeyed, events },
    )
}

/// A job that commits output is always checkpointed, so that a crash and a rerun repeat nothing.
fn checkpoint_folder(graph: &Graph) -> Result<Option<PathBuf>> {
    let mut name = utf8_percent_encode(graph.name(), ESCAPED).to_string();
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        name.truncate(MAX_NAME_BYTES);
        name += &format!("-{:016x}", xxh3_64(graph.name().as_bytes()));
    }
    if let Some(folder) = &graph.settings.checkpoint_dir {
        return std::path::absolute(folder.join(name)).or_cannot("find", folder).map(Some);
    }
    let destinations: Vec<_> = graph.sinks().filter_map(|(_, sink)| sink.destination()).collect();
    if destinations.is_empty() {
        return Ok(None);
    }
    let name = format!("{name}-{:016x}", xxh3_64(destinations.join("\0").as_bytes()));
    Ok(Some(
        user_folder(dirs::state_dir().or_else(dirs::data_local_dir))?
            .join("checkpoints")
            .join(name),
    ))
}

fn user_folder(base: Option<PathBuf>) -> Result<PathBuf> {
    let missing =
        || Error::Invalid("the user has no home folder to keep state in. Set HOME".into());
    Ok(base.ok_or_else(missing)?.join("millrace"))
}

/// Two runs that shared a checkpoint folder would each commit the same output.
fn lock(folder: &Path) -> Result<File> {
    crate::cluster::try_claim(folder)?.ok_or_else(|| {
        Error::Invalid(format!(
            "this job is already running, with its checkpoints in {}. Stop that run, or give this \
             one another `pipeline.name`",
            folder.display()
        ))
    })
}
