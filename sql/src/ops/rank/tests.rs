//! Ranking, deduplication and sorting against sorted vectors, across checkpoints, rescales and
//! spills.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use millrace_runtime::testing::Stage;
use millrace_runtime::time::Calendar;
use rand::prelude::*;

use super::*;
use crate::ops::model::*;

const RANKINGS: [Ranking; 3] = [Ranking::RowNumber, Ranking::Rank, Ranking::DenseRank];
const HIGHEST_VALUE: SortKey = SortKey { column: VALUE, descending: true, nulls_first: false };

fn ascending(column: usize) -> SortKey {
    SortKey { column, descending: false, nulls_first: true }
}

fn random_spec(seed: u64, random: &mut StdRng) -> RankSpec {
    let first = *[1, 1, 3].choose(random).unwrap();
    RankSpec {
        name: "top".into(),
        schema: schema(),
        retracts: false,
        partition: if random.random_bool(0.7) { vec![KEY] } else { vec![] },
        order: vec![HIGHEST_VALUE],
        ranking: RANKINGS[seed as usize / 3 % 3],
        first,
        last: random.random_bool(0.9).then(|| first + random.random_range(0..4)),
        numbered: random.random(),
        window: None,
        ttl: None,
    }
}

fn partitions(rows: Vec<Row>, by: &[usize]) -> impl Iterator<Item = Vec<Row>> {
    let mut partitions = BTreeMap::<Row, Vec<Row>>::new();
    for row in rows {
        partitions.entry(by.iter().map(|&column| row[column]).collect()).or_default().push(row);
    }
    partitions.into_values()
}

fn order_of(row: &Row, order: &[SortKey]) -> Vec<(Option<i64>, Reverse<Option<i64>>)> {
    let part = |key: &SortKey| match key.descending {
        true => (None, Reverse(row[key.column])),
        false => (row[key.column], Reverse(None)),
    };
    order.iter().map(part).collect()
}

/// Rows that tie are numbered in the order in which they are given.
fn ranked(spec: &RankSpec, rows: Vec<Row>) -> Vec<Row> {
    let mut kept = Vec::new();
    for mut rows in partitions(rows, &spec.partition) {
        rows.sort_by_key(|row| order_of(row, &spec.order));
        let orders: Vec<_> = rows.iter().map(|row| order_of(row, &spec.order)).collect();
        let mut distinct = orders.clone();
        distinct.dedup();
        for (index, mut row) in rows.into_iter().enumerate() {
            let ahead = match spec.ranking {
                Ranking::RowNumber => index,
                Ranking::Rank => orders.partition_point(|order| *order < orders[index]),
                Ranking::DenseRank => distinct.partition_point(|order| *order < orders[index]),
            };
            if (spec.first..=spec.last.unwrap_or(u64::MAX)).contains(&(ahead as u64 + 1)) {
                row.extend(spec.numbered.then_some(Some(ahead as i64 + 1)));
                kept.push(row);
            }
        }
    }
    sorted(kept)
}

fn in_arrival_order(input: &Input, counts: impl Fn(&Change) -> bool) -> Vec<Row> {
    input.changes().filter(|change| counts(change)).map(|change| change.row.clone()).collect()
}

fn run_rank(seed: u64, input: &Input, spec: &RankSpec) -> Outcome {
    run(&stages(seed), [input], |graph, [rows]| add_rank(graph, rows, spec.clone()))
}

#[test]
fn a_top_n_of_appended_rows_gives_ties_to_the_earlier() {
    for seed in 0..27 {
        let mut random = StdRng::seed_from_u64(seed);
        let (spec, input) =
            (random_spec(seed, &mut random), Input::random(&mut random, 1, 300, false));
        let expected = ranked(&spec, in_arrival_order(&input, |_| true));
        assert_eq!(run_rank(seed, &input, &spec).table(), expected, "{seed} {spec:?}");
    }
}

#[test]
fn a_top_n_follows_retractions() {
    for seed in 0..36 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut spec = RankSpec { retracts: true, ..random_spec(seed, &mut random) };
        if spec.ranking == Ranking::RowNumber || seed >= 18 {
            spec.order.extend([ascending(TIME), ascending(KEY)]);
        }
        let input = Input::random(&mut random, 2, 600, true);
        let expected = ranked(&spec, input.table(|_| true));
        assert_eq!(run_rank(seed, &input, &spec).table(), expected, "{seed} {spec:?}");
    }
}

#[test]
fn rows_far_below_the_top_come_back_when_all_above_them_go() {
    let rows = (0..900).map(|index| row(Some(0), Some(index / 3), 0));
    let added = rows.clone().map(|row| (row, false));
    let input = Input::of(vec![added.chain(rows.rev().take(880).map(|row| (row, true))).collect()]);
    for seed in 0..9 {
        let spec = random_spec(seed, &mut StdRng::seed_from_u64(seed));
        let spec = RankSpec { retracts: true, last: Some(5), ..spec };
        assert_eq!(run_rank(seed, &input, &spec).table(), ranked(&spec, input.table(|_| true)));
    }
}

#[test]
fn without_an_order_the_first_rows_are_kept_for_good() {
    for seed in 0..9 {
        let mut random = StdRng::seed_from_u64(seed);
        let spec = RankSpec { order: vec![], ..random_spec(seed, &mut random) };
        let input = Input::random(&mut random, 1, 60, false);
        let outcome = run_rank(seed, &input, &spec);
        assert_eq!(outcome.table(), ranked(&spec, in_arrival_order(&input, |_| true)));
        assert!(outcome.only_appends());
    }
}

#[test]
fn a_window_top_n_only_appends_and_counts_late_rows() {
    for seed in 0..18 {
        let mut random = StdRng::seed_from_u64(seed);
        let window = Some((WINDOW_END, Calendar::UTC));
        let mut spec = RankSpec { window, ..random_spec(seed, &mut random) };
        spec.partition.push(WINDOW_END);
        let input = Input::random(&mut random, 1, 200, false);
        let outcome = run_rank(seed, &input, &spec);
        let expected = ranked(&spec, in_arrival_order(&input, |change| !change.misses_window()));
        assert_eq!(outcome.table(), expected, "{seed} {spec:?}");
        assert_eq!(outcome.late_rows, input.count(Change::misses_window));
        assert!(outcome.only_appends());
    }
}

fn deduplication(time: Option<usize>, keep: Keep) -> DeduplicateSpec {
    let (name, partition) = ("one each".into(), vec![KEY, VALUE]);
    DeduplicateSpec { name, schema: schema(), partition, time, keep, ttl: None }
}

#[test]
fn deduplication_keeps_the_first_or_last_row() {
    let keeps = [Keep::First, Keep::Last, Keep::EveryVersion].into_iter();
    let cases = keeps.flat_map(|keep| [(None, keep), (Some(TIME), keep)]).flat_map(|it| [it; 3]);
    for (seed, (time, keep)) in (0..).zip(cases) {
        let input = Input::random(&mut StdRng::seed_from_u64(seed), 1, 300, false);
        let spec = deduplication(time, keep);
        let outcome = run(&stages(seed), [&input], |graph, [rows]| {
            let kept = add_deduplicate(graph, rows, spec.clone())?;
            let keeps_time = keep == Keep::First || time.is_some() && keep == Keep::EveryVersion;
            Ok(expect_on_time(graph, kept, if keeps_time { &[TIME] } else { &[] }))
        });
        let is_dropped =
            |change: &Change| time.is_some() && keep == Keep::First && change.is_late();
        let rows = in_arrival_order(&input, |change| !is_dropped(change));
        let expected = partitions(rows, &spec.partition).filter_map(|rows| match keep {
            Keep::First => rows.into_iter().min_by_key(|row| time.map(|time| row[time])),
            _ => rows.into_iter().max_by_key(|row| time.map(|time| row[time])),
        });
        assert_eq!(outcome.table(), sorted(expected.collect()), "{seed} {spec:?}");
        assert_eq!(outcome.late_rows, input.count(is_dropped));
        assert!(outcome.only_appends() || keep != Keep::First);
    }
}

#[test]
fn a_partition_is_forgotten_after_its_time_to_live() {
    let input = Input::of(vec![[0, 100, 200].map(|time| (row(None, None, time), false)).into()]);
    for (time, keep) in [(None, Keep::First), (None, Keep::Last), (Some(TIME), Keep::First)] {
        let spec = DeduplicateSpec { ttl: Some(1000), ..deduplication(time, keep) };
        let kept_at = |clock| {
            let stages = [Stage::new(1).until(2).at(5000), Stage::new(2).at(clock)];
            let outcome =
                run(&stages, [&input], |graph, [rows]| add_deduplicate(graph, rows, spec.clone()));
            outcome.table().len()
        };
        assert_eq!([kept_at(5999), kept_at(6000)], [1, 2], "{time:?} {keep:?}");
    }
}

#[test]
fn a_sort_emits_in_order_and_keeps_ties_as_they_came() {
    for seed in 0..9 {
        let (by_event_time, retracts) = (seed < 3, seed >= 6);
        let input = Input::random(&mut StdRng::seed_from_u64(seed), 1, 300, retracts);
        let order = match (by_event_time, retracts) {
            (true, _) => vec![ascending(TIME), HIGHEST_VALUE],
            (_, false) => vec![HIGHEST_VALUE],
            (_, true) => vec![HIGHEST_VALUE, ascending(KEY), ascending(TIME)],
        };
        let spec =
            SortSpec { name: "sort".into(), schema: schema(), retracts, order, by_event_time };
        let outcome = run(&stages(seed), [&input], |graph, [rows]| {
            let rows = add_sort(graph, rows, spec.clone())?;
            Ok(expect_on_time(graph, rows, &[TIME]))
        });
        let is_dropped = |change: &Change| by_event_time && change.is_late();
        let mut expected = match retracts {
            true => input.table(|_| true),
            false => in_arrival_order(&input, |change| !is_dropped(change)),
        };
        expected.sort_by_key(|row| order_of(row, &spec.order));
        let expected: Vec<_> = expected.into_iter().map(|row| (row, false)).collect();
        assert_eq!(outcome.changes, expected, "{seed}");
        assert_eq!(outcome.late_rows, input.count(is_dropped));
    }
}

#[test]
fn a_key_shows_its_newest_row_that_is_still_there() {
    let version = |value| row(Some(1), Some(value), 0);
    let changes = [(1, false), (2, false), (1, true), (3, false), (3, true), (2, true)];
    let input = Input::of(vec![changes.map(|(value, gone)| (version(value), gone)).into()]);
    let spec =
        MaterializeSpec { name: "newest".into(), schema: schema(), key: vec![KEY], ttl: None };
    let outcome =
        run(&stages(0), [&input], |graph, [rows]| add_materialize(graph, rows, spec.clone()));
    let expected =
        [1, 2, 3, 2].into_iter().flat_map(|it| [(version(it), false), (version(it), true)]);
    assert_eq!(outcome.changes, expected.collect::<Vec<_>>());
}
