use arrow::datatypes::DataType;
use millrace_runtime::testing::Stage;
use rand::prelude::*;

use super::*;
use crate::aggregate::Function;
use crate::aggregate::model::*;

const EVENT_TIME: Order = Order::Time(Clock::Event(TIME));

/// Where the model places nulls, out of any bound's reach.
const NULL: i64 = 1_000_000;

fn spec(order: Order, calls: &[OverCall]) -> OverSpec {
    let result = |call: &OverCall| match call {
        OverCall::Aggregate(call, _) => call.result.clone(),
        OverCall::Shift { value, .. } => types()[*value].clone(),
        _ => DataType::Int64,
    };
    OverSpec {
        name: "over".into(),
        input: schema_of(types()),
        retracts: matches!(order, Order::Columns(_)),
        partition: vec![KEY],
        order,
        calls: calls.to_vec(),
        ttl: None,
        output: schema_of(types().into_iter().chain(calls.iter().map(result))),
    }
}

fn run_over(script: &Script, stages: &[Stage], spec: &OverSpec) -> Outcome {
    run(script, stages, |graph, input| add_over(graph, input, spec.clone()))
}

/// Only ranges with both bounds, which free their partition, if `bounded`.
fn random_calls(random: &mut StdRng, pace: i64, bounded: bool, looks_ahead: bool) -> Vec<OverCall> {
    let mut calls = Vec::new();
    for _ in 0..2 {
        let units = if bounded || random.random() { Units::Range } else { Units::Rows };
        let unit = if units == Units::Range { pace } else { 1 };
        let end = if looks_ahead {
            random.random_range(-2..4)
        } else {
            random.random_range(-2..4).min(0)
        };
        let start = Some((end - random.random_range(0..7)) * unit);
        let start = start.filter(|_| bounded || random.random_bool(0.7));
        let end = Some(end * unit).filter(|_| bounded || !looks_ahead || random.random_bool(0.8));
        let all = [unordered_calls(), ordered_calls()].concat();
        let chosen = all.into_iter().filter(|_| random.random_bool(0.4));
        calls.extend(chosen.map(|call| OverCall::Aggregate(call, Frame { units, start, end })));
    }
    if !bounded {
        let offset = random.random_range(0..3) * if looks_ahead { 1 } else { -1 };
        calls.push(OverCall::Shift { value: TEXT, offset, default: None });
        calls.push(OverCall::Shift { value: INT, offset: -2, default: Some(KEY) });
        calls.extend([OverCall::RowNumber, OverCall::Rank, OverCall::DenseRank]);
    }
    calls
}

/// For `rows` in the order of arrival, of which `place` gives the order and the distances.
fn expected(mut rows: Vec<Row>, calls: &[OverCall], place: impl Fn(&Row) -> i64) -> Vec<String> {
    rows.sort_by_key(|row| (row.key, place(row)));
    let result = |rows: &[Row], index: usize, call: &OverCall| {
        let before = rows.iter().filter(|row| place(row) < place(&rows[index])).count();
        match call {
            OverCall::Aggregate(call, frame) => {
                let is_framed = |other: &usize| {
                    let distance = match frame.units {
                        // Whatever the bounds, a null's range has the nulls.
                        Units::Range
                            if place(&rows[index]).abs() == NULL
                                && place(&rows[*other]).abs() == NULL =>
                        {
                            return true;
                        }
                        Units::Rows => *other as i64 - index as i64,
                        Units::Range => place(&rows[*other]) - place(&rows[index]),
                    };
                    (frame.start.unwrap_or(i64::MIN)..=frame.end.unwrap_or(i64::MAX))
                        .contains(&distance)
                };
                evaluate(
                    call,
                    &Vec::from_iter((0..rows.len()).filter(is_framed).map(|it| rows[it])),
                )
            }
            OverCall::Shift { value, offset, default } => {
                let other = index.checked_add_signed(*offset as isize).and_then(|it| rows.get(it));
                other.map_or_else(|| rows[index].cell((*default)?), |row| row.cell(*value))
            }
            OverCall::RowNumber => Some((index + 1).to_string()),
            OverCall::Rank => Some((before + 1).to_string()),
            OverCall::DenseRank => {
                Some((rows[..before].chunk_by(|a, b| place(a) == place(b)).count() + 1).to_string())
            }
        }
    };
    let partitions = rows.chunk_by(|a, b| a.key == b.key);
    let each_row = partitions.flat_map(|rows| (0..rows.len()).map(move |index| (rows, index)));
    let with_results = |(rows, index): (&[Row], usize)| {
        line(rows[index].cells().into_iter().chain(calls.iter().map(|it| result(rows, index, it))))
    };
    each_row.map(with_results).collect()
}

#[test]
fn event_time_matches_the_model() {
    for seed in 0..32 {
        let (mut random, pace) = (StdRng::seed_from_u64(seed), if seed < 16 { 1 } else { 100 });
        let script = Script::random(&mut random, 1, pace, false);
        let calls = random_calls(&mut random, pace, seed & 2 == 0, seed & 4 == 0);
        let outcome = run_over(&script, &Script::stages(seed), &spec(EVENT_TIME, &calls));
        let (on_time, late): (Vec<_>, Vec<_>) =
            script.rows().into_iter().partition(|(row, watermark)| row.time >= *watermark);
        let rows = on_time.into_iter().map(|(row, _)| row).collect();
        outcome.assert_table(expected(rows, &calls, |row| row.time), seed);
        assert_eq!((outcome.late_rows, outcome.only_appends()), (late.len() as u64, true));
    }
}

#[test]
fn processing_time_matches_the_model() {
    for seed in 0..8 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut script = Script::random(&mut random, 1, 1, false);
        // The model orders by this, and the operator does not look at it.
        script.splits[0]
            .iter_mut()
            .flatten()
            .zip(0..)
            .for_each(|((row, _), index)| row.time = -index);
        let mut calls = random_calls(&mut random, 1, false, seed & 2 == 0);
        calls.retain(|it| !matches!(it, OverCall::Aggregate(_, Frame { units: Units::Range, .. })));
        let recent = Frame { units: Units::Range, start: Some(-3_600_000), end: Some(0) };
        calls.push(OverCall::Aggregate(call(Function::Sum, &[INT]), recent));
        let outcome =
            run_over(&script, &Script::stages(seed), &spec(Order::Time(Clock::Processing), &calls));
        let rows = script.rows().into_iter().map(|(row, _)| row).collect();
        outcome.assert_table(expected(rows, &calls, |row| -row.time), seed);
    }
}

#[test]
fn other_orders_match_the_model() {
    for seed in 0..24 {
        let mut random = StdRng::seed_from_u64(seed);
        let script = Script::random(&mut random, 1, 1, seed & 2 == 0);
        let mut calls = random_calls(&mut random, 1, false, true);
        let (descending, nulls_first) = (random.random(), random.random());
        let (column, steps_in_one) =
            [(INT, 1), (FLOAT, 4), (DECIMAL, 100), (TIME, 0)][seed as usize / 6];
        let mut order = vec![SortKey { column, descending, nulls_first }];
        if column == TIME {
            order.clear();
            calls.retain(|it| {
                !matches!(it, OverCall::Aggregate(_, Frame { units: Units::Range, .. }))
            });
        }
        let outcome =
            run_over(&script, &Script::stages(seed), &spec(Order::Columns(order), &calls));

        // The model counts in the smallest steps.
        for call in &mut calls {
            if let OverCall::Aggregate(_, Frame { units: Units::Range, start, end }) = call {
                [start, end].into_iter().flatten().for_each(|bound| *bound *= steps_in_one);
            }
        }
        let place = |row: &Row| match row.number.map(i64::from) {
            _ if column == TIME => 0,
            Some(number) if descending => -number,
            Some(number) => number,
            None if nulls_first => -NULL,
            None => NULL,
        };
        let rows = script.rows().into_iter().map(|(row, _)| row).collect();
        outcome.assert_table(expected(rows, &calls, place), seed);
    }
}

fn sum_over(units: Units, start: Option<i64>, end: i64) -> [OverCall; 1] {
    [OverCall::Aggregate(call(Function::Sum, &[INT]), Frame { units, start, end: Some(end) })]
}

/// The last cell of what each stage emitted.
fn results(outcome: &Outcome) -> Vec<Vec<&str>> {
    let stages = outcome.stages.iter();
    stages.map(|stage| stage.iter().filter_map(|line| line.rsplit('|').next()).collect()).collect()
}

#[test]
fn a_row_leaves_once_the_watermark_has_passed_all_that_it_looks_at() {
    let rows =
        [(0, 1), (0, 2), (10, 4), (11, 8), (16, 16)].map(|(time, number)| Row::at(time, 0, number));
    let script = Script::of(&rows.each_ref().map(std::slice::from_ref));
    let stages: Vec<_> =
        (1..=5).map(|until| Stage::new(1).until(until)).chain([Stage::new(1)]).collect();

    let outcome =
        run_over(&script, &stages, &spec(EVENT_TIME, &sum_over(Units::Range, Some(-10), 0)));
    assert_eq!(results(&outcome), [&[][..], &[], &["3", "3"], &["7"], &["12"], &["28"]]);
    let outcome =
        run_over(&script, &stages, &spec(EVENT_TIME, &sum_over(Units::Range, Some(0), 10)));
    assert_eq!(results(&outcome), [&[][..], &[], &[], &["7", "7"], &[], &["28", "24", "16"]]);
    let outcome = run_over(&script, &stages, &spec(EVENT_TIME, &sum_over(Units::Rows, Some(0), 1)));
    assert_eq!(results(&outcome), [&[][..], &[], &["3"], &["6"], &["12"], &["24", "16"]]);
}

#[test]
fn in_processing_time_rows_leave_at_once_and_are_forgotten_by_the_clock() {
    let script = Script::of(&[&[Row::at(0, 0, 1), Row::at(0, 0, 2)], &[Row::at(0, 0, 4)]]);
    let stages =
        [Stage::new(1).at(0).until(1), Stage::new(2).at(21).until(1), Stage::new(1).at(21)];
    let order = Order::Time(Clock::Processing);
    let recent = spec(order.clone(), &sum_over(Units::Range, Some(-20), 0));
    let ttl = Some(Duration::from_millis(20));
    for spec in [recent, OverSpec { ttl, ..spec(order, &sum_over(Units::Range, None, 0)) }] {
        let outcome = run_over(&script, &stages, &spec);
        assert_eq!(results(&outcome), [&["1", "3"][..], &[], &["4"]]);
    }
}

#[test]
fn only_results_that_change_are_updated() {
    let script = Script::of(&[&[Row::at(0, 0, 10), Row::at(0, 0, 30)], &[Row::at(0, 0, 20)]]);
    let order = Order::Columns(vec![SortKey { column: INT, descending: false, nulls_first: true }]);
    let outcome = run_over(
        &script,
        &[Stage::new(1).until(1), Stage::new(2)],
        &spec(order, &[OverCall::Rank]),
    );
    assert_eq!(results(&outcome), [&["1", "2"][..], &["2", "2", "3"]]);
}

#[test]
fn a_distance_between_strings_is_refused() {
    let order =
        Order::Columns(vec![SortKey { column: TEXT, descending: false, nulls_first: true }]);
    let spec = spec(order, &sum_over(Units::Range, Some(-1), 0));
    let outcome = run_with(&Script::of(&[]), &[Stage::new(1)], |graph, input| {
        add_over(graph, input, spec.clone())
    });
    assert!(outcome.err().unwrap().to_string().contains("one number, date or time"));
}
