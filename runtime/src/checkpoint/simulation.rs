//! The coordinator under events that come late, twice or never.

use std::time::Duration;

use millrace_proto::SubtaskState;
use rand::prelude::*;

use super::{Action, Coordinator, Event, Purpose};

const SECOND: Duration = Duration::from_secs(1);

struct World {
    random: StdRng,
    workers: usize,
    in_flight: Vec<Event>,
    delivered: Vec<Event>,
    last_id: u64,
    final_id: Option<u64>,
    request: Option<Purpose>,
    is_paused: bool,
    /// Abandoned or exported.
    never_complete: Vec<u64>,
}

fn acknowledged(worker: usize, id: u64) -> Event {
    Event::Acknowledged { worker, id, states: vec![SubtaskState::default()] }
}

impl World {
    fn next_event(&mut self) -> Event {
        if self.request.is_none() && !self.is_paused && self.random.random_bool(0.05) {
            let purposes = [Purpose::Checkpoint, Purpose::Savepoint, Purpose::Halt];
            return Event::Requested(
                *self.request.insert(*purposes.choose(&mut self.random).unwrap()),
            );
        }
        let index = self.random.random_range(0..=self.in_flight.len());
        match self.in_flight.get(index).cloned() {
            Some(Event::InputEnded(_)) if self.random.random_bool(0.95) => Event::Tick,
            Some(event) if event != Event::Released && self.random.random_bool(0.2) => event,
            Some(_) => self.in_flight.swap_remove(index),
            None => Event::Tick,
        }
    }

    fn all_said(&self, event: impl Fn(usize) -> Event) -> bool {
        (0..self.workers).all(|worker| self.delivered.contains(&event(worker)))
    }

    fn send_or_fail(&mut self, id: u64, event: Event) {
        let failed = Event::Failed { id, cause: String::new() };
        self.in_flight.push(if self.random.random_bool(0.1) { failed } else { event });
    }

    fn check(&mut self, action: Action) {
        match action {
            Action::Trigger { id, pauses } => {
                assert_eq!(id, std::mem::replace(&mut self.last_id, id) + 1);
                self.final_id = self.all_said(Event::InputEnded).then_some(id);
                assert!(!self.is_paused || self.final_id.is_some());
                assert!(!pauses || self.request == Some(Purpose::Halt));
                self.is_paused = pauses;
                for worker in 0..self.workers {
                    if self.random.random_bool(0.97) {
                        self.send_or_fail(id, acknowledged(worker, id));
                    }
                }
            }
            Action::Store { id, is_final, states } => {
                assert!(self.all_said(|worker| acknowledged(worker, id)));
                assert_eq!((states.len(), is_final), (self.workers, self.final_id == Some(id)));
                self.send_or_fail(id, Event::Stored(id));
            }
            Action::Export { id, states } => {
                assert_eq!(self.request.take(), Some(Purpose::Savepoint));
                assert_eq!(states.len(), self.workers);
                self.never_complete.push(id);
            }
            Action::Commit(id) => {
                assert!(self.delivered.contains(&Event::Stored(id)));
                assert!(!self.never_complete.contains(&id));
                self.in_flight
                    .extend((0..self.workers).map(|worker| Event::Committed { worker, id }));
            }
            Action::Served(id) => {
                assert!(self.delivered.contains(&Event::Stored(id)));
                if self.request.take().unwrap() == Purpose::Halt {
                    assert!(
                        self.is_paused && self.all_said(|worker| Event::Committed { worker, id })
                    );
                    self.in_flight.push(Event::Released);
                }
            }
            Action::Abandon { id, was_requested, .. } => {
                assert_eq!(self.request.take_if(|_| was_requested).is_some(), was_requested);
                self.never_complete.push(id);
            }
            Action::Resume => assert!(std::mem::take(&mut self.is_paused)),
            Action::Finish => {
                let id = self.final_id.unwrap();
                assert!(self.all_said(|worker| Event::Committed { worker, id }));
            }
        }
    }
}

fn simulate(seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let workers = random.random_range(1..5);
    let mut coordinator = Coordinator::new(workers, Some(3 * SECOND), 40 * SECOND, 7);
    let mut world = World {
        random,
        workers,
        in_flight: (0..workers).map(Event::InputEnded).collect(),
        delivered: Vec::new(),
        last_id: 7,
        final_id: None,
        request: None,
        is_paused: false,
        never_complete: Vec::new(),
    };
    for second in 0..10_000 {
        let event = world.next_event();
        world.delivered.push(event.clone());
        let actions = coordinator.handle(event, second * SECOND);
        let has_finished = actions.contains(&Action::Finish);
        actions.into_iter().for_each(|action| world.check(action));
        if has_finished {
            return;
        }
    }
    panic!("seed {seed} never finished");
}

#[test]
fn output_is_committed_only_after_a_whole_checkpoint_is_recorded() {
    (0..500).for_each(simulate);
}

#[test]
fn failed_checkpoints_are_retried_ever_more_slowly() {
    let mut coordinator = Coordinator::new(1, Some(SECOND), 60 * SECOND, 0);
    let mut pauses = Vec::new();
    for id in 1..=7 {
        let now = coordinator.deadline().unwrap();
        assert_eq!(coordinator.handle(Event::Tick, now), [Action::Trigger { id, pauses: false }]);
        coordinator.handle(Event::Failed { id, cause: String::new() }, now);
        pauses.push((coordinator.deadline().unwrap() - now).as_millis());
    }
    assert_eq!(pauses, [250, 500, 1000, 2000, 4000, 5000, 5000]);
}
