use std::cell::Cell;

use millrace_runtime::testing::Stage;
use rand::prelude::*;

use crate::prelude::*;
use crate::testing::run;

type Loop<T> = fn(Stream<T>) -> Stream<T>;

/// Gives `(id, n)` for each `n` from the row's own down to 0.
fn count_down(rows: Stream<(u32, u32)>, route: Loop<(u32, u32)>) -> Stream<(u32, u32)> {
    rows.iterate("loop", |rows| {
        let rows = route(rows);
        (rows.clone().flat_map(|(id, n)| Some((id, n.checked_sub(1)?))), rows)
    })
}

#[test]
fn a_loop_runs_dry_whatever_its_body_and_parallelism() {
    let routes: [Loop<(u32, u32)>; 4] = [
        |rows| rows,
        Stream::rebalance,
        |rows| rows.key_by(|row| row.1).reduce("latest", |_, row| row).shuffle(),
        |rows| rows.map_async(16, secs(60), async |row| Ok(row)),
    ];
    for (seed, route) in (0..8).zip(routes.into_iter().cycle()) {
        let mut random = StdRng::seed_from_u64(seed);
        let rows: Vec<_> = (0..40).map(|id| (id, random.random_range(0..60))).collect();
        let splits = rows.chunks(20).map(|split| split.chunks(5).map(<[_]>::to_vec).collect());
        let mut stage = || Stage::new(random.random_range(1..=4));
        let stages = if seed < 4 { vec![stage()] } else { vec![stage().until(2), stage()] };
        let mut found =
            run(splits.collect(), &stages, |rows| count_down(rows, route)).unwrap().0.concat();
        found.sort();
        let expected = rows.iter().flat_map(|&(id, n)| (0..=n).map(move |n| (id, n)));
        assert_eq!(found, Vec::from_iter(expected), "seed {seed}");
    }
}

/// No row may leave until the last stage, so every checkpoint before it has all of them in the
/// loop. Each row's laps are also counted by key, which must agree with what the row has counted.
#[test]
fn rows_in_the_loop_are_restored_once() {
    let stages = [
        Stage::new(2).until(1),
        Stage::new(3).until(2).spilling(),
        // The input ends here, so the loop is being probed when it is stopped.
        Stage::new(1).until(9),
        Stage::new(3).until(9),
        Stage::new(2),
    ];
    let batches = (0..3).map(|batch| (0..10).map(|row| (batch * 10 + row, 0, 0)).collect());
    let started = Cell::new(0);
    let (committed, _) = run(vec![batches.collect()], &stages, |rows: Stream<(u8, u64, u64)>| {
        started.set(started.get() + 1);
        let may_leave = started.get() == stages.len();
        rows.iterate("loop", |rows| {
            let counted = (rows.map(|(id, laps, _)| (id, laps + 1, 1)).key_by(|row| row.0))
                .reduce("laps", |total, (id, laps, _)| (id, laps, total.2 + 1));
            (counted.clone().filter(move |_| !may_leave), counted.filter(move |_| may_leave))
        })
    })
    .unwrap();
    let mut rows = committed.concat();
    rows.sort();
    assert!(rows.iter().map(|row| row.0).eq(0..30));
    assert!(rows.iter().all(|&(_, laps, counted)| laps > 1 && laps == counted), "{rows:?}");
}

#[test]
fn a_body_whose_end_could_not_be_told_is_refused() {
    type Body = fn(Stream<u8>, Stream<u8>) -> Stream<u8>;
    let bodies: [Body; 3] = [
        |inside, outside| inside.union(outside),
        |inside, _| inside.ingestion_time("clock"),
        |inside, _| inside.iterate("inner", |rows| (rows.clone().filter(|_| false), rows)),
    ];
    for body in bodies {
        let outcome = run(vec![vec![vec![1]]], &[Stage::new(1)], |rows: Stream<u8>| {
            rows.clone().iterate("loop", |inside| (body(inside.clone(), rows), inside))
        });
        assert!(outcome.unwrap_err().to_string().contains("its own stream alone"));
    }
}
