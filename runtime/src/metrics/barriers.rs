//! When a checkpoint's barrier passed each node, and from that where the checkpoint's time went.

use std::time::{Duration, Instant};

use millrace_proto::CheckpointPhases;

/// The latest barrier at one node.
#[derive(Clone, Copy, Default)]
pub(super) struct Passage {
    checkpoint: u64,
    pub arrived: Option<Instant>,
    pub aligned: Option<Instant>,
    pub left: Option<Instant>,
}

impl Passage {
    pub fn arrive(&mut self, checkpoint: u64) {
        if self.checkpoint != checkpoint {
            *self = Self { checkpoint, arrived: Some(Instant::now()), ..Self::default() };
        }
    }

    pub fn align(&mut self, checkpoint: u64) {
        self.arrive(checkpoint);
        self.aligned.get_or_insert_with(Instant::now);
    }

    pub fn leave(&mut self, checkpoint: u64) {
        self.align(checkpoint);
        self.left = Some(Instant::now());
    }

    /// Empty if the node has not seen this checkpoint yet.
    pub fn of(self, checkpoint: u64) -> Self {
        if self.checkpoint == checkpoint { self } else { Self::default() }
    }
}

/// Divides the time from `triggered` to `now`, given each slot's passages by node.
pub(super) fn phases(slots: &[Vec<Passage>], triggered: Instant, now: Instant) -> CheckpointPhases {
    let between = |from: Option<Instant>, to: Option<Instant>| {
        from.map_or(Duration::ZERO, |from| to.unwrap_or(now) - from)
    };
    let snapshot_of = |passage: &Passage| between(passage.aligned, passage.left);
    let all = || slots.iter().flatten();
    let passed = all().map(|passage| passage.left.unwrap_or(now)).max().unwrap_or(now);
    let passing = passed - triggered;
    // A slot takes its snapshots one after the other, while its tasks wait side by side.
    let snapshots = slots.iter().map(|slot| slot.iter().map(snapshot_of).sum::<Duration>());
    let snapshot = snapshots.max().unwrap_or_default().min(passing);
    let alignments = all().map(|passage| between(passage.arrived, passage.aligned));
    let alignment = alignments.max().unwrap_or_default().min(passing - snapshot);
    let nodes = slots.iter().flat_map(|slot| slot.iter().enumerate());
    let slowest = nodes.max_by_key(|(_, passage)| snapshot_of(passage));
    let millis = |duration: Duration| duration.as_millis() as u64;
    CheckpointPhases {
        travel_ms: millis(passing - snapshot - alignment),
        alignment_ms: millis(alignment),
        snapshot_ms: millis(snapshot),
        upload_ms: millis(now - passed),
        slowest_node: slowest.map_or(0, |(node, _)| node as u32),
        ..CheckpointPhases::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_phases_add_up_to_the_time_since_the_trigger() {
        let start = Instant::now();
        let at = |ms| start + Duration::from_millis(ms);
        let passage = |times: [Option<u64>; 3]| {
            let [arrived, aligned, left] = times.map(|ms| ms.map(at));
            Passage { checkpoint: 1, arrived, aligned, left }
        };
        let split = |second: Passage| {
            let it = phases(&[vec![passage([1, 1, 2].map(Some)), second]], start, at(100));
            [it.travel_ms, it.alignment_ms, it.snapshot_ms, it.upload_ms]
        };
        assert_eq!(split(passage([10, 40, 45].map(Some))), [9, 30, 6, 55]);
        assert_eq!(split(passage([Some(10), None, None])), [9, 90, 1, 0]);
        assert_eq!(split(Passage::default()), [99, 0, 1, 0]);
    }
}
