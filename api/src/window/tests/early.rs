//! Windows that see whole rows, count rows, or give more than one result.

use super::*;
use crate::testing::TestJob;
use crate::{Trigger, TriggerContext, Verdict};

/// The last result of each window that no later one has grown over.
fn latest(results: Vec<Contents>) -> Vec<Contents> {
    let is_part = |a: &Contents, b: &Contents| {
        let is_inside = a.key == b.key && b.start <= a.start && a.end <= b.end;
        is_inside && a.value.len() < b.value.len()
    };
    let mut whole = sorted(results.clone());
    whole.retain(|a| !results.iter().any(|b| is_part(a, b)));
    whole.dedup();
    whole
}

#[test]
fn apply_and_join_see_every_row_of_their_window() {
    for (mut random, splits, stages) in cases(30) {
        let (size, slide) = (random.random_range(10..40), random.random_range(5..20));
        let hopping = || Hopping::new(millis(size as u64), millis(slide as u64));
        let (expected, _) = hopping_of(&splits, (size, slide), 0);
        let numbers = |window: Windowed<u8, Vec<Row>>| {
            [window.map(|rows| sorted(rows.iter().map(|row| row.2).collect()))]
        };
        let applied =
            run(splits.clone(), &stages, |rows| windowed(rows, hopping()).apply("w", numbers));
        assert_eq!(sorted(applied.unwrap().0.concat()), expected);

        let pairs = expected.iter().flat_map(|window| {
            let side = |parity| window.value.iter().copied().filter(move |n| n % 2 == parity);
            side(0).flat_map(move |even| side(1).map(move |odd| (even, odd)))
        });
        let joined = run(splits, &stages, |rows| {
            let rows = timed(rows);
            let side =
                |parity| rows.clone().filter(move |row| row.2 % 2 == parity).key_by(|row| row.0);
            side(0).connect(side(1)).window(hopping()).join("pairs", |even, odd| (even.2, odd.2))
        });
        assert_eq!(sorted(joined.unwrap().0.concat()), sorted(pairs.collect()));
    }
}

#[test]
fn the_last_results_within_the_allowed_lateness_are_whole() {
    for (mut random, splits, stages) in cases(40) {
        let (size, slide, lateness) = (20, random.random_range(5..=20), random.random_range(0..15));
        let (expected, late) = hopping_of(&splits, (size, slide), lateness);
        let (results, late_rows) = run(splits, &stages, |rows| {
            let windows = windowed(rows, Hopping::new(millis(size as u64), millis(slide as u64)));
            windows.allowed_lateness(millis(lateness as u64)).aggregate("w", Numbers)
        })
        .unwrap();
        assert_eq!((latest(results.concat()), late_rows), (expected, late.len() as u64));
    }
}

#[test]
fn early_results_of_sessions_end_as_the_final_ones() {
    for (mut random, splits, stages) in cases(LAG) {
        let gap = random.random_range(1..12);
        let sessions = |rows| windowed(rows, Sessions::with_gap(millis(gap as u64)));
        let expected = sessions_of(&splits, gap);
        let results = |describe: &dyn Fn(Stream<Row>) -> Stream<Contents>| {
            run(splits.clone(), &stages, describe).unwrap().0.concat()
        };
        let once =
            results(&|rows| sessions(rows).trigger(Firing::default()).aggregate("w", Numbers));
        assert_eq!(sorted(once), expected);
        let early =
            results(&|rows| sessions(rows).trigger(Firing::every_rows(2)).aggregate("w", Numbers));
        assert_eq!(latest(early), expected);
        let updates = results(&|rows| sessions(rows).emit(Emit::OnUpdate).aggregate("w", Numbers));
        assert_eq!(latest(updates), expected);
        let table =
            results(&|rows| sessions(rows).emit(Emit::Complete(hours(1))).aggregate("w", Numbers));
        assert_eq!(sorted(table), expected);
    }
}

#[test]
fn rows_behind_their_watermark_join_the_same_sessions_with_a_trigger_as_without() {
    for (_, splits, stages) in cases(16) {
        let sessions = |rows| windowed(rows, Sessions::with_gap(millis(6)));
        let outcome = |describe: &dyn Fn(Stream<Row>) -> Stream<Contents>| {
            let (results, late_rows) = run(splits.clone(), &stages, describe).unwrap();
            (sorted(results.concat()), late_rows)
        };
        assert_eq!(
            outcome(&|rows| sessions(rows).trigger(Firing::default()).aggregate("s", Numbers)),
            outcome(&|rows| sessions(rows).aggregate("s", Numbers))
        );
    }
}

#[test]
fn each_mode_emits_when_it_says() {
    let outputs = |mode| {
        let mut job = TestJob::with_event_time(move |rows: Stream<u8>| {
            let windows = rows.key_by(|key| *key).window(Tumbling::new(millis(10)));
            windows.emit(mode).aggregate("counts", Count).map(|count| (count.key, count.value))
        });
        let first = job.feed_at(1, 1).feed_at(2, 2).output().unwrap();
        let second = job.feed_at(3, 2).feed_watermark(9).output().unwrap();
        [sorted(first), sorted(second), sorted(job.finish().unwrap())]
    };
    assert_eq!(outputs(Emit::Final), [vec![], vec![(1, 1), (2, 2)], vec![]]);
    assert_eq!(outputs(Emit::OnUpdate), [vec![(1, 1), (2, 1)], vec![(2, 2)], vec![]]);
    assert_eq!(outputs(Emit::Complete(secs(1))), [vec![], vec![], vec![(1, 1), (2, 2)]]);
}

#[test]
fn a_trigger_can_wait_for_the_clock_and_purge() {
    let mut job = TestJob::new(|rows: Stream<u32>| {
        let windows = rows.window_all(WholeInput).trigger(Firing::within(secs(5)).purging());
        windows.reduce("sums", |a, b| a + b).map(|sum| sum.value)
    });
    assert!(job.feed([1, 2]).advance_clock(secs(4)).unwrap().output().unwrap().is_empty());
    assert_eq!(job.restart(2).advance_clock(secs(1)).unwrap().output().unwrap(), [3]);
    job.feed([4]);
    assert_eq!(job.finish().unwrap(), [4]);
}

struct OnZero;

impl Trigger<u32> for OnZero {
    type State = ();

    fn on_row(&self, (): &mut (), row: &u32, _: &mut TriggerContext<'_>) -> Verdict {
        [Verdict::FireAndPurge, Verdict::Purge]
            .get(*row as usize)
            .copied()
            .unwrap_or(Verdict::Continue)
    }

    fn on_timer(&self, (): &mut (), _: Timer, _: &mut TriggerContext<'_>) -> Verdict {
        Verdict::Continue
    }

    fn merge(&self, (): &mut (), (): ()) {}
}

#[test]
fn a_trigger_of_ones_own_decides_alone() {
    let mut job = TestJob::new(|rows: Stream<u32>| {
        rows.window_all(WholeInput).trigger(OnZero).apply("runs", |window| [window.value])
    });
    job.feed([5, 0, 6, 1, 7, 0, 8]);
    assert_eq!(job.finish().unwrap(), [vec![5, 0], vec![7, 0]]);
}

#[test]
fn count_windows_match_a_model() {
    for (mut random, splits, stages) in cases(0) {
        let (size, slide) = (random.random_range(1..6), random.random_range(1..6));
        let mut expected = Vec::new();
        for key in 0..4 {
            let rows: Vec<_> = splits[0].concat().into_iter().filter(|row| row.0 == key).collect();
            let ends = (slide..=rows.len()).step_by(slide);
            expected.extend(ends.map(|end| rows[end.saturating_sub(size)..end].to_vec()));
        }
        let (results, _) = run(splits[..1].to_vec(), &stages, |rows| {
            let windows = rows.key_by(|row| row.0).sliding_count_window(size as u64, slide as u64);
            windows.apply("counted", |_, rows| [rows])
        })
        .unwrap();
        assert_eq!(sorted(results.concat()), sorted(expected));
    }
}

#[test]
fn a_trigger_works_on_an_endless_stream_without_time() {
    let mut job = TestJob::new(|mut rows: Stream<u32>| {
        rows.is_bounded = false;
        rows.window_all(WholeInput)
            .trigger(Firing::every_rows(2))
            .aggregate("n", Count)
            .map(|n| n.value)
    });
    assert_eq!(job.feed([7; 5]).output().unwrap(), [2, 4]);
}

#[test]
fn windows_that_end_together_when_clocks_go_forward_stay_apart() {
    let mut job = TestJob::with_event_time(|rows: Stream<u8>| {
        let windows = Hopping::new(hours(1), minutes(30)).in_zone("Europe/Berlin");
        rows.window_all(windows).allowed_lateness(secs(1)).aggregate("n", Count).map(|n| n.value)
    });
    job.feed_at(1_774_745_100_000, 0); // 01:45 on 2026-03-29
    assert_eq!(job.finish().unwrap(), [1, 1]);
}
