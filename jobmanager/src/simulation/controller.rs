//! What an attempt's task does around the real checkpoint coordinator.

use std::time::Duration;

use millrace_proto::JobRecord;
use millrace_runtime::checkpoint::{self, Action, Coordinator, Purpose};
use millrace_runtime::control::{Completed, Update};
use millrace_runtime::keys;

use super::Bug;
use super::host::{AttemptId, Order, Worker};
use super::oracle::assert_partition;
use super::world::{Packet, Shared};
use crate::scheduler::{Ending, Event};

const INTERVAL: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_millis(800);

pub struct Controller {
    pub attempt: AttemptId,
    term: u64,
    pub hosts: Vec<String>,
    /// With the time at which it began. Absent while a worker is not attached.
    coordinator: Option<(Coordinator, u64)>,
    /// The sessions over which its links run. A new one means that a link broke.
    sessions: Vec<Option<(u64, u64)>>,
    /// The epoch of the move that was ordered.
    next: Option<u64>,
    pub ending: Option<Ending>,
}

impl Controller {
    pub fn adopt(record: &JobRecord, term: u64) -> Self {
        let workers = &record.status.as_ref().unwrap().workers;
        let hosts = workers.iter().map(|worker| worker.task_manager.clone()).collect();
        let attempt = (record.id().to_owned(), record.epoch);
        Self {
            attempt,
            term,
            hosts,
            coordinator: None,
            sessions: Vec::new(),
            next: None,
            ending: None,
        }
    }

    pub fn deploy(record: &JobRecord, term: u64, shared: &mut Shared) -> Self {
        shared.oracle.attempt_starts(record);
        let (controller, status) = (Self::adopt(record, term), record.status.as_ref().unwrap());
        let groups = |subtask| keys::groups_of(subtask as usize, status.parallelism as usize);
        let (last_checkpoint, mut first) = (record.checkpoint.map_or(0, |key| key.id), 0);
        for (index, placement) in status.workers.iter().enumerate() {
            let last = first + placement.slots - 1;
            let key_groups = groups(first).start.into()..groups(last).end.into();
            if let Some(host) = shared.host_of(&placement.task_manager, term) {
                let worker = Worker { index, key_groups, last_checkpoint };
                host.workers.insert(controller.attempt.clone(), worker);
            }
            first = last + 1;
        }
        controller
    }

    /// Notices workers that have attached, detached or ended. Returns events for the scheduler.
    pub fn poll(&mut self, shared: &mut Shared) -> Vec<Event> {
        let (job, epoch) = self.attempt.clone();
        let mut told = Vec::new();
        for host in &self.hosts {
            match shared.host_of(host, self.term).map(|host| host.workers.get(&self.attempt)) {
                Some(Some(worker)) => told.push(worker.last_checkpoint),
                Some(None) => _ = self.ending.get_or_insert(Ending::Transient("it is gone".into())),
                None => {}
            }
        }
        let sessions = self.hosts.iter().map(|host| shared.hosts.get(host)?.session).collect();
        let has_broken = std::mem::replace(&mut self.sessions, sessions) != self.sessions;
        if told.len() < self.hosts.len() || (has_broken && self.coordinator.is_some()) {
            self.coordinator = None;
            return Vec::from_iter(self.give_up_move());
        }
        if self.coordinator.is_some() {
            return self.handle(checkpoint::Event::Tick, shared);
        }
        let last_id = told.into_iter().max().unwrap();
        let coordinator = Coordinator::new(self.hosts.len(), Some(INTERVAL), TIMEOUT, last_id);
        self.coordinator = Some((coordinator, shared.now));
        vec![Event::Updated { job, epoch, update: Update::Running }]
    }

    pub fn suspend(&mut self, next: u64, shared: &mut Shared) -> Vec<Event> {
        self.next = Some(next);
        match self.coordinator {
            Some(_) => self.handle(checkpoint::Event::Requested(Purpose::Halt), shared),
            None => Vec::from_iter(self.give_up_move()),
        }
    }

    pub fn handle(&mut self, event: checkpoint::Event, shared: &mut Shared) -> Vec<Event> {
        let Some((coordinator, began)) = &mut self.coordinator else { return Vec::new() };
        let actions = coordinator.handle(event, Duration::from_millis(shared.now - *began));
        actions.into_iter().filter_map(|action| self.act(action, shared)).collect()
    }

    fn act(&mut self, action: Action, shared: &mut Shared) -> Option<Event> {
        match action {
            Action::Trigger { id, .. } => self.send(Order::Trigger(id), shared),
            Action::Store { id, states, .. } => {
                assert_partition(
                    states.iter().map(|s| s.first_key_group..s.end_key_group).collect(),
                );
                if shared.bug == Some(Bug::CommitsUnrecorded) {
                    self.send(Order::Commit(id), shared);
                }
                let (job, epoch) = self.attempt.clone();
                let checkpoint = Completed { id, epoch, bytes: 0, duration: Duration::ZERO };
                return Some(Event::Completed { job, checkpoint });
            }
            Action::Commit(id) => self.send(Order::Commit(id), shared),
            Action::Served(_) => _ = self.ending.get_or_insert(Ending::Suspended),
            Action::Abandon { was_requested: true, .. } => return self.give_up_move(),
            _ => {}
        }
        None
    }

    fn give_up_move(&mut self) -> Option<Event> {
        let (job, cause) = (self.attempt.0.clone(), "a link broke".into());
        self.next.take().map(|epoch| Event::MoveFailed { job, epoch, cause })
    }

    fn send(&self, order: Order, shared: &mut Shared) {
        for host in &self.hosts {
            let (term, host, attempt) = (self.term, host.clone(), self.attempt.clone());
            shared.network.push(Packet::Order { term, host, attempt, order });
        }
    }
}
