//! The jobs. None has results that depend on how the two sources' events interleave.

use millrace::KeyedStream;
use millrace::prelude::*;

use crate::{Event, Source};

/// Keys enough that each has about an event a second.
const KEYS: u64 = 100_000;

pub fn named(name: &str, source: &Source<'_>) -> Option<Stream<i64>> {
    let by = |keys: u64| source.events().key_by(move |event| event.draw % keys);
    Some(match name {
        "timers" => timers(by(KEYS)),
        "sessions" => {
            let sessions = by(KEYS).window(Sessions::with_gap(secs(1))).reduce("sessions", add);
            sessions.map(|session| session.value.amount * (session.value.at % 1000))
        }
        "interval-join" => {
            let side = |salt| source.half(salt).key_by(|event| event.draw % KEYS);
            let pairs = side(0).interval_join(side(1), 0..=1000);
            pairs.join("pairs", |left, right| left.amount * right.amount)
        }
        "hot-key" => counts_by_amount(source.events().key_by(|event| match event.draw % 20 {
            0 => event.draw % KEYS,
            _ => 0,
        })),
        "distinct-keys" => first_sightings(source.events().key_by(|it| format!("id-{}", it.draw))),
        "long-keys" => {
            let prefix = "/department".repeat(10);
            let key = move |it: &Event| (format!("{prefix}/{}", it.draw % 997), it.draw % 50);
            let sums = source.events().key_by(key).window(Tumbling::new(secs(5)));
            sums.reduce("sums", add).map(|sum| sum.value.amount * (sum.value.at % 1000))
        }
        "count-windows" => {
            let windows = by(1000).sliding_count_window(200, 10);
            windows.aggregate("sizes", Count).map(|(_, size)| size as i64)
        }
        "medians" => by(1000).window(Hopping::new(secs(4), secs(1))).apply("medians", |window| {
            let mut amounts: Vec<i64> = window.value.iter().map(|event| event.amount).collect();
            amounts.sort_unstable();
            [amounts[amounts.len() / 2]]
        }),
        _ => return None,
    })
}

fn add(a: Event, b: Event) -> Event {
    Event { at: a.at.max(b.at), amount: a.amount + b.amount, ..a }
}

/// Sums each key's amounts, and emits the sum after each second in which it had any.
fn timers(events: KeyedStream<u64, Event>) -> Stream<i64> {
    let mut process = events.process("sum-per-second");
    let sum = process.value::<i64>("sum");
    process
        .on_timer(move |context, timer| {
            let total = sum.take(context)?;
            context.emit(timer.time() + total.unwrap_or(0));
            Ok(())
        })
        .on_row(move |context, event| {
            sum.update(context, |sum| *sum.get_or_insert(0) += event.amount)?;
            context.set_timer(Timer::EventTime(event.at / 1000 * 1000 + 999))
        })
}

/// Emits how often each event's key has had its amount.
fn counts_by_amount(events: KeyedStream<u64, Event>) -> Stream<i64> {
    let mut process = events.process("counts");
    let counts = process.map::<i64, i64>("counts");
    process.on_row(move |context, event| {
        let count = counts.get(context, &event.amount)?.unwrap_or(0) + 1;
        counts.insert(context, event.amount, count)?;
        context.emit(count);
        Ok(())
    })
}

/// Emits the length of each key, once.
fn first_sightings(events: KeyedStream<String, Event>) -> Stream<i64> {
    let mut process = events.process("first-sightings");
    let seen = process.value::<bool>("seen");
    process.on_row(move |context, _| {
        if seen.update(context, |seen| seen.replace(true))?.is_none() {
            context.emit(context.key()?.len() as i64);
        }
        Ok(())
    })
}
