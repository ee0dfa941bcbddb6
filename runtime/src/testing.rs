//! Runs a real job in this process over scripted input, with restarts at chosen points.
//!
//! ```
//! use millrace_runtime::testing::{Harness, Stage};
//!
//! let mut harness = Harness::default();
//! let source = harness.source(vec![vec![vec![1, 2], vec![3]]]);
//! let stages = [Stage::new(2).until(1), Stage::new(3)];
//! let output = harness.run(&stages, |graph| Ok(graph.source("numbers", "", source.clone())))?;
//! let rows: Vec<Vec<i32>> = output.rows()?;
//! assert_eq!(rows, [vec![1, 2], vec![3]]);
//! # Ok::<(), millrace_runtime::Error>(())
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use millrace_proto::{Checkpoint, Progress, SubtaskState};
use parking_lot::Mutex;

use crate::batch::{Batch, Rows};
use crate::control::Update;
use crate::encoding::Reader;
use crate::graph::{Graph, Outlet};
use crate::launch::Embedded;
use crate::settings::Settings;
use crate::sink::{Attempt, Prepared, Sink, SinkWriter};
use crate::source::{Listing, Read, Source, Split, SplitReader};
use crate::time::Timestamp;
use crate::{Error, IoContext, Result, progress};

/// One run of the job, which starts from the checkpoint that the one before ended with.
#[derive(Debug, Clone, Copy)]
pub struct Stage {
    parallelism: usize,
    batches: usize,
    spills: bool,
    clock: Option<Timestamp>,
}

impl Stage {
    /// Runs to the end of the input.
    pub fn new(parallelism: usize) -> Self {
        Self { parallelism, batches: usize::MAX, spills: false, clock: None }
    }

    /// Stops, after a checkpoint, when every split has given its first `batches` batches.
    pub fn until(self, batches: usize) -> Self {
        Self { batches, ..self }
    }

    /// Has the job's wall clock stand at `time`.
    pub fn at(self, time: Timestamp) -> Self {
        Self { clock: Some(time), ..self }
    }

    /// Leaves no memory for state, so that it goes to disk after every call. This is slow.
    pub fn spilling(self) -> Self {
        Self { spills: true, ..self }
    }
}

/// What a job committed.
pub struct Committed {
    /// The batches of each stage, in the order of each subtask.
    pub stages: Vec<Vec<Batch>>,
    /// The figures of the last stage.
    pub progress: Progress,
}

impl Committed {
    /// The batches of all stages.
    pub fn rows<R: Rows>(self) -> Result<Vec<R>> {
        self.stages.into_iter().flatten().map(Batch::downcast).collect()
    }

    /// The late rows of all stages.
    pub fn late_rows(&self) -> u64 {
        progress::late_rows(&self.progress)
    }
}

/// Makes sources, and runs a job that reads all of them.
#[derive(Default)]
pub struct Harness {
    cue: Arc<Cue>,
    split_lengths: Vec<usize>,
    checkpoints: Option<tempfile::TempDir>,
    ledger: Arc<Mutex<Ledger>>,
}

#[derive(Default)]
struct Cue {
    allowed: AtomicUsize,
    given: AtomicUsize,
}

impl Harness {
    /// A source with these splits, each of which is a list of batches.
    pub fn source<R: Rows + Clone + Sync>(&mut self, splits: Vec<Vec<R>>) -> Arc<dyn Source> {
        self.split_lengths.extend(splits.iter().map(Vec::len));
        Arc::new(Script {
            splits: splits.into_iter().map(Arc::from).collect(),
            cue: self.cue.clone(),
        })
    }

    /// Forgets the sources made so far, so that longer versions of them can be made.
    pub fn forget_sources(&mut self) {
        self.split_lengths.clear();
    }

    /// Runs the graph that `build` makes once for each stage, and collects the outlet it returns.
    /// Another call goes on from where this one stopped.
    pub fn run(
        &mut self,
        stages: &[Stage],
        build: impl Fn(&mut Graph) -> Result<Outlet>,
    ) -> Result<Committed> {
        let folder = match &self.checkpoints {
            Some(folder) => folder,
            None => self
                .checkpoints
                .insert(tempfile::tempdir().or_cannot("create a folder in", std::env::temp_dir())?),
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.or_cannot("start a job in", folder.path())?;
        let mut committed = Committed { stages: Vec::new(), progress: Progress::default() };
        for stage in stages {
            let mut graph = Graph::new("test", stage.settings(folder.path()));
            let output = build(&mut graph)?;
            graph.sink("collected", output.forward(), Arc::new(Collector(self.ledger.clone())));
            graph.stopped_clock = stage.clock;
            self.cue.allowed.store(stage.batches, SeqCst);
            let batches: usize = self.split_lengths.iter().map(|&len| len.min(stage.batches)).sum();
            let (embedded, mut checkpoints) = (Embedded::default(), 0);
            let finished = runtime.block_on(embedded.run(graph, |update| {
                let is_paused =
                    stage.batches < usize::MAX && self.cue.given.load(SeqCst) == batches;
                checkpoints += usize::from(is_paused && matches!(update, Update::Checkpoint(_)));
                // The first may have begun before the pause; the second is committed by the third.
                if checkpoints == 3 {
                    embedded.cancel.cancel();
                }
            }))?;
            committed.progress = finished.progress;
            committed.stages.push(std::mem::take(&mut self.ledger.lock().committed));
        }
        Ok(committed)
    }
}

/// For each source and stateful operator of `before`, the node of `after` that would get its state
/// from a savepoint; or why `after` could not start from that.
pub fn state_owners(before: &Graph, after: &Graph) -> Result<BTreeMap<String, String>> {
    let states = before.nodes.iter().filter_map(|node| {
        // The replica only carries the old name through.
        Some(SubtaskState { replica: node.name.clone().into(), ..node.blank_state()? })
    });
    let saved = Checkpoint { states: states.collect(), is_imported: true, ..Checkpoint::default() };
    let states = crate::worker::upgrade::fit(after, saved)?.checkpoint.states.into_iter();
    Ok(states.map(|it| (String::from_utf8_lossy(&it.replica).into_owned(), it.operator)).collect())
}

impl Stage {
    fn settings(&self, folder: &std::path::Path) -> Settings {
        let defaults = Settings::default();
        Settings {
            parallelism: Some(self.parallelism),
            checkpoint_interval: Duration::from_millis(5),
            checkpoint_dir: Some(folder.into()),
            memory_budget: if self.spills { Some(0) } else { defaults.memory_budget },
            ..defaults
        }
    }
}

struct Script<R> {
    splits: Vec<Arc<[R]>>,
    cue: Arc<Cue>,
}

impl<R: Rows + Clone + Sync> Source for Script<R> {
    fn splits(&self, _: &Listing<'_>) -> Result<Vec<Split>> {
        Ok((0..self.splits.len()).map(|split| Split::named(split.to_string())).collect())
    }

    fn open(&self, split: &str, position: Option<&[u8]>) -> Result<Box<dyn SplitReader>> {
        let batches = split.parse().ok().and_then(|split: usize| self.splits.get(split));
        let batches = batches.ok_or_else(|| Error::Internal(format!("`{split}` is no split")))?;
        let next = position.map_or(Ok(0), |bytes| Reader::new(bytes).u32())? as usize;
        Ok(Box::new(Recital { batches: batches.clone(), next, cue: self.cue.clone() }))
    }
}

struct Recital<R> {
    batches: Arc<[R]>,
    next: usize,
    cue: Arc<Cue>,
}

impl<R: Rows + Clone> SplitReader for Recital<R> {
    fn read(&mut self, _: usize) -> Result<Read> {
        if self.next >= self.cue.allowed.load(SeqCst) {
            return Ok(Read::Pending(Duration::from_secs(3600)));
        }
        let Some(batch) = self.batches.get(self.next) else { return Ok(Read::End) };
        self.next += 1;
        self.cue.given.fetch_add(1, SeqCst);
        Ok(Read::Rows(Batch::new(batch.clone())))
    }

    fn position(&self) -> Result<Vec<u8>> {
        Ok((self.next as u32).to_le_bytes().to_vec())
    }
}

#[derive(Default)]
struct Ledger {
    transactions: u64,
    prepared: BTreeMap<Vec<u8>, Vec<Batch>>,
    committed: Vec<Batch>,
}

struct Collector(Arc<Mutex<Ledger>>);

impl Sink for Collector {
    fn recover(&self, _: &Attempt, restored: Option<&[Vec<u8>]>) -> Result<()> {
        self.commit(restored.unwrap_or_default())
    }

    fn open(&self, _: &Attempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Transaction(self.0.clone(), Vec::new())))
    }

    fn commit(&self, pending: &[Vec<u8>]) -> Result<()> {
        let Ledger { prepared, committed, .. } = &mut *self.0.lock();
        committed.extend(pending.iter().filter_map(|id| prepared.remove(id)).flatten());
        Ok(())
    }
}

struct Transaction(Arc<Mutex<Ledger>>, Vec<Batch>);

impl SinkWriter for Transaction {
    fn write(&mut self, batch: Batch) -> Result<()> {
        self.1.push(batch);
        Ok(())
    }

    fn prepare(&mut self) -> Result<Option<Prepared>> {
        let mut ledger = self.0.lock();
        ledger.transactions += 1;
        let pending = ledger.transactions.to_le_bytes().to_vec();
        ledger.prepared.insert(pending.clone(), std::mem::take(&mut self.1));
        Ok(Some(Prepared { pending, make_durable: Box::new(|| Ok(())) }))
    }
}
