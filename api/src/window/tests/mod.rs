mod early;

use std::collections::BTreeMap;

use millrace_runtime::testing::Stage;
use rand::prelude::*;

use crate::model::*;
use crate::prelude::*;
use crate::testing::run;

fn windowed(rows: Stream<Row>, windows: crate::Windows) -> crate::WindowedStream<u8, Row> {
    timed(rows).key_by(|row| row.0).window(windows)
}

/// The windows and the late rows.
fn hopping_of(
    splits: &[Vec<Vec<Row>>],
    (size, slide): (i64, i64),
    lateness: i64,
) -> (Vec<Contents>, Vec<Row>) {
    let (mut windows, mut late) = (BTreeMap::<_, Vec<u32>>::new(), Vec::new());
    for (row, watermark) in with_watermarks(splits) {
        let starts = (row.1 - size + 1..=row.1).filter(|start| start % slide == 0);
        let (missed, open): (Vec<_>, Vec<_>) =
            starts.partition(|start| start + size - 1 + lateness <= watermark);
        open.into_iter().for_each(|start| windows.entry((row.0, start)).or_default().push(row.2));
        late.extend(missed.first().map(|_| row));
    }
    let contents = |((key, start), value)| Contents { key, start, end: start + size, value };
    let expected: Vec<_> = windows.into_iter().map(contents).collect();

    (expected, late)
}

#[test]
fn hopping_windows_and_their_late_rows_match_a_model() {
    for seed in 0..24 {
        let mut random = StdRng::seed_from_u64(seed);
        let size = random.random_range(1..40);
        let slide = if seed % 3 == 0 { size } else { random.random_range(3..30) };
        let (splits, stages) = (random_splits(&mut random, 30), random_stages(&mut random));

        let (expected, late) = hopping_of(&splits, (size, slide), 0);
        let hopping = || Hopping::new(millis(size as u64), millis(slide as u64));
        let aggregated = |rows| windowed(rows, hopping()).aggregate("windows", Numbers);
        let (results, late_rows) = run(splits.clone(), &stages, aggregated).unwrap();
        assert_eq!(
            (sorted(results.concat()), late_rows),
            (expected, late.len() as u64),
            "seed {seed}"
        );

        let (late_rows, _) = run(splits, &stages, |rows| {
            let late = SideOutput::new();
            windowed(rows, hopping())
                .late_rows_to(&late)
                .aggregate("windows", Count)
                .side_output(&late)
        })
        .unwrap();
        assert_eq!(sorted(late_rows.concat()), sorted(late), "seed {seed}");
    }
}

#[test]
fn windows_of_hundreds_of_slices_match_a_model() {
    for (seed, size, slide) in [(0, 700, 1), (1, 401, 3)] {
        let mut random = StdRng::seed_from_u64(seed);
        let row = |number: u32| {
            (
                random.random_range(0..3),
                5 * i64::from(number) - 400 - random.random_range(0..20),
                number,
            )
        };
        let rows: Vec<Row> = (0..200).map(row).collect();
        let splits = vec![rows.chunks(20).map(Vec::from).collect()];
        let (expected, _) = hopping_of(&splits, (size, slide), 0);
        let hopping = || Hopping::new(millis(size as u64), millis(slide as u64));
        let aggregated = |rows| windowed(rows, hopping()).aggregate("windows", Numbers);
        let (results, _) = run(splits, &[Stage::new(2)], aggregated).unwrap();
        assert_eq!(sorted(results.concat()), expected, "seed {seed}");
    }
}

fn sessions_of(splits: &[Vec<Vec<Row>>], gap: i64) -> Vec<Contents> {
    let mut expected: Vec<Contents> = Vec::new();
    for (key, time, number) in sorted(splits.concat().concat()) {
        match expected.last_mut().filter(|last| last.key == key && time <= last.end) {
            Some(last) => {
                last.end = time + gap;
                last.value = sorted([&last.value[..], &[number]].concat());
            }
            None => {
                expected.push(Contents { key, start: time, end: time + gap, value: vec![number] })
            }
        }
    }
    expected
}

#[test]
fn sessions_match_a_model() {
    for seed in 0..24 {
        let mut random = StdRng::seed_from_u64(seed);
        let gap = random.random_range(1..12);
        let (splits, stages) = (random_splits(&mut random, LAG), random_stages(&mut random));
        let expected = sessions_of(&splits, gap);
        let sessions =
            |rows| windowed(rows, Sessions::with_gap(millis(gap as u64))).aggregate("s", Numbers);
        let (results, late_rows) = run(splits, &stages, sessions).unwrap();
        assert_eq!((sorted(results.concat()), late_rows), (expected, 0), "seed {seed}");
    }
}

#[test]
fn a_session_that_a_rows_watermark_has_closed_stays_closed_whatever_the_batches() {
    let rows = vec![(0, 0, 0), (1, 18, 1), (0, 4, 2), (0, 1, 3)];
    for splits in [vec![rows.clone()], rows.chunks(1).map(Vec::from).collect()] {
        let sessions = |rows| windowed(rows, Sessions::with_gap(millis(5))).aggregate("s", Numbers);
        let (results, late_rows) = run(vec![splits], &[Stage::new(1)], sessions).unwrap();
        let numbers: Vec<_> =
            sorted(results.concat()).into_iter().map(|session| session.value).collect();
        assert_eq!((numbers, late_rows), (vec![vec![0], vec![2], vec![1]], 1));
    }
}

#[test]
fn reduce_sees_rows_in_arrival_order_in_every_window() {
    let rows: Vec<Row> = (1..=6).map(|n| (0, i64::from(n) * 5 % 12, n)).collect();
    let digits = |a: Row, b: Row| (a.0, a.1, a.2 * 10 + b.2);
    let splits = vec![rows.chunks(2).map(Vec::from).collect()];
    let stages = [Stage::new(2).until(1), Stage::new(3).spilling()];
    let reduced =
        |rows| windowed(rows, Hopping::new(millis(8), millis(4))).reduce("digits", digits);
    let results = sorted(run(splits.clone(), &stages, reduced).unwrap().0.concat());
    let results: Vec<_> = results.iter().map(|window| (window.start, window.value.2)).collect();
    assert_eq!(results, [(-4, 35), (0, 1356), (4, 1246), (8, 24)]);

    let rolling =
        |rows: Stream<Row>| rows.key_by(|row| row.0).reduce("digits", digits).map(|row| row.2);
    assert_eq!(
        run(splits, &stages, rolling).unwrap().0,
        [vec![1, 12], vec![123, 1234, 12345, 123456]]
    );
}

#[test]
fn a_window_fires_when_the_slowest_split_reaches_its_last_millisecond() {
    let ahead = vec![vec![(0, 1, 0)], vec![(0, 99, 1)], vec![(0, 99, 2)]];
    let behind = vec![vec![(0, 2, 3)], vec![(0, 9 + LAG, 4)], vec![(0, 10 + LAG, 5)]];
    let stages = [Stage::new(2).until(2), Stage::new(1).until(3), Stage::new(1)];
    let counts =
        |rows| windowed(rows, Tumbling::new(millis(10))).aggregate("w", Count).map(|w| w.start);
    assert_eq!(
        run(vec![ahead, behind], &stages, counts).unwrap().0,
        [vec![], vec![0], vec![10, 20, 90]]
    );
}

#[test]
fn results_are_on_time_for_the_next_window() {
    let mut random = StdRng::seed_from_u64(1);
    let splits = random_splits(&mut random, LAG);
    let rows = splits.concat().concat().len() as u64;
    let (totals, late_rows) = run(splits, &random_stages(&mut random), |rows| {
        let sessions = windowed(rows, Sessions::with_gap(millis(3))).aggregate("sessions", Count);
        let sum = Sum::of(|window: &Windowed<u8, u64>| window.value);
        sessions
            .key_by(|_| 0_u8)
            .window(Tumbling::new(millis(1)))
            .aggregate("sums", sum)
            .map(|w| w.value)
    })
    .unwrap();
    assert_eq!((totals.concat().iter().sum::<u64>(), late_rows), (rows, 0));
}

#[test]
fn processing_time_windows_fire_by_the_clock_while_no_rows_come() {
    let counted = |rows: Stream<u8>| {
        let windows = Tumbling::new(millis(1)).in_processing_time();
        rows.key_by(|_| ()).window(windows).aggregate("counts", Count).map(|window| window.value)
    };
    // Each paused stage lasts three checkpoints, so the clock ticks before the input ends.
    let mut stages = vec![Stage::new(2).until(1); 4];
    stages.push(Stage::new(2));
    let (counts, _) = run(vec![vec![vec![7, 7, 7], vec![7]]], &stages, counted).unwrap();
    assert_eq!((counts[..4].concat(), &counts[4]), (vec![3], &vec![1]));
}

#[test]
fn a_day_in_a_zone_is_a_calendar_day() {
    const HOUR: i64 = 3_600_000;
    let midnight = 1_792_879_200_000; // 2026-10-25 in Berlin, which has 25 hours
    let rows = (-1..26).map(|hour| vec![(0, midnight + hour * HOUR, 0)]).collect();
    let daily = |rows| {
        windowed(rows, Tumbling::new(days(1)).in_zone("Europe/Berlin")).aggregate("d", Count)
    };
    let days = run(vec![rows], &[Stage::new(2)], daily).unwrap().0.concat();
    assert_eq!(days[1], Windowed { key: 0, start: midnight, end: midnight + 25 * HOUR, value: 25 });
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    let refusal = |describe: &dyn Fn(Stream<Row>) -> Stream<Windowed<u8, u64>>| {
        run(vec![vec![vec![(0, i64::MAX, 0)]]], &[Stage::new(1)], describe).unwrap_err().to_string()
    };
    let tumbling = || Tumbling::new(secs(1));
    let untimed =
        refusal(&|rows| rows.key_by(|row| row.0).window(tumbling()).aggregate("w", Count));
    assert!(untimed.contains("need a time"), "{untimed}");
    let range = refusal(&|rows| windowed(rows, tumbling()).aggregate("w", Count));
    assert!(range.contains("out of range"), "{range}");
    let twice = refusal(&|rows| windowed(rows, tumbling()).aggregate("input", Count));
    assert!(twice.contains("`input` names two"), "{twice}");
    let shuffled = |rows: Stream<Row>| rows.key_by(|row| row.0).reduce("r", |a, _| a);
    let moved = refusal(&|rows| windowed(shuffled(rows), tumbling()).aggregate("w", Count));
    assert!(moved.contains("closer to the source"), "{moved}");
    let panic =
        refusal(&|rows| windowed(rows.filter(|_| panic!("no")), tumbling()).aggregate("w", Count));
    assert!(panic.contains("in `filter`: the job's code panicked: no"), "{panic}");
}

#[test]
fn a_checkpoint_is_not_restored_into_other_state() {
    let stage = std::cell::Cell::new(0);
    let error =
        run(vec![vec![vec![(0, 0, 0)]]], &[Stage::new(1).until(1), Stage::new(1)], |rows| {
            windowed(rows, Tumbling::new(secs(stage.replace(1) + 1))).aggregate("counts", Count)
        });
    assert!(error.unwrap_err().to_string().contains("`counts` was stored as windows of 1000 ms"));
}

#[test]
fn a_restore_does_not_move_a_slow_splits_time_up_to_a_fast_ones() {
    let splits = vec![vec![vec![(0, 500, 0)]], vec![vec![(0, 1, 1)], vec![(0, 2, 2)]]];
    let (counts, late_rows) = run(splits, &[Stage::new(2).until(1), Stage::new(2)], |rows| {
        let rows = timed(rows).process("ahead-of-the-shuffle").on_row(|context, row| {
            context.emit(row);
            Ok(())
        });
        rows.window_all(Tumbling::new(millis(10))).aggregate("w", Count).map(|w| w.value)
    })
    .unwrap();
    assert_eq!((counts.concat(), late_rows), (vec![2, 1], 0));
}

#[test]
fn a_backfill_over_more_splits_than_are_open_at_once_drops_nothing() {
    let split = |split: i64| (0..3).map(|n| vec![(0, -100 * split + n, 0)]).collect();
    let stages = [Stage::new(1).until(1), Stage::new(2)];
    let counted =
        |rows| windowed(rows, Tumbling::new(millis(100))).aggregate("w", Count).map(|w| w.value);
    let (counts, late_rows) = run((0..200).map(split).collect(), &stages, counted).unwrap();
    assert_eq!((counts.concat(), late_rows), (vec![3; 200], 0));
}

#[test]
fn sessions_with_rows_behind_their_watermark_do_not_depend_on_the_pace_of_splits() {
    for (_, mut splits, stages) in cases(16) {
        let sessions = |rows| windowed(rows, Sessions::with_gap(millis(6))).aggregate("s", Numbers);
        let (staged, late_rows) = run(splits.clone(), &stages, sessions).unwrap();
        splits.reverse();
        let whole = splits.iter().map(|batches| vec![batches.concat()]).collect();
        let (straight, same_late_rows) = run(whole, &[Stage::new(1)], sessions).unwrap();
        assert_eq!(
            (sorted(staged.concat()), late_rows),
            (sorted(straight.concat()), same_late_rows)
        );
    }
}
