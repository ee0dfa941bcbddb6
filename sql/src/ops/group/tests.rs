use std::collections::BTreeMap;
use std::time::Duration;

use millrace_runtime::testing::Stage;
use rand::prelude::*;

use super::{GroupSpec, add_group};
use crate::aggregate::model::*;
use crate::aggregate::{Call, Function};
use crate::ops::complete::{CompleteSpec, add_complete};

fn spec(keys: &[usize], calls: &[Call], retracts: bool) -> GroupSpec {
    let results = calls.iter().map(|call| call.result.clone());
    GroupSpec {
        name: "group".into(),
        input: schema_of(types()),
        retracts,
        keys: keys.to_vec(),
        calls: calls.to_vec(),
        ttl: None,
        output: schema_of(keys.iter().map(|&key| types()[key].clone()).chain(results)),
    }
}

fn run_group(script: &Script, stages: &[Stage], spec: &GroupSpec) -> Outcome {
    run(script, stages, |graph, input| add_group(graph, input, spec.clone()))
}

/// A call cannot tell rows with equal arguments apart, so a retraction takes the latest of them.
fn replay(call: &Call, changes: &[(Row, bool)]) -> Option<String> {
    let mut rows: Vec<Row> = Vec::new();
    for &(row, retracted) in changes {
        let read = call.args.iter().chain(&call.filter).copied();
        let is_equal = |other: &Row| read.clone().all(|it| other.cell(it) == row.cell(it));
        match retracted {
            true => _ = rows.remove(rows.iter().rposition(is_equal).unwrap()),
            false => rows.push(row),
        }
    }
    evaluate(call, &rows)
}

fn expected(script: &Script, spec: &GroupSpec) -> Vec<String> {
    let mut groups: BTreeMap<Vec<Option<String>>, Vec<(Row, bool)>> = BTreeMap::new();
    for &(row, retracted) in script.splits.iter().flatten().flatten() {
        let key = spec.keys.iter().map(|&key| row.cell(key)).collect();
        groups.entry(key).or_default().push((row, retracted));
    }
    groups.retain(|key, rows| {
        key.is_empty() || 2 * rows.iter().filter(|it| it.1).count() < rows.len()
    });
    let result = |(key, changes): (Vec<_>, Vec<_>)| {
        line(key.into_iter().chain(spec.calls.iter().map(|call| replay(call, &changes))))
    };
    groups.into_iter().map(result).collect()
}

#[test]
fn groups_match_the_model() {
    for seed in 0..24 {
        let (retracts, splits) = (seed % 4 < 2, if seed < 12 { 1 } else { 3 });
        let script = Script::random(&mut StdRng::seed_from_u64(seed), splits, 1, retracts);
        let mut calls = unordered_calls();
        if splits == 1 {
            calls.extend(ordered_calls());
        }
        if splits == 1 && !retracts {
            calls.push(Call { distinct: true, ..ordered_calls().remove(0) });
        }
        let keys = [&[KEY][..], &[], &[TEXT, KEY]][seed as usize % 3];
        let spec = spec(keys, &calls, retracts);
        run_group(&script, &Script::stages(seed), &spec)
            .assert_table(expected(&script, &spec), seed);
    }
}

#[test]
fn a_retraction_may_come_ahead_of_its_row() {
    for seed in 0..6 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut script = Script::random(&mut random, 1, 1, true);
        let spec = spec(&[KEY], &unordered_calls(), true);
        let expected = expected(&script, &spec);
        script.splits[0].shuffle(&mut random);
        run_group(&script, &Script::stages(seed), &spec).assert_table(expected, seed);
    }
}

#[test]
fn extremes_follow_a_long_run_of_retractions() {
    let mut random = StdRng::seed_from_u64(1);
    let mut rows: Vec<Row> = (0..120).map(|number| Row::at(0, 0, number)).collect();
    rows.shuffle(&mut random);
    let mut batches: Vec<Vec<_>> =
        rows.chunks(20).map(|rows| rows.iter().map(|&row| (row, false)).collect()).collect();
    let ends = |step| [step, 119 - step].map(|number| (Row::at(0, 0, number), true));
    batches.extend((0..5).map(|batch| (batch * 11..batch * 11 + 11).flat_map(ends).collect()));
    let calls = [Function::Min, Function::Max].map(|function| call(function, &[INT]));
    let stages = [Stage::new(1).until(4), Stage::new(2).spilling().until(8), Stage::new(3)];
    let script = Script { splits: vec![batches], lag: 0 };
    let outcome = run_group(&script, &stages, &spec(&[KEY], &calls, true));
    assert_eq!(outcome.stages[1].last().unwrap(), "+0|22|97");
    assert_eq!(outcome.table(), ["0|55|64"]);
}

#[test]
fn distinct_rows_are_only_appended() {
    let script = Script::random(&mut StdRng::seed_from_u64(1), 2, 1, false);
    let spec = spec(&[KEY, TEXT], &[], false);
    let outcome = run_group(&script, &Script::stages(1), &spec);
    assert!(outcome.only_appends());
    outcome.assert_table(expected(&script, &spec), "");
}

#[test]
fn changes_are_folded_and_leave_while_the_stream_is_quiet() {
    let [low, middle, high] = [1, 5, 9].map(|number| Row::at(0, 7, number));
    let batches = vec![
        vec![(low, false), (middle, false)],
        vec![(low, true)],
        vec![(high, false)],
        vec![(high, true), (middle, true)],
    ];
    let stages = [1, 2, 3, 4].map(|batches| Stage::new(1).until(batches));
    let spec = spec(&[KEY], &[call(Function::Max, &[INT])], true);
    let outcome = run_group(&Script { splits: vec![batches], lag: 0 }, &stages, &spec);
    assert_eq!(outcome.stages, [&["+7|5"][..], &[], &["-7|5", "+7|9"], &["-7|9"]]);
}

#[test]
fn a_total_has_one_row_even_of_nothing() {
    let spec = spec(&[], &[call(Function::Count, &[]), call(Function::Sum, &[INT])], true);
    assert_eq!(run_group(&Script::of(&[]), &[Stage::new(3)], &spec).stages, [["+0|NULL"]]);

    let row = Row::at(0, 0, 4);
    let script = Script { splits: vec![vec![vec![(row, false)], vec![(row, true)]]], lag: 0 };
    let stages = [Stage::new(2).until(1), Stage::new(3).until(2), Stage::new(1)];
    assert_eq!(
        run_group(&script, &stages, &spec).stages,
        [&["+1|4"][..], &["-1|4", "+0|NULL"], &[]]
    );
}

#[test]
fn a_group_starts_afresh_once_it_has_expired() {
    let script = Script::of(&[&[Row::at(0, 1, 10)], &[Row::at(0, 1, 5)]]);
    let ttl = Some(Duration::from_millis(100));
    let spec = GroupSpec { ttl, ..spec(&[KEY], &[call(Function::Sum, &[INT])], false) };
    for (clock, last) in [(100, &["+1|5"][..]), (99, &["-1|10", "+1|15"])] {
        let stages = [
            Stage::new(1).at(0).until(1),
            Stage::new(2).at(clock).until(1),
            Stage::new(1).at(clock),
        ];
        assert_eq!(run_group(&script, &stages, &spec).stages[2], last);
    }
}

#[test]
fn an_overflow_ends_the_job() {
    let script = Script::of(&[&[Row::at(0, 1, i32::MAX)], &[Row::at(0, 1, 1)]]);
    let spec = spec(&[KEY], &[call(Function::Sum, &[INT])], false);
    let outcome =
        run_with(&script, &[Stage::new(2)], |graph, input| add_group(graph, input, spec.clone()));
    assert!(outcome.err().unwrap().to_string().contains("overflow in Sum[2]"));
}

#[test]
fn complete_mode_shows_the_whole_table_at_each_trigger_that_follows_a_change() {
    let (first, second) = ([Row::at(0, 1, 10), Row::at(0, 2, 20)], [Row::at(0, 2, 1)]);
    let script = Script::of(&[&first, &second, &[Row::at(0, 1, 0)]]);
    let sums = spec(&[KEY], &[call(Function::Sum, &[INT])], false);
    let stages = [Stage::new(2).until(1), Stage::new(3).spilling().until(2), Stage::new(1)];
    let run_every = |trigger| {
        let mut outcome = run(&script, &stages, |graph, input| {
            let spec =
                CompleteSpec { name: "complete".into(), schema: sums.output.clone(), trigger };
            let sums = add_group(graph, input, sums.clone())?;
            add_complete(graph, sums, spec)
        });
        assert_eq!(outcome.table(), ["1|10", "2|21"]);
        outcome.stages.iter_mut().for_each(|stage| stage.sort());
        outcome.stages
    };
    let at_once = run_every(Duration::ZERO);
    assert_eq!(at_once[1..], [&["+1|10", "+2|21", "-1|10", "-2|20"][..], &[]]);
    assert_eq!(run_every(Duration::from_secs(3600)), [&[][..], &[], &["+1|10", "+2|21"]]);
}
