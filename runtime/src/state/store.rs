//! A subtask's handle on its disk.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, mpsc};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::oneshot;
use xxhash_rust::xxh3::xxh3_64;

use super::budget::Share;
use super::changes::Changes;
use super::cursor::Cursor;
use super::database::{Database, Frozen, Inheritance};
use super::writer::{Disk, Work, Writer, stopped};
use super::{Budget, Cache};
use crate::Result;

/// The disk behind one subtask's tables and timers, each of which has its own name in it.
#[derive(Clone)]
pub struct Store(Rc<Inner>);

struct Inner {
    disk: Arc<Disk>,
    writer: OnceCell<Writer>,
    share: RefCell<Share>,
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
        let disk = Disk { folder, groups, blocks, database, closing: false.into() };
        let was_restored = !inheritance.shards.is_empty();
        if was_restored {
            disk.open(inheritance)?;
        }
        Ok(Self(Rc::new(Inner {
            disk: Arc::new(disk),
            writer: OnceCell::new(),
            share: RefCell::new(budget.share()),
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
        share.set(caches.iter_mut().map(|cache| cache.tidy()).sum());
        if share.must_evict() {
            self.evict(caches)?;
            share.set(0);
        }
        Ok(())
    }

    /// Waiting for the writer keeps frozen changes from piling up.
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
        Ok(self.0.disk.database.get())
    }

    /// A cursor on the first key at or after `from` that stops before `to`.
    pub(super) fn range(&self, from: &[u8], to: Vec<u8>) -> Result<Option<Cursor<'_>>> {
        let Some(database) = self.database()? else { return Ok(None) };
        let entries = database.range(from, &to);
        entries.status()?;
        Ok(Some(entries))
    }

    fn settle(&self) -> Result<()> {
        if self.0.has_queued_work.get() {
            let (done, settled) = mpsc::channel();
            self.send(Work::Settle(done))?;
            settled.recv().map_err(|_| stopped())??;
            self.0.has_queued_work.set(false);
        }
        Ok(())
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

impl Drop for Inner {
    fn drop(&mut self) {
        self.disk.closing.store(true, Ordering::Relaxed);
        if let Some(writer) = self.writer.take() {
            writer.join();
        }
    }
}
