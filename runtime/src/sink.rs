//! What a sink implements: writing, and a commit in two phases.

use std::path::PathBuf;

use futures::future::LocalBoxFuture;

use crate::Result;
use crate::batch::Batch;
use crate::operator::Context;

/// Ends the name of each file from [`SinkWriter::close_spool`].
pub const SPOOL_SUFFIX: &str = ".records";

/// One run of a job, from a start or restart to the next.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attempt {
    /// The same for all attempts of a job, and for a sink its own; only letters and digits.
    pub lineage: String,
    /// Higher than that of every earlier attempt.
    pub epoch: u64,
}

impl Attempt {
    /// Keeps two sinks with one destination from taking each other's output for their own.
    pub(crate) fn of_sink(&self, name: &str) -> Self {
        let hash = xxhash_rust::xxh3::xxh3_64(format!("{} {name}", self.lineage).as_bytes());
        Self { lineage: format!("{hash:016x}"), epoch: self.epoch }
    }
}

/// A destination for rows.
pub trait Sink: Send + Sync + 'static {
    /// Where committed output goes, if the sink commits any. An embedded job that does is always
    /// checkpointed, and recognised on a rerun by its name and destinations.
    fn destination(&self) -> Option<String> {
        None
    }

    /// Called on one worker before any writer opens. `restored` is what the restored checkpoint
    /// left pending, and `None` on a fresh start. Commits that, and removes whatever else earlier
    /// attempts left uncommitted.
    fn recover(&self, _attempt: &Attempt, _restored: Option<&[Vec<u8>]>) -> Result<()> {
        Ok(())
    }

    /// Called on one worker beside the attempt's last commit. Removes what earlier attempts have
    /// left since [`Self::recover`]: a frozen worker that wakes writes on until it is ended.
    fn sweep(&self, _attempt: &Attempt) -> Result<()> {
        Ok(())
    }

    /// A writer for one subtask.
    fn open(&self, attempt: &Attempt, subtask: usize) -> Result<Box<dyn SinkWriter>>;

    /// Makes prepared output visible, off the slot's thread. Doing so again must be harmless.
    fn commit(&self, _pending: &[Vec<u8>]) -> Result<()> {
        Ok(())
    }

    /// Writes out files from [`SinkWriter::close_spool`], off the slot's thread: one at a time
    /// while their writer goes on, or after [`Self::recover`] all that the restored checkpoint holds.
    /// Each writer's come in the order of their names. Doing so again must be harmless.
    fn commit_spooled(&self, _attempt: &Attempt, _files: &[PathBuf]) -> Result<()> {
        Ok(())
    }
}

/// Writes one subtask's rows, on its slot's thread.
pub trait SinkWriter {
    /// The first call, for a writer that needs to know more of its surroundings.
    fn start(&mut self, _context: &Context<'_>) -> Result<()> {
        Ok(())
    }

    /// Takes some rows.
    fn write(&mut self, batch: Batch) -> Result<()>;

    /// Ends when the writer can take more. Awaited after each [`Self::write`], while the slot's
    /// other tasks run.
    fn ready(&mut self) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(std::future::ready(Ok(())))
    }

    /// Ends when all that is being written elsewhere has arrived. Awaited ahead of
    /// [`Self::prepare`] and of each commit, and after [`Self::finish`].
    fn drain(&mut self) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(std::future::ready(Ok(())))
    }

    /// The task has run out of input for now.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// No more rows will come, though barriers still do. A sink is not opened again from a
    /// checkpoint in which all its writers had finished.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    /// The first phase, at a barrier: closes what was written since the last one.
    fn prepare(&mut self) -> Result<Option<Prepared>> {
        Ok(None)
    }

    /// Whether the last [`Self::prepare`] covered output that [`Sink::commit`] leaves open, so that
    /// [`Sink::recover`] must get it even after that commit.
    fn has_open_output(&self) -> bool {
        false
    }

    /// The size of what [`Self::close_spool`] would close. Much of it brings a checkpoint forward.
    fn spooled_bytes(&self) -> u64 {
        0
    }

    /// At a barrier, for output that is itself what is pending: closes a file in
    /// [`Context::folder`]. The engine keeps it in checkpoints until it is committed, and then
    /// removes it.
    fn close_spool(&mut self) -> Result<Option<PathBuf>> {
        Ok(None)
    }
}

/// Output that waits for its checkpoint to complete.
pub struct Prepared {
    /// Stored in the checkpoint, and later given to [`Sink::commit`].
    pub pending: Vec<u8>,
    /// Runs off the slot's thread; the checkpoint waits for it and fails with it.
    pub make_durable: Box<dyn FnOnce() -> Result<()> + Send>,
}
