//! An attempt's checkpoints, and the sizes of state that they reveal.

use std::collections::{HashMap, HashSet};

use millrace_proto::{Acknowledged, CheckpointPhases};
use millrace_runtime::control::Completed;

/// The trend is thinned out when it is this long, so that it covers the whole attempt.
const MAX_TREND: usize = 128;

#[derive(Clone, Default)]
pub struct CheckpointRecord {
    pub id: u64,
    pub ended_at: u64,
    pub duration_ms: u64,
    pub bytes: u64,
    /// In the files that the checkpoint before did not have.
    pub uploaded_bytes: u64,
    /// Of the slowest worker.
    pub phases: CheckpointPhases,
    /// Why it was abandoned.
    pub failure: Option<String>,
}

impl CheckpointRecord {
    /// As far as it has got by `now`.
    pub fn unfinished(phases: CheckpointPhases, now: u64) -> Self {
        Self {
            id: phases.id,
            ended_at: now,
            duration_ms: phases.total_ms(),
            phases,
            ..Self::default()
        }
    }

    /// What is left after the workers' phases: messages, and storing the metadata.
    pub fn completion_ms(&self) -> u64 {
        self.duration_ms.saturating_sub(self.phases.total_ms())
    }
}

/// The state in one checkpoint.
#[derive(Default)]
struct Contents {
    id: u64,
    /// By operator and first key group.
    sizes: HashMap<String, HashMap<u32, u64>>,
    files: HashSet<String>,
    uploaded_bytes: u64,
}

#[derive(Default)]
pub struct StateSizes {
    collecting: Contents,
    completed: Contents,
    /// Times, each with the bytes of every operator.
    pub trend: Vec<(u64, HashMap<String, u64>)>,
    /// How often the trend was thinned out.
    halvings: u32,
    checkpoints: u64,
}

impl StateSizes {
    pub fn acknowledged(&mut self, part: &Acknowledged) {
        if self.collecting.id != part.checkpoint {
            self.collecting = Contents { id: part.checkpoint, ..Contents::default() };
        }
        let contents = &mut self.collecting;
        for state in &part.states {
            let files = || state.shards.iter().flat_map(|shard| &shard.files);
            let stored: u64 = files().map(|file| file.size).sum();
            let sizes = contents.sizes.entry(state.operator.clone()).or_default();
            sizes.insert(state.first_key_group, stored + state.replica.len() as u64);
            for file in files() {
                if !self.completed.files.contains(&file.path) {
                    contents.uploaded_bytes += file.size;
                }
                contents.files.insert(file.path.clone());
            }
        }
    }

    pub fn complete(
        &mut self,
        checkpoint: &Completed,
        phases: CheckpointPhases,
        now: u64,
    ) -> CheckpointRecord {
        self.completed = std::mem::take(&mut self.collecting);
        if self.checkpoints.is_multiple_of(1 << self.halvings) {
            let operators = self.completed.sizes.keys();
            let sizes = operators.map(|name| (name.clone(), self.of_operator(name))).collect();
            self.trend.push((now, sizes));
        }
        if self.trend.len() == MAX_TREND {
            self.trend = std::mem::take(&mut self.trend).into_iter().step_by(2).collect();
            self.halvings += 1;
        }
        self.checkpoints += 1;
        CheckpointRecord {
            id: checkpoint.id,
            ended_at: now,
            duration_ms: checkpoint.duration.as_millis() as u64,
            bytes: checkpoint.bytes,
            uploaded_bytes: self.completed.uploaded_bytes,
            phases,
            failure: None,
        }
    }

    /// In the last checkpoint.
    pub fn of_operator(&self, name: &str) -> u64 {
        self.completed.sizes.get(name).map_or(0, |sizes| sizes.values().sum())
    }

    /// In the last checkpoint, for the subtask whose key groups start so.
    pub fn of_subtask(&self, name: &str, first_key_group: u32) -> u64 {
        let size = self.completed.sizes.get(name).and_then(|sizes| sizes.get(&first_key_group));
        size.copied().unwrap_or(0)
    }
}
