//! The splits that one subtask reads, ordered by how far behind they are.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use millrace_proto::SplitState;
use tokio::sync::Notify;

use super::wakeups::Wakeups;
use crate::batch::Batch;
use crate::source::{Crowding, Discovery, Read, Source, SplitReader};
use crate::time::{self, NO_WATERMARK, Timestamp};
use crate::{BadRow, Result};

/// Bounds file handles and read buffers when there are thousands of splits.
const MAX_OPEN: usize = 64;
/// A split that rests until this time waits for another to end.
const QUEUED: Timestamp = Timestamp::MAX;

#[derive(Default)]
struct Split {
    state: SplitState,
    reader: Option<Box<dyn SplitReader>>,
    /// Its place in `resting`, when it last was there.
    rests_until: Timestamp,
}

/// Splits are numbered in the order in which they came.
pub(super) struct Splits {
    source: Arc<dyn Source>,
    discovery: Option<Discovery>,
    /// How many threads each reader may use.
    threads: usize,
    unfinished: BTreeMap<usize, Split>,
    added: usize,
    finished: BTreeMap<String, SplitState>,
    /// The splits that may have rows, by watermark.
    ready: BTreeSet<(Timestamp, usize)>,
    /// The splits that have nothing for now, by the time at which to ask again.
    resting: BTreeSet<(Timestamp, usize)>,
    /// The splits that are neither idle nor finished, by watermark.
    active: BTreeSet<(Timestamp, usize)>,
    /// The finished splits that hold time back for their children.
    parents: BTreeSet<String>,
    /// The splits that have finished since the last [`Self::take_ended`].
    ended: Vec<SplitState>,
    /// How far time has got when no split holds it back.
    pub furthest: Timestamp,
    open: VecDeque<usize>,
    last_read: Option<usize>,
    wakeups: Arc<Wakeups>,
    /// The latest checkpoint and the positions that it holds, until it completes.
    unconfirmed: (u64, Vec<(String, Vec<u8>)>),
    /// What the last read passed over.
    pub bad_rows: Vec<BadRow>,
}

impl Splits {
    /// `task` is notified when a reader has been woken.
    pub fn new(
        source: Arc<dyn Source>,
        states: Vec<SplitState>,
        threads: usize,
        task: Arc<Notify>,
    ) -> Result<Self> {
        let mut splits = Self {
            discovery: source.discovery(),
            source,
            threads,
            unfinished: BTreeMap::new(),
            added: 0,
            finished: BTreeMap::new(),
            ready: BTreeSet::new(),
            resting: BTreeSet::new(),
            active: BTreeSet::new(),
            parents: BTreeSet::new(),
            ended: Vec::new(),
            furthest: NO_WATERMARK,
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
        self.furthest = self.furthest.max(state.watermark);
        if state.finished {
            let is_parent = state.awaits_children && self.has_lineage();
            self.parents.extend(is_parent.then(|| state.name.clone()));
            self.finished.insert(state.name.clone(), state);
            return;
        }
        self.ready.insert((state.watermark, self.added));
        self.active.insert((state.watermark, self.added));
        self.unfinished.insert(self.added, Split { state, ..Split::default() });
        self.added += 1;
    }

    pub fn is_needed_in_part(&self) -> bool {
        self.source.rows_needed().is_some()
    }

    pub fn has_lineage(&self) -> bool {
        self.discovery.is_some_and(|discovery| discovery.has_lineage)
    }

    /// The newly finished splits, if discovery needs to hear of them.
    pub fn take_ended(&mut self) -> Vec<SplitState> {
        std::mem::take(&mut self.ended)
    }

    /// Lets time go on without these finished splits.
    pub fn release(&mut self, names: &[String]) {
        for name in names {
            self.parents.remove(name);
            self.finished.get_mut(name).into_iter().for_each(|it| it.awaits_children = false);
        }
    }

    /// Leaves these finished splits out of checkpoints.
    pub fn forget(&mut self, names: &[String]) {
        names.iter().for_each(|name| _ = self.finished.remove(name));
    }

    /// Ends all splits where they are.
    pub fn end(&mut self) -> Result<()> {
        Vec::from_iter(self.unfinished.keys().copied())
            .into_iter()
            .try_for_each(|it| self.finish(it))
    }

    pub fn have_ended(&self) -> bool {
        self.discovery.is_none() && self.unfinished.is_empty()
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
        let active = self.active.first().and_then(|(_, index)| self.unfinished.get(index));
        let parents = self.parents.iter().filter_map(|name| self.finished.get(name));
        parents.chain(active.map(|split| &split.state)).min_by_key(|state| state.watermark)
    }

    pub fn read(&mut self, index: usize, max_rows: usize) -> Result<Option<Batch>> {
        self.last_read = Some(index);
        if self.split(index).reader.is_none() && self.is_crowded(Crowding::Queue) {
            self.rest(index, QUEUED);
            return Ok(None);
        }
        let reader = self.reader(index)?;
        let read = reader.read(max_rows)?;
        self.bad_rows = reader.bad_rows();
        match read {
            Read::Rows(batch) => return Ok(Some(batch)),
            Read::Pending(pause) => self.rest(index, after(pause)),
            Read::Idle(pause) => {
                let watermark = self.split(index).state.watermark;
                self.active.remove(&(watermark, index));
                self.rest(index, after(pause));
            }
            Read::End => self.finish(index)?,
        }
        Ok(None)
    }

    /// The rows that were last read have moved the split's watermark.
    pub fn advance(&mut self, index: usize, watermark: Timestamp) -> Result<()> {
        let before = std::mem::replace(&mut self.split(index).state.watermark, watermark);
        for order in [&mut self.ready, &mut self.active] {
            order.remove(&(before, index));
            order.insert((watermark, index));
        }
        self.furthest = self.furthest.max(watermark);
        let has_ended = self.split(index).reader.as_ref().is_some_and(|it| it.has_ended());
        if has_ended { self.finish(index) } else { Ok(()) }
    }

    pub fn snapshot(&mut self, checkpoint: u64) -> Result<Vec<SplitState>> {
        self.unfinished.values_mut().try_for_each(Split::note_position)?;
        let unfinished = self.unfinished.values().map(|split| &split.state);
        let states = Vec::from_iter(unfinished.chain(self.finished.values()).cloned());
        let positions = states.iter().filter_map(|it| Some((&it.name, it.position.clone()?)));
        self.unconfirmed = (checkpoint, positions.map(|(name, at)| (name.clone(), at)).collect());
        Ok(states)
    }

    /// Tells the source what a completed checkpoint holds.
    pub fn complete(&mut self, checkpoint: u64) {
        if self.unconfirmed.0 == checkpoint {
            let (_, positions) = std::mem::take(&mut self.unconfirmed);
            let positions = positions.iter().map(|(name, at)| (&name[..], &at[..]));
            self.source.checkpoint_completed(&positions.collect::<Vec<_>>());
        }
    }

    /// One that is unfinished.
    fn split(&mut self, index: usize) -> &mut Split {
        self.unfinished.entry(index).or_default()
    }

    fn finish(&mut self, index: usize) -> Result<()> {
        let Some(mut split) = self.unfinished.remove(&index) else { return Ok(()) };
        split.note_position()?;
        self.open.retain(|&open| open != index);
        self.resting.remove(&(split.rests_until, index));
        self.ready.remove(&(split.state.watermark, index));
        self.active.remove(&(split.state.watermark, index));
        let may_be_forgotten = self.discovery.is_some_and(|it| it.forgets_after.is_some());
        let state =
            SplitState { finished: true, awaits_children: self.has_lineage(), ..split.state };
        self.ended.extend((may_be_forgotten || state.awaits_children).then(|| state.clone()));
        self.add(state);
        if let Some(&(_, next)) = self.resting.range((QUEUED, 0)..).next() {
            self.rouse(next);
        }
        Ok(())
    }

    fn is_crowded(&self, policy: Crowding) -> bool {
        self.open.len() >= MAX_OPEN && self.source.when_crowded() == policy
    }

    fn rest(&mut self, index: usize, until: Timestamp) {
        let split = self.split(index);
        split.rests_until = until;
        let watermark = split.state.watermark;
        self.ready.remove(&(watermark, index));
        self.resting.insert((until, index));
    }

    /// Ends a split's rest, if it is resting.
    fn rouse(&mut self, index: usize) {
        if let Some(split) = self.unfinished.get(&index)
            && self.resting.remove(&(split.rests_until, index))
        {
            self.ready.insert((split.state.watermark, index));
        }
    }

    fn reader(&mut self, index: usize) -> Result<&mut Box<dyn SplitReader>> {
        let reader = match self.split(index).reader.take() {
            Some(reader) => reader,
            None => {
                // Splits take turns, so the one opened last is the one needed latest.
                if self.is_crowded(Crowding::TakeTurns)
                    && let Some(latest) = self.open.pop_back()
                {
                    self.split(latest).note_position()?;
                    self.split(latest).reader = None;
                }
                self.open.push_back(index);
                let SplitState { name, position, .. } = &self.unfinished[&index].state;
                let mut reader = self.source.open(name, position.as_deref())?;
                reader.set_waker(self.wakeups.waker(index));
                if self.threads > 1 {
                    reader.allow_threads(self.threads);
                }
                reader
            }
        };
        Ok(self.split(index).reader.insert(reader))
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
        let mut splits = Splits::new(source, states.into(), 1, Arc::default()).unwrap();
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
            Splits::new(Arc::new(Named(String::new())), states.into(), 1, Arc::default()).unwrap();
        for (index, slowest) in ["ended", "idle", "pending", "pending"].into_iter().enumerate() {
            assert_eq!(splits.slowest().unwrap().name, slowest);
            assert_eq!(splits.next_ready(time::now()).unwrap().1, index);
            splits.read(index, 1).unwrap();
        }
        assert_eq!(splits.next_ready(time::now() + 60_000), Some((1, 1)));
    }
}
