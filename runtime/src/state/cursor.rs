//! Reads a subtask's shards as one sorted sequence.

use std::ops::Range;

use rocksdb::DBRawIterator;

use super::changes::group_of;

/// After this many entries of other key groups, a seek is likely to be faster than stepping on.
const STEPS_BEFORE_SEEK: usize = 16;

/// A shard's entries, and the key groups among them that count.
type Lane<'a> = (DBRawIterator<'a>, Range<u16>);

pub(super) struct Cursor<'a> {
    /// At least one.
    lanes: Vec<Lane<'a>>,
    /// The lane with the smallest key.
    front: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(lanes: Vec<Lane<'a>>, from: &[u8]) -> Self {
        let mut cursor = Self { lanes, front: 0 };
        cursor.seek(from);
        cursor
    }

    pub fn seek(&mut self, key: impl AsRef<[u8]>) {
        for lane in &mut self.lanes {
            lane.0.seek(&key);
            skip_strays(lane);
        }
        self.find_front();
    }

    /// Call only while there is a key.
    pub fn next(&mut self) {
        let lane = &mut self.lanes[self.front];
        lane.0.next();
        skip_strays(lane);
        self.find_front();
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.lanes[self.front].0.key()
    }

    pub fn item(&self) -> Option<(&[u8], &[u8])> {
        self.lanes[self.front].0.item()
    }

    /// Tells a failure from the end.
    pub fn status(&self) -> Result<(), rocksdb::Error> {
        self.lanes.iter().try_for_each(|(entries, _)| entries.status())
    }

    fn find_front(&mut self) {
        if self.lanes.len() > 1 {
            let keys = self.lanes.iter().zip(0..).filter_map(|(it, at)| Some((it.0.key()?, at)));
            self.front = keys.min().map_or(0, |(_, at)| at);
        }
    }
}

fn skip_strays((entries, groups): &mut Lane<'_>) {
    let mut steps = 0;
    while let Some(key) = entries.key().filter(|key| !groups.contains(&group_of(key))) {
        steps += 1;
        if steps % STEPS_BEFORE_SEEK == 0 {
            let group = if group_of(key) < groups.start { groups.start } else { u16::MAX };
            entries.seek(super::changes::start_of_group(key, group));
        } else {
            entries.next();
        }
    }
}
