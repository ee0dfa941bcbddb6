//! One worker's memory, divided among caches, RocksDB and the network.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Caches get three eighths, RocksDB's blocks an eighth, and network buffers and operators' buffers
/// a sixteenth each. The rest is for changes on their way to disk and for tables that are doubling.
pub(crate) struct Budget {
    total: usize,
    cached: AtomicUsize,
    holders: AtomicUsize,
    pub blocks: rocksdb::Cache,
}

impl Budget {
    pub fn new(total: usize) -> Arc<Self> {
        let blocks = rocksdb::Cache::new_lru_cache(total / 8);
        Arc::new(Self { total, cached: 0.into(), holders: 0.into(), blocks })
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

    /// Only those above an even share make room, so a small table is not evicted over and over.
    pub fn must_evict(&self) -> bool {
        let Budget { total, cached, holders, .. } = &*self.budget;
        let limit = total / 8 * 3;
        cached.load(Relaxed) > limit && self.held > limit / holders.load(Relaxed).max(1)
    }
}
