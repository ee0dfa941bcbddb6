//! Workers in this process that outlive their controllers, as on a cluster.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use millrace_proto::{Checkpoint, WorkerCommand, WorkerEvent};
use parking_lot::Mutex;
use tokio::sync::{broadcast, mpsc};
use tokio::task::JoinHandle;
use tokio_stream::wrappers::{BroadcastStream, UnboundedReceiverStream};
use tokio_util::sync::CancellationToken;

use super::job::{SPLITS, World};
use crate::checkpoint::{CheckpointKey, Storage};
use crate::control::{self, Completed, Entry, Outcome, Plan, Remote, Update, WorkerLink};
use crate::exchange::Network;
use crate::location::Location;
use crate::worker::Worker;
use crate::{Error, Result};

pub async fn until(condition: impl Fn() -> bool) {
    let polling = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), polling).await.unwrap();
}

pub struct Bench {
    pub world: Arc<World>,
    pub storage: Storage,
    pub recorded: Arc<Mutex<Option<CheckpointKey>>>,
    /// Makes recording fail, after it has taken effect.
    pub is_deposed: Arc<AtomicBool>,
    pub updates: Arc<Mutex<Vec<Update>>>,
    root: tempfile::TempDir,
}

/// One attempt's workers, each with one slot.
pub struct Crew {
    pub workers: Vec<(mpsc::UnboundedSender<WorkerCommand>, broadcast::Sender<WorkerEvent>)>,
    epoch: u64,
}

impl Crew {
    /// What was said before these existed is lost.
    pub fn links(&self) -> Vec<WorkerLink> {
        let link = |(commands, events): &(mpsc::UnboundedSender<_>, broadcast::Sender<_>)| {
            let events = BroadcastStream::new(events.subscribe()).map(|it| it.unwrap()).boxed();
            WorkerLink { name: "a worker".into(), slots: 1, commands: commands.clone(), events }
        };
        self.workers.iter().map(link).collect()
    }
}

impl Bench {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let storage = Storage::open(&Location::Local(root.path().join("checkpoints"))).unwrap();
        let (world, recorded, is_deposed, updates) = Default::default();
        Self { world, storage, recorded, is_deposed, updates, root }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// Workers on the hosts with these numbers, for the attempt `epoch`.
    pub async fn crew(&self, epoch: u64, hosts: &[u8]) -> Crew {
        let mut workers = Vec::new();
        for host in hosts {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            let ((commands, obeyed), (events, mut said)) =
                (mpsc::unbounded_channel(), mpsc::unbounded_channel());
            let worker = Worker {
                graph: Arc::new(self.world.graph()),
                folder: self.path(&format!("host-{host}/attempt-{epoch}")),
                cache: Some(self.path(&format!("host-{host}/cache"))),
                network: Some(Network {
                    listener,
                    url,
                    token: "t".into(),
                    tls: Default::default(),
                }),
                commands: UnboundedReceiverStream::new(obeyed).boxed(),
                events,
            };
            let relay = broadcast::Sender::new(4096);
            workers.push((commands, relay.clone()));
            tokio::spawn(worker.run());
            tokio::spawn(async move {
                while let Some(event) = said.recv().await {
                    let _ = relay.send(event);
                }
            });
        }
        Crew { workers, epoch }
    }

    pub async fn last_recorded(&self) -> Option<Checkpoint> {
        let key = (*self.recorded.lock())?;
        Some(self.storage.load(key).await.unwrap())
    }

    /// Starts a controller that takes only the checkpoints that it is asked for, and their retries.
    pub async fn steer(&self, crew: &Crew, entry: Entry) -> (Remote, JoinHandle<Result<Outcome>>) {
        let (recorded, is_deposed) = (self.recorded.clone(), self.is_deposed.clone());
        let record = move |completed: Completed| {
            *recorded.lock() = Some(completed.key());
            let deposed = is_deposed.load(SeqCst).then(|| Error::Unavailable("deposed".into()));
            std::future::ready(deposed.map_or(Ok(()), Err)).boxed()
        };
        let plan = Plan {
            job: "job".into(),
            lineage: "job".into(),
            epoch: crew.epoch,
            fingerprint: self.world.graph().fingerprint(),
            storage: Some(self.storage.clone()),
            checkpoint: self.last_recorded().await,
            entry,
            interval: Duration::from_secs(3600),
            timeout: Duration::from_secs(3600),
            retained: 1,
            record: Arc::new(record),
        };
        let ((remote, requests), links, updates) =
            (control::remote(), crew.links(), self.updates.clone());
        let controller = tokio::spawn(async move {
            let observe = |update| updates.lock().push(update);
            control::run_attempt(plan, links, requests, &CancellationToken::new(), observe).await
        });
        (remote, controller)
    }

    /// Adds rows, and waits until they have reached the sink.
    pub async fn feed(&self) {
        let target = self.world.written.load(SeqCst) + 100 * SPLITS;
        self.world.available.fetch_add(100, SeqCst);
        until(|| self.world.written.load(SeqCst) >= target).await;
    }

    pub async fn all_is_committed(&self) {
        until(|| self.world.output().len() >= self.world.expected().len()).await;
        assert_eq!(self.world.output(), self.world.expected());
    }
}
