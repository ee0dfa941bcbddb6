//! A worker: the slots of one job in one process, for one attempt.

mod checkpoints;
mod restore;
mod running;
mod wiring;

use std::path::PathBuf;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use millrace_proto::worker_command::Kind as Command;
use millrace_proto::worker_event::Kind as Said;
use millrace_proto::{Failure, Prepare, Prepared, WorkerCommand, WorkerEvent};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::checkpoints::Checkpoints;
use self::running::Running;
use self::wiring::Wiring;
use crate::checkpoint::Storage;
use crate::exchange::{self, Network};
use crate::graph::Graph;
use crate::metrics::WorkerMetrics;
use crate::query::Reply;
use crate::sink::Attempt;
use crate::state::Budget;
use crate::task::SlotPlan;
use crate::{Error, IoContext, Result};

/// How long a slot that is stuck in the job's own code may delay the worker's end.
const STOP_PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);

/// A worker that has not been told its part yet.
pub struct Worker {
    /// The job.
    pub graph: Arc<Graph>,
    /// A local folder for this worker alone. It is wiped before use and removed afterwards.
    pub folder: PathBuf,
    /// Needed if the job has other workers.
    pub network: Option<Network>,
    /// From the controller. The worker stops when this ends.
    pub commands: BoxStream<'static, WorkerCommand>,
    /// To the controller.
    pub events: UnboundedSender<WorkerEvent>,
}

/// Tells the controller things; if it has gone, the commands end too.
#[derive(Clone)]
struct Events(UnboundedSender<WorkerEvent>);

impl Events {
    fn say(&self, kind: Said) {
        let _ = self.0.send(WorkerEvent { kind: Some(kind) });
    }
}

/// The event that reports `error`.
pub fn failure_event(error: &Error) -> WorkerEvent {
    let failure = Failure { message: error.to_string(), transient: error.is_transient() };
    WorkerEvent { kind: Some(Said::Failed(failure)) }
}

impl Worker {
    /// Runs until the controller's commands end. A failure is reported to the controller first, and
    /// connections stay open until it hangs up, so that it hears the cause and not a peer's echo.
    pub async fn run(mut self) {
        let (stop, mut connections) = (CancellationToken::new(), JoinSet::new());
        // Each slot's thread holds a sender, so the channel closes when the last has ended.
        let (alive, mut slots) = mpsc::channel::<()>(1);
        if let Err(error) = self.work(&stop, alive, &mut connections).await {
            let _ = self.events.send(failure_event(&error));
            stop.cancel();
            while self.commands.next().await.is_some() {}
        }
        stop.cancel();
        let _ = tokio::time::timeout(STOP_PATIENCE, slots.recv()).await;
        let _ = std::fs::remove_dir_all(&self.folder);
    }

    async fn work(
        &mut self,
        stop: &CancellationToken,
        alive: mpsc::Sender<()>,
        connections: &mut JoinSet<Result<()>>,
    ) -> Result<()> {
        let events = Events(self.events.clone());
        let Some(Command::Prepare(mut prepare)) = self.next_command().await else { return Ok(()) };
        let attempt = Attempt { lineage: prepare.lineage.clone(), epoch: prepare.epoch };
        let storage =
            prepare.checkpoint_folder.as_ref().map(|f| Storage::open(f.as_ref())).transpose()?;
        let mut wiring = Wiring::new(self.graph.clone(), &prepare)?;
        let (exchange_url, credentials) =
            self.network.as_ref().map(|n| (n.url.clone(), n.credentials())).unwrap_or_default();
        if let Some(network) = self.network.take() {
            connections.spawn(exchange::serve(network, attempt.clone(), wiring.inboxes.clone()));
        }
        let splits = self.prepare(&prepare, &attempt).await?;
        let restored = Arc::new(prepare.restored.take().unwrap_or_default());
        let mut inherited = Vec::new();
        for subtask in wiring.subtasks.clone() {
            let (folder, at) = (self.slot_folder(subtask), (subtask, wiring.parallelism));
            inherited.push(
                restore::download(&self.graph, &restored, storage.as_ref(), at, &folder).await?,
            );
        }
        events.say(Said::Prepared(Prepared { exchange_url, splits }));

        let Some(Command::Start(start)) = self.next_command().await else { return Ok(()) };
        let budget = Budget::new(self.graph.settings.memory_budget);
        let channels =
            wiring.connect(&start.exchange_urls, &credentials, &attempt, &budget, connections)?;
        let (reporter, reports) = mpsc::unbounded_channel();
        let metrics = WorkerMetrics::new(self.graph.clone(), wiring.subtasks.clone());
        let readers = Arc::default();
        for ((subtask, channels), inherited) in wiring.subtasks.clone().zip(channels).zip(inherited)
        {
            let plan = SlotPlan {
                graph: self.graph.clone(),
                attempt: attempt.clone(),
                subtask,
                parallelism: wiring.parallelism,
                local_subtasks: wiring.subtasks.clone(),
                folder: self.slot_folder(subtask),
                budget: budget.clone(),
                readers: Arc::clone(&readers),
                buffer_budget: budget.buffers() / wiring.subtasks.len(),
                restored: restored.clone(),
                inherited,
                splits: restore::assign_splits(
                    &self.graph,
                    &start.splits,
                    subtask,
                    wiring.parallelism,
                ),
                inboxes: wiring.take_receivers(subtask),
                channels,
                metrics: metrics.of_subtask(subtask),
                reporter: reporter.clone(),
                background: tokio::runtime::Handle::current(),
            };
            let (stop, alive) = (stop.clone(), alive.clone());
            let thread =
                std::thread::Builder::new().name(format!("slot-{subtask}")).stack_size(16 << 20);
            let thread = thread.spawn(move || {
                plan.run(stop);
                drop(alive);
            });
            thread.or_cannot("start a thread for", self.slot_folder(subtask))?;
        }
        let parts = self.graph.checkpointed().count() * wiring.subtasks.len();
        let checkpoints = Checkpoints::new(storage, parts);
        let running = Running::new(self.graph.clone(), wiring, metrics, checkpoints, events);
        running.run(&mut self.commands, reports, connections).await
    }

    /// Checks the job, and on the first worker does what must be done once.
    async fn prepare(
        &self,
        prepare: &Prepare,
        attempt: &Attempt,
    ) -> Result<Vec<millrace_proto::SourceSplits>> {
        if prepare.fingerprint != self.graph.fingerprint() {
            return Err(Error::Invalid(
                "a worker built another job than the one that was submitted. A job's graph must \
                 depend only on its code and arguments, not on the host, the clock or chance"
                    .into(),
            ));
        }
        if self.folder.exists() {
            std::fs::remove_dir_all(&self.folder).or_cannot("remove", &self.folder)?;
        }
        if prepare.worker != 0 {
            return Ok(Vec::new());
        }
        let (graph, attempt, restored) =
            (self.graph.clone(), attempt.clone(), prepare.restored.clone());
        let parallelism = prepare.slots.iter().sum::<u32>() as usize;
        let is_restart = prepare.is_restart;
        let once = move || {
            restored
                .iter()
                .try_for_each(|checkpoint| restore::check_layouts(&graph, checkpoint))?;
            // First, since what the checkpoint covers is due whatever has become of the input.
            restore::recover_sinks(&graph, &attempt, restored.as_ref())?;
            restore::list_splits(&graph, restored.as_ref(), parallelism, is_restart)
        };
        tokio::task::spawn_blocking(once).await?
    }

    async fn next_command(&mut self) -> Option<Command> {
        loop {
            match self.commands.next().await?.kind? {
                Command::Query(query) => {
                    Reply { id: query.id, events: self.events.clone() }.not_started();
                }
                command => return Some(command),
            }
        }
    }

    fn slot_folder(&self, subtask: usize) -> PathBuf {
        self.folder.join(format!("slot-{subtask}"))
    }
}
