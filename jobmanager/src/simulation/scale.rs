//! One large job under the real scheduler, controller and monitor, with workers that only talk.
//!
//! It starts, takes checkpoints, loses a task manager, and goes on from its checkpoint. Run with
//! `--nocapture`, this prints what that costs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt};
use millrace_proto::worker_command::Kind as Order;
use millrace_proto::worker_event::Kind as Said;
use millrace_proto::*;
use millrace_runtime::checkpoint::Storage;
use millrace_runtime::control::{self, Entry, Plan, WorkerLink};
use millrace_runtime::keys::groups_of;
use millrace_runtime::location::Location;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;

use crate::monitor::Monitor;
use crate::scheduler::{Command, Ending, Event, Scheduler};

const JOB: &str = "job";
const SLOTS: usize = 2;
const OPERATORS: usize = 4;
const FILES: usize = 8;
const SPLITS_PER_SUBTASK: usize = 4;
const CHECKPOINTS: usize = 2;
/// A worker reports twice a second, and checkpoints are ten seconds apart.
const REPORTS_PER_CHECKPOINT: usize = 20;

#[derive(Debug, Clone, Copy, Default)]
struct Traffic {
    messages: usize,
    bytes: usize,
}

impl Traffic {
    fn count(&mut self, message: &impl Message) {
        (self.messages, self.bytes) = (self.messages + 1, self.bytes + message.encoded_len());
    }
}

#[derive(Default)]
struct Manager {
    scheduler: Scheduler,
    now: u64,
    deployed: Option<JobRecord>,
    /// Those that are about the running job.
    updates: usize,
    raft: Traffic,
    /// By worker, in both directions.
    workers: Vec<Traffic>,
}

impl Manager {
    fn handle(&mut self, event: Event) {
        self.updates += usize::from(matches!(event, Event::Updated { .. }));
        for command in self.scheduler.handle(event, self.now).unwrap() {
            match command {
                Command::Store(record) => self.raft.count(&*record),
                Command::Deploy(record) => self.deployed = Some(*record),
                _ => {}
            }
        }
    }
}

/// All subtasks share these few, whose late epoch keeps clean-up away from them.
fn file(number: usize) -> StateFile {
    let name = format!("{number:06}.sst");
    StateFile {
        path: format!("state/9999999999999-1-{:032}-{name}", 0),
        name,
        size: 1 << 26,
        checksum: !0,
    }
}

fn splits(subtask: usize) -> impl Iterator<Item = SplitState> {
    let named = move |split| format!("/data/events/part-{subtask:04}-{split}.json");
    (0..SPLITS_PER_SUBTASK).map(move |it| SplitState { name: named(it), ..SplitState::default() })
}

/// What a worker answers. The first operator is the source.
fn answers(order: Order, worker: usize, workers: usize) -> Vec<Said> {
    let parts = || {
        let subtasks = worker * SLOTS..(worker + 1) * SLOTS;
        subtasks.flat_map(|subtask| (0..OPERATORS).map(move |node| (subtask, node)))
    };
    let name = |node| format!("operator {node}");
    let state = |(subtask, node)| {
        let groups = groups_of(subtask, workers * SLOTS);
        let (first_key_group, end_key_group) = (groups.start.into(), groups.end.into());
        let files = (0..FILES).map(file).collect();
        let shard = StoredShard { first_key_group, end_key_group, has_strays: false, files };
        SubtaskState {
            operator: name(node),
            first_key_group,
            end_key_group,
            input_watermark: subtask as i64,
            splits: splits(subtask).filter(|_| node == 0).collect(),
            shards: Vec::from_iter((node > 0).then_some(shard)),
            ..SubtaskState::default()
        }
    };
    match order {
        Order::Prepare(_) => {
            let all = || (0..workers * SLOTS).flat_map(splits).collect();
            let list = (worker == 0).then(|| SourceSplits { source: name(0), splits: all() });
            let exchange_url = format!("http://10.0.{}.{}:6121", worker / 250, worker % 250);
            vec![Said::Prepared(Prepared { exchange_url, splits: Vec::from_iter(list) })]
        }
        Order::Trigger(Trigger { checkpoint, .. }) => {
            let operator = |node| OperatorProgress { name: name(node), ..Default::default() };
            let progress = Progress { operators: (0..OPERATORS).map(operator).collect() };
            let subtasks = parts().map(|(subtask, node)| SubtaskMeasurement {
                subtask: subtask as u32,
                node: node as u32,
                ..SubtaskMeasurement::default()
            });
            let figures = Measurements { subtasks: subtasks.collect(), ..Default::default() };
            let report = [Said::Progress(progress), Said::Measured(figures)];
            let reports = std::iter::repeat_n(report, REPORTS_PER_CHECKPOINT).flatten();
            let states = parts().map(state).collect();
            reports.chain([Said::Acknowledged(Acknowledged { checkpoint, states })]).collect()
        }
        _ => Vec::new(),
    }
}

fn link(manager: Arc<Mutex<Manager>>, worker: usize, workers: usize) -> WorkerLink {
    let (commands, told) = mpsc::unbounded_channel::<WorkerCommand>();
    let events = UnboundedReceiverStream::new(told).flat_map(move |command| {
        let traffic = &mut manager.lock().workers[worker];
        traffic.count(&command);
        let said = answers(command.kind.unwrap(), worker, workers).into_iter();
        let events = Vec::from_iter(said.map(|said| WorkerEvent { kind: Some(said) }));
        events.iter().for_each(|event| traffic.count(event));
        futures::stream::iter(events)
    });
    WorkerLink { name: worker.to_string(), slots: SLOTS as u32, commands, events: events.boxed() }
}

/// Runs the attempt that was last deployed through some checkpoints, and returns its record.
async fn attempt(manager: &Arc<Mutex<Manager>>, storage: &Storage) -> JobRecord {
    let record = manager.lock().deployed.take().unwrap();
    let (epoch, workers) = (record.epoch, record.status.as_ref().unwrap().workers.len());
    let mut links = Vec::from_iter((0..workers).map(|it| link(manager.clone(), it, workers)));
    let (recorder, monitor, never) =
        (manager.clone(), Monitor::default(), Duration::from_secs(3600));
    monitor.watch(JOB, never, &mut links);
    let plan = Plan {
        job: JOB.into(),
        lineage: JOB.into(),
        epoch,
        fingerprint: 0,
        storage: Some(storage.clone()),
        checkpoint: storage.latest().await.unwrap(),
        entry: Entry::Restart,
        interval: never,
        timeout: never,
        retained: 1,
        record: Arc::new(move |checkpoint| {
            recorder.lock().handle(Event::Completed { job: JOB.into(), checkpoint });
            std::future::ready(Ok(())).boxed()
        }),
    };
    let observe = |update| {
        monitor.update(JOB, &update);
        manager.lock().handle(Event::Updated { job: JOB.into(), epoch, update });
    };
    let ((remote, requests), cancel) = (control::remote(), CancellationToken::new());
    let steered = control::run_attempt(plan, links, requests, &cancel, observe);
    let (outcome, ()) = tokio::join!(steered, async {
        for _ in 0..CHECKPOINTS {
            remote.checkpoint().await.unwrap();
        }
        cancel.cancel();
    });
    outcome.map(|_| record).unwrap()
}

async fn simulate(workers: usize) -> Manager {
    let folder = tempfile::tempdir().unwrap();
    let storage = Storage::open(&Location::Local(folder.path().into())).unwrap();
    std::fs::create_dir(folder.path().join("state")).unwrap();
    (0..FILES).for_each(|it| std::fs::write(folder.path().join(file(it).path), "").unwrap());

    let started = Instant::now();
    let traffic = vec![Traffic::default(); workers];
    let mut manager = Manager { now: 2, workers: traffic, ..Manager::default() };
    for host in 0..=workers {
        let registration = Registration { slots: SLOTS as u32, ..Registration::default() };
        let task_manager = format!("{host:032}");
        manager.handle(Event::Arrived { task_manager, session: 1, registration });
    }
    let (min_parallelism, max_parallelism) = ((workers * SLOTS) as u32, (workers * SLOTS) as u32);
    let status =
        JobStatus { id: JOB.into(), min_parallelism, max_parallelism, ..Default::default() };
    let record = JobRecord { status: Some(status), ..JobRecord::default() };
    manager.handle(Event::Submitted(Box::new(record)));
    let manager = Arc::new(Mutex::new(manager));

    let JobRecord { epoch, status, .. } = attempt(&manager, &storage).await;
    {
        let mut manager = manager.lock();
        let task_manager = status.unwrap().workers.swap_remove(1).task_manager;
        manager.handle(Event::Disconnected { task_manager, session: 1 });
        manager.now = manager.scheduler.deadline().unwrap();
        manager.handle(Event::Tick);
        manager.handle(Event::Ended { job: JOB.into(), epoch, ending: Ending::Aborted });
    }
    attempt(&manager, &storage).await;

    let manager = std::mem::take(&mut *manager.lock());
    let Manager { updates, raft, workers: traffic, .. } = &manager;
    println!(
        "{workers} workers, in {:?}: {updates} updates; Raft {raft:?}; first worker {:?}; last {:?}",
        started.elapsed(),
        traffic[0],
        traffic[workers - 1]
    );
    manager
}

#[tokio::test]
async fn control_costs_no_worker_more_than_in_proportion_to_the_parallelism() {
    const FACTOR: usize = 4;
    let (small, large) = (simulate(500 / FACTOR).await, simulate(500).await);
    // Whether the last commit is counted depends on when the attempt is cancelled.
    let messages = |manager: &Manager| manager.workers.iter().map(|it| it.messages).max().unwrap();
    assert!(messages(&large) <= messages(&small) + 2);
    assert_eq!((large.updates, large.raft.messages), (small.updates, small.raft.messages));
    assert!(large.raft.bytes <= FACTOR * small.raft.bytes);
    assert!(large.workers[0].bytes <= FACTOR * small.workers[0].bytes * 21 / 20);

    // For the others only the list of their peers grows, which they get once for each attempt.
    let bytes = |manager: &Manager| manager.workers[1..].iter().map(|it| it.bytes).max().unwrap();
    let more_peers = large.workers.len() - small.workers.len();
    assert!(bytes(&large) <= bytes(&small) + 2 * more_peers * 32);
}
