use std::collections::{BTreeMap, BTreeSet};

use millrace_runtime::testing::Stage;
use rand::prelude::*;

use crate::model::*;
use crate::prelude::*;
use crate::testing::{TestJob, run};

#[test]
fn value_list_and_map_state_match_a_model() {
    type Seen = (Option<u32>, Vec<u32>, Vec<(i64, u32)>);
    for (_, splits, stages) in cases(LAG) {
        let mut model = BTreeMap::<u8, (Option<u32>, Vec<u32>, BTreeMap<i64, u32>)>::new();
        let expected = splits[0].concat().into_iter().map(|(key, time, number)| {
            let (last, list, map) = model.entry(key).or_default();
            list.push(number);
            map.insert(time % 5, number);
            map.remove(&i64::from(number % 3));
            let seen: Seen =
                (last.replace(number), list.clone(), map.clone().into_iter().collect());
            if number % 7 == 0 {
                model.remove(&key);
            }
            (number, seen)
        });
        let (results, _) = run(splits[..1].to_vec(), &stages, |rows| {
            let mut process = rows.key_by(|row| row.0).process("remember");
            let (last, list, map) =
                (process.value("last"), process.list("list"), process.map("map"));
            process.on_row(move |context, (_, time, number)| {
                list.push(context, &number)?;
                map.insert(context, time % 5, number)?;
                map.remove(context, &i64::from(number % 3))?;
                let seen: Seen = (last.get(context)?, list.get(context)?, map.entries(context)?);
                context.emit((number, seen));
                if number % 7 != 0 {
                    return last.set(context, number);
                }
                last.take(context).and(list.clear(context)).and(map.clear(context))
            })
        })
        .unwrap();
        assert_eq!(sorted(results.concat()), expected.collect::<Vec<_>>());
    }
}

#[test]
fn timers_fire_once_and_in_order_unless_cancelled() {
    const FAR: i64 = 10_000;
    for (_, splits, stages) in cases(LAG) {
        let rows = splits.concat().concat();
        let timers =
            rows.iter().flat_map(|&(key, time, _)| [(key, time + 5), (key, FAR + 2 * time)]);
        let expected: Vec<_> = timers.collect::<BTreeSet<_>>().into_iter().collect();
        let (fired, _) = run(splits, &stages, |rows| {
            let process = timed(rows).key_by(|row| row.0).process("timers");
            let process = process.on_timer(|context, timer| {
                context.emit((context.key()?, timer.time()));
                Ok(())
            });
            process.on_row(|context, (_, time, _)| {
                context.set_timer(Timer::EventTime(time + 5))?;
                context.cancel_timer(Timer::EventTime(FAR + 2 * time))?;
                context.set_timer(Timer::EventTime(FAR + 2 * time))?;
                context.set_timer(Timer::EventTime(FAR + 2 * time + 1))?;
                context.cancel_timer(Timer::EventTime(FAR + 2 * time + 1))
            })
        })
        .unwrap();
        let mut fired = fired.concat();
        fired.sort_by_key(|(key, _)| *key);
        assert_eq!(fired, expected);
    }
}

#[test]
fn timers_follow_their_own_kind_of_time_and_none_is_lost_at_the_end() {
    let mut job = TestJob::with_event_time(|rows: Stream<u64>| {
        let process = rows.key_by(|_| ()).process("timers").on_timer(|context, timer| {
            context.emit(matches!(timer, Timer::EventTime(_)));
            context.set_timer(Timer::ProcessingTime(context.now() + 60_000))
        });
        process.on_row(|context, delay| {
            context.set_timer(Timer::EventTime(context.time() + delay as i64))
        })
    });
    assert!(job.feed_at(5, 10).feed_watermark(14).output().unwrap().is_empty());
    assert_eq!(job.feed_watermark(15).output().unwrap(), [true]);
    assert!(job.restart(3).advance_clock(secs(59)).unwrap().output().unwrap().is_empty());
    assert_eq!(job.advance_clock(secs(1)).unwrap().output().unwrap(), [false]);
    assert_eq!(job.finish().unwrap(), [false]);
}

#[test]
fn each_entry_lives_for_its_own_time() {
    let mut job = TestJob::new(|rows: Stream<u32>| {
        let mut process = rows.key_by(|_| ()).process("expiring");
        let name = |name| StateName::with_ttl(name, secs(10));
        let (value, list) = (process.value(name("value")), process.list(name("list")));
        let map = process.map(name("map"));
        process.on_row(move |context, n| {
            let seen = (value.get(context)?, list.get(context)?, map.entries(context)?.len());
            context.emit(seen);
            value
                .set(context, n)
                .and(list.push(context, &n))
                .and(map.insert(context, n, ()).map(drop))
        })
    });
    for (n, pause) in [(1, 6), (2, 4), (3, 9), (4, 9), (5, 10), (6, 0)] {
        job.feed([n]).advance_clock(secs(pause)).unwrap();
    }
    let after = |n| (Some(n), vec![n], 1);
    let nothing = (None, vec![], 0);
    assert_eq!(
        job.finish().unwrap(),
        [nothing.clone(), after(1), after(2), after(3), after(4), nothing]
    );
}

#[test]
fn broadcast_state_reaches_every_key_also_after_scaling_up() {
    let mut job = TestJob::new(|rows: Stream<Either<u32, u32>>| {
        let rules = rows.clone().co_flat_map(|_| None, Some);
        let mut process = rows.co_flat_map(Some, |_| None).key_by(|n| *n).process("limits");
        let (limit, over) = (
            process.broadcast(rules, |limit: &mut u32, new| {
                *limit += new;
                Ok(())
            }),
            SideOutput::new(),
        );
        let report = process.side_output(&over);
        let within: Stream<u32> = process.on_row(move |context, n| {
            if n > *limit.get(context)? { context.emit_to(report, n) } else { Ok(()) }
        });
        within.side_output(&over)
    });
    job.restart(2).feed([Either::Right(10), Either::Right(7)]).output().unwrap();
    job.restart(5).feed((0..20).map(Either::Left));
    assert_eq!(sorted(job.finish().unwrap()), [18, 19]);
}

#[test]
fn rolling_results_match_a_model() {
    for (_, splits, stages) in cases(30).take(3) {
        let rows = splits[0].concat();
        let so_far = |end: usize| {
            rows[..=end].iter().filter(|row| row.0 == rows[end].0).copied().collect::<Vec<_>>()
        };
        let expected = (0..rows.len()).map(so_far).flat_map(|rows| {
            let (key, times) = (rows[0].0, || rows.iter().map(|row| row.1));
            let first_at = |time| i64::from(rows.iter().find(|row| row.1 == time).unwrap().2);
            let (least, most) = (times().min().unwrap(), times().max().unwrap());
            (0..).zip(
                [times().sum(), least, most, first_at(least), first_at(most)]
                    .map(|value| (key, value)),
            )
        });
        let (results, _) = run(splits[..1].to_vec(), &stages, |rows| {
            let (keyed, time) = (rows.key_by(|row| row.0), |row: &Row| row.1);
            let number = |row: Row| (row.0, i64::from(row.2));
            let streams = [
                keyed.clone().sum("sum", time),
                keyed.clone().min("min", time),
                keyed.clone().max("max", time),
                keyed.clone().min_by("min-by", time).map(number),
                keyed.max_by("max-by", time).map(number),
            ];
            let tagged = (0..).zip(streams).map(|(tag, stream)| stream.map(move |row| (tag, row)));
            tagged.reduce(Stream::union).unwrap()
        })
        .unwrap();
        assert_eq!(sorted(results.concat()), sorted(expected.collect::<Vec<(u8, _)>>()));
    }
}

#[test]
fn the_interval_join_matches_a_model() {
    for (mut random, splits, stages) in cases(20) {
        let first = random.random_range(-20..10);
        let offsets = first..first + random.random_range(1..25);
        let (on_time, late): (Vec<_>, Vec<_>) =
            with_watermarks(&splits).into_iter().partition(|(row, watermark)| row.1 > *watermark);
        let side =
            |parity| on_time.iter().map(|(row, _)| *row).filter(move |row| row.2 % 2 == parity);
        let pairs = side(0).flat_map(|even| side(1).map(move |odd| (even, odd)));
        let expected =
            pairs.filter(|(even, odd)| even.0 == odd.0 && offsets.contains(&(odd.1 - even.1)));
        let (pairs, late_rows) = run(splits.clone(), &stages, |rows| {
            let rows = timed(rows);
            let side =
                |parity| rows.clone().filter(move |row| row.2 % 2 == parity).key_by(|row| row.0);
            side(0).interval_join(side(1), offsets.clone()).join("pairs", |even, odd| (*even, *odd))
        })
        .unwrap();
        assert_eq!(
            (sorted(pairs.concat()), late_rows),
            (sorted(expected.collect()), late.len() as u64)
        );
    }
}

#[test]
fn an_error_in_a_function_ends_the_job_with_its_cause() {
    let failure = |describe: fn(Stream<&'static str>) -> Stream<u8>| {
        TestJob::new(describe).feed(["7", "x"]).output().unwrap_err().to_string()
    };
    assert!(failure(|rows| rows.try_map(|text| Ok(text.parse()?))).contains("invalid digit"));
    assert!(
        failure(|rows| rows.try_flat_map(|text| Ok([text.parse()?]))).contains("invalid digit")
    );
    let parses =
        |rows: Stream<&'static str>| rows.try_filter(|text| Ok(text.parse::<u8>()? > 0)).map(|_| 0);
    assert!(failure(parses).contains("in `filter`: invalid digit"));
    let deaf = |rows: Stream<&'static str>| {
        let process = rows.map(|_| 0_u8).key_by(|n| *n).process("deaf");
        process.on_row(|context, _| context.set_timer(Timer::EventTime(0)))
    };
    assert!(failure(deaf).contains("there is no `on_timer`"));
}

#[test]
fn broadcast_state_is_not_restored_from_a_subtask_that_had_finished() {
    let stages = [Stage::new(3).until(1), Stage::new(3).until(2), Stage::new(2)];
    let (limits, _) = run(vec![vec![vec![], vec![0_u8], vec![0]]], &stages, |rows| {
        let rules = rows.job.source("rules", Generator::new(1, |_| 7_u32));
        let mut process = rows.process("limits");
        let limit = process.broadcast(rules, |limit: &mut u32, new| {
            *limit = new;
            Ok(())
        });
        process.on_row(move |context, _| limit.get(context).map(|limit| context.emit(*limit)))
    })
    .unwrap();
    assert_eq!(limits.concat(), [7, 7]);
}
