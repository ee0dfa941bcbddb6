//! The connected task managers, and the processes that they run for this job manager.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use millrace_proto::task_manager_command::Kind;
use millrace_proto::{
    Assignment, ProcessExit, Program, StartProcess, StopProcess, TaskManagerCommand, WorkerCommand,
    WorkerEvent,
};
use millrace_runtime::Error;
use millrace_runtime::control::WorkerLink;
use millrace_runtime::worker::failure_event;
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;

/// Covers the download of the job's artifact.
pub const START_TIMEOUT: Duration = Duration::from_secs(120);

type WorkerEvents = BoxStream<'static, WorkerEvent>;

/// By task manager.
#[derive(Clone, Default)]
pub struct Hosts(Arc<Mutex<HashMap<String, Host>>>);

struct Host {
    commands: UnboundedSender<TaskManagerCommand>,
    processes: HashMap<String, Started>,
}

struct Started {
    exit: oneshot::Sender<ProcessExit>,
    /// A worker's ends of its link, until it attaches.
    link: Option<(oneshot::Sender<WorkerEvents>, UnboundedReceiver<WorkerCommand>)>,
}

/// A process on a task manager. Dropping this kills it.
pub struct Process {
    id: String,
    /// Absent if the task manager had already left. Weak, so that leaving ends its stream.
    commands: Option<mpsc::WeakUnboundedSender<TaskManagerCommand>>,
    exit: oneshot::Receiver<ProcessExit>,
}

impl Hosts {
    /// Adds a task manager, and returns what is to be sent to it.
    pub fn join(&self, id: &str) -> UnboundedReceiver<TaskManagerCommand> {
        let (commands, queued) = mpsc::unbounded_channel();
        let _ = commands.send(TaskManagerCommand { kind: Some(Kind::Registered(id.to_owned())) });
        self.0.lock().insert(id.to_owned(), Host { commands, processes: HashMap::new() });
        queued
    }

    pub fn leave(&self, id: &str) {
        self.0.lock().remove(id);
    }

    pub fn exited(&self, task_manager: &str, exit: ProcessExit) {
        let mut hosts = self.0.lock();
        let host = hosts.get_mut(task_manager);
        if let Some(started) = host.and_then(|host| host.processes.remove(&exit.process)) {
            let _ = started.exit.send(exit);
        }
    }

    /// Connects a worker to its link, unless nobody is waiting for it any more.
    pub fn attach(
        &self,
        process: &str,
        events: WorkerEvents,
    ) -> Option<UnboundedReceiver<WorkerCommand>> {
        let mut hosts = self.0.lock();
        let started = hosts.values_mut().find_map(|host| host.processes.get_mut(process))?;
        let (attached, commands) = started.link.take()?;
        attached.send(events).ok().map(|()| commands)
    }

    /// Starts a process that describes its job and exits.
    pub fn describe(&self, task_manager: &str, program: Program) -> Process {
        self.start(task_manager, program, None, None)
    }

    /// Starts a worker. The link can be used at once, and ends if the worker never attaches.
    pub fn start_worker(
        &self,
        task_manager: &str,
        slots: u32,
        program: Program,
        assignment: Assignment,
    ) -> (Process, WorkerLink) {
        let (commands, queued) = mpsc::unbounded_channel();
        let (attach, attached) = oneshot::channel::<WorkerEvents>();
        let name = format!("the worker on task manager {task_manager}");
        let too_slow = failure_event(&Error::Invalid(format!(
            "{name} did not start within {} s. Check that the job builds its graph without waiting",
            START_TIMEOUT.as_secs()
        )));
        let events = tokio::time::timeout(START_TIMEOUT, attached).map(|attached| match attached {
            Ok(Ok(events)) => events,
            Ok(Err(_)) => stream::empty().boxed(),
            Err(_) => stream::iter([too_slow]).boxed(),
        });
        let process = self.start(task_manager, program, Some(assignment), Some((attach, queued)));
        (process, WorkerLink { name, slots, commands, events: events.flatten_stream().boxed() })
    }

    fn start(
        &self,
        task_manager: &str,
        program: Program,
        assignment: Option<Assignment>,
        link: Option<(oneshot::Sender<WorkerEvents>, UnboundedReceiver<WorkerCommand>)>,
    ) -> Process {
        let (id, (exit, exited)) = (crate::new_id(), oneshot::channel());
        let commands = self.0.lock().get_mut(task_manager).map(|host| {
            host.processes.insert(id.clone(), Started { exit, link });
            let start = StartProcess { process: id.clone(), program: Some(program), assignment };
            let _ = host.commands.send(TaskManagerCommand { kind: Some(Kind::Start(start)) });
            host.commands.downgrade()
        });
        Process { id, commands, exit: exited }
    }
}

impl Process {
    /// Waits for the process to end, and has it killed if it takes longer than `grace`. `None` if
    /// its task manager is lost.
    pub async fn exit(mut self, grace: Duration) -> Option<ProcessExit> {
        self.stop(grace);
        (&mut self.exit).await.ok()
    }

    fn stop(&self, grace: Duration) {
        if let Some(commands) = self.commands.as_ref().and_then(|commands| commands.upgrade()) {
            let stop = StopProcess { process: self.id.clone(), grace_ms: grace.as_millis() as u64 };
            let _ = commands.send(TaskManagerCommand { kind: Some(Kind::Stop(stop)) });
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop(Duration::ZERO);
    }
}
