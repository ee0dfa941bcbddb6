//! Joins against nested loops, across checkpoints, rescales and spills.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::compute::kernels::cmp::lt_eq;
use millrace_runtime::operator::MapBatches;
use millrace_runtime::testing::Stage;
use millrace_runtime::time::Calendar;
use rand::prelude::*;

use super::JoinKind::{Anti, Full, Inner, Left, Right, Semi};
use super::*;
use crate::batch::OrEngineError;
use crate::ops::model::*;
use crate::ops::rank::{DeduplicateSpec, Keep, add_deduplicate};

/// A join on `KEY`, or on nothing, perhaps with `left.VALUE <= right.VALUE`.
#[derive(Debug, Clone, Copy)]
struct Case {
    kind: JoinKind,
    /// Whether the key is null-safe, if there is one.
    key: Option<bool>,
    has_residual: bool,
    retracts: [bool; 2],
    timing: JoinTiming,
}

impl Case {
    fn plain(kind: JoinKind, timing: JoinTiming) -> Self {
        Self { kind, key: Some(false), has_residual: false, retracts: [false; 2], timing }
    }

    /// Each kind with and without a residual, and with each way of running.
    fn all(kinds: &[JoinKind], timing: JoinTiming) -> impl Iterator<Item = (u64, StdRng, Self)> {
        let kinds = kinds.iter().flat_map(|&kind| [kind; 6]);
        (0..).zip(kinds).map(move |(seed, kind)| {
            let mut random = StdRng::seed_from_u64(seed);
            let key = *[None, Some(true), Some(false), Some(false)].choose(&mut random).unwrap();
            (seed, random, Self { key, has_residual: seed % 6 < 3, ..Self::plain(kind, timing) })
        })
    }

    fn inputs(&self, random: &mut StdRng) -> [Input; 2] {
        self.retracts.map(|retracts| {
            let len = random.random_range(5..60);
            Input::random(random, 2, len, retracts)
        })
    }

    fn spec(&self) -> JoinSpec {
        let key = self.key.map(|null_safe| JoinKey { columns: [KEY; 2], null_safe });
        let is_windowed = matches!(self.timing, JoinTiming::Window { .. });
        let window = is_windowed.then_some(JoinKey { columns: [WINDOW_END; 2], null_safe: false });
        let residual = Residual {
            reads: vec![VALUE, WIDTH + VALUE],
            test: Arc::new(|pairs| {
                lt_eq(pairs.column(VALUE), pairs.column(WIDTH + VALUE)).or_engine()
            }),
            text: "a <= b".into(),
        };
        JoinSpec {
            name: "join".into(),
            kind: self.kind,
            sides: self.retracts.map(|retracts| JoinSide { schema: schema(), retracts }),
            keys: key.into_iter().chain(window).collect(),
            residual: self.has_residual.then_some(residual),
            timing: self.timing,
            output: (0..if self.kind.shows_pairs() { 2 * WIDTH } else { WIDTH }).collect(),
            ttl: [None; 2],
        }
    }

    /// Also checks that the output's `times` are ahead of its watermark.
    fn run(&self, stages: &[Stage], inputs: &[Input; 2], times: &[usize]) -> Outcome {
        run(stages, inputs.each_ref(), |graph, inputs| {
            let joined = add_join(graph, inputs, self.spec())?;
            Ok(expect_on_time(graph, joined, times))
        })
    }

    fn has_same_key(&self, left: &Row, right: &Row) -> bool {
        self.key
            .is_none_or(|null_safe| left[KEY] == right[KEY] && (null_safe || left[KEY].is_some()))
    }

    fn matches(&self, left: &Row, right: &Row) -> bool {
        let is_near = match self.timing {
            JoinTiming::Interval { times: Some(_), lower, upper } => {
                (lower..=upper).contains(&(left[TIME].unwrap() - right[TIME].unwrap()))
            }
            JoinTiming::Window { .. } => left[WINDOW_END] == right[WINDOW_END],
            _ => true,
        };
        let passes = !self.has_residual || left[VALUE].is_some() && left[VALUE] <= right[VALUE];
        self.has_same_key(left, right) && is_near && passes
    }

    fn expected(&self, [left, right]: [Vec<Row>; 2]) -> Vec<Row> {
        let (mut rows, nulls) = (Vec::new(), vec![None; WIDTH]);
        for l in &left {
            let partners: Vec<_> = right.iter().filter(|r| self.matches(l, r)).collect();
            match (self.kind, partners.is_empty()) {
                (Semi, false) | (Anti, true) => rows.push(l.clone()),
                (Semi | Anti, _) => {}
                (Left | Full, true) => rows.push([&l[..], &nulls].concat()),
                _ => rows.extend(partners.iter().map(|r| [&l[..], r].concat())),
            }
        }
        if matches!(self.kind, Right | Full) {
            let alone = right.iter().filter(|r| !left.iter().any(|l| self.matches(l, r)));
            rows.extend(alone.map(|r| [&nulls[..], r].concat()));
        }
        sorted(rows)
    }
}

const KINDS: [JoinKind; 6] = [Inner, Left, Right, Full, Semi, Anti];

fn tables(inputs: &[Input; 2], counts: impl Fn(&Change) -> bool) -> [Vec<Row>; 2] {
    inputs.each_ref().map(|input| input.table(&counts))
}

#[test]
fn regular_joins_add_up_to_the_join_of_their_tables() {
    for (seed, mut random, case) in Case::all(&[KINDS, KINDS].concat(), JoinTiming::Regular) {
        let case = Case { retracts: random.random(), ..case };
        let inputs = case.inputs(&mut random);
        let outcome = case.run(&stages(seed), &inputs, &[]);
        assert_eq!(outcome.table(), case.expected(tables(&inputs, |_| true)), "{seed} {case:?}");
        if case.retracts == [false; 2] && matches!(case.kind, Inner | Semi) {
            assert!(outcome.only_appends());
        }
    }
}

#[test]
fn interval_joins_only_append_and_count_late_rows() {
    for (seed, mut random, case) in Case::all(&KINDS[..4], JoinTiming::Regular) {
        let lower = random.random_range(-12..8);
        let upper = lower + random.random_range(0..12);
        let case =
            Case { timing: JoinTiming::Interval { times: Some([TIME; 2]), lower, upper }, ..case };
        let inputs = case.inputs(&mut random);
        let outcome = case.run(&stages(seed), &inputs, &[TIME, WIDTH + TIME]);
        let expected = case.expected(tables(&inputs, |change| !change.is_late()));
        assert_eq!(outcome.table(), expected, "{seed} {case:?}");
        assert_eq!(
            outcome.late_rows,
            inputs.iter().map(|it| it.count(Change::is_late)).sum::<u64>()
        );
        assert!(outcome.only_appends());
    }
}

#[test]
fn interval_joins_find_partners_across_many_seconds() {
    for (seed, mut random, case) in Case::all(&KINDS[..4], JoinTiming::Regular) {
        // Intervals of less than a second share tables, and longer ones have their own.
        let scale = [100, 250, 1000, 60_000][seed as usize % 4];
        let lower = scale * random.random_range(-6..4);
        let upper = lower + scale * random.random_range(0..6);
        let case =
            Case { timing: JoinTiming::Interval { times: Some([TIME; 2]), lower, upper }, ..case };
        let stretch = |split: Vec<Change>| {
            let rows = split.iter().map(|it| row(it.row[KEY], it.row[VALUE], scale * it.time()));
            let mut rows: Vec<_> = rows.map(|row| (row, false)).collect();
            rows.sort_by_key(|(row, _)| row[TIME]);
            rows
        };
        let inputs =
            case.inputs(&mut random).map(|it| Input::of(it.0.into_iter().map(stretch).collect()));
        let outcome = case.run(&stages(seed), &inputs, &[TIME, WIDTH + TIME]);
        assert_eq!(outcome.table(), case.expected(tables(&inputs, |_| true)), "{seed} {case:?}");
    }
}

#[test]
fn an_unmatched_row_leaves_once_the_watermark_has_passed_its_interval() {
    let rows =
        |key, times: [i64; 2]| Input::of(vec![times.map(|t| (row(key, None, t), false)).into()]);
    let timing = JoinTiming::Interval { times: Some([TIME; 2]), lower: -10, upper: 0 };
    let emitted_by = |right_time| {
        let inputs = [rows(Some(1), [0, 100]), rows(Some(2), [0, right_time])];
        Case::plain(Left, timing).run(&[Stage::new(1).until(2)], &inputs, &[]).changes.len()
    };
    // The watermark lags by 4, and a row exactly at it is still on time.
    assert_eq!([emitted_by(14), emitted_by(15)], [0, 1]);
}

#[test]
fn in_processing_time_rows_meet_by_their_arrival() {
    let hour = 3_600_000;
    let mut random = StdRng::seed_from_u64(0);
    let case = Case::plain(Full, JoinTiming::Interval { times: None, lower: -hour, upper: hour });
    let inputs = case.inputs(&mut random);
    assert_eq!(
        case.run(&stages(0), &inputs, &[]).table(),
        case.expected(tables(&inputs, |_| true))
    );

    let timing = JoinTiming::Interval { times: None, lower: hour, upper: 2 * hour };
    assert_eq!(Case::plain(Inner, timing).run(&stages(2), &inputs, &[]).changes, []);
}

#[test]
fn window_joins_keep_the_rows_whose_window_was_open() {
    let timing = JoinTiming::Window { ends: [WINDOW_END; 2], calendar: Calendar::UTC };
    for (seed, mut random, case) in Case::all(&KINDS, timing) {
        let inputs = case.inputs(&mut random);
        let outcome = case.run(&stages(seed), &inputs, &[WINDOW_END]);
        let expected = case.expected(tables(&inputs, |change| !change.misses_window()));
        assert_eq!(outcome.table(), expected, "{seed} {case:?}");
        let late: u64 = inputs.iter().map(|input| input.count(Change::misses_window)).sum();
        assert_eq!(outcome.late_rows, late);
        assert!(outcome.only_appends());
    }
}

#[test]
fn left_rows_wait_for_a_static_table_and_keep_their_time() {
    let timing = JoinTiming::Lookup { awaits_right: true };
    for (seed, mut random, case) in Case::all(&[Inner, Left, Semi, Anti], timing) {
        let case = Case { retracts: random.random(), ..case };
        let inputs = case.inputs(&mut random);
        let outcome = case.run(&stages(seed), &inputs, &[TIME]);
        assert_eq!(outcome.table(), case.expected(tables(&inputs, |_| true)), "{seed} {case:?}");
        assert!(case.retracts[LEFT] || outcome.only_appends());
    }
}

#[test]
fn a_lookup_meets_the_rows_that_are_there_and_is_never_revised() {
    let (old, new) = (row(Some(1), Some(10), 0), row(Some(1), Some(20), 0));
    let (filler, probe) = (|| (row(None, None, 0), false), |time| row(Some(1), None, time));
    let right = vec![(old.clone(), false), filler(), (old.clone(), true), (new.clone(), false)];
    let left = vec![filler(), (probe(1), false), filler(), filler(), (probe(2), false)];
    let timing = JoinTiming::Lookup { awaits_right: false };
    let case = Case { retracts: [false, true], ..Case::plain(Inner, timing) };
    let stages = [1, 2, 4, usize::MAX].map(|batches| Stage::new(2).until(batches));
    let outcome = case.run(&stages, &[left, right].map(|rows| Input::of(vec![rows])), &[TIME]);
    assert_eq!(
        outcome.changes,
        [([probe(1), old].concat(), false), ([probe(2), new].concat(), false)]
    );
}

#[test]
fn temporal_joins_meet_the_version_of_their_time() {
    let timing = JoinTiming::Temporal { times: [TIME; 2] };
    for (seed, mut random, case) in Case::all(&[Inner, Left, Inner, Left], timing) {
        let case = Case { key: case.key.or(Some(false)), ..case };
        let inputs =
            [Input::random(&mut random, 2, 60, false), Input::random(&mut random, 1, 60, false)];
        let is_deduplicated = seed >= 12;
        let outcome = run(&stages(seed), inputs.each_ref(), |graph, [left, mut right]| {
            if is_deduplicated {
                let (name, partition) = ("versions".into(), vec![KEY]);
                let (time, keep) = (Some(TIME), Keep::EveryVersion);
                let spec =
                    DeduplicateSpec { name, schema: schema(), partition, time, keep, ttl: None };
                right = add_deduplicate(graph, right, spec)?;
            }
            let spec = Case { retracts: [false, is_deduplicated], ..case }.spec();
            let joined = add_join(graph, [left, right], spec)?;
            Ok(expect_on_time(graph, joined, &[TIME]))
        });
        let expected = inputs[LEFT].changes().filter(|probe| !probe.is_late()).flat_map(|probe| {
            let versions = inputs[RIGHT].changes().filter(|version| {
                case.has_same_key(&probe.row, &version.row)
                    && version.time().max(version.watermark) <= probe.time()
            });
            let version = versions.max_by_key(|version| version.time()).map(|it| it.row.clone());
            case.expected([vec![probe.row.clone()], version.into_iter().collect()])
        });
        assert_eq!(outcome.table(), sorted(expected.collect()), "{seed} {case:?}");
        assert!(outcome.late_rows >= inputs[LEFT].count(Change::is_late));
    }
}

#[test]
fn a_deleted_version_matches_nothing_from_then_on() {
    let version = |time| row(Some(1), Some(time), time);
    let right = [(version(10), false), (version(20), true), (version(30), false)];
    let left = [5, 15, 25, 35].map(|time| (version(time), false));
    let timing = JoinTiming::Temporal { times: [TIME; 2] };
    let case = Case { retracts: [false, true], ..Case::plain(Left, timing) };
    let outcome =
        case.run(&stages(2), &[Input::of(vec![left.into()]), Input::of(vec![right.into()])], &[]);
    let versions: Vec<_> = outcome.table().iter().map(|row| row[WIDTH + TIME]).collect();
    assert_eq!(versions, [None, Some(10), None, Some(30)]);
}

#[test]
fn a_hot_key_comes_out_in_bounded_batches() {
    let rows = Input::of(vec![(0..300).map(|time| (row(Some(1), None, time), false)).collect()]);
    let spec = JoinSpec { output: vec![], ..Case::plain(Inner, JoinTiming::Regular).spec() };
    let outcome = run(&stages(2), [&rows, &rows], |graph, inputs| {
        let joined = add_join(graph, inputs, spec.clone())?;
        Ok(graph.stateless("sizes", [joined.forward()], |_| {
            Ok(MapBatches(|batch: Batch| {
                assert!(batch.row_count() <= millrace_runtime::batch::BATCH_ROWS);
                Ok(batch)
            }))
        }))
    });
    assert_eq!(outcome.changes.len(), 300 * 300);
}

#[test]
fn many_rows_are_found_by_a_partner_that_comes_restarts_later() {
    let many = (0..6000).map(|time| (row(Some(time % 2), Some(time), time), false));
    let few = [None, None, None, None, Some(1)].map(|key| (row(key, None, 0), false));
    let inputs = [Input::of(vec![many.collect()]), Input::of(vec![few.into()])];
    let case = Case::plain(Left, JoinTiming::Regular);
    assert_eq!(
        case.run(&stages(0), &inputs, &[]).table(),
        case.expected(tables(&inputs, |_| true))
    );
}

#[test]
fn a_semi_join_stops_testing_a_row_that_has_a_match() {
    const ROWS: usize = 3000;
    let rows = Input::of(vec![vec![(row(Some(1), Some(1), 0), false); ROWS]]);
    let window = JoinTiming::Window { ends: [WINDOW_END; 2], calendar: Calendar::UTC };
    for timing in [JoinTiming::Regular, JoinTiming::Lookup { awaits_right: true }, window] {
        let mut spec = Case { has_residual: true, ..Case::plain(Semi, timing) }.spec();
        let (residual, tested) = (spec.residual.as_mut().unwrap(), Arc::new(AtomicUsize::new(0)));
        let (test, counter) = (residual.test.clone(), tested.clone());
        residual.test = Arc::new(move |pairs| {
            counter.fetch_add(pairs.num_rows(), Relaxed);
            test(pairs)
        });
        let outcome =
            run(&stages(2), [&rows; 2], |graph, inputs| add_join(graph, inputs, spec.clone()));
        assert_eq!(outcome.changes.len(), ROWS);
        assert!(tested.load(Relaxed) < 20 * ROWS, "{timing:?} tested {tested:?} pairs");
    }
}

#[test]
fn rows_are_forgotten_after_their_time_to_live() {
    let (hit, miss) = ((row(Some(1), None, 0), false), (row(None, None, 0), false));
    let inputs =
        [vec![hit.clone(), miss.clone()], vec![miss, hit]].map(|rows| Input::of(vec![rows]));
    let spec =
        JoinSpec { ttl: [Some(1000), None], ..Case::plain(Inner, JoinTiming::Regular).spec() };
    let pairs_at = |time| {
        let stages = [Stage::new(1).until(1).at(5000), Stage::new(2).at(time)];
        run(&stages, inputs.each_ref(), |graph, inputs| add_join(graph, inputs, spec.clone()))
            .changes
            .len()
    };
    assert_eq!([pairs_at(5999), pairs_at(6000)], [1, 0]);
}
