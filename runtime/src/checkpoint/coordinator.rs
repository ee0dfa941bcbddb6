//! Decides when a checkpoint starts and when it counts. Events in, actions out, and no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use millrace_proto::SubtaskState;

/// Something that happened. Workers are numbered from 0.
#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    /// The clock has reached [`Coordinator::deadline`].
    Tick,
    /// A worker's state for a checkpoint is durable.
    Acknowledged {
        /// Who says so.
        worker: usize,
        /// Which checkpoint.
        id: u64,
        /// The worker's part of it.
        states: Vec<SubtaskState>,
    },
    /// This worker has processed all its input.
    InputEnded(usize),
    /// This checkpoint's metadata is durable.
    Stored(u64),
    /// A worker has committed the output that a checkpoint covers.
    Committed {
        /// Who says so.
        worker: usize,
        /// Which checkpoint.
        id: u64,
    },
}

/// Something to do.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// Have every worker start this checkpoint.
    Trigger(u64),
    /// Make a checkpoint's metadata durable, then say [`Event::Stored`].
    Store {
        /// Which checkpoint.
        id: u64,
        /// Whether it was started after all input had ended.
        is_final: bool,
        /// Every worker's part.
        states: Vec<SubtaskState>,
    },
    /// Have every worker commit up to this checkpoint.
    Commit(u64),
    /// All output is committed: the job has succeeded.
    Finish,
}

#[derive(Debug)]
enum Phase {
    Waiting,
    Collecting { is_final: bool, states: BTreeMap<usize, Vec<SubtaskState>> },
    Storing { is_final: bool },
    Finishing { committed: BTreeSet<usize> },
    Finished,
}

/// The checkpoints of one attempt, one at a time. Times count from the attempt's start.
#[derive(Debug)]
pub struct Coordinator {
    workers: usize,
    interval: Option<Duration>,
    id: u64,
    last_trigger: Duration,
    ended: BTreeSet<usize>,
    phase: Phase,
}

impl Coordinator {
    /// Numbers checkpoints from `last_id + 1`. Without an `interval` there is only the final one.
    pub fn new(workers: usize, interval: Option<Duration>, last_id: u64) -> Self {
        Self {
            workers,
            interval,
            id: last_id,
            last_trigger: Duration::ZERO,
            ended: BTreeSet::new(),
            phase: Phase::Waiting,
        }
    }

    /// When the next [`Event::Tick`] is wanted.
    pub fn deadline(&self) -> Option<Duration> {
        let interval = self.interval.filter(|_| matches!(self.phase, Phase::Waiting))?;
        self.last_trigger.checked_add(interval)
    }

    /// Takes an event; one that is stale or repeated changes nothing.
    pub fn handle(&mut self, event: Event, now: Duration) -> Vec<Action> {
        let mut actions = Vec::from_iter(self.apply(event));
        let has_ended = self.ended.len() == self.workers;
        let is_due = match self.phase {
            Phase::Waiting => has_ended || self.deadline().is_some_and(|deadline| deadline <= now),
            // The final checkpoint subsumes one that is still uploading state nobody needs now.
            Phase::Collecting { is_final, .. } => has_ended && !is_final,
            _ => false,
        };
        if is_due {
            self.id += 1;
            self.last_trigger = now;
            self.phase = Phase::Collecting { is_final: has_ended, states: BTreeMap::new() };
            actions.push(Action::Trigger(self.id));
        }
        actions
    }

    fn apply(&mut self, event: Event) -> Option<Action> {
        match (event, &mut self.phase) {
            (Event::InputEnded(worker), _) => _ = self.ended.insert(worker),
            (
                Event::Acknowledged { worker, id, states: part },
                Phase::Collecting { is_final, states },
            ) if id == self.id => {
                states.insert(worker, part);
                if states.len() == self.workers {
                    let is_final = *is_final;
                    let states = std::mem::take(states).into_values().flatten().collect();
                    self.phase = Phase::Storing { is_final };
                    return Some(Action::Store { id, is_final, states });
                }
            }
            (Event::Stored(id), Phase::Storing { is_final }) if id == self.id => {
                self.phase = match is_final {
                    true => Phase::Finishing { committed: BTreeSet::new() },
                    false => Phase::Waiting,
                };
                return Some(Action::Commit(id));
            }
            (Event::Committed { worker, id }, Phase::Finishing { committed }) if id == self.id => {
                committed.insert(worker);
                if committed.len() == self.workers {
                    self.phase = Phase::Finished;
                    return Some(Action::Finish);
                }
            }
            _ => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    /// Delivers events in any order and some of them twice, and checks what may follow what.
    fn simulate(seed: u64) {
        let mut random = StdRng::seed_from_u64(seed);
        let workers = random.random_range(1..5);
        let mut coordinator = Coordinator::new(workers, Some(Duration::from_secs(3)), 7);
        let mut in_flight: Vec<_> = (0..workers).map(Event::InputEnded).collect();
        let (mut delivered, mut last_id, mut final_id) = (Vec::new(), 7, None);
        for second in 0..10_000 {
            let index = random.random_range(0..=in_flight.len());
            let event = match in_flight.get(index).cloned() {
                Some(Event::InputEnded(_)) if random.random_bool(0.9) => Event::Tick,
                Some(event) if random.random_bool(0.2) => event,
                Some(_) => in_flight.swap_remove(index),
                None => Event::Tick,
            };
            delivered.push(event.clone());
            let acknowledged = |worker, id| Event::Acknowledged {
                worker,
                id,
                states: vec![SubtaskState::default()],
            };
            let all = |event: &dyn Fn(usize) -> Event| {
                (0..workers).all(|w| delivered.contains(&event(w)))
            };
            for action in coordinator.handle(event, Duration::from_secs(second)) {
                match action {
                    Action::Trigger(id) => {
                        assert_eq!(id, std::mem::replace(&mut last_id, id) + 1);
                        final_id = all(&Event::InputEnded).then_some(id);
                        in_flight.extend((0..workers).map(|worker| acknowledged(worker, id)));
                    }
                    Action::Store { id, is_final, states } => {
                        assert!(all(&|worker| acknowledged(worker, id)));
                        assert_eq!((states.len(), is_final), (workers, final_id == Some(id)));
                        in_flight.push(Event::Stored(id));
                    }
                    Action::Commit(id) => {
                        assert!(delivered.contains(&Event::Stored(id)));
                        in_flight
                            .extend((0..workers).map(|worker| Event::Committed { worker, id }));
                    }
                    Action::Finish => {
                        let id = final_id.unwrap();
                        return assert!(all(&|worker| Event::Committed { worker, id }));
                    }
                }
            }
        }
        panic!("seed {seed} never finished");
    }

    #[test]
    fn output_is_committed_only_after_a_whole_checkpoint_is_stored() {
        (0..500).for_each(simulate);
    }
}
