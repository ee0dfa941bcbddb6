//! The families that also work on streams without end.

use millrace::KeyedStream;
use millrace::prelude::*;

use crate::{Family, Row};

pub const FAMILIES: &[Family] = &[
    ("map", |rows| rows.map(|row| row.value).filter(|n| n % 3 > 0).flat_map(|n| [n, n / 2])),
    ("partition", |rows| {
        let dealt = rows.map(|row| row.value).rebalance().rescale().shuffle();
        dealt.partition_custom(|&value, subtasks| value as usize % subtasks).global().broadcast()
    }),
    ("union", |rows| {
        let both = rows.clone().union(rows.clone());
        both.connect(rows).co_map(|left| left.value, |right| right.key)
    }),
    ("rolling", |rows| rows.key_by(Row::key).sum("sums", Row::value).map(|(_, sum)| sum)),
    ("tumbling", |rows| sums(rows, Tumbling::new(secs(1)))),
    ("hopping", |rows| sums(rows, Hopping::new(secs(1), millis(250)))),
    ("sessions", |rows| sums(rows, Sessions::with_gap(millis(500)))),
    ("window-apply", |rows| {
        let windows = timed(rows).key_by(Row::key).window(Tumbling::new(secs(1)));
        windows.apply("sizes", |window| [window.value.len() as u64])
    }),
    ("emit-updates", |rows| {
        let windows = timed(rows).key_by(Row::key).window(Tumbling::new(secs(1)));
        windows.emit(Emit::OnUpdate).aggregate("counts", Count).map(|window| window.value)
    }),
    ("trigger", |rows| {
        let windows = timed(rows).key_by(Row::key).window(Tumbling::new(secs(1)));
        let early = windows.trigger(Firing::every_rows(2)).allowed_lateness(secs(1));
        early.aggregate("counts", Count).map(|window| window.value)
    }),
    ("count-window", |rows| {
        let windows = rows.key_by(Row::key).sliding_count_window(8, 4);
        windows.aggregate("sums", Sum::of(Row::value)).map(|(_, sum)| sum)
    }),
    ("window-join", |rows| {
        let (left, right) = sides(rows);
        let windows = left.connect(right).window(Tumbling::new(secs(1)));
        windows.join("pairs", |a, b| a.value + b.value)
    }),
    ("interval-join", |rows| {
        let (left, right) = sides(rows);
        left.interval_join(right, -500..=500).join("pairs", |a, b| a.value + b.value)
    }),
    ("process", timers),
    ("table", |rows| {
        let table = timed(rows).key_by(Row::key).table("counts", 0);
        table.windowed(Hopping::new(secs(1), millis(500)), secs(1)).process(|_, count| {
            count.update(|count| *count += 1);
            Ok([count.full()])
        })
    }),
    ("broadcast-state", broadcast_state),
    ("map-async", |rows| rows.map_async(1000, minutes(1), async |row| Ok(row.value))),
    ("iterate", |rows| {
        rows.map(|row| row.value).iterate("digits", |values| {
            let values = values.rebalance();
            (values.clone().filter(|&value| value > 255).map(|value| value >> 8), values)
        })
    }),
];

fn timed(rows: Stream<Row>) -> Stream<Row> {
    rows.event_time(|row| row.time, Watermarks::ascending())
}

fn sums(rows: Stream<Row>, windows: millrace::Windows) -> Stream<u64> {
    let windows = timed(rows).key_by(Row::key).window(windows);
    windows.aggregate("sums", Sum::of(Row::value)).map(|window| window.value)
}

fn sides(rows: Stream<Row>) -> (KeyedStream<u64, Row>, KeyedStream<u64, Row>) {
    let rows = timed(rows);
    let side = |parity| rows.clone().filter(move |row| row.number % 2 == parity).key_by(Row::key);
    (side(0), side(1))
}

/// Counts each key's rows for a second after the first.
fn timers(rows: Stream<Row>) -> Stream<u64> {
    let mut process = timed(rows).key_by(Row::key).process("counts");
    let count = process.value::<u64>("count");
    let process = process.on_timer(move |context, _| {
        let rows = count.take(context)?;
        context.emit(rows.unwrap_or(0));
        Ok(())
    });
    process.on_row(move |context, row| {
        if count.update(context, |count| count.replace(count.unwrap_or(0) + 1))?.is_none() {
            context.set_timer(Timer::EventTime(row.time + 1000))?;
        }
        Ok(())
    })
}

/// Each row reads a list that one row in a hundred adds to.
fn broadcast_state(rows: Stream<Row>) -> Stream<u64> {
    let mut process = rows.clone().process("lookups");
    let rules =
        process.broadcast(rows.filter(|row| row.number % 100 == 0), |rules: &mut Vec<u64>, row| {
            rules.push(row.value);
            Ok(())
        });
    process.on_row(move |context, row| {
        let newest = rules.get(context)?.last().copied();
        context.emit(row.value + newest.unwrap_or(0));
        Ok(())
    })
}
