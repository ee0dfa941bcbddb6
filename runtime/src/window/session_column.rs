//! The open sessions of each key.

use smallvec::SmallVec;

use super::{Accumulators, Window};
use crate::Result;
use crate::encoding::{self, Reader};
use crate::state::{Slot, Values};
use crate::time::Timestamp;

#[derive(Clone, Copy)]
pub(super) struct Session {
    pub window: Window,
    /// Its accumulator's place in the pool.
    pub slot: Slot,
}

/// How a key's rows make windows.
#[derive(Clone, Copy)]
pub(super) struct Rule {
    /// The gap, or a stagger's length.
    pub length: i64,
    pub grows: bool,
}

impl Rule {
    pub fn grace(self) -> i64 {
        if self.grows { super::SESSION_GRACE } else { 0 }
    }

    /// The watermark at which a window closes.
    pub fn closing(self, window: Window) -> Timestamp {
        window.end - 1 + self.grace()
    }
}

/// A list of sessions in each slot, in the order of their ends.
pub(super) struct SessionColumn<A> {
    pub lists: Vec<SmallVec<[Session; 1]>>,
    pub pool: A,
    pool_len: Slot,
    free: Vec<Slot>,
}

impl<A: Accumulators> SessionColumn<A> {
    pub fn new(pool: A) -> Self {
        Self { lists: Vec::new(), pool, pool_len: 0, free: Vec::new() }
    }

    /// Finds or makes the session for `window` among those that `watermark` leaves open. Returns
    /// its accumulator, and whether it is new and the first of its key to close.
    #[inline]
    pub fn place(
        &mut self,
        slot: Slot,
        mut window: Window,
        rule: Rule,
        watermark: Timestamp,
        before_merging: impl FnOnce(&mut A) -> Result<()>,
    ) -> Result<(Slot, bool)> {
        let list = &mut self.lists[slot as usize];
        let is_past = |s: &Session| {
            rule.closing(s.window) <= watermark
                || s.window.end + i64::from(rule.grows) <= window.start
        };
        let first = list.partition_point(is_past);
        let joined = match rule.grows {
            true => list[first..].iter().take_while(|s| s.window.start <= window.end).count(),
            false => usize::from(list.get(first).is_some_and(|s| s.window.start <= window.start)),
        };
        if joined == 0 {
            let session = Session { window, slot: self.allocate() };
            self.lists[slot as usize].insert(first, session);
            return Ok((session.slot, first == 0));
        }
        let accumulator = list[first].slot;
        if rule.grows {
            window.start = window.start.min(list[first].window.start);
            window.end = window.end.max(list[first + joined - 1].window.end);
            list[first].window = window;
        }
        if joined > 1 {
            let absorbed: Vec<_> = list.drain(first + 1..first + joined).map(|s| s.slot).collect();
            before_merging(&mut self.pool)?;
            let (into, absorbed) = (vec![accumulator; absorbed.len()], self.release(&absorbed));
            self.pool.merge(&into, &absorbed, &Vec::from_iter(0..into.len() as Slot))?;
        }
        Ok((accumulator, false))
    }

    /// A vacant accumulator.
    pub fn allocate(&mut self) -> Slot {
        self.free.pop().unwrap_or_else(|| {
            self.pool_len += 1;
            self.pool.grow(self.pool_len as usize);
            self.pool_len - 1
        })
    }

    /// Moves accumulators out of the pool.
    pub fn release(&mut self, slots: &[Slot]) -> A {
        self.free.extend(slots);
        self.pool.take(slots)
    }
}

impl<A: Accumulators> Values for SessionColumn<A> {
    fn empty(&self) -> Self {
        Self::new(self.pool.empty())
    }

    fn grow(&mut self, len: usize) {
        self.lists.resize_with(len, SmallVec::new);
    }

    fn is_vacant(&self, slot: Slot) -> bool {
        self.lists[slot as usize].is_empty()
    }

    fn take(&mut self, slots: &[Slot]) -> Self {
        let mut lists: Vec<_> =
            slots.iter().map(|&slot| std::mem::take(&mut self.lists[slot as usize])).collect();
        let sessions = lists.iter_mut().flatten().zip(0..);
        let moved: Vec<_> =
            sessions.map(|(session, new)| std::mem::replace(&mut session.slot, new)).collect();
        Self { lists, pool: self.release(&moved), pool_len: moved.len() as Slot, free: Vec::new() }
    }

    fn encode(&self, slot: Slot, out: &mut Vec<u8>) -> Result<()> {
        self.lists[slot as usize].iter().try_for_each(|session| {
            encoding::put_i64(out, session.window.start);
            encoding::put_i64(out, session.window.end);
            encoding::put_sized(out, |out| self.pool.encode(session.slot, out))
        })
    }

    fn decode(&mut self, slot: Slot, bytes: &[u8]) -> Result<()> {
        let mut reader = Reader::new(bytes);
        while !reader.rest().is_empty() {
            let window = Window { start: reader.i64()?, end: reader.i64()? };
            let session = Session { window, slot: self.allocate() };
            self.pool.decode(session.slot, reader.sized()?)?;
            self.lists[slot as usize].push(session);
        }
        Ok(())
    }

    fn byte_size(&self) -> usize {
        let sessions = self.lists.capacity() + self.pool_len as usize;
        sessions * size_of::<Session>() + self.pool.byte_size()
    }
}
