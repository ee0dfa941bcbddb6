//! What each worker is told of a checkpoint and of the splits. If all were told everything, starting
//! a job would cost the square of its parallelism.

use std::collections::HashMap;
use std::ops::Range;

use millrace_proto::{Checkpoint, DealtSplits, SourceSplits, SubtaskState};

use crate::worker::wiring::{groups_of, place};

/// By worker, the checkpoint as it needs it. The first recovers the sinks and lists the splits, and
/// so gets all. The others get the states that share key groups with them, and those that answer
/// for all subtasks.
pub(super) fn of_checkpoint(checkpoint: &Checkpoint, slots: &[u32]) -> Vec<Checkpoint> {
    let parallelism = slots.iter().sum::<u32>() as usize;
    let groups: Vec<_> = place(slots).iter().map(|it| groups_of(it, parallelism)).collect();
    let mut picks = vec![extremes(&checkpoint.states); slots.len()];
    for (index, state) in checkpoint.states.iter().enumerate() {
        let first = groups.partition_point(|it| u32::from(it.end) <= state.first_key_group);
        let end = groups.partition_point(|it| u32::from(it.start) < state.end_key_group);
        for worker in std::iter::once(0).chain(first..end) {
            picks[worker].push(index);
        }
    }
    let blank = Checkpoint { states: Vec::new(), ..checkpoint.clone() };
    let share = |mut picks: Vec<usize>| {
        picks.sort_unstable();
        picks.dedup();
        let states = picks.iter().map(|&index| checkpoint.states[index].clone()).collect();
        Checkpoint { states, ..blank.clone() }
    };
    picks.into_iter().map(share).collect()
}

/// For each operator, the first states with the least and the most of all that a subtask asks of
/// the others.
fn extremes(states: &[SubtaskState]) -> Vec<usize> {
    const MEASURES: [fn(&SubtaskState) -> i64; 3] =
        [|it| it.input_watermark, |it| it.output_watermark, |it| it.finished.into()];
    let mut found = HashMap::new();
    for (index, state) in states.iter().enumerate() {
        let own = found.entry(&state.operator).or_insert([[index; 2]; MEASURES.len()]);
        for ([least, most], measure) in own.iter_mut().zip(MEASURES) {
            if measure(state) < measure(&states[*least]) {
                *least = index;
            } else if measure(state) > measure(&states[*most]) {
                *most = index;
            }
        }
    }
    found.into_values().flatten().flatten().collect()
}

/// By worker, the splits of each source for each of its subtasks.
pub(super) fn of_splits(lists: &[SourceSplits], slots: &[u32]) -> Vec<Vec<DealtSplits>> {
    let parallelism = slots.iter().sum::<u32>() as usize;
    let mut hands = vec![Vec::new(); parallelism];
    // Dealing goes on from one source to the next, so single files do not all land on one slot.
    let mut dealt = 0;
    for SourceSplits { source, splits } in lists {
        let (unread, read): (Vec<_>, Vec<_>) = splits.iter().partition(|split| !split.finished);
        let readers = unread.len().min(parallelism) as u32;
        let mut own = vec![Vec::new(); parallelism];
        for (turn, &split) in (dealt..).zip(unread.iter().chain(&read)) {
            own[turn % parallelism].push(split.clone());
        }
        for ((subtask, hand), splits) in (0..).zip(&mut hands).zip(own) {
            hand.push(DealtSplits { source: source.clone(), subtask, splits, readers });
        }
        dealt += unread.len();
    }
    let mut hands = hands.into_iter();
    let take = |subtasks: Range<usize>| hands.by_ref().take(subtasks.len()).flatten().collect();
    place(slots).into_iter().map(take).collect()
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::keys;

    /// All that a worker with these key groups may ask of an operator's states.
    fn answers(checkpoint: &Checkpoint, operator: &str, own: &Range<u16>) -> String {
        let all = || checkpoint.states.iter().filter(|it| it.operator == operator);
        let overlaps = |it: &&SubtaskState| {
            it.first_key_group < own.end.into() && it.end_key_group > own.start.into()
        };
        let inputs = || all().map(|it| it.input_watermark);
        let times = (inputs().min(), inputs().max(), all().map(|it| it.output_watermark).max());
        let ends = (all().any(|it| it.finished), all().find(|it| !it.finished));
        format!("{times:?} {ends:?} {:?}", Vec::from_iter(all().filter(overlaps)))
    }

    #[test]
    fn a_share_answers_as_the_whole_checkpoint_would() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..100 {
            let (before, mut checkpoint) = (random.random_range(1..40), Checkpoint::default());
            for (subtask, operator) in (0..before).flat_map(|it| [(it, "a"), (it, "b")]) {
                let groups = keys::groups_of(subtask, before);
                checkpoint.states.push(SubtaskState {
                    operator: operator.into(),
                    first_key_group: groups.start.into(),
                    end_key_group: groups.end.into(),
                    input_watermark: random.random_range(0..50),
                    output_watermark: random.random_range(0..50),
                    finished: random.random_bool(0.9),
                    ..SubtaskState::default()
                });
            }
            let workers = 0..random.random_range(1..12);
            let slots = Vec::from_iter(workers.map(|_| random.random_range(1..4)));
            let shares = of_checkpoint(&checkpoint, &slots);
            assert_eq!(shares[0], checkpoint);
            for (share, subtasks) in shares.iter().zip(place(&slots)) {
                let own = groups_of(&subtasks, slots.iter().sum::<u32>() as usize);
                for operator in ["a", "b"] {
                    assert_eq!(
                        answers(share, operator, &own),
                        answers(&checkpoint, operator, &own)
                    );
                }
            }
        }
    }
}
