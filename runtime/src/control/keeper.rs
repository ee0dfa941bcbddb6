//! The controller's work on checkpoint storage. It runs beside the steering, so that a store that
//! hangs does not keep the controller from noticing a lost worker.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use millrace_proto::{Checkpoint, SubtaskState};
use tokio::time::{Instant, timeout};

use super::{Completed, Plan, Recorder};
use crate::checkpoint::{CheckpointKey, Storage, check_metadata_size, files_of};
use crate::location::Location;
use crate::{Error, Result};

/// The result of some work.
pub(super) enum Done {
    Recorded(Completed),
    NotStored { id: u64, cause: String },
    Exported(Result<Location>),
}

enum Step {
    Stored(Arc<Checkpoint>, Result<Completed>),
    LacksFiles(u64, Error),
    Done(Done),
    Pruned,
}

pub(super) struct Keeper {
    storage: Option<Storage>,
    record: Recorder,
    timeout: Duration,
    retained: usize,
    /// What all of the attempt's checkpoints have in common.
    blank: Checkpoint,
    /// The last recorded checkpoint.
    last: Option<Arc<Checkpoint>>,
    /// A checkpoint by which clean-up has yet to go.
    unpruned: Option<Arc<Checkpoint>>,
    is_pruning: bool,
    is_exporting: bool,
    /// Files that workers take to be stored are not.
    lacks_files: bool,
    work: FuturesUnordered<BoxFuture<'static, Step>>,
}

impl Keeper {
    pub fn new(plan: &Plan) -> Self {
        let last = plan.checkpoint.as_ref();
        let blank = Checkpoint {
            lineage: last.map_or(&plan.lineage, |last| &last.lineage).clone(),
            origin: last.map(|last| last.origin.clone()).unwrap_or_default(),
            epoch: plan.epoch,
            fingerprint: plan.fingerprint,
            ..Checkpoint::default()
        };
        Self {
            storage: plan.storage.clone(),
            record: plan.record.clone(),
            timeout: plan.timeout,
            retained: plan.retained,
            blank,
            last: last.cloned().map(Arc::new),
            unpruned: None,
            is_pruning: false,
            is_exporting: false,
            lacks_files: false,
            work: FuturesUnordered::new(),
        }
    }

    pub fn lineage(&self) -> &str {
        &self.blank.lineage
    }

    /// Whether the next checkpoint must upload all of its files.
    pub fn lacks_files(&self) -> bool {
        self.lacks_files
    }

    /// Stores the attempt's starting point under its own epoch. An earlier attempt may have stored
    /// a checkpoint that was never recorded, and whose output this one is about to discard; that
    /// must not pass for the folder's latest.
    pub async fn claim(&mut self) -> Result<()> {
        let Some(storage) = &self.storage else { return Ok(()) };
        let mut start = self.last.as_deref().unwrap_or(&self.blank).clone();
        start.earlier = self.lineup(self.retained);
        start.epoch = self.blank.epoch;
        storage.store(&start).await?;
        self.unpruned = Some(Arc::new(start));
        Ok(())
    }

    /// Stores a checkpoint's metadata and has it recorded.
    pub fn complete(&mut self, id: u64, is_final: bool, states: Vec<SubtaskState>, at: Instant) {
        let earlier = self.lineup(self.retained.saturating_sub(1));
        let checkpoint = Checkpoint { id, is_final, states, earlier, ..self.blank.clone() };
        let (storage, record, limit) = (self.storage.clone(), self.record.clone(), self.timeout);
        self.work.push(Box::pin(async move {
            if let Err(error) = check_metadata_size(&checkpoint.states) {
                return Step::Stored(Arc::new(checkpoint), Err(error));
            }
            if let Some(storage) = storage
                && let Err(step) = store(&storage, &checkpoint, limit).await
            {
                return step;
            }
            let bytes = files_of(&checkpoint).values().map(|file| file.size).sum();
            let completed =
                Completed { id, epoch: checkpoint.epoch, bytes, duration: at.elapsed() };
            Step::Stored(Arc::new(checkpoint), record(completed).await.map(|()| completed))
        }));
    }

    /// Copies a checkpoint that is not recorded into a savepoint.
    pub fn export(&mut self, id: u64, states: Vec<SubtaskState>, parent: Location) {
        self.start_export(Checkpoint { id, states, ..self.blank.clone() }, parent);
    }

    /// Copies the last checkpoint, whose commits are done, into a savepoint.
    pub fn export_committed(&mut self, parent: Location) {
        let mut checkpoint = self.last.as_deref().unwrap_or(&self.blank).clone();
        checkpoint.states.iter_mut().for_each(forget_committed);
        self.start_export(checkpoint, parent);
    }

    /// The next result, or `None` if there is no work. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Done>> {
        loop {
            self.prune();
            let Some(step) = self.work.next().await else { return Ok(None) };
            match step {
                Step::Pruned => self.is_pruning = false,
                Step::Stored(checkpoint, recorded) => {
                    let completed = recorded?;
                    self.lacks_files = false;
                    self.unpruned = Some(checkpoint.clone());
                    self.last = Some(checkpoint);
                    return Ok(Some(Done::Recorded(completed)));
                }
                Step::LacksFiles(id, error) => {
                    self.lacks_files = true;
                    return Ok(Some(Done::NotStored { id, cause: error.to_string() }));
                }
                Step::Done(done) => {
                    self.is_exporting &= !matches!(done, Done::Exported(_));
                    return Ok(Some(done));
                }
            }
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.work.is_empty() || self.unpruned.is_some()
    }

    /// The names of the last `count` recorded checkpoints, newest first.
    fn lineup(&self, count: usize) -> Vec<String> {
        let names = self.last.iter().flat_map(|last| {
            std::iter::once(CheckpointKey::of(last).to_string()).chain(last.earlier.clone())
        });
        names.take(count).collect()
    }

    fn start_export(&mut self, checkpoint: Checkpoint, parent: Location) {
        let storage = self.storage.clone();
        // As a task it outlives the attempt, and so never leaves half a savepoint behind.
        let export = tokio::spawn(async move {
            let unkept = || Error::Invalid("the job keeps no checkpoints".into());
            storage.ok_or_else(unkept)?.export(checkpoint, &parent).await
        });
        self.is_exporting = true;
        self.work
            .push(Box::pin(async { Step::Done(Done::Exported(async { export.await? }.await)) }));
    }

    /// Waits while a savepoint is copied, since no checkpoint need refer to its files.
    fn prune(&mut self) {
        let may_start = !self.is_pruning && !self.is_exporting;
        let Some(newest) = self.unpruned.take_if(|_| may_start) else { return };
        let Some(storage) = self.storage.clone() else { return };
        self.is_pruning = true;
        let pruning = async move {
            if let Err(error) = storage.prune(&newest).await {
                tracing::warn!("old checkpoints stay for now: {error}");
            }
            Step::Pruned
        };
        self.work.push(pruning.boxed());
    }
}

async fn store(storage: &Storage, checkpoint: &Checkpoint, limit: Duration) -> Result<(), Step> {
    let id = checkpoint.id;
    let failed = |cause| Step::Done(Done::NotStored { id, cause });
    let stored = async {
        storage.confirm_files(checkpoint).await?;
        storage.store(checkpoint).await
    };
    match timeout(limit, stored).await {
        Ok(Ok(())) => Ok(()),
        Ok(Err(error)) if error.is_transient() => Err(failed(error.to_string())),
        Ok(Err(error)) => Err(Step::LacksFiles(id, error)),
        Err(_) => Err(failed(format!("{} gave no answer in {limit:?}", storage.location()))),
    }
}

/// Leaves out the output that a commit has dealt with, so that its sink may then be changed.
fn forget_committed(state: &mut SubtaskState) {
    if !state.has_open_output {
        state.pending_commits.clear();
    }
    // A sink's spool files are a shard without key groups.
    state.shards.retain(|shard| shard.first_key_group < shard.end_key_group);
}

#[cfg(test)]
mod tests {
    use millrace_proto::StoredShard;

    use super::*;

    #[test]
    fn a_stop_keeps_state_and_open_output_and_nothing_that_is_committed() {
        let keyed = StoredShard { end_key_group: 7, ..StoredShard::default() };
        for has_open_output in [false, true] {
            let mut state = SubtaskState {
                shards: vec![keyed.clone(), StoredShard::default()],
                pending_commits: vec![vec![1]],
                has_open_output,
                ..SubtaskState::default()
            };
            forget_committed(&mut state);
            assert_eq!(state.shards, std::slice::from_ref(&keyed));
            assert_eq!(state.pending_commits.len(), usize::from(has_open_output));
        }
    }
}
