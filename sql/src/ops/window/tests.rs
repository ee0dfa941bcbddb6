use std::collections::BTreeMap;

use chrono_tz::Tz;
use millrace_runtime::testing::Stage;
use millrace_runtime::time::Calendar;
use millrace_runtime::window::{Aligned, Windows};
use rand::prelude::*;

use super::*;
use crate::aggregate::Function;
use crate::aggregate::model::*;

const BOUNDS: [DataType; 3] = [TIMESTAMP; 3];

/// Each key and window with its rows.
type Groups = BTreeMap<(Option<i32>, i64, i64), Vec<Row>>;

fn spec(windows: Windows, calls: &[Call], early: bool) -> WindowGroupSpec {
    let results = calls.iter().map(|call| call.result.clone());
    WindowGroupSpec {
        keeps_late_rows: false,
        name: "windows".into(),
        input: schema_of(types()),
        keys: vec![KEY],
        calls: calls.to_vec(),
        windowing: Windowing::Assigned { windows, clock: Clock::Event(TIME) },
        calendar: Calendar::UTC,
        early,
        output: schema_of([DataType::Int32].into_iter().chain(results).chain(BOUNDS)),
    }
}

fn sums(windows: Windows, early: bool) -> WindowGroupSpec {
    spec(windows, &[call(Function::Sum, &[INT])], early)
}

fn tumbling(size: i64) -> Windows {
    Windows::Aligned(Aligned::tumbling(size, 0).unwrap())
}

fn run_windows(script: &Script, stages: &[Stage], spec: &WindowGroupSpec) -> Outcome {
    run(script, stages, |graph, input| add_window_group(graph, input, spec.clone()))
}

fn bounds(start: i64, end: i64) -> [Option<String>; 3] {
    [start, end, end - 1].map(|time| Some(time.to_string()))
}

fn results(groups: &Groups, calls: &[Call]) -> Vec<String> {
    let result = |(&(_, start, end), rows): (_, &Vec<Row>)| {
        let results = calls.iter().map(|call| evaluate(call, rows));
        line([rows[0].cell(KEY)].into_iter().chain(results).chain(bounds(start, end)))
    };
    groups.iter().map(result).collect()
}

/// With the number of rows that miss a window.
fn aligned_groups(script: &Script, windows: Aligned) -> (Groups, u64) {
    let (mut groups, mut late) = (Groups::new(), 0);
    for (row, watermark) in script.rows() {
        let (open, closed): (Vec<_>, Vec<_>) =
            windows.containing(row.time).partition(|window| window.end - 1 > watermark);
        late += u64::from(!closed.is_empty());
        open.iter().for_each(|it| groups.entry((row.key, it.start, it.end)).or_default().push(row));
    }
    (groups, late)
}

/// Of a script without late rows.
fn session_groups(script: &Script, gap: i64) -> Groups {
    let mut rows: Vec<Row> = script.rows().into_iter().map(|(row, _)| row).collect();
    rows.sort_by_key(|row| (row.key, row.time));
    let sessions = rows.chunk_by(|a, b| a.key == b.key && b.time - a.time <= gap);
    sessions.map(|it| ((it[0].key, it[0].time, it[it.len() - 1].time + gap), it.to_vec())).collect()
}

fn punctual_script(seed: u64) -> Script {
    Script { lag: 10, ..Script::random(&mut StdRng::seed_from_u64(seed), 2, 1, false) }
}

#[test]
fn aligned_windows_match_the_model() {
    let shapes =
        [Aligned::tumbling(7, 2), Aligned::hopping(12, 8, 0), Aligned::cumulating(15, 5, 0)];
    for seed in 0..24 {
        let (windows, early) = (shapes[seed as usize % 3].clone().unwrap(), seed % 4 < 2);
        let splits = if seed < 12 { 1 } else { 3 };
        let script = Script::random(&mut StdRng::seed_from_u64(seed), splits, 1, false);
        let mut calls = unordered_calls();
        calls.extend(ordered_calls().into_iter().filter(|_| splits == 1));
        let spec = spec(Windows::Aligned(windows), &calls, early);
        let outcome = run_windows(&script, &Script::stages(seed), &spec);
        let (groups, late) = aligned_groups(&script, windows);
        outcome.assert_table(results(&groups, &calls), seed);
        assert_eq!((outcome.late_rows, outcome.only_appends() || early), (late, true), "{seed}");
    }
}

#[test]
fn distinct_values_slide_through_windows_of_many_slices() {
    let shapes =
        [Aligned::hopping(21, 1, 0), Aligned::hopping(14, 4, 1), Aligned::cumulating(24, 2, 3)];
    for seed in 0..9 {
        let windows = shapes[seed as usize % 3].clone().unwrap();
        let script =
            Script::random(&mut StdRng::seed_from_u64(seed), 1 + seed as usize % 2, 1, false);
        let calls = unordered_calls();
        assert!(calls.iter().any(|call| call.distinct && call.filter.is_some()));
        let spec = spec(Windows::Aligned(windows), &calls, false);
        let outcome = run_windows(&script, &Script::stages(seed), &spec);
        outcome.assert_table(results(&aligned_groups(&script, windows).0, &calls), seed);
    }
}

#[test]
fn sessions_match_the_model() {
    for seed in 0..8 {
        let (script, calls) = (punctual_script(seed), unordered_calls());
        let spec = spec(Windows::Session(3), &calls, seed % 4 < 2);
        let outcome = run_windows(&script, &Script::stages(seed), &spec);
        outcome.assert_table(results(&session_groups(&script, 3), &calls), seed);
    }
}

#[test]
fn each_row_is_given_its_sessions_bounds() {
    for seed in 0..4 {
        let script = punctual_script(seed);
        let spec = SessionRowsSpec {
            keeps_late_rows: false,
            name: "sessions".into(),
            input: schema_of(types()),
            partition: vec![KEY],
            windows: Windows::Session(3),
            clock: Clock::Event(TIME),
            calendar: Calendar::UTC,
            output: schema_of(types().into_iter().chain(BOUNDS)),
        };
        let add = |graph: &mut Graph, input| add_session_rows(graph, input, spec.clone());
        let expected =
            session_groups(&script, 3).into_iter().flat_map(|((_, start, end), rows)| {
                rows.into_iter()
                    .map(move |row| line(row.cells().into_iter().chain(bounds(start, end))))
            });
        run(&script, &Script::stages(seed), add).assert_table(expected.collect(), seed);
    }
}

fn one_stage_each(batches: usize) -> Vec<Stage> {
    (1..=batches)
        .map(|until| Stage::new(1 + until % 2).until(until))
        .chain([Stage::new(1)])
        .collect()
}

#[test]
fn append_mode_emits_once_at_the_close_and_update_mode_at_each_change() {
    let rows =
        [Row::at(1, 0, 1), Row::at(8, 0, 2), Row::at(8, 0, 0), Row::at(9, 0, 4), Row::at(9, 0, 8)];
    let script = Script::of(&rows.each_ref().map(std::slice::from_ref));
    let emitted = |early| run_windows(&script, &one_stage_each(5), &sums(tumbling(10), early));

    let appended = emitted(false);
    assert_eq!(appended.stages, [&[][..], &[], &[], &["+0|7|0|10|9"], &[], &[]]);
    let updated = emitted(true);
    let [one, three, seven] = [1, 3, 7].map(|sum| move |sign| format!("{sign}0|{sum}|0|10|9"));
    let changes =
        [vec![one('+')], vec![one('-'), three('+')], vec![], vec![three('-'), seven('+')]];
    assert_eq!(updated.stages, [&changes[..], &[vec![], vec![]]].concat());
    assert_eq!((appended.late_rows, updated.late_rows), (1, 1));
}

#[test]
fn a_staggered_window_opens_with_its_keys_first_row() {
    let script = Script::of(&[
        &[Row::at(3, 1, 1), Row::at(7, 2, 2), Row::at(11, 1, 4)],
        &[Row::at(13, 1, 8)],
        &[Row::at(15, 2, 16), Row::at(16, 1, 32)],
    ]);
    let outcome = run_windows(&script, &one_stage_each(3), &sums(Windows::Stagger(10), false));
    assert_eq!(
        outcome.stages,
        [&[][..], &["+1|5|3|13|12"], &["+2|18|7|17|16"], &["+1|40|13|23|22"]]
    );
}

#[test]
fn attached_windows_close_with_the_calendar_days_that_they_come_from() {
    const HOUR: i64 = 3_600_000;
    // Berlin's 30 March 2025 has 23 hours, and starts an hour before this.
    let day = 1_743_292_800_000;
    let rows = [(-1, 1, 1), (21, 2, 2), (22, 1, 4)]
        .map(|(hour, key, n)| Row::at(day + hour * HOUR, key, n));
    let calendar = Calendar::of(Tz::Europe__Berlin);
    let daily = WindowGroupSpec { calendar, ..sums(tumbling(24 * HOUR), false) };
    let total = WindowGroupSpec {
        name: "total".into(),
        input: daily.output.clone(),
        keys: Vec::new(),
        calls: vec![Call { args: vec![1], ..daily.calls[0].clone() }],
        windowing: Windowing::Attached { start: 2, end: 3 },
        output: schema_of([DataType::Int32].into_iter().chain(BOUNDS)),
        ..daily.clone()
    };
    let outcome =
        run(&Script::of(&[&rows[..2], &rows[2..]]), &one_stage_each(2), |graph, input| {
            let daily = add_window_group(graph, input, daily.clone())?;
            add_window_group(graph, daily, total.clone())
        });
    let result =
        |sum, start: i64| format!("+{sum}|{start}|{}|{}", start + 24 * HOUR, start + 22 * HOUR - 1);
    assert_eq!(outcome.stages, [vec![], vec![result(3, day)], vec![result(4, day + 24 * HOUR)]]);
}

#[test]
fn processing_time_windows_close_by_the_clock_whatever_the_event_time() {
    let script = Script::of(&[&[Row::at(900, 1, 1), Row::at(0, 1, 2)], &[Row::at(5, 1, 4)]]);
    let paused = [1005, 1019, 1030].map(|clock| Stage::new(2).at(clock).until(1));
    let stages = [&paused[..], &[Stage::new(3).at(1040)]].concat();
    let cases = [
        (tumbling(20), "+1|3|1000|1020|1019"),
        (Windows::Session(20), "+1|3|1005|1025|1024"),
        (Windows::Stagger(20), "+1|3|1005|1025|1024"),
    ];
    for (windows, first) in cases {
        let windowing = Windowing::Assigned { windows, clock: Clock::Processing };
        let spec = WindowGroupSpec { windowing, ..sums(windows, false) };
        let outcome = run_windows(&script, &stages, &spec);
        assert_eq!(outcome.stages, [&[][..], &[], &[first], &["+1|4|1040|1060|1059"]]);
    }
}
