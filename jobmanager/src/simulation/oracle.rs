//! What must hold, whatever happens.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use millrace_proto::JobRecord;
use millrace_runtime::keys::KEY_GROUPS;

/// A checkpoint's epoch and number.
pub type Key = (u64, u64);

#[derive(Default)]
pub struct Oracle {
    /// By term, the member that led.
    leaders: BTreeMap<u64, u64>,
    /// By log index, each job's epoch, state and checkpoint.
    applied: BTreeMap<u64, Vec<(u64, i32, Option<Key>)>>,
    acknowledged: BTreeSet<String>,
    /// By job, the latest checkpoint whose output any worker has committed.
    committed: BTreeMap<String, Key>,
    /// By job and epoch, the checkpoint that an attempt started from.
    starts: BTreeMap<(String, u64), Option<Key>>,
    pub tally: Tally,
}

#[derive(Default, Clone, Copy)]
pub struct Tally {
    pub reigns: u64,
    pub commits: u64,
    pub adoptions: u64,
    pub lost_disks: u64,
}

pub fn checkpoint_of(record: &JobRecord) -> Option<Key> {
    record.checkpoint.map(|key| (key.epoch, key.id))
}

impl Oracle {
    pub fn applied(&mut self, index: u64, jobs: &BTreeMap<String, JobRecord>) {
        let gist =
            |it: &JobRecord| (it.epoch, it.status.as_ref().unwrap().state, checkpoint_of(it));
        let jobs: Vec<_> = jobs.values().map(gist).collect();
        assert_eq!(*self.applied.entry(index).or_insert(jobs.clone()), jobs, "members disagree");
    }

    pub fn reign_begins(&mut self, term: u64, member: u64, jobs: &BTreeMap<String, JobRecord>) {
        assert!(self.leaders.insert(term, member).is_none(), "two leaders act in one term");
        self.tally.reigns += 1;
        // One that hears of its election late may be behind, but can replicate nothing.
        if self.leaders.last_key_value().is_some_and(|(&latest, _)| latest == term) {
            self.nothing_is_lost(jobs);
        }
    }

    pub fn nothing_is_lost(&self, jobs: &BTreeMap<String, JobRecord>) {
        let has_all = self.acknowledged.iter().all(|job| jobs.contains_key(job));
        assert!(has_all, "an acknowledged job is lost");
        for (job, &key) in &self.committed {
            let recorded = jobs.get(job).and_then(checkpoint_of);
            assert!(recorded >= Some(key), "committed output is not covered by a checkpoint");
        }
    }

    pub fn acknowledged(&mut self, job: &str) {
        self.acknowledged.insert(job.to_owned());
    }

    pub fn attempt_starts(&mut self, record: &JobRecord) {
        let attempt = (record.id().to_owned(), record.epoch);
        let earlier = self.starts.insert(attempt, checkpoint_of(record));
        assert!(earlier.is_none(), "two attempts have one epoch");
        self.no_output_repeats(record.id());
    }

    pub fn output_is_committed(&mut self, job: &str, key: Key) {
        let latest = self.committed.entry(job.to_owned()).or_default();
        *latest = key.max(*latest);
        self.tally.commits += 1;
        self.has_one_owner(job, key);
    }

    fn no_output_repeats(&self, job: &str) {
        self.committed.get(job).into_iter().for_each(|&key| self.has_one_owner(job, key));
    }

    /// An attempt that starts before `key` produces again what was committed with it.
    fn has_one_owner(&self, job: &str, key: Key) {
        let mut later = self.starts.range((job.to_owned(), key.0 + 1)..=(job.to_owned(), u64::MAX));
        let is_covered = later.all(|(_, &start)| start >= Some(key));
        assert!(is_covered, "committed output is not covered: two attempts own its key groups");
    }
}

/// Checks that each key group is in exactly one of `ranges`.
pub fn assert_partition(mut ranges: Vec<Range<u32>>) {
    ranges.sort_by_key(|range| range.start);
    let end = ranges.iter().try_fold(0, |end, range| (range.start == end).then_some(range.end));
    assert_eq!(end, Some(KEY_GROUPS as u32), "a key group lacks its one owner: {ranges:?}");
}
