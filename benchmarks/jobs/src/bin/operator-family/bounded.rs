//! The families that wait for the end of their input.

use millrace::Groups;
use millrace::prelude::*;

use crate::{Family, Row};

pub const FAMILIES: &[Family] = &[
    ("group-aggregate", |rows| {
        rows.group_by(Row::key).aggregate("sums", Sum::of(Row::value)).map(|(_, sum)| sum)
    }),
    ("group-reduce", |rows| {
        rows.group_by(Row::key).max_by("best", Row::value).map(|row| row.value)
    }),
    ("reduce-group", |rows| {
        let sorted = rows.group_by(Row::key).sort_group(Row::value);
        sorted.reduce_group("medians", |_, mut rows| rows.nth(8).map(|row| row.value))
    }),
    ("combine-group", |rows| {
        rows.group_by(|row| row.key % 100).combine_group(|_, rows| [rows.len() as u64])
    }),
    ("distinct", |rows| rows.map(|row| row.value).distinct("values")),
    ("join", |rows| {
        let (left, right) = sides(rows);
        left.join("pairs", right).map(|(a, b)| a.value + b.value)
    }),
    ("outer-join", |rows| {
        let (left, right) = sides(rows);
        left.full_outer_join("pairs", right).map(|(a, b)| a.or(b).map_or(0, |row| row.value))
    }),
    ("co-group", |rows| {
        let (left, right) = sides(rows);
        left.co_group("sizes", right, |_, left, right| [(left.count() * right.count()) as u64])
    }),
    // One side keeps its size, so that the result grows only as the input does.
    ("cross", |rows| {
        let few = rows.clone().filter(|row| row.number < 10);
        rows.cross("pairs", few).map(|(a, b)| a.value + b.value)
    }),
    ("map-partition", |rows| {
        rows.partition_by_hash("keys", Row::key).map_partition("values", |all| all.map(|r| r.value))
    }),
    ("sort", |rows| {
        let ranges = rows.partition_by_range("ranges", Row::value);
        ranges.sort_partition("sorted", Row::value).map(|row| row.value)
    }),
    ("first", |rows| rows.first("some", 1000).map(|_| 1)),
];

/// Every fourth row is on the right, so each key has about twelve rows and four.
fn sides(rows: Stream<Row>) -> (Groups<u64, Row>, Groups<u64, Row>) {
    let left = rows.clone().filter(|row| row.number % 4 > 0);
    (left.group_by(Row::key), rows.filter(|row| row.number % 4 == 0).group_by(Row::key))
}
