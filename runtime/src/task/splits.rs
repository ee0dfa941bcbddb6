//! The splits that one subtask reads, ordered by how far behind they are.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use millrace_proto::SplitState;

use crate::Result;
use crate::batch::Batch;
use crate::source::{Crowding, Read, Source, SplitReader};
use crate::time::{self, Timestamp};

/// Bounds file handles and read buffers when there are thousands of splits.
const MAX_OPEN: usize = 64;
/// A split that rests until this time waits for another to end.
const QUEUED: Timestamp = Timestamp::MAX;

struct Split {
    state: SplitState,
    reader: Option<Box<dyn SplitReader>>,
    is_idle: bool,
}

pub(super) struct Splits {
    source: Arc<dyn Source>,
    all: Vec<Split>,
    /// The splits that may have rows, by watermark.
    ready: BTreeSet<(Timestamp, usize)>,
    /// The splits that have nothing for now, by the time at which to ask again.
    resting: BTreeSet<(Timestamp, usize)>,
    open: VecDeque<usize>,
}

impl Splits {
    pub fn new(source: Arc<dyn Source>, states: Vec<SplitState>) -> Result<Self> {
        let mut ready = BTreeSet::new();
        for (index, state) in states.iter().enumerate().filter(|(_, state)| !state.finished) {
            if let Some(position) = &state.position {
                source.verify(&state.name, position)?;
            }
            ready.insert((state.watermark, index));
        }
        let split = |state| Split { state, reader: None, is_idle: false };
        let all = states.into_iter().map(split).collect();
        Ok(Self { source, all, ready, resting: BTreeSet::new(), open: VecDeque::new() })
    }

    pub fn have_ended(&self) -> bool {
        self.ready.is_empty() && self.resting.is_empty()
    }

    /// When the first resting split wants to be asked again.
    pub fn rest_until(&self) -> Option<Timestamp> {
        self.resting.first().map(|&(until, _)| until)
    }

    /// The split to read next, which is the one furthest behind, and its watermark.
    pub fn next_ready(&mut self, now: Timestamp) -> Option<(Timestamp, usize)> {
        while let Some((_, index)) = self.resting.first().copied().filter(|&(at, _)| at <= now) {
            self.resting.pop_first();
            self.ready.insert((self.all[index].state.watermark, index));
        }
        self.ready.first().copied()
    }

    /// The split that holds time back, unless all are idle or have ended.
    pub fn slowest(&self) -> Option<&SplitState> {
        let active = |&(_, index): &(Timestamp, usize)| {
            Some(&self.all[index]).filter(|split| !split.is_idle).map(|split| &split.state)
        };
        let candidates = self.ready.iter().find_map(active).into_iter();
        candidates.chain(self.resting.iter().filter_map(active)).min_by_key(|state| state.watermark)
    }

    /// How far time has got when no split holds it back.
    pub fn furthest(&self) -> Option<Timestamp> {
        self.all.iter().map(|split| split.state.watermark).max()
    }

    pub fn read(&mut self, index: usize, max_rows: usize) -> Result<Option<Batch>> {
        if self.all[index].reader.is_none() && self.is_crowded(Crowding::Queue) {
            self.rest(index, Duration::MAX);
            return Ok(None);
        }
        match self.reader(index)?.read(max_rows)? {
            Read::Rows(batch) => {
                self.all[index].is_idle = false;
                return Ok(Some(batch));
            }
            Read::Pending(pause) => self.rest(index, pause),
            Read::Idle(pause) => {
                self.all[index].is_idle = true;
                self.rest(index, pause);
            }
            Read::End => {
                self.open.retain(|&open| open != index);
                self.close(index)?;
                self.ready.remove(&(self.all[index].state.watermark, index));
                self.all[index].state.finished = true;
                if let Some(&(_, next)) = self.resting.range((QUEUED, 0)..).next() {
                    self.resting.remove(&(QUEUED, next));
                    self.ready.insert((self.all[next].state.watermark, next));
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

    pub fn states(&mut self) -> Result<Vec<SplitState>> {
        let state = |split: &mut Split| split.note_position().map(|()| split.state.clone());
        self.all.iter_mut().map(state).collect()
    }

    fn is_crowded(&self, policy: Crowding) -> bool {
        self.open.len() >= MAX_OPEN && self.source.when_crowded() == policy
    }

    fn rest(&mut self, index: usize, pause: Duration) {
        self.ready.remove(&(self.all[index].state.watermark, index));
        self.resting.insert((time::now().saturating_add(time::millis(pause)), index));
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
                self.source.open(name, position.as_deref())?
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
    use crate::time::NO_WATERMARK;

    /// Each split does what its name says.
    struct Named(String);

    impl Source for Named {
        fn splits(&self, _: usize, _: &[&str]) -> Result<Vec<String>> {
            Ok(Vec::new())
        }

        fn open(&self, split: &str, _: Option<&[u8]>) -> Result<Box<dyn SplitReader>> {
            Ok(Box::new(Self(split.into())))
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
    fn time_waits_for_unread_and_pending_splits_but_not_for_idle_or_ended_ones() {
        let states = [("ended", NO_WATERMARK), ("idle", 1), ("pending", 2), ("busy", 3)];
        let states = states.map(|(name, watermark)| SplitState {
            name: name.into(),
            watermark,
            ..SplitState::default()
        });
        let mut splits = Splits::new(Arc::new(Named(String::new())), states.into()).unwrap();
        for (index, slowest) in ["ended", "idle", "pending", "pending"].into_iter().enumerate() {
            assert_eq!(splits.slowest().unwrap().name, slowest);
            assert_eq!(splits.next_ready(time::now()).unwrap().1, index);
            splits.read(index, 1).unwrap();
        }
        assert_eq!(splits.next_ready(time::now() + 60_000), Some((1, 1)));
    }
}
