//! One worker's memory, divided among caches, RocksDB and the network.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// Caches get three eighths, of which filters of keys may take one, and a sixteenth more while they
/// are being written. RocksDB's blocks, network buffers and operators' buffers get a sixteenth each.
/// The rest is for changes on their way to disk and for tables that are doubling.
pub(crate) struct Budget {
    total: usize,
    cached: AtomicUsize,
    holders: AtomicUsize,
    granted: AtomicUsize,
    has_overflowed: AtomicBool,
    pub blocks: rocksdb::Cache,
}

impl Budget {
    pub fn new(total: usize) -> Arc<Self> {
        let blocks = rocksdb::Cache::new_lru_cache(total / 16);
        let [cached, holders, granted] = [0; 3].map(AtomicUsize::new);
        Arc::new(Self { total, cached, holders, granted, has_overflowed: false.into(), blocks })
    }

    pub fn network(&self) -> usize {
        self.total / 16
    }

    pub fn buffers(&self) -> usize {
        self.total / 16
    }

    pub fn share(self: &Arc<Self>) -> Share {
        Share { budget: self.clone(), held: 0 }
    }

    /// Up to `wanted` bytes for a filter. Half of what is free is left for other filters.
    pub(super) fn grant(self: &Arc<Self>, wanted: usize) -> Grant {
        let bytes = wanted.min((self.total / 8).saturating_sub(self.granted.load(Relaxed)) / 2);
        self.granted.fetch_add(bytes, Relaxed);
        Grant { budget: self.clone(), bytes }
    }
}

/// Memory that no eviction frees.
pub(super) struct Grant {
    budget: Arc<Budget>,
    pub bytes: usize,
}

impl Drop for Grant {
    fn drop(&mut self) {
        self.budget.granted.fetch_sub(self.bytes, Relaxed);
    }
}

/// What one subtask's caches hold.
pub(crate) struct Share {
    budget: Arc<Budget>,
    held: usize,
}

impl Share {
    pub fn set(&mut self, bytes: usize) {
        let Budget { cached, holders, .. } = &*self.budget;
        cached.fetch_add(bytes.wrapping_sub(self.held), Relaxed);
        holders.fetch_add(usize::from(bytes > 0).wrapping_sub(usize::from(self.held > 0)), Relaxed);
        self.held = bytes;
    }

    /// Notes that state has turned out not to fit.
    pub(super) fn note_overflow(&self) {
        self.budget.has_overflowed.store(true, Relaxed);
    }

    /// Only those above an even share make room, so a small table is not evicted over and over.
    pub(super) fn pressure(&self) -> Pressure {
        let Budget { total, cached, holders, granted, has_overflowed, .. } = &*self.budget;
        let exceeds = |limit: usize| {
            cached.load(Relaxed) > limit && self.held > limit / holders.load(Relaxed).max(1)
        };
        // Evictions leave the allocator with gaps, and compaction needs buffers.
        let sixteenths = if has_overflowed.load(Relaxed) { 5 } else { 6 };
        let limit = (total / 16 * sixteenths).saturating_sub(granted.load(Relaxed));
        if exceeds(limit + total / 16) {
            Pressure::Full
        } else if exceeds(limit) {
            Pressure::Rising
        } else {
            Pressure::None
        }
    }
}

/// How urgently a subtask must make room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pressure {
    None,
    /// It may go on while its changes are being written.
    Rising,
    Full,
}
