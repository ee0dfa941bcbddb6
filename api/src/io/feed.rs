//! Carries rows from a thread that may block to the slot, which must not.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use millrace_runtime::batch::{BATCH_ROWS, Batch};
use millrace_runtime::encoding;
use millrace_runtime::source::{Read, SplitReader};
use parking_lot::{Condvar, Mutex};

use super::cancellation::{Cancellation, Cancelled};
use crate::error::{EngineError, EngineResult, to_engine};
use crate::{Data, Result, Stored};

/// How long a stopping job waits for a source's thread to clean up.
const CLOSING_TIME: Duration = Duration::from_secs(2);
/// Rows may be large, so the thread gets only this many batches ahead of the slot.
const BATCHES_AHEAD: usize = 2;

/// The thread's end: takes rows of type `T`, each with the position after it.
pub(super) struct Feed<T, P> {
    shared: Arc<Shared<T, P>>,
    pub cancellation: Cancellation,
}

struct Shared<T, P> {
    queue: Mutex<Queue<T, P>>,
    /// Signals room, the slot's leaving, and the thread's end.
    changed: Condvar,
}

struct Queue<T, P> {
    rows: VecDeque<(T, P)>,
    /// 0 until the slot first reads.
    capacity: usize,
    is_idle: bool,
    is_abandoned: bool,
    ending: Option<EngineResult<()>>,
    /// Set while the slot waits for news.
    waiting: Option<Waker>,
}

impl<T, P> Queue<T, P> {
    fn wake_slot(&mut self) {
        self.waiting.take().into_iter().for_each(Waker::wake);
    }
}

impl<T, P> Feed<T, P> {
    /// Waits while the job is behind.
    pub fn push(&self, row: T, position: P) -> Result<(), Cancelled> {
        let mut queue = self.shared.queue.lock();
        let is_full = |queue: &mut Queue<T, P>| queue.rows.len() >= queue.capacity;
        self.shared.changed.wait_while(&mut queue, |queue| is_full(queue) && !queue.is_abandoned);
        if queue.is_abandoned {
            return Err(Cancelled);
        }
        queue.is_idle = false;
        queue.rows.push_back((row, position));
        queue.wake_slot();
        Ok(())
    }

    /// Lets time go on without this split until its next row.
    pub fn idle(&self) {
        let mut queue = self.shared.queue.lock();
        if !std::mem::replace(&mut queue.is_idle, true) {
            queue.wake_slot();
        }
    }
}

/// The slot's end. Dropping it cancels the thread.
struct Drain<T, P> {
    shared: Arc<Shared<T, P>>,
    cancellation: Cancellation,
    /// After the last row that the job has taken; those still queued are no checkpoint's.
    position: Option<P>,
    waker: Option<Waker>,
}

/// What the readers of [`start`] gave as their position.
pub(super) fn decode_position<P: Stored>(bytes: Option<&[u8]>) -> EngineResult<Option<P>> {
    bytes.map_or(Ok(None), encoding::decode)
}

/// Runs `produce` on a new thread, for a split that has been read up to `position`.
pub(super) fn start<T: Data, P: Stored>(
    position: Option<P>,
    produce: impl FnOnce(&Feed<T, P>) -> Result<()> + Send + 'static,
) -> EngineResult<Box<dyn SplitReader>> {
    let (rows, capacity, is_idle, is_abandoned, ending, waiting) = Default::default();
    let queue = Mutex::new(Queue { rows, capacity, is_idle, is_abandoned, ending, waiting });
    let shared = Arc::new(Shared { queue, changed: Condvar::new() });
    let cancellation = Cancellation::default();
    let feed = Feed { shared: shared.clone(), cancellation: cancellation.clone() };
    super::spawn("source", move || {
        let ending = catch_unwind(AssertUnwindSafe(|| produce(&feed).map_err(to_engine)));
        let mut queue = feed.shared.queue.lock();
        queue.ending = Some(ending.map_err(EngineError::from_panic).flatten());
        queue.wake_slot();
        feed.shared.changed.notify_all();
    })?;
    Ok(Box::new(Drain { shared, cancellation, position, waker: None }))
}

impl<T: Data, P: Stored> SplitReader for Drain<T, P> {
    fn set_waker(&mut self, waker: Waker) {
        self.waker = Some(waker);
    }

    fn read(&mut self, max_rows: usize) -> EngineResult<Read> {
        let mut queue = self.shared.queue.lock();
        queue.capacity = BATCHES_AHEAD * max_rows.min(BATCH_ROWS);
        self.shared.changed.notify_all();
        if queue.rows.is_empty() {
            queue.waiting = self.waker.clone();
            return match &queue.ending {
                Some(ending) => ending.clone().map(|()| Read::End),
                None if queue.is_idle => Ok(Read::Idle(Duration::MAX)),
                None => Ok(Read::Pending(Duration::MAX)),
            };
        }
        let count = max_rows.min(queue.rows.len());
        let rows = queue.rows.drain(..count).map(|(row, position)| {
            self.position = Some(position);
            row
        });
        Ok(Read::Rows(Batch::new(rows.collect::<Vec<T>>())))
    }

    fn position(&self) -> EngineResult<Vec<u8>> {
        let mut bytes = Vec::new();
        encoding::encode(&self.position, &mut bytes).map(|()| bytes)
    }
}

impl<T, P> Drop for Drain<T, P> {
    fn drop(&mut self) {
        let mut queue = self.shared.queue.lock();
        if queue.ending.is_none() {
            queue.is_abandoned = true;
            self.shared.changed.notify_all();
            parking_lot::MutexGuard::unlocked(&mut queue, || self.cancellation.cancel());
            let is_running = |queue: &mut Queue<T, P>| queue.ending.is_none();
            self.shared.changed.wait_while_for(&mut queue, is_running, CLOSING_TIME);
        }
    }
}
