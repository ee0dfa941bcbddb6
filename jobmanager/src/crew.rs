//! The worker processes of one attempt, and the links to them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::join_all;
use futures::{FutureExt, StreamExt, stream};
use millrace_proto::{Assignment, Crash, JobRecord, Placement, StartProcess};
use millrace_runtime::Error;
use millrace_runtime::control::WorkerLink;
use millrace_runtime::worker::failure_event;
use tokio::sync::mpsc;

use crate::hosts::{Hosts, Process};

/// Covers the download of the job's artifact.
pub const START_TIMEOUT: Duration = Duration::from_secs(120);
/// For a running worker to attach again. Longer than the wait for its task manager, whose loss is
/// the better explanation.
const RETURN_TIMEOUT: Duration = Duration::from_secs(8);

pub struct Crew {
    job: String,
    pub epoch: u64,
    workers: Vec<(Placement, Process)>,
    /// Whether a link has been open and has ended.
    has_broken_link: Arc<AtomicBool>,
}

impl Crew {
    /// Starts the record's workers. The links can be used at once.
    pub fn start(hosts: &Hosts, record: &JobRecord) -> (Self, Vec<WorkerLink>) {
        let status = record.status.clone().unwrap_or_default();
        let crew = Self::new(record, |worker, process| {
            let assignment = Some(Assignment {
                job: status.id.clone(),
                checkpoint_folder: status.checkpoint_folder.clone(),
                has_peers: status.workers.len() > 1,
                slots: worker.slots,
            });
            let start = StartProcess { process, program: record.program.clone(), assignment };
            hosts.start(&worker.task_manager, start)
        });
        // The job built its graph in time when it was submitted, so the host may be to blame.
        let links = crew.links(START_TIMEOUT, |name| {
            Error::Unavailable(format!(
                "{name} did not start within {} s. Check that host, and that the job builds its \
                 graph without waiting",
                START_TIMEOUT.as_secs()
            ))
        });
        (crew, links)
    }

    /// The record's workers, which an earlier leader started.
    pub fn inherit(hosts: &Hosts, record: &JobRecord) -> (Self, Vec<WorkerLink>) {
        let crew = Self::new(record, |worker, id| hosts.expect(&worker.task_manager, id));
        let links = crew.relink();
        (crew, links)
    }

    fn new(record: &JobRecord, process: impl Fn(&Placement, String) -> Process) -> Self {
        let placements = record.status.iter().flat_map(|status| &status.workers);
        let workers = placements.enumerate().map(|(index, worker)| {
            (worker.clone(), process(worker, format!("{}-{}-{index}", record.id(), record.epoch)))
        });
        let (job, workers) = (record.id().to_owned(), workers.collect());
        Self { job, epoch: record.epoch, workers, has_broken_link: Arc::default() }
    }

    pub fn is_for(&self, record: &JobRecord) -> bool {
        self.job == record.id() && self.epoch == record.epoch
    }

    /// New links to running workers. Each attaches again once its old link is dropped.
    pub fn relink(&self) -> Vec<WorkerLink> {
        self.has_broken_link.store(false, Ordering::Relaxed);
        self.links(RETURN_TIMEOUT, |name| Error::Unavailable(format!("{name} has fallen silent")))
    }

    /// Whether one of the latest links has closed, which its worker may well have survived.
    pub fn has_broken_link(&self) -> bool {
        self.has_broken_link.load(Ordering::Relaxed)
    }

    fn links(&self, patience: Duration, too_slow: fn(&str) -> Error) -> Vec<WorkerLink> {
        let link = |(worker, process): &(Placement, Process)| {
            let name = format!("the worker on task manager {}", worker.task_manager);
            let (failure, is_broken) = (too_slow(&name), self.has_broken_link.clone());
            let (commands, queued) = mpsc::unbounded_channel();
            let end = stream::poll_fn(move |_| {
                is_broken.store(true, Ordering::Relaxed);
                std::task::Poll::Ready(None)
            });
            let attached = tokio::time::timeout(patience, process.attachment());
            let events = attached.map(move |attached| match attached {
                Ok(Ok(attachment)) => {
                    let _ = attachment.commands.send(queued);
                    attachment.events.chain(end).boxed()
                }
                Ok(Err(_)) => stream::empty().boxed(),
                Err(_) => stream::iter([failure_event(&failure)]).boxed(),
            });
            let events = events.flatten_stream().boxed();
            WorkerLink { name, slots: worker.slots, commands, events }
        };
        self.workers.iter().map(link).collect()
    }

    /// Ends the workers, and returns the crash of one that had died by itself.
    pub async fn disband(self, grace: Duration) -> Option<Crash> {
        let exits = join_all(self.workers.into_iter().map(|(_, worker)| worker.exit(grace))).await;
        exits.into_iter().flatten().find_map(|exit| exit.crash)
    }
}
