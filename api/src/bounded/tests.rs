//! Every operator against a naive model, at several parallelisms and across restores.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use millrace_runtime::testing::Stage;
use rand::prelude::*;

use crate::prelude::*;
use crate::testing::run;
use crate::{Data, Groups};

/// A key, and a value that is unique.
type Row = (String, i32);

const SEEDS: u64 = 3;

struct Case {
    rows: Vec<Row>,
    splits: Vec<Vec<Vec<Row>>>,
    stages: Vec<Stage>,
    /// That of the last stage.
    parallelism: usize,
}

impl Case {
    /// The first seed runs straight through, the second is rescaled twice, and the third spills.
    fn new(seed: u64, rows: i32, keys: usize) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let mut row = |value| {
            let key = random.random_range(..keys);
            (format!("{}{key}", "k".repeat(key % 3 * 12)), value)
        };
        let mut rows: Vec<Row> = (0..rows).map(&mut row).collect();
        rows.shuffle(&mut random);
        let batches = |split: &[Row]| split.chunks(rows.len() / 9 + 1).map(<[_]>::to_vec).collect();
        let splits = rows.chunks(rows.len() / 2 + 1).map(batches).collect();
        let (first, parallelism) = [(1, 1), (4, 3), (1, 2)][seed as usize % 3];
        let stages = match seed % 3 {
            0 => vec![Stage::new(parallelism)],
            1 => vec![Stage::new(2).until(1), Stage::new(first).until(3), Stage::new(parallelism)],
            _ => vec![Stage::new(first).until(2), Stage::new(parallelism).spilling()],
        };
        Self { rows, splits, stages, parallelism }
    }

    fn run<U: Data>(&self, describe: impl Fn(Stream<Row>) -> Stream<U>) -> Vec<U> {
        run(self.splits.clone(), &self.stages, describe).unwrap().0.concat()
    }

    /// The rows that each subtask ends up with, in their order.
    fn partitions(&self, describe: impl Fn(Stream<Row>) -> Stream<Row>) -> Vec<Vec<Row>> {
        let mut partitions = vec![Vec::new(); self.parallelism];
        for (subtask, row) in self.run(|rows| describe(rows).with_subtask("where")) {
            partitions[subtask].push(row);
        }
        assert_eq!(sorted(partitions.concat()), sorted(self.rows.clone()));
        partitions
    }
}

fn sorted<T: Ord>(rows: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut rows = Vec::from_iter(rows);
    rows.sort();
    rows
}

fn check<U: Data + Ord + Debug>(
    describe: impl Fn(Stream<Row>) -> Stream<U>,
    model: impl Fn(Vec<Row>) -> Vec<U>,
) {
    for seed in 0..SEEDS {
        let case = Case::new(seed, 150, 60);
        let expected = sorted(model(case.rows.clone()));
        assert!(!expected.is_empty());
        assert_eq!(sorted(case.run(&describe)), expected, "seed {seed}");
    }
}

fn by_key(rows: Stream<Row>) -> Groups<String, Row> {
    rows.group_by(|row| row.0.clone())
}

/// Each key's values, in order.
fn groups(rows: Vec<Row>) -> BTreeMap<String, Vec<i32>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    sorted(rows).into_iter().for_each(|(key, value)| groups.entry(key).or_default().push(value));
    groups
}

fn per_group(value: fn(&[i32]) -> i32) -> impl Fn(Vec<Row>) -> Vec<Row> {
    move |rows| groups(rows).into_iter().map(|(key, values)| (key, value(&values))).collect()
}

fn sum(values: &[i32]) -> i32 {
    values.iter().sum()
}

fn is_left(row: &Row) -> bool {
    row.1 % 2 == 0
}

fn sides(rows: Stream<Row>) -> (Stream<Row>, Stream<Row>) {
    (rows.clone().filter(is_left), rows.filter(|row| !is_left(row)))
}

#[test]
fn groups_are_folded() {
    let add = |a: Row, b: Row| (a.0, a.1 + b.1);
    check(|rows| by_key(rows).reduce("op", add), per_group(sum));
    check(|rows| by_key(rows).aggregate("op", Sum::of(|row: &Row| row.1)), per_group(sum));
    check(|rows| by_key(rows).min_by("op", |row| row.1), per_group(|values| values[0]));
    check(|rows| by_key(rows).max_by("op", |row| -row.1), per_group(|values| values[0]));
    let partial = |key, rows: Vec<Row>| [(key, rows.iter().map(|row| row.1).sum())];
    check(|rows| by_key(by_key(rows).combine_group(partial)).reduce("op", add), per_group(sum));
}

#[test]
fn a_whole_stream_is_folded() {
    let all = |rows: Stream<Row>| {
        let values = rows.map(|row| row.1);
        let partials = values.clone().combine_group(|values| [sum(&values)]);
        (values.clone().reduce("reduce", |a, b| a + b).map(|n| ("reduce", n)))
            .union(partials.aggregate("sum", Sum::of(|n: &i32| *n)).map(|n| ("sum", n)))
            .union(values.clone().min_by("min", |&n| n).map(|n| ("min", n)))
            .union(values.clone().max_by("max", |&n| n).map(|n| ("max", n)))
            .union(values.reduce_group("group", |all| [("group", all.sum())]))
    };
    let total = (0..150).sum();
    check(all, |_| {
        vec![("reduce", total), ("sum", total), ("min", 0), ("max", 149), ("group", total)]
    });
}

#[test]
fn distinct_rows_come_once() {
    let keys = |rows| groups(rows).into_keys().collect();
    check(|rows| rows.map(|row| row.0).distinct("op"), keys);
    check(|rows| rows.distinct_by("op", |row| row.0.clone()).map(|row| row.0), keys);
}

#[test]
fn a_function_gets_each_group_whole_and_sorted() {
    let values = |key, rows: crate::Rows<Row>| [(key, rows.map(|row| row.1).collect::<Vec<_>>())];
    check(
        |rows| by_key(rows).sort_group(|row| f64::from(row.1)).reduce_group("op", values),
        |rows| groups(rows).into_iter().collect(),
    );
    check(
        |rows| by_key(rows).sort_group(|row| Reverse(row.1)).first("op", 1),
        per_group(|values| values[values.len() - 1]),
    );
}

fn full_join(rows: Vec<Row>) -> Vec<(Option<Row>, Option<Row>)> {
    let (left, right): (Vec<_>, Vec<_>) = rows.into_iter().partition(is_left);
    let mut joined = Vec::new();
    for a in &left {
        let partners = right.iter().filter(|b| b.0 == a.0);
        joined.extend(partners.map(|b| (Some(a.clone()), Some(b.clone()))));
    }
    let is_alone = |row: &Row, others: &[Row]| others.iter().all(|other| other.0 != row.0);
    joined.extend(left.iter().filter(|a| is_alone(a, &right)).map(|a| (Some(a.clone()), None)));
    joined.extend(right.iter().filter(|b| is_alone(b, &left)).map(|b| (None, Some(b.clone()))));
    joined
}

fn check_join<U: Data + Ord + Debug>(
    join: impl Fn(Groups<String, Row>, &str, Groups<String, Row>) -> Stream<U>,
    keep: fn(Option<Row>, Option<Row>) -> Option<U>,
) {
    let describe = |rows| {
        let (left, right) = sides(rows);
        join(by_key(left), "op", by_key(right))
    };
    check(describe, |rows| full_join(rows).into_iter().filter_map(|(a, b)| keep(a, b)).collect());
}

#[test]
fn joins_match_nested_loops() {
    check_join(Groups::join, |a, b| a.zip(b));
    check_join(Groups::left_outer_join, |a, b| Some((a?, b)));
    check_join(Groups::right_outer_join, |a, b| Some((a, b?)));
    check_join(Groups::full_outer_join, |a, b| Some((a, b)));
}

#[test]
fn a_key_with_more_rows_than_a_block_on_both_sides_is_joined() {
    let case = Case::new(2, 1100, 1);
    let totals = case.run(|rows| {
        let (left, right) = sides(rows.map(|row| (String::new(), row.1)));
        let products = by_key(left).join("op", by_key(right)).map(|(a, b)| i64::from(a.1 * b.1));
        products.aggregate("totals", (Count, Sum::of(|product: &i64| *product)))
    });
    let side = |first| (first..1100).step_by(2).sum::<i64>();
    assert_eq!(totals, [(550 * 550, side(0) * side(1))]);
}

#[test]
fn co_group_sees_both_sides_of_every_key() {
    check(
        |rows| {
            let (left, right) = sides(rows);
            let left = by_key(left).sort_group(|row| row.1);
            left.co_group("op", by_key(right), |key, mut left, right| {
                [(key, left.next().map(|row| row.1), right.count())]
            })
        },
        |rows| {
            let sides = |(key, values): (_, Vec<i32>)| {
                let odd = values.iter().filter(|value| *value % 2 == 1).count();
                (key, values.into_iter().find(|value| value % 2 == 0), odd)
            };
            groups(rows).into_iter().map(sides).collect()
        },
    );
}

#[test]
fn cross_gives_every_pair() {
    check(
        |rows| {
            let values = rows.map(|row| row.1);
            values.clone().cross("op", values.filter(|&value| value < 9))
        },
        |_| (0..150).flat_map(|a| (0..9).map(move |b| (a, b))).collect(),
    );
}

#[test]
fn each_subtask_maps_and_sorts_its_partition_once() {
    for case in (0..SEEDS).map(|seed| Case::new(seed, 150, 60)) {
        let mapped = case.run(|rows| rows.map_partition("op", |rows| [Vec::from_iter(rows)]));
        assert_eq!(mapped.len(), case.parallelism);
        assert_eq!(sorted(mapped.concat()), sorted(case.rows.clone()));
        let partitions = case.partitions(|rows| rows.rebalance().sort_partition("op", Row::clone));
        assert!(partitions.iter().all(|rows| rows.is_sorted()));
    }
}

#[test]
fn a_hash_keeps_each_key_in_one_partition() {
    for case in (0..SEEDS).map(|seed| Case::new(seed, 150, 60)) {
        let partitions = case.partitions(|rows| {
            rows.partition_by_hash("op", |row| row.0.clone()).map_partition("same", |rows| rows)
        });
        let keys = |rows: &Vec<Row>| BTreeSet::from_iter(rows.iter().map(|row| &row.0)).len();
        assert_eq!(partitions.iter().map(keys).sum::<usize>(), keys(&case.rows));
        assert!(partitions.iter().all(|rows| !rows.is_empty()));
    }
}

#[test]
fn sorted_ranges_are_one_order_in_even_parts() {
    let sort = |rows: Stream<Row>| {
        rows.partition_by_range("ranges", |row| row.1).sort_partition("sort", |row| row.1)
    };
    for case in (0..SEEDS).map(|seed| Case::new(seed, 9000, 60)) {
        let partitions = case.partitions(sort);
        assert!(partitions.concat().is_sorted_by_key(|row| row.1));
        assert!(partitions.iter().all(|rows| rows.len().abs_diff(9000 / case.parallelism) < 500));
    }
    check(|rows| sort(rows).first("op", 70).map(|row| row.1), |_| (0..70).collect());
}

#[test]
fn partitions_that_the_job_placed_are_restored_but_not_rescaled() {
    let counts = |parallelism| {
        let stages = [Stage::new(2).until(1), Stage::new(parallelism)];
        run(vec![vec![vec![0, 1, 2], vec![4]]], &stages, |rows: Stream<usize>| {
            let placed = rows.partition_custom(|row, subtasks| row % subtasks).map(|row| row);
            placed.map_partition("op", |rows| [rows.count()])
        })
    };
    assert_eq!(sorted(counts(2).unwrap().0.concat()), [1, 3]);
    assert!(counts(3).unwrap_err().to_string().contains("cannot be rescaled"));
}

#[test]
fn no_rows_give_no_results() {
    let (committed, _) = run(vec![vec![]], &[Stage::new(2)], |rows: Stream<u8>| {
        let ranges = rows.clone().partition_by_range("ranges", |&row| row).first("first", 3);
        ranges.cross("cross", rows).reduce("reduce", |a, _| a).reduce_group("all", |_| [0])
    })
    .unwrap();
    assert_eq!(committed, [[0; 0]]);
}

#[test]
fn a_stream_without_end_is_refused() {
    type Describe = fn(Stream<u8>, Stream<u8>) -> Stream<u8>;
    let operators: [Describe; 11] = [
        |endless, _| endless.reduce("op", u8::max),
        |endless, _| endless.distinct("op"),
        |endless, _| endless.first("op", 1),
        |endless, _| endless.reduce_group("op", |rows| rows),
        |endless, _| endless.map_partition("op", |rows| rows),
        |endless, _| endless.sort_partition("op", |&row| row),
        |endless, _| endless.partition_by_hash("op", |&row| row),
        |endless, _| endless.partition_by_range("op", |&row| row),
        |endless, ending| ending.cross("op", endless).map(|pair| pair.0),
        |endless, ending| {
            ending.group_by(|&a| a).join("op", endless.group_by(|&b| b)).map(|pair| pair.0)
        },
        |endless, ending| {
            endless.group_by(|&a| a).co_group("op", ending.group_by(|&b| b), |key, _, _| [key])
        },
    ];
    for describe in operators {
        let outcome = run(vec![vec![vec![1]]], &[Stage::new(1)], |rows: Stream<u8>| {
            describe(Stream { is_bounded: false, ..rows.clone() }, rows)
        });
        assert!(outcome.unwrap_err().to_string().contains("`op` waits for the end"));
    }
}
