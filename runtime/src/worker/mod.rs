//! A worker: the slots of one job in one process, for one attempt.

mod checkpoints;
mod commits;
mod depot;
mod discovery;
mod restore;
mod running;
mod triggers;
pub(crate) mod upgrade;
pub(crate) mod wiring;

use std::path::PathBuf;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use millrace_proto::worker_command::Kind as Command;
use millrace_proto::worker_event::Kind as Said;
use millrace_proto::{
    Checkpoint, Failure, Prepare, Prepared, SourceSplits, WorkerCommand, WorkerEvent,
};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::checkpoints::Checkpoints;
use self::depot::{Cache, Depot};
use self::discovery::SplitRelay;
use self::running::Running;
use self::triggers::Triggers;
use self::upgrade::Fitted;
use self::wiring::Wiring;
use crate::checkpoint::Storage;
use crate::exchange::{self, Bundler, Flow, Network};
use crate::graph::Graph;
use crate::metrics::WorkerMetrics;
use crate::query::Reply;
use crate::settings::DEFAULT_MEMORY;
use crate::sink::Attempt;
use crate::state::Budget;
use crate::task::SlotPlan;
use crate::telemetry::Span;
use crate::{Error, IoContext, Result, keys};

/// How long a slot that is stuck in the job's own code may delay the worker's end.
const STOP_PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);

/// A worker that has not been told its part yet.
pub struct Worker {
    /// The job.
    pub graph: Arc<Graph>,
    /// A local folder for this worker alone. It is wiped before use and removed afterwards.
    pub folder: PathBuf,
    /// A local folder for the job's workers on this host, now and later, on the file system of
    /// `folder`. What they leave there need not be downloaded again.
    pub cache: Option<PathBuf>,
    /// Needed if the job has other workers.
    pub network: Option<Network>,
    /// From one controller at a time. The worker runs on while none speaks, and stops when this
    /// ends.
    pub commands: BoxStream<'static, WorkerCommand>,
    /// To the controller.
    pub events: UnboundedSender<WorkerEvent>,
}

/// Tells the controller things. What matters is said again to one that adopts the worker.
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
            while let Some(command) = self.commands.next().await {
                if matches!(command.kind, Some(Command::Adopt(_))) {
                    let _ = self.events.send(failure_event(&error));
                }
            }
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
        if self.folder.exists() {
            std::fs::remove_dir_all(&self.folder).or_worker_cannot("remove", &self.folder)?;
        }
        let cache = Cache(self.cache.clone());
        let depot = Depot::new(self.folder.join("fetched"), cache.clone());
        let Some(Command::Prepare(mut prepare)) = self.next_command(&depot).await? else {
            return Ok(());
        };
        let span = Span::continuing(&prepare.traceparent, "prepare worker")
            .with("millrace.worker", i64::from(prepare.worker));
        let attempt = Attempt { lineage: prepare.lineage.clone(), epoch: prepare.epoch };
        let storage = storage_of(&prepare)?;
        let mut wiring = Wiring::new(self.graph.clone(), &prepare)?;
        let (exchange_url, credentials) =
            self.network.as_ref().map(|n| (n.url.clone(), n.credentials())).unwrap_or_default();
        let bundler = Bundler::default();
        if let Some(network) = self.network.take() {
            let junctions = wiring.junctions.clone();
            connections.spawn(exchange::serve(
                network,
                attempt.clone(),
                junctions,
                bundler.clone(),
            ));
        }
        let fitted = self.fit(&mut prepare)?;
        let restored = Arc::new(fitted.checkpoint.clone());
        let (splits, ()) = tokio::try_join!(
            self.prepare_job(&prepare, &attempt, restored.clone()),
            fetch(&depot, &prepare, &restored)
        )?;
        let inherited = wiring.subtasks.clone().map(|subtask| {
            let groups = keys::groups_of(subtask, wiring.parallelism);
            restore::inherit(&self.graph, &fitted, &depot, &groups, &self.slot_folder(subtask))
        });
        let inherited = inherited.collect::<Result<Vec<_>>>()?;
        drop(span);
        events.say(Said::Prepared(Prepared { exchange_url, splits }));

        let Some(Command::Start(start)) = self.next_command(&depot).await? else { return Ok(()) };
        let mut triggers = Triggers::new(wiring.inboxes.clone(), restored.id);
        if start.awaits_checkpoint {
            triggers.hold();
        }
        if restore::was_drained(&self.graph, &restored) {
            triggers.set_flow(Flow::Drained);
        }
        let bytes = self.graph.settings.memory_budget.unwrap_or(DEFAULT_MEMORY);
        tracing::debug!(bytes, "memory budget");
        let budget = Budget::new(bytes);
        let (senders, links) = wiring.connect(budget.network());
        for (worker, link) in links {
            let url = start.exchange_urls.get(worker);
            let url = url.ok_or_else(|| Error::Internal("a worker has no URL".into()))?;
            connections.spawn(link.run(url.clone(), &credentials, &attempt, &bundler));
        }
        let (reporter, reports) = mpsc::unbounded_channel();
        let metrics = WorkerMetrics::new(self.graph.clone(), wiring.subtasks.clone());
        let readers = Arc::default();
        for ((subtask, senders), inherited) in wiring.subtasks.clone().zip(senders).zip(inherited) {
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
                splits: restore::splits_of(&self.graph, &start.dealt, subtask),
                inboxes: wiring.take_receivers(subtask),
                senders,
                bundler: bundler.clone(),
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
            thread.or_worker_cannot("start a thread for", self.slot_folder(subtask))?;
        }
        let parts = self.graph.checkpointed().count() * wiring.subtasks.len();
        let checkpoints =
            Checkpoints::new(storage, cache, attempt.epoch, parts, fitted.checkpoint.states);
        drop(depot);
        let splits =
            SplitRelay::start(&self.graph, &start.splits, wiring.parallelism, &events, connections);
        Running::new(attempt, wiring, metrics, triggers, checkpoints, splits, events)
            .run(&mut self.commands, reports, connections)
            .await
    }

    /// Checks the job against what was submitted, and against its checkpoint.
    fn fit(&self, prepare: &mut Prepare) -> Result<Fitted> {
        if prepare.fingerprint != self.graph.fingerprint() {
            return Err(Error::Invalid(
                "a worker built another job than the one that was submitted. A job's graph must \
                 depend only on its code and arguments, not on the host, the clock or chance"
                    .into(),
            ));
        }
        let Some(restored) = prepare.restored.take() else { return Ok(Fitted::default()) };
        let fitted = upgrade::fit(&self.graph, restored)?;
        for reason in fitted.dropped.iter().filter(|_| prepare.worker == 0) {
            tracing::warn!("state is dropped from the checkpoint: {reason}");
        }
        Ok(fitted)
    }

    /// On the first worker, does what must be done once.
    fn prepare_job(
        &self,
        prepare: &Prepare,
        attempt: &Attempt,
        restored: Arc<Checkpoint>,
    ) -> impl Future<Output = Result<Vec<SourceSplits>>> + use<> {
        let (graph, attempt) = (self.graph.clone(), attempt.clone());
        let parallelism = prepare.slots.iter().sum::<u32>() as usize;
        let Prepare { worker, is_restart, .. } = *prepare;
        let (storage, folder) = (storage_of(prepare), self.folder.join("spools"));
        async move {
            if worker != 0 {
                return Ok(Vec::new());
            }
            let spools = restore::fetch_spools(&graph, &restored, storage?, &folder).await?;
            let once = move || {
                let restored = Some(&*restored).filter(|checkpoint| checkpoint.id > 0);
                // First, since what the checkpoint covers is due whatever has become of the input.
                restore::recover_sinks(&graph, &attempt, restored, &spools)?;
                restore::list_splits(&graph, restored, parallelism, is_restart)
            };
            tokio::task::spawn_blocking(once).await?
        }
    }

    /// The next step towards the start. Other commands are served on the way.
    async fn next_command(&mut self, depot: &Depot) -> Result<Option<Command>> {
        while let Some(command) = self.commands.next().await {
            match command.kind {
                Some(Command::Query(query)) => {
                    Reply { id: query.id, events: self.events.clone() }.not_started();
                }
                Some(Command::Prefetch(mut part)) => {
                    let checkpoint = part.restored.take().unwrap_or_default();
                    // The running attempt may have deleted files that it no longer needs.
                    if let Err(error) = fetch(depot, &part, &checkpoint).await {
                        tracing::debug!("not all state was fetched ahead: {error}");
                    }
                    Events(self.events.clone()).say(Said::Prefetched(checkpoint.id));
                }
                Some(Command::Adopt(_)) => {
                    let message = "the job lost its controller while it was starting";
                    return Err(Error::Unavailable(message.into()));
                }
                command => return Ok(command),
            }
        }
        Ok(None)
    }

    fn slot_folder(&self, subtask: usize) -> PathBuf {
        self.folder.join(format!("slot-{subtask}"))
    }
}

fn storage_of(prepare: &Prepare) -> Result<Option<Storage>> {
    prepare.checkpoint_folder.as_ref().map(|folder| Storage::open(&folder.parse()?)).transpose()
}

/// Gets the files of `checkpoint` that the worker of `prepare` needs.
async fn fetch(depot: &Depot, prepare: &Prepare, checkpoint: &Checkpoint) -> Result<()> {
    let Some(storage) = storage_of(prepare)? else { return Ok(()) };
    depot.fetch(&storage, &checkpoint.states, &wiring::groups_of_worker(prepare)?).await
}
