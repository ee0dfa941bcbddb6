//! The splits that one subtask reads, ordered by how far behind they are.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use millrace_proto::SplitState;
use tokio::sync::Notify;

use super::wakeups::Wakeups;
use crate::batch::Batch;
use crate::source::{Crowding, Discovery, Read, Source, SplitReader};
use crate::time::{self, Timestamp};
use crate::{BadRow, Result};

/// Bounds file handles and read buffers when there are thousands of splits.
const MAX_OPEN: usize = 64;
/// A split that rests until this time waits for another to end.
const QUEUED: Timestamp = Timestamp::MAX;

struct Split {
    state: SplitState,
    reader: Option<Box<dyn SplitReader>>,
    is_idle: bool,
    /// Its place in `resting`, when it last was there.
    rests_until: Timestamp,
}

pub(super) struct Splits {
    source: Arc<dyn Source>,
    discovery: Option<Discovery>,
    all: Vec<Split>,
    /// The splits that may have rows, by watermark.
    ready: BTreeSet<(Timestamp, usize)>,
    /// The splits that have nothing for now, by the time at which to ask again.
    resting: BTreeSet<(Timestamp, usize)>,
    /// The finished splits that hold time back for their children.
    parents: Vec<usize>,
    open: VecDeque<usize>,
    last_read: Option<usize>,
    wakeups: Arc<Wakeups>,
    /// The latest checkpoint and what it holds, until it completes.
    unconfirmed: (u64, Vec<SplitState>),
    /// What the last read passed over.
    pub bad_rows: Vec<BadRow>,
}

impl Splits {
    /// `task` is notified when a reader has been woken.
    pub fn new(
        source: Arc<dyn Source>,
        states: Vec<SplitState>,
        task: Arc<Notify>,
    ) -> Result<Self> {
        let mut splits = Self {
            discovery: source.discovery(),
            source,
            all: Vec::new(),
            ready: BTreeSet::new(),
            resting: BTreeSet::new(),
            parents: Vec::new(),
            open: VecDeque::new(),
            last_read: None,
            wakeups: Wakeups::new(task),
            unconfirmed: Default::default(),
            bad_rows: Vec::new(),
        };
        for state in states {
            if let Some(position) = state.position.as_ref().filter(|_| !state.finished) {
                splits.source.verify(&state.name, position)?;
            }
            splits.add(state);
        }
        Ok(splits)
    }

    pub fn add(&mut self, state: SplitState) {
        let index = self.all.len();
        if !state.finished {
            self.ready.insert((state.watermark, index));
        } else if state.awaits_children && self.has_lineage() {
            self.parents.push(index);
        }
        self.all.push(Split { state, reader: None, is_idle: false, rests_until: 0 });
    }

    /// The split's state, if it has ended and holds time back for its children.
    pub fn as_waiting_parent(&self, index: usize) -> Option<&SplitState> {
        Some(&self.all[index].state).filter(|state| state.awaits_children)
    }

    /// Lets time go on without these finished splits.
    pub fn release(&mut self, names: &[String]) {
        self.parents.retain(|&index| {
            let state = &mut self.all[index].state;
            state.awaits_children = !names.contains(&state.name);
            state.awaits_children
        });
    }

    pub fn have_ended(&self) -> bool {
        self.discovery.is_none() && self.ready.is_empty() && self.resting.is_empty()
    }

    /// When the first resting split wants to be asked again.
    pub fn rest_until(&self) -> Option<Timestamp> {
        self.resting.first().map(|&(until, _)| until)
    }

    /// The split to read next, which is the one furthest behind, and its watermark.
    pub fn next_ready(&mut self, now: Timestamp) -> Option<(Timestamp, usize)> {
        for index in self.wakeups.take() {
            self.rouse(index);
        }
        while let Some((_, index)) = self.resting.first().copied().filter(|&(at, _)| at <= now) {
            self.rouse(index);
        }
        let first = self.ready.first().copied()?;
        // Level splits of a log take turns, or one with a backlog would starve the others.
        let after = self.last_read.filter(|_| self.source.when_crowded() == Crowding::StayOpen);
        let next = after.and_then(|last| self.ready.range((first.0, last + 1)..).next().copied());
        next.filter(|next| next.0 == first.0).or(Some(first))
    }

    /// The split that holds time back, unless all are idle or have ended.
    pub fn slowest(&self) -> Option<&SplitState> {
        let active = |&(_, index): &(Timestamp, usize)| {
            Some(&self.all[index]).filter(|split| !split.is_idle).map(|split| &split.state)
        };
        let parents = self.parents.iter().map(|&index| &self.all[index].state);
        let candidates = parents.chain(self.ready.iter().find_map(active));
        candidates.chain(self.resting.iter().filter_map(active)).min_by_key(|state| state.watermark)
    }

    /// How far time has got when no split holds it back.
    pub fn furthest(&self) -> Option<Timestamp> {
        self.all.iter().map(|split| split.state.watermark).max()
    }

    pub fn read(&mut self, index: usize, max_rows: usize) -> Result<Option<Batch>> {
        self.last_read = Some(index);
        if self.all[index].reader.is_none() && self.is_crowded(Crowding::Queue) {
            self.rest(index, QUEUED);
            return Ok(None);
        }
        let reader = self.reader(index)?;
        let read = reader.read(max_rows)?;
        self.bad_rows = reader.bad_rows();
        match read {
            Read::Rows(batch) => {
                self.all[index].is_idle = false;
                return Ok(Some(batch));
            }
            Read::Pending(pause) => self.rest(index, after(pause)),
            Read::Idle(pause) => {
                self.all[index].is_idle = true;
                self.rest(index, after(pause));
            }
            Read::End => {
                self.open.retain(|&open| open != index);
                self.close(index)?;
                self.ready.remove(&(self.all[index].state.watermark, index));
                self.all[index].state.finished = true;
                if self.has_lineage() {
                    self.all[index].state.awaits_children = true;
                    self.parents.push(index);
                }
                if let Some(&(_, next)) = self.resting.range((QUEUED, 0)..).next() {
                    self.rouse(next);
                }
            }
        }
        Ok(None)
    }

    pub fn advance(&mut self, index: usize, watermark: Timestamp) {
        let before = std::mem::replace(&mut self.all[index].state.watermark, watermark);
        self.ready.remove(&(before, index));
        self.ready.insert((watermark, index));
    }

    pub fn snapshot(&mut self, checkpoint: u64) -> Result<Vec<SplitState>> {
        let state = |split: &mut Split| split.note_position().map(|()| split.state.clone());
        let states: Vec<_> = self.all.iter_mut().map(state).collect::<Result<_>>()?;
        self.unconfirmed = (checkpoint, states.clone());
        Ok(states)
    }

    /// Tells the source what a completed checkpoint holds.
    pub fn complete(&mut self, checkpoint: u64) {
        if self.unconfirmed.0 == checkpoint {
            let (_, states) = std::mem::take(&mut self.unconfirmed);
            let positions = states
                .iter()
                .filter_map(|state| Some((&state.name[..], state.position.as_deref()?)));
            self.source.checkpoint_completed(&positions.collect::<Vec<_>>());
        }
    }

    fn has_lineage(&self) -> bool {
        self.discovery.is_some_and(|discovery| discovery.has_lineage)
    }

    fn is_crowded(&self, policy: Crowding) -> bool {
        self.open.len() >= MAX_OPEN && self.source.when_crowded() == policy
    }

    fn rest(&mut self, index: usize, until: Timestamp) {
        self.ready.remove(&(self.all[index].state.watermark, index));
        self.all[index].rests_until = until;
        self.resting.insert((until, index));
    }

    /// Ends a split's rest, if it is resting.
    fn rouse(&mut self, index: usize) {
        if self.resting.remove(&(self.all[index].rests_until, index)) {
            self.ready.insert((self.all[index].state.watermark, index));
        }
    }

    fn reader(&mut self, index: usize) -> Result<&mut Box<dyn SplitReader>> {
        let reader = match self.all[index].reader.take() {
            Some(reader) => reader,
            None => {
                // Splits take turns, so the one opened last is the one needed latest.
                if self.is_crowded(Crowding::TakeTurns)
                    && let Some(latest) = self.open.pop_back()
                {
                    self.close(latest)?;
                }
                self.open.push_back(index);
                let SplitState { name, position, .. } = &self.all[index].state;
                let mut reader = self.source.open(name, position.as_deref())?;
                reader.set_waker(self.wakeups.waker(index));
                reader
            }
        };
        Ok(self.all[index].reader.insert(reader))
    }

    fn close(&mut self, index: usize) -> Result<()> {
        self.all[index].note_position()?;
        self.all[index].reader = None;
        Ok(())
    }
}

fn after(pause: Duration) -> Timestamp {
    time::now().saturating_add(time::millis(pause)).min(QUEUED - 1)
}

impl Split {
    fn note_position(&mut self) -> Result<()> {
        if let Some(reader) = &self.reader {
            self.state.position = Some(reader.position()?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::{self, Listing};
    use crate::time::NO_WATERMARK;

    /// Each split does what its name says.
    struct Named(String);

    impl Source for Named {
        fn splits(&self, _: &Listing<'_>) -> Result<Vec<source::Split>> {
            Ok(Vec::new())
        }

        fn open(&self, split: &str, _: Option<&[u8]>) -> Result<Box<dyn SplitReader>> {
            Ok(Box::new(Self(split.into())))
        }

        fn when_crowded(&self) -> Crowding {
            Crowding::StayOpen
        }
    }

    impl SplitReader for Named {
        fn read(&mut self, _: usize) -> Result<Read> {
            let pause = Duration::from_secs(60);
            Ok(match self.0.as_str() {
                "idle" => Read::Idle(pause),
                "pending" => Read::Pending(pause),
                "ended" => Read::End,
                _ => Read::Rows(Batch::new(vec![0])),
            })
        }

        fn position(&self) -> Result<Vec<u8>> {
            Ok(Vec::new())
        }
    }

    #[test]
    fn level_splits_of_a_log_take_turns() {
        let states = [0, 0, 0, 1].map(|watermark| SplitState { watermark, ..Default::default() });
        let source = Arc::new(Named(String::new()));
        let mut splits = Splits::new(source, states.into(), Arc::default()).unwrap();
        for expected in [0, 1, 2, 0] {
            assert_eq!(splits.next_ready(0), Some((0, expected)));
            splits.read(expected, 1).unwrap();
        }
    }

    #[test]
    fn time_waits_for_unread_and_pending_splits_but_not_for_idle_or_ended_ones() {
        let states = [("ended", NO_WATERMARK), ("idle", 1), ("pending", 2), ("busy", 3)];
        let states = states.map(|(name, watermark)| SplitState {
            name: name.into(),
            watermark,
            ..SplitState::default()
        });
        let mut splits =
            Splits::new(Arc::new(Named(String::new())), states.into(), Arc::default()).unwrap();
        for (index, slowest) in ["ended", "idle", "pending", "pending"].into_iter().enumerate() {
            assert_eq!(splits.slowest().unwrap().name, slowest);
            assert_eq!(splits.next_ready(time::now()).unwrap().1, index);
            splits.read(index, 1).unwrap();
        }
        assert_eq!(splits.next_ready(time::now() + 60_000), Some((1, 1)));
    }
}
