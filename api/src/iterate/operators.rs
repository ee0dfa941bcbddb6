//! The operators that make up a loop, and what those of one subtask share.

use std::cell::{RefCell, RefMut};
use std::collections::HashMap;
use std::marker::PhantomData;
use std::rc::Rc;

use millrace_runtime::async_trait;
use millrace_runtime::batch::Batch;
use millrace_runtime::operator::{Alarm, Context, Operator, Output};
use millrace_runtime::state::{Cache, Changes};
use millrace_runtime::time::{NO_WATERMARK, Timestamp};

use super::queue::Queue;
use crate::Stored;
use crate::error::{EngineError, EngineResult};
use crate::records::{Records, Stamps};

/// The number of batches in a queue beyond which they take precedence over new rows.
const MAX_BACKLOG: usize = 64;

/// A probe, and whether one subtask was quiet during it.
pub(super) type Vote = (Timestamp, bool);

#[derive(Default)]
struct Loop {
    /// The head's. It is missing, as is the queue, if the loop ended before the last restore.
    alarm: Option<Alarm>,
    queue: Option<Queue>,
    /// How many more barriers have passed the head than the judge.
    open_barriers: isize,
    phase: Phase,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Phase {
    #[default]
    Running,
    Probing {
        probe: Timestamp,
        is_quiet: bool,
    },
    Voted,
    Over,
}

/// One subtask's part of a loop. No borrow of it is held across a wait.
#[derive(Clone)]
struct Shared(Rc<RefCell<Loop>>);

impl Shared {
    fn open(context: &mut Context<'_>, name: &str) -> EngineResult<Self> {
        context.shared(name).map(Self)
    }

    fn get(&self) -> RefMut<'_, Loop> {
        self.0.borrow_mut()
    }

    fn wake_head(&self) {
        self.get().alarm.iter().for_each(Alarm::ring);
    }
}

impl Loop {
    fn backlog(&self) -> usize {
        self.queue.as_ref().map_or(0, Queue::batch_count)
    }
}

impl Cache for Shared {
    fn tidy(&mut self) -> usize {
        self.get().queue.as_mut().map_or(0, |queue| queue.batches.tidy())
    }

    fn write_back(&mut self, changes: &mut Changes) -> EngineResult<()> {
        self.get().queue.as_mut().map_or(Ok(()), |queue| queue.batches.write_back(changes))
    }

    fn evict(&mut self) {
        self.get().queue.iter_mut().for_each(|queue| queue.batches.evict());
    }
}

fn untimed<T: Stored>(values: Vec<T>) -> Batch {
    Batch::new(Records { values, stamps: Stamps::default() })
}

pub(super) struct Head<T> {
    shared: Shared,
    alarm: Alarm,
    has_input: bool,
    /// Goes on from the last run's, which the loop's operators have restored as their watermark.
    probe: Timestamp,
    rows: PhantomData<T>,
}

impl<T: Stored> Head<T> {
    pub fn open(context: &mut Context<'_>, name: &str) -> EngineResult<Self> {
        let (shared, alarm) = (Shared::open(context, name)?, context.alarm());
        shared.get().alarm = Some(alarm.clone());
        alarm.ring();
        let probe = context.restored_output_watermark();
        Ok(Self { shared, alarm, has_input: true, probe, rows: PhantomData })
    }

    /// Takes rows from the queue, or else starts a probe if one is due.
    fn step(&mut self) -> EngineResult<Vec<T>> {
        let Loop { queue, open_barriers, phase, .. } = &mut *self.shared.get();
        if *open_barriers > 0 {
            return Ok(Vec::new());
        }
        let rows = queue.as_mut().map_or(Ok(Vec::new()), Queue::pop)?;
        if !rows.is_empty() {
            self.alarm.ring();
            if let Phase::Probing { is_quiet, .. } = phase {
                *is_quiet = false;
            }
        } else if !self.has_input && *phase == Phase::Running {
            self.probe += 1;
            *phase = Phase::Probing { probe: self.probe, is_quiet: true };
        }
        Ok(rows)
    }
}

#[async_trait(?Send)]
impl<T: Stored> Operator for Head<T> {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> EngineResult<()> {
        // New rows wait for one lap of a long queue, or a fast source would lengthen it for ever.
        let backlog = self.shared.get().backlog();
        for _ in MAX_BACKLOG..backlog {
            if self.shared.get().backlog() > MAX_BACKLOG {
                out.emit(untimed(self.step()?)).await?;
            }
        }
        out.emit(untimed(batch.downcast::<Records<T>>()?.values)).await
    }

    fn output_watermark(&self, _: Timestamp) -> Timestamp {
        self.probe
    }

    fn keeps_own_time(&self) -> bool {
        true
    }

    fn delays_rows(&self) -> bool {
        true
    }

    async fn drain(&mut self, _: &mut Output) -> EngineResult<()> {
        self.shared.get().open_barriers += 1;
        Ok(())
    }

    fn wake_at(&self) -> Option<Timestamp> {
        self.alarm.wake_at()
    }

    async fn wake(&mut self, _: Timestamp, out: &mut Output) -> EngineResult<()> {
        self.alarm.reset();
        out.emit(untimed(self.step()?)).await
    }

    async fn end_input(&mut self, _: usize, _: &mut Output) -> EngineResult<()> {
        self.has_input = false;
        self.alarm.ring();
        Ok(())
    }

    fn is_busy(&self) -> bool {
        self.shared.get().phase != Phase::Over
    }
}

pub(super) struct Tail<T> {
    shared: Shared,
    rows: PhantomData<T>,
}

impl<T> Tail<T> {
    pub fn open(context: &mut Context<'_>, name: &str) -> EngineResult<Self> {
        let shared = Shared::open(context, name)?;
        shared.get().queue = Some(Queue::open(context)?);
        Ok(Self { shared, rows: PhantomData })
    }
}

#[async_trait(?Send)]
impl<T: Stored> Operator for Tail<T> {
    async fn process(&mut self, _: usize, batch: Batch, _: &mut Output) -> EngineResult<()> {
        let rows: Records<T> = batch.downcast()?;
        self.shared.wake_head();
        self.shared.get().queue.as_mut().map_or(Ok(()), |queue| queue.push(&rows.values))?;
        if self.shared.get().phase == Phase::Over {
            return Err(too_late());
        }
        Ok(())
    }

    async fn advance(&mut self, watermark: Timestamp, out: &mut Output) -> EngineResult<()> {
        let Phase::Probing { probe, is_quiet } = self.shared.get().phase else { return Ok(()) };
        if watermark < probe {
            return Ok(());
        }
        let vote: Vote = (probe, is_quiet && self.shared.get().backlog() == 0);
        self.shared.get().phase = Phase::Voted;
        out.emit(untimed(vec![vote])).await
    }

    fn output_watermark(&self, _: Timestamp) -> Timestamp {
        NO_WATERMARK
    }

    async fn finish(&mut self, _: &mut Output) -> EngineResult<()> {
        let queue = self.shared.get().queue.take();
        if queue.is_none_or(|queue| queue.batch_count() == 0) { Ok(()) } else { Err(too_late()) }
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![&mut self.shared]
    }
}

fn too_late() -> EngineError {
    EngineError::Value(
        "a row was sent round again after the loop had run empty. Feed rows back in answer to \
         rows, and not from timers or at the end of the input"
            .into(),
    )
}

pub(super) struct Judge {
    shared: Shared,
    voters: usize,
    /// By probe: the number of votes, and whether all were quiet.
    tallies: HashMap<Timestamp, (usize, bool)>,
}

impl Judge {
    pub fn open(context: &mut Context<'_>, name: &str) -> EngineResult<Self> {
        let shared = Shared::open(context, name)?;
        Ok(Self { shared, voters: context.parallelism, tallies: HashMap::new() })
    }
}

#[async_trait(?Send)]
impl Operator for Judge {
    async fn process(&mut self, _: usize, batch: Batch, _: &mut Output) -> EngineResult<()> {
        for (probe, is_quiet) in batch.downcast::<Records<Vote>>()?.values {
            let (votes, were_quiet) = self.tallies.remove(&probe).unwrap_or((0, true));
            if votes + 1 < self.voters {
                self.tallies.insert(probe, (votes + 1, were_quiet && is_quiet));
            } else {
                let is_over = were_quiet && is_quiet;
                self.shared.get().phase = if is_over { Phase::Over } else { Phase::Running };
                self.shared.wake_head();
            }
        }
        Ok(())
    }

    /// A barrier that gets here has passed the tail.
    async fn drain(&mut self, _: &mut Output) -> EngineResult<()> {
        self.shared.get().open_barriers -= 1;
        self.shared.wake_head();
        Ok(())
    }
}

/// Keeps probes from being taken for watermarks outside the loop.
pub(super) struct Exit;

#[async_trait(?Send)]
impl Operator for Exit {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> EngineResult<()> {
        out.emit(batch).await
    }

    fn output_watermark(&self, _: Timestamp) -> Timestamp {
        NO_WATERMARK
    }
}
