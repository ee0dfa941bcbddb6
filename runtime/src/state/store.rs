//! A subtask's handle on its disk.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::TryRecvError;
use std::sync::{Arc, OnceLock, mpsc};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::oneshot;
use xxhash_rust::xxh3::xxh3_64;

use super::budget::{Pressure, Share};
use super::changes::Changes;
use super::cursor::Cursor;
use super::database::{Database, Frozen, Inheritance};
use super::writer::{Disk, Work, Writer, stopped};
use super::{Budget, Cache};
use crate::Result;

/// Answers once the writer has done all that it was given before.
type Receipt = mpsc::Receiver<Result<()>>;

/// The disk behind one subtask's tables and timers, each of which has its own name in it.
#[derive(Clone)]
pub struct Store(Rc<Inner>);

struct Inner {
    disk: Arc<Disk>,
    writer: OnceCell<Writer>,
    budget: Arc<Budget>,
    share: RefCell<Share>,
    /// While room is being made: answers once the caches' content is on disk.
    spill: Cell<Option<Receipt>>,
    was_restored: bool,
    has_queued_work: Cell<bool>,
    has_expiry: Cell<bool>,
}

impl Store {
    pub(crate) fn open(
        folder: PathBuf,
        budget: &Arc<Budget>,
        groups: Range<u16>,
        inheritance: Inheritance,
    ) -> Result<Self> {
        let (blocks, database) = (budget.blocks.clone(), OnceLock::new());
        let disk =
            Disk { folder, groups, blocks, database, closing: false.into(), written: 0.into() };
        let was_restored = !inheritance.shards.is_empty();
        if was_restored {
            disk.open(inheritance)?;
        }
        Ok(Self(Rc::new(Inner {
            disk: Arc::new(disk),
            writer: OnceCell::new(),
            budget: budget.clone(),
            share: RefCell::new(budget.share()),
            spill: Cell::new(None),
            was_restored,
            has_queued_work: Cell::new(false),
            has_expiry: Cell::new(false),
        })))
    }

    /// Freezes what has changed in `caches`, and queues it for writing.
    pub(crate) fn write_back(&self, caches: &mut [&mut dyn Cache]) -> Result<()> {
        let mut changes = Changes::default();
        caches.iter_mut().try_for_each(|cache| cache.write_back(&mut changes))?;
        if changes.is_empty() { Ok(()) } else { self.send(Work::Write(changes)) }
    }

    /// Moves `caches`, which must be all of the operator's state, to disk if memory is short. All
    /// slots become invalid. The engine does this after every call; an operator need only do so
    /// within a call that works through an unbounded amount of state.
    pub fn make_room(&self, caches: &mut [&mut dyn Cache]) -> Result<()> {
        let mut share = self.0.share.borrow_mut();
        let held = tidy(caches);
        share.set(held);
        let pressure = share.pressure();
        let spill = match self.0.spill.take() {
            Some(spill) => spill,
            None if pressure == Pressure::None => return Ok(()),
            None => {
                // Waiting for the writer keeps frozen changes from piling up.
                self.settle()?;
                self.write_back(caches)?;
                self.receipt()?
            }
        };
        // The operator goes on meanwhile, and the entries that it changes are those that stay.
        if pressure != Pressure::Full && matches!(spill.try_recv(), Err(TryRecvError::Empty)) {
            self.0.spill.set(Some(spill));
            return Ok(());
        }
        self.shed(caches)?;
        if tidy(caches) > held / 2 {
            self.evict(caches)?;
        }
        share.set(tidy(caches));
        share.note_overflow();
        Ok(())
    }

    /// Drops what has not changed since the last write-back.
    pub(super) fn shed(&self, caches: &mut [&mut dyn Cache]) -> Result<()> {
        self.settle()?;
        caches.iter_mut().for_each(|cache| cache.shed());
        Ok(())
    }

    /// Drops everything.
    pub(super) fn evict(&self, caches: &mut [&mut dyn Cache]) -> Result<()> {
        self.write_back(caches)?;
        caches.iter_mut().for_each(|cache| cache.evict());
        self.settle()
    }

    /// Returns once `changes` are in the database.
    pub(super) fn write_now(&self, changes: Changes) -> Result<()> {
        self.send(Work::Write(changes))?;
        self.settle()
    }

    /// A copy of all that was written back so far, unless that is nothing.
    pub(crate) fn checkpoint(&self, id: u64) -> Result<Option<BoxFuture<'static, Result<Frozen>>>> {
        if !self.0.was_restored && self.0.writer.get().is_none() {
            return Ok(None);
        }
        let folder = self.0.disk.folder.join(format!("checkpoint-{id}"));
        let (done, linked) = oneshot::channel();
        self.send(Work::Checkpoint(folder, done))?;
        let disk = Arc::downgrade(&self.0.disk);
        let linked = async move {
            let outcome = linked.await.unwrap_or_else(|_| Err(stopped()));
            if outcome.is_err()
                && disk.upgrade().is_none_or(|disk| disk.closing.load(Ordering::Relaxed))
            {
                // The slot is stopping, and it is for the slot to say why.
                std::future::pending::<()>().await;
            }
            outcome
        };
        Ok(Some(linked.boxed()))
    }

    /// Whether any of the state is tied to a time, and so will not be kept for ever.
    pub(crate) fn has_expiry(&self) -> bool {
        self.0.has_expiry.get()
    }

    /// The size of all files that RocksDB was given or has made of them.
    pub(crate) fn bytes_written(&self) -> u64 {
        self.0.disk.written.load(Ordering::Relaxed)
    }

    pub(super) fn budget(&self) -> &Arc<Budget> {
        &self.0.budget
    }

    pub(super) fn note_expiry(&self) {
        self.0.has_expiry.set(true);
    }

    pub(crate) fn table_id(name: &str) -> u32 {
        xxh3_64(name.as_bytes()) as u32
    }

    pub(super) fn delete_range(&self, first: Vec<u8>, last: Vec<u8>) -> Result<()> {
        self.send(Work::DeleteRange(first, last))
    }

    /// The database with every earlier write in it, if there ever was one.
    pub(super) fn database(&self) -> Result<Option<&Database>> {
        self.settle()?;
        Ok(self.database_as_it_is())
    }

    /// The database with at least the writes up to the last eviction or [`Self::settle`].
    pub(super) fn database_as_it_is(&self) -> Option<&Database> {
        self.0.disk.database.get()
    }

    /// A cursor on the first key at or after `from` that stops before `to`.
    pub(super) fn range(&self, from: &[u8], to: Vec<u8>) -> Result<Option<Cursor<'_>>> {
        let Some(database) = self.database()? else { return Ok(None) };
        let entries = database.range(from, &to);
        entries.status()?;
        Ok(Some(entries))
    }

    /// Waits for the writer to do all that it was given.
    pub(super) fn settle(&self) -> Result<()> {
        if self.0.has_queued_work.get() {
            self.receipt()?.recv().map_err(|_| stopped())??;
            self.0.has_queued_work.set(false);
        }
        Ok(())
    }

    fn receipt(&self) -> Result<Receipt> {
        let (done, receipt) = mpsc::channel();
        self.send(Work::Settle(done)).map(|()| receipt)
    }

    fn send(&self, work: Work) -> Result<()> {
        self.0.has_queued_work.set(true);
        if let Some(writer) = self.0.writer.get() {
            return writer.send(work);
        }
        let writer = Writer::start(self.0.disk.clone())?;
        self.0.writer.get_or_init(|| writer).send(work)
    }
}

fn tidy(caches: &mut [&mut dyn Cache]) -> usize {
    caches.iter_mut().map(|cache| cache.tidy()).sum()
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.disk.closing.store(true, Ordering::Relaxed);
        if let Some(writer) = self.writer.take() {
            writer.join();
        }
    }
}
