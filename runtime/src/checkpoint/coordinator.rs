//! Decides when a checkpoint starts and when it counts. Events in, actions out, and no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use millrace_proto::SubtaskState;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

/// Why someone asks for a checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To have an ordinary one now.
    Checkpoint,
    /// To copy it. It is not recorded, and commits nothing.
    Savepoint,
    /// To end the attempt there. Sources pause at its barrier.
    Halt,
}

/// Something that happened. Workers are numbered from 0.
#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    /// The clock has reached [`Coordinator::deadline`].
    Tick,
    /// Someone wants a checkpoint, and asks for no other until this one is served, exported or
    /// abandoned. If the input ends first, [`Action::Finish`] is the answer.
    Requested(Purpose),
    /// The halt that was served is not wanted after all.
    Released,
    /// A worker's state for a checkpoint is durable.
    Acknowledged {
        /// Who says so.
        worker: usize,
        /// Which checkpoint.
        id: u64,
        /// The worker's part of it.
        states: Vec<SubtaskState>,
    },
    /// A worker's state or the metadata could not be stored.
    Failed {
        /// Which checkpoint.
        id: u64,
        /// Why not.
        cause: String,
    },
    /// This worker has processed all its input.
    InputEnded(usize),
    /// This checkpoint's metadata is durable and recorded.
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
    /// Have every worker start a checkpoint.
    Trigger {
        /// Which checkpoint.
        id: u64,
        /// Whether sources read nothing behind its barrier.
        pauses: bool,
    },
    /// Store and record a checkpoint, then say [`Event::Stored`] or [`Event::Failed`].
    Store {
        /// Which checkpoint.
        id: u64,
        /// Whether it was started after all input had ended.
        is_final: bool,
        /// Every worker's part.
        states: Vec<SubtaskState>,
    },
    /// Write the savepoint that was requested.
    Export {
        /// Which checkpoint.
        id: u64,
        /// Every worker's part.
        states: Vec<SubtaskState>,
    },
    /// Have every worker commit up to this checkpoint.
    Commit(u64),
    /// This checkpoint is the one that was requested. For a halt, its output is committed.
    Served(u64),
    /// Tell of a checkpoint that will never complete.
    Abandon {
        /// Which checkpoint.
        id: u64,
        /// Why not.
        cause: String,
        /// Whether the request fails with it.
        was_requested: bool,
    },
    /// Have paused sources read on.
    Resume,
    /// All output is committed: the job has succeeded.
    Finish,
}

#[derive(Debug)]
enum Phase {
    Waiting,
    Collecting(BTreeMap<usize, Vec<SubtaskState>>),
    Storing,
    /// With the workers that have committed.
    Committing(BTreeSet<usize>),
    Halted,
    Finished,
}

/// What the checkpoint under way is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Periodic,
    Requested(Purpose),
    Final,
}

const HALT: Kind = Kind::Requested(Purpose::Halt);

/// The checkpoints of one controller, one at a time. Times count from the controller's start.
#[derive(Debug)]
pub struct Coordinator {
    workers: usize,
    interval: Option<Duration>,
    timeout: Duration,
    id: u64,
    kind: Kind,
    phase: Phase,
    triggered_at: Duration,
    /// When the next periodic checkpoint is due.
    due_at: Option<Duration>,
    /// The last pause after a failure, until a checkpoint completes.
    backoff: Option<Duration>,
    wanted: Option<Purpose>,
    ended: BTreeSet<usize>,
}

impl Coordinator {
    /// Numbers checkpoints from `last_id + 1`. Without an `interval` none is periodic. One that is
    /// not acknowledged within `timeout` is abandoned.
    pub fn new(
        workers: usize,
        interval: Option<Duration>,
        timeout: Duration,
        last_id: u64,
    ) -> Self {
        Self {
            workers,
            interval,
            timeout,
            id: last_id,
            kind: Kind::Periodic,
            phase: Phase::Waiting,
            triggered_at: Duration::ZERO,
            due_at: interval,
            backoff: None,
            wanted: None,
            ended: BTreeSet::new(),
        }
    }

    /// Makes the next checkpoint due at once, if the job takes any.
    pub fn hurry(&mut self) {
        self.due_at = self.due_at.and(Some(Duration::ZERO));
    }

    /// When the next [`Event::Tick`] is wanted.
    pub fn deadline(&self) -> Option<Duration> {
        match self.phase {
            Phase::Waiting => self.due_at,
            Phase::Collecting(_) => self.triggered_at.checked_add(self.timeout),
            _ => None,
        }
    }

    /// Takes an event; one that is stale or repeated changes nothing.
    pub fn handle(&mut self, event: Event, now: Duration) -> Vec<Action> {
        let mut actions = self.apply(event, now);
        if matches!(self.phase, Phase::Collecting(_)) && self.is_due(now) {
            let cause = format!(
                "it took longer than `execution.checkpointing.timeout`, which is {:?}",
                self.timeout
            );
            actions.extend(self.abandon(cause, now));
        }
        actions.extend(self.next_kind(now).map(|kind| self.trigger(kind, now)));
        actions
    }

    fn is_due(&self, now: Duration) -> bool {
        self.deadline().is_some_and(|deadline| deadline <= now)
    }

    fn next_kind(&self, now: Duration) -> Option<Kind> {
        let has_ended = self.ended.len() == self.workers;
        match self.phase {
            Phase::Waiting if has_ended => {
                (self.backoff.is_none() || self.is_due(now)).then_some(Kind::Final)
            }
            Phase::Waiting => {
                self.wanted.map(Kind::Requested).or(self.is_due(now).then_some(Kind::Periodic))
            }
            // The final checkpoint subsumes one that is still uploading state nobody needs now.
            Phase::Collecting(_) if has_ended && self.kind != Kind::Final => Some(Kind::Final),
            _ => None,
        }
    }

    fn trigger(&mut self, kind: Kind, now: Duration) -> Action {
        self.id += 1;
        (self.kind, self.triggered_at) = (kind, now);
        self.phase = Phase::Collecting(BTreeMap::new());
        // Savepoints must not put off the checkpoints that commit output.
        if kind != Kind::Requested(Purpose::Savepoint) {
            self.due_at = self.interval.and_then(|interval| now.checked_add(interval));
        }
        Action::Trigger { id: self.id, pauses: kind == HALT }
    }

    fn apply(&mut self, event: Event, now: Duration) -> Vec<Action> {
        match (event, &mut self.phase) {
            (Event::InputEnded(worker), _) => _ = self.ended.insert(worker),
            (Event::Requested(purpose), _) => self.wanted = Some(purpose),
            (Event::Released, Phase::Halted) => {
                self.phase = Phase::Waiting;
                return vec![Action::Resume];
            }
            (Event::Acknowledged { worker, id, states }, Phase::Collecting(parts))
                if id == self.id =>
            {
                parts.insert(worker, states);
                if parts.len() == self.workers {
                    let states = std::mem::take(parts).into_values().flatten().collect();
                    return vec![self.collected(states)];
                }
            }
            (Event::Failed { id, cause }, Phase::Collecting(_) | Phase::Storing)
                if id == self.id =>
            {
                return self.abandon(cause, now);
            }
            (Event::Stored(id), Phase::Storing) if id == self.id => return self.stored(),
            (Event::Committed { worker, id }, Phase::Committing(committed)) if id == self.id => {
                committed.insert(worker);
                if committed.len() == self.workers {
                    let action;
                    (self.phase, action) = match self.kind {
                        Kind::Final => (Phase::Finished, Action::Finish),
                        _ => (Phase::Halted, Action::Served(id)),
                    };
                    self.wanted = None;
                    return vec![action];
                }
            }
            _ => {}
        }
        Vec::new()
    }

    fn collected(&mut self, states: Vec<SubtaskState>) -> Action {
        if self.kind == Kind::Requested(Purpose::Savepoint) {
            (self.phase, self.wanted) = (Phase::Waiting, None);
            return Action::Export { id: self.id, states };
        }
        self.phase = Phase::Storing;
        Action::Store { id: self.id, is_final: self.kind == Kind::Final, states }
    }

    fn stored(&mut self) -> Vec<Action> {
        let mut actions = vec![Action::Commit(self.id)];
        (self.phase, self.backoff) = (Phase::Waiting, None);
        match self.kind {
            Kind::Final | HALT => self.phase = Phase::Committing(BTreeSet::new()),
            Kind::Requested(_) => {
                self.wanted = None;
                actions.push(Action::Served(self.id));
            }
            Kind::Periodic => {}
        }
        actions
    }

    fn abandon(&mut self, cause: String, now: Duration) -> Vec<Action> {
        let backoff = self.backoff.map_or(FIRST_BACKOFF, |last| MAX_BACKOFF.min(2 * last));
        self.phase = Phase::Waiting;
        // A savepoint is not retried: as a checkpoint, it would commit output ahead of time.
        if self.kind != Kind::Requested(Purpose::Savepoint) {
            (self.backoff, self.due_at) = (Some(backoff), Some(now + backoff));
        }
        let was_requested = self.kind != Kind::Periodic && self.wanted.take().is_some();
        let mut actions = vec![Action::Abandon { id: self.id, cause, was_requested }];
        actions.extend((self.kind == HALT).then_some(Action::Resume));
        actions
    }
}
