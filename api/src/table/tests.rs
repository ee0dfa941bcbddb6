use std::collections::HashMap;

use millrace_runtime::testing::Stage;
use rand::prelude::*;

use super::parse_key;
use crate::testing::run;
use crate::*;

/// A key, a time, and an amount to add; 0 removes the value and 1 only reads it.
type Event = (u32, Timestamp, i64);
/// An event with `current`, `full` and `delta` after it. A late one is also there with none.
type Seen = (Event, Option<[i64; 3]>);

const DEFAULT: i64 = 100;
const LAG: i64 = 3;
const AGO: i64 = 9;

/// No key is in two splits, so that the order of each key's rows is fixed.
fn splits(random: &mut StdRng) -> Vec<Vec<Vec<Event>>> {
    let split = |split: u32| {
        let mut event = |n: i64| {
            let behind = if random.random_ratio(1, 5) { 30 } else { 3 };
            let time = n - 40 - random.random_range(0..behind);
            (10 * split + random.random_range(0..3), time, random.random_range(0..12))
        };
        (0..6).map(|batch| (0..20).map(|n| event(20 * batch + n)).collect()).collect()
    };
    (0..3).map(split).collect()
}

fn handle(event: Event, entry: &mut Entry<'_, i64>) -> Result<[Seen; 1]> {
    match event.2 {
        0 => entry.remove(),
        1 => {}
        2 => entry.set(2),
        amount => entry.update(|value| *value += amount),
    }
    assert_eq!(entry.value(), entry.inspect(|value| *value));
    Ok([(event, Some([entry.current(), entry.full(), entry.delta(millis(AGO as u64))]))])
}

/// `windows` has their size, slide and expiry.
fn model(splits: &[Vec<Vec<Event>>], windows: Option<[i64; 3]>) -> Vec<Seen> {
    let (mut values, mut seen) = (HashMap::new(), Vec::new());
    let ends = |time: i64| match windows {
        Some([size, slide, _]) => {
            (time + 1..=time + size).filter(|end| (end - size).rem_euclid(slide) == 0).collect()
        }
        None => vec![0],
    };
    for split in splits {
        let mut watermark = i64::MIN;
        for &event @ (key, time, amount) in split.iter().flatten() {
            let horizon = watermark.max(time - 1);
            let lives = |end: &i64| windows.is_none_or(|[.., expiry]| end - 1 + expiry > horizon);
            for end in ends(time).into_iter().filter(lives) {
                let value = values.entry((key, end)).or_insert(DEFAULT);
                *value = [DEFAULT, *value, 2, *value + amount][amount.min(3) as usize];
            }
            let read = |end: Option<&i64>| {
                let value = end.filter(|end| lives(end)).and_then(|end| values.get(&(key, *end)));
                value.copied().unwrap_or(DEFAULT)
            };
            let (own, earlier) = (ends(time), ends(time - AGO));
            seen.push((event, Some([read(own.last()), read(own.first()), read(earlier.last())])));
            if amount != 1 && !own.iter().all(lives) {
                seen.push((event, None));
            }
            watermark = watermark.max(time - LAG - 1);
        }
    }
    seen.sort();
    seen
}

#[test]
fn tables_match_a_model_across_restores_and_rescaling() {
    let shapes = [None, Some([10, 10, 0]), Some([12, 4, 6]), Some([10, 3, 20]), Some([3, 5, 2])];
    for (seed, windows) in (0..).zip(shapes) {
        let splits = splits(&mut StdRng::seed_from_u64(seed));
        let expected = model(&splits, windows);
        let restarts = [Stage::new(2).until(2), Stage::new(3).until(4).spilling(), Stage::new(1)];
        for stages in [&[Stage::new(1)][..], &[Stage::new(3)], &restarts] {
            let (stages, late_rows) = run(splits.clone(), stages, |events| {
                let (late, length) = (SideOutput::new(), |ms: i64| millis(ms as u64));
                let events = events.event_time(|event| event.1, Watermarks::lag(length(LAG)));
                let mut table = events.key_by(|event| event.0).table("table", DEFAULT);
                if let Some([size, slide, expiry]) = windows.map(|lengths| lengths.map(length)) {
                    table = table.windowed(Hopping::new(size, slide), expiry);
                }
                let seen = table.late_rows_to(&late).process(handle);
                seen.side_output(&late).map(|event| (event, None)).union(seen)
            })
            .unwrap();
            let mut seen = stages.concat();
            seen.sort();
            assert_eq!(seen, expected, "{windows:?}");
            assert_eq!(late_rows, seen.iter().filter(|seen| seen.1.is_none()).count() as u64);
            assert_eq!(late_rows > 0, windows.is_some());
        }
    }
}

#[test]
fn now_reads_the_full_window_at_the_clock() {
    let times = vec![vec![vec![995, 1005, 1012, 1031]]];
    let (stages, _) = run(times, &[Stage::new(2).at(1025)], |times| {
        let keyed = times.event_time(|time| *time, Watermarks::ascending()).key_by(|_| ());
        let table = keyed.table("table", 0).windowed(Hopping::new(millis(30), millis(10)), secs(1));
        table.process(|_, count| {
            count.update(|count| *count += 1);
            Ok([count.now()])
        })
    })
    .unwrap();
    assert_eq!(stages.concat(), [0, 1, 2, 2]);
}

#[test]
fn sessions_and_windows_without_a_time_are_refused() {
    let refusal = |windows: Windows| {
        let refused = collect(|job| {
            let table = job.source("in", [1]).key_by(|n| *n).table("table", 0);
            Ok(table.windowed(windows, secs(1)).process(|n, _| Ok([n])))
        });
        refused.unwrap_err().to_string()
    };
    assert!(refusal(Tumbling::new(secs(1))).contains("need a time"));
    let sessions = Sessions::with_gap(secs(1)).in_processing_time();
    assert!(refusal(sessions).contains("only have tumbling or hopping"));
}

#[test]
fn a_key_is_text_where_it_can_be_and_json_otherwise() {
    fn encoded(key: impl serde::Serialize) -> Vec<u8> {
        let mut bytes = Vec::new();
        millrace_runtime::encoding::encode(&key, &mut bytes).unwrap();
        bytes
    }
    assert_eq!(parse_key::<String>("42").unwrap(), encoded("42"));
    assert_eq!(parse_key::<i64>("-42").unwrap(), encoded(-42_i64));
    assert_eq!(parse_key::<(String, u8)>(r#"["eu", 7]"#).unwrap(), encoded(("eu", 7_u8)));
    assert!(parse_key::<u8>("x").unwrap_err().to_string().contains("Write a u8 as JSON"));
}
