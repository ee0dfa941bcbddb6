//! The task managers of one leader, and the processes that it expects of them.
//!
//! A process outlives any connection. Whenever its task manager registers, what that runs is
//! compared with what is expected: the missing count as ended, and the surplus are stopped.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use millrace_proto::task_manager_command::Kind;
use millrace_proto::{
    Arrival, ProcessExit, StartProcess, StopProcess, TaskManagerCommand, WorkerCommand, WorkerEvent,
};
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

#[derive(Clone, Default)]
pub struct Hosts(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    /// By task manager, while it is connected.
    sessions: HashMap<String, (u64, UnboundedSender<TaskManagerCommand>)>,
    last_session: u64,
    /// By id.
    processes: HashMap<String, Expected>,
    is_closed: bool,
}

struct Expected {
    task_manager: String,
    exit: oneshot::Sender<ProcessExit>,
    /// The grace with which it was told to stop.
    stop: Option<Duration>,
    /// A worker's newest connection, until somebody takes it.
    attachment: Option<Attachment>,
    taker: Option<oneshot::Sender<Attachment>>,
    /// Ends the newest connection when there is a newer one.
    supersede: Option<DropGuard>,
}

/// One connection of a worker.
pub struct Attachment {
    pub events: BoxStream<'static, WorkerEvent>,
    /// Takes the commands that are to go down it.
    pub commands: oneshot::Sender<UnboundedReceiver<WorkerCommand>>,
}

/// A process on a task manager. Dropping this kills it, unless the leader has stepped down.
pub struct Process {
    hosts: Hosts,
    id: String,
    exit: oneshot::Receiver<ProcessExit>,
}

impl Hosts {
    /// Returns the number of a task manager's new session, and what is to be sent to it.
    pub fn connect(&self, arrival: &Arrival) -> (u64, UnboundedReceiver<TaskManagerCommand>) {
        let ((commands, queued), mut table) = (mpsc::unbounded_channel(), self.0.lock());
        table.last_session += 1;
        let session = table.last_session;
        if !table.is_closed {
            table.sessions.insert(arrival.id.clone(), (session, commands));
        }
        table.processes.retain(|id, expected| {
            expected.task_manager != arrival.id || arrival.processes.contains(id)
        });
        for id in &arrival.processes {
            let stop = table.processes.get(id).map_or(Some(Duration::ZERO), |known| known.stop);
            stop.into_iter().for_each(|grace| table.send_stop(&arrival.id, id, grace));
        }
        (session, queued)
    }

    pub fn disconnect(&self, task_manager: &str, session: u64) {
        self.0.lock().sessions.retain(|id, (open, _)| id != task_manager || *open != session);
    }

    /// Takes a task manager's processes as ended.
    pub fn dismiss(&self, task_manager: &str) {
        let mut table = self.0.lock();
        let lost = table.processes.extract_if(|_, expected| expected.task_manager == task_manager);
        for id in lost.map(|(id, _)| id).collect::<Vec<_>>() {
            // It may have connected again this moment.
            table.send_stop(task_manager, &id, Duration::ZERO);
        }
    }

    /// Leaves all processes running, for the next leader.
    pub fn close(&self) {
        *self.0.lock() = Table { is_closed: true, ..Table::default() };
    }

    pub fn exited(&self, exit: ProcessExit) {
        if let Some(expected) = self.0.lock().processes.remove(&exit.process) {
            let _ = expected.exit.send(exit);
        }
    }

    pub fn is_expected(&self, process: &str) -> bool {
        self.0.lock().processes.get(process).is_some_and(|expected| expected.stop.is_none())
    }

    /// Offers a worker's connection to its attempt. The answer is the commands to send down it.
    pub fn attach(
        &self,
        process: &str,
        events: BoxStream<'static, WorkerEvent>,
    ) -> oneshot::Receiver<UnboundedReceiver<WorkerCommand>> {
        let ((commands, answer), superseded) = (oneshot::channel(), CancellationToken::new());
        if let Some(expected) = self.0.lock().processes.get_mut(process) {
            expected.supersede = Some(superseded.clone().drop_guard());
            let events = events.take_until(superseded.cancelled_owned()).boxed();
            expected.attachment = Some(Attachment { events, commands });
            expected.hand_over();
        }
        answer
    }

    pub fn start(&self, task_manager: &str, start: StartProcess) -> Process {
        let process = self.expect(task_manager, start.process.clone());
        let mut table = self.0.lock();
        if !table.send(task_manager, Kind::Start(start)) {
            table.processes.remove(&process.id);
        }
        process
    }

    /// A process that an earlier leader started.
    pub fn expect(&self, task_manager: &str, id: String) -> Process {
        let ((exit, exited), task_manager) = (oneshot::channel(), task_manager.to_owned());
        let (stop, attachment, taker, supersede) = Default::default();
        let expected = Expected { task_manager, exit, stop, attachment, taker, supersede };
        self.0.lock().processes.insert(id.clone(), expected);
        Process { hosts: self.clone(), id, exit: exited }
    }
}

impl Table {
    fn send(&self, task_manager: &str, kind: Kind) -> bool {
        let session = self.sessions.get(task_manager);
        session.is_some_and(|(_, to)| to.send(TaskManagerCommand { kind: Some(kind) }).is_ok())
    }

    fn send_stop(&self, task_manager: &str, process: &str, grace: Duration) {
        let stop = StopProcess { process: process.to_owned(), grace_ms: grace.as_millis() as u64 };
        self.send(task_manager, Kind::Stop(stop));
    }
}

impl Expected {
    fn hand_over(&mut self) {
        if let Some(taker) = self.taker.take_if(|_| self.attachment.is_some()) {
            self.attachment = self.attachment.take().and_then(|newest| taker.send(newest).err());
        }
    }
}

impl Process {
    /// A worker's next connection. It fails if the process ends first.
    pub fn attachment(&self) -> oneshot::Receiver<Attachment> {
        let (taker, attachment) = oneshot::channel();
        if let Some(expected) = self.hosts.0.lock().processes.get_mut(&self.id) {
            expected.taker = Some(taker);
            expected.hand_over();
        }
        attachment
    }

    /// Asks the process to end, and has it killed if it takes longer than `grace`. `None` if its
    /// task manager or the report of its end is lost.
    pub async fn exit(mut self, grace: Duration) -> Option<ProcessExit> {
        self.stop(grace);
        (&mut self.exit).await.ok()
    }

    fn stop(&self, grace: Duration) {
        let mut table = self.hosts.0.lock();
        if let Some(expected) = table.processes.get_mut(&self.id) {
            expected.stop = Some(grace);
            let task_manager = expected.task_manager.clone();
            table.send_stop(&task_manager, &self.id, grace);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop(Duration::ZERO);
    }
}
