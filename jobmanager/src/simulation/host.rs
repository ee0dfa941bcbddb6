//! A task manager and its workers.

use std::collections::BTreeMap;
use std::ops::Range;

use millrace_proto::SubtaskState;
use millrace_runtime::checkpoint::Event;

use super::oracle::Oracle;

/// A job and an epoch.
pub type AttemptId = (String, u64);

pub const SLOTS: u32 = 3;

#[derive(Default)]
pub struct Host {
    /// The term of the leader that it is registering with.
    pub courted: Option<u64>,
    /// The term of the leader that it obeys, who may long have been replaced, and the session.
    pub session: Option<(u64, u64)>,
    pub is_leaving: bool,
    pub workers: BTreeMap<AttemptId, Worker>,
}

pub struct Worker {
    pub index: usize,
    pub key_groups: Range<u32>,
    pub last_checkpoint: u64,
}

#[derive(Clone, Copy)]
pub enum Order {
    Trigger(u64),
    Commit(u64),
}

impl Host {
    pub fn obeys(&self, term: u64) -> bool {
        self.session.is_some_and(|(own, _)| own == term)
    }

    /// Returns the worker's answer.
    pub fn obey(
        &mut self,
        attempt: &AttemptId,
        order: Order,
        oracle: &mut Oracle,
    ) -> Option<Event> {
        let Worker { index, key_groups, last_checkpoint } = self.workers.get_mut(attempt)?;
        match order {
            Order::Trigger(id) if id > *last_checkpoint => {
                *last_checkpoint = id;
                let (first_key_group, end_key_group) = (key_groups.start, key_groups.end);
                let state = SubtaskState { first_key_group, end_key_group, ..Default::default() };
                Some(Event::Acknowledged { worker: *index, id, states: vec![state] })
            }
            Order::Trigger(_) => None,
            Order::Commit(id) => {
                oracle.output_is_committed(&attempt.0, (attempt.1, id));
                Some(Event::Committed { worker: *index, id })
            }
        }
    }
}
