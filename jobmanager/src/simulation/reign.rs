//! What the driver does around the real scheduler: one thing at a time, and nothing past a record
//! until a quorum has it.

use std::collections::{BTreeMap, VecDeque};

use millrace_proto::change::Kind;
use millrace_proto::{Change, Registration};
use millrace_runtime::checkpoint;

use super::Bug;
use super::controller::Controller;
use super::host::{AttemptId, SLOTS};
use super::world::Shared;
use crate::group::Replica;
use crate::scheduler::{Command, Ending, Event, Scheduler};

pub enum Input {
    Event(Event),
    Register(String),
}

enum Step {
    Obey(Command),
    Confirm,
    Connect(String),
    /// Tells whoever caused this event that it has taken effect.
    Answer(Event),
}

pub struct Reign {
    pub term: u64,
    pub scheduler: Scheduler,
    pub inputs: VecDeque<Input>,
    steps: VecDeque<Step>,
    /// The index of the entry that a quorum has yet to acknowledge.
    awaited: u64,
    /// By job.
    controllers: BTreeMap<String, Controller>,
    sessions: u64,
}

impl Reign {
    pub fn begin(term: u64, replica: &Replica, now: u64) -> Self {
        let scheduler = Scheduler::recover(replica.jobs().values().cloned().collect(), now);
        let (inputs, (steps, controllers)) = ([Input::Event(Event::Tick)].into(), <_>::default());
        Self { term, scheduler, inputs, steps, awaited: 0, controllers, sessions: 0 }
    }

    /// Does all that it can without waiting.
    pub fn work(&mut self, replica: &mut Replica, shared: &mut Shared) {
        while replica.applied() >= self.awaited || shared.bug == Some(Bug::NoWaitForQuorum) {
            if let Some(step) = self.steps.pop_front() {
                self.take(step, replica, shared);
                continue;
            }
            match self.inputs.pop_front() {
                Some(Input::Register(host)) => {
                    self.steps.extend([Step::Confirm, Step::Connect(host)])
                }
                Some(Input::Event(event)) => {
                    if let Ok(commands) = self.scheduler.handle(event.clone(), shared.now) {
                        self.steps.extend(commands.into_iter().map(Step::Obey));
                        self.steps.push_back(Step::Answer(event));
                    }
                }
                None => return,
            }
        }
    }

    pub fn tick(&mut self, shared: &mut Shared) {
        if self.scheduler.deadline().is_some_and(|at| at <= shared.now) {
            self.tell([Event::Tick]);
        }
        for job in self.controllers.keys().cloned().collect::<Vec<_>>() {
            self.steer(&job, shared, Controller::poll);
        }
    }

    pub fn hear(&mut self, attempt: &AttemptId, event: checkpoint::Event, shared: &mut Shared) {
        if self.controllers.get(&attempt.0).is_some_and(|it| it.attempt == *attempt) {
            self.steer(&attempt.0, shared, |controller, shared| controller.handle(event, shared));
        }
    }

    pub fn tell(&mut self, events: impl IntoIterator<Item = Event>) {
        self.inputs.extend(events.into_iter().map(Input::Event));
    }

    fn take(&mut self, step: Step, replica: &mut Replica, shared: &mut Shared) {
        let mut replicate = |kind| replica.propose(self.term, &Change { kind }).unwrap_or(u64::MAX);
        match step {
            Step::Obey(Command::Store(record)) => {
                self.awaited = replicate(Some(Kind::Store(*record)))
            }
            Step::Confirm => self.awaited = replicate(None),
            Step::Obey(command) => self.obey(command, shared),
            Step::Connect(host) => self.connect(host, shared),
            Step::Answer(Event::Submitted(record)) => shared.oracle.acknowledged(record.id()),
            Step::Answer(Event::Completed { job, checkpoint }) => {
                let stored = checkpoint::Event::Stored(checkpoint.id);
                self.hear(&(job, checkpoint.epoch), stored, shared);
            }
            Step::Answer(_) => {}
        }
    }

    fn obey(&mut self, command: Command, shared: &mut Shared) {
        match command {
            Command::Deploy(record) => {
                let controller = Controller::deploy(&record, self.term, shared);
                let former = self.controllers.insert(record.id().to_owned(), controller);
                assert!(former.is_none(), "a job has two attempts");
            }
            Command::Adopt(record) => {
                shared.oracle.tally.adoptions += 1;
                self.controllers.insert(record.id().into(), Controller::adopt(&record, self.term));
            }
            Command::Move(next) => {
                self.steer(next.id(), shared, |it, shared| it.suspend(next.epoch, shared));
            }
            Command::Abort(job) => self.steer(&job, shared, |controller, _| {
                controller.ending.get_or_insert(Ending::Aborted);
                Vec::new()
            }),
            _ => {}
        }
    }

    fn connect(&mut self, task_manager: String, shared: &mut Shared) {
        let Some(host) = shared.hosts.get_mut(&task_manager) else { return };
        if host.courted.take_if(|term| *term == self.term).is_none() {
            return;
        }
        self.sessions += 1;
        host.session = Some((self.term, self.sessions));
        host.workers
            .retain(|id, _| self.controllers.get(&id.0).is_some_and(|it| it.attempt == *id));
        let registration =
            Registration { slots: SLOTS, is_leaving: host.is_leaving, ..<_>::default() };
        self.tell([Event::Arrived { task_manager, session: self.sessions, registration }]);
    }

    /// Acts on a job's controller, and ends its attempt if it is over. Workers on task managers
    /// that do not obey this leader run on.
    fn steer(
        &mut self,
        job: &str,
        shared: &mut Shared,
        act: impl FnOnce(&mut Controller, &mut Shared) -> Vec<Event>,
    ) {
        let Some(controller) = self.controllers.get_mut(job) else { return };
        let mut events = act(controller, shared);
        if let Some(ending) = controller.ending.take() {
            for host in &controller.hosts {
                shared.host_of(host, self.term).map(|it| it.workers.remove(&controller.attempt));
            }
            events.push(Event::Ended { job: job.to_owned(), epoch: controller.attempt.1, ending });
            self.controllers.remove(job);
        }
        self.tell(events);
    }
}
