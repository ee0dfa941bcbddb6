//! The thread that does a store's disk work, in the order in which it was asked.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;

use tokio::sync::oneshot;

use super::changes::Changes;
use super::database::{Database, Frozen, Inheritance};
use crate::{Error, IoContext, Result};

pub(super) enum Work {
    Write(Changes),
    DeleteRange(Vec<u8>, Vec<u8>),
    /// Hard-links the database into a new folder.
    Checkpoint(PathBuf, oneshot::Sender<Result<Frozen>>),
    /// Answers once everything before it is done.
    Settle(mpsc::Sender<Result<()>>),
}

/// What the slot's thread and the writer share.
pub(super) struct Disk {
    pub folder: PathBuf,
    pub groups: Range<u16>,
    pub blocks: rocksdb::Cache,
    /// Opened by the first write, so state that stays in memory costs no database.
    pub database: OnceLock<Database>,
    pub closing: AtomicBool,
    /// The size of all table files that the database has gained.
    pub written: AtomicU64,
}

pub(super) struct Writer {
    queue: mpsc::Sender<Work>,
    thread: JoinHandle<()>,
}

impl Writer {
    pub fn start(disk: Arc<Disk>) -> Result<Self> {
        let (queue, work) = mpsc::channel();
        let folder = disk.folder.clone();
        let thread = std::thread::Builder::new().name("state-writer".into());
        let thread = thread
            .spawn(move || disk.serve(work))
            .or_worker_cannot("start a writer for", folder)?;
        Ok(Self { queue, thread })
    }

    pub fn send(&self, work: Work) -> Result<()> {
        self.queue.send(work).map_err(|_| stopped())
    }

    pub fn join(self) {
        drop(self.queue);
        let _ = self.thread.join();
    }
}

pub(super) fn stopped() -> Error {
    Error::Internal("the state writer has stopped".into())
}

impl Disk {
    fn serve(&self, work: mpsc::Receiver<Work>) {
        // After one failure the database is incomplete, so every later answer is that failure.
        let mut health = Ok(());
        for work in work {
            if self.closing.load(Ordering::Relaxed) {
                return;
            }
            match work {
                Work::Write(changes) => health = health.and_then(|()| self.write(changes)),
                Work::DeleteRange(first, last) => {
                    health = health.and_then(|()| self.database()?.delete_range(&first, &last));
                }
                Work::Checkpoint(folder, done) => {
                    let _ = done.send(health.clone().and_then(|()| self.freeze(folder)));
                }
                Work::Settle(done) => {
                    let _ = done.send(health.clone());
                }
            }
        }
    }

    fn database(&self) -> Result<&Database> {
        self.database.get().map_or_else(|| self.open(Inheritance::default()), Ok)
    }

    pub fn open(&self, inheritance: Inheritance) -> Result<&Database> {
        let database = Database::open(&self.folder, &self.blocks, &self.groups, inheritance)?;
        Ok(self.database.get_or_init(|| database))
    }

    fn freeze(&self, folder: PathBuf) -> Result<Frozen> {
        self.take_stock()?;
        self.database()?.freeze(folder)
    }

    fn take_stock(&self) -> Result<()> {
        let database = self.database()?;
        self.written.fetch_add(database.bytes_gained()?, Ordering::Relaxed);
        database.tune()
    }

    fn write(&self, changes: Changes) -> Result<()> {
        self.database()?.load(|add| {
            changes.for_each_sorted(|key, change, value| {
                match self.closing.load(Ordering::Relaxed) {
                    true => Err(stopped()),
                    false => add(key, change, value),
                }
            })
        })?;
        self.take_stock()
    }
}
