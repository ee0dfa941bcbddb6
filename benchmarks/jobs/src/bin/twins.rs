//! `twins JOB EVENTS CHECKPOINT_DIR`: the jobs of `flink/Operators.java`, which `race_operators.py`
//! times beside them. `JOB` is `timers`, `sessions` or `interval-join`.

use std::process::ExitCode;

use millrace::KeyedStream;
use millrace::prelude::*;
use serde::{Deserialize, Serialize};

const KEYS: u64 = 100_000;
const EVENTS_PER_MILLISECOND: u64 = 100;
const MIXER: u64 = 0x9E37_79B9_7F4A_7C15;

#[derive(Clone, Serialize, Deserialize)]
struct Event {
    key: u64,
    at: Timestamp,
    amount: i64,
}

fn events(job: &Job, count: u64, salt: u64) -> KeyedStream<u64, Event> {
    let event = move |n: u64| {
        let mixed = (2 * n + salt).wrapping_mul(MIXER);
        let mixed = (mixed ^ mixed >> 32).wrapping_mul(MIXER);
        let at = (n / EVENTS_PER_MILLISECOND / 3 * 3) as Timestamp;
        Event { key: (mixed >> 24) % KEYS, at, amount: (n % 1000) as i64 }
    };
    job.source(&format!("events-{salt}"), Generator::new(count, event))
        .event_time(|event| event.at, Watermarks::ascending())
        .key_by(|event| event.key)
}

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

fn sessions(events: KeyedStream<u64, Event>) -> Stream<i64> {
    let add = |a: Event, b: Event| Event { at: a.at.max(b.at), amount: a.amount + b.amount, ..a };
    let sessions = events.window(Sessions::with_gap(secs(1))).reduce("sessions", add);
    sessions.map(|session| session.value.amount * (session.value.at % 1000))
}

fn main() -> ExitCode {
    millrace::run("twins", |job| {
        let (name, count): (String, u64) = (job.next_arg("JOB")?, job.next_arg("EVENTS")?);
        job.set("execution.checkpointing.dir", job.next_arg::<String>("CHECKPOINT_DIR")?)?;
        job.set("execution.checkpointing.interval", "1 s")?;
        job.set("parallelism.default", 2)?;
        let results = match name.as_str() {
            "timers" => timers(events(job, count, 0)),
            "sessions" => sessions(events(job, count, 0)),
            "interval-join" => events(job, count / 2, 0)
                .interval_join(events(job, count / 2, 1), 0..=1000)
                .join("pairs", |left, right| left.amount * right.amount),
            _ => return Err(format!("there is no job `{name}`").into()),
        };
        results
            .window_all(WholeInput)
            .aggregate("checksum", (Count, Sum::of(|result: &i64| *result)))
            .map(|all| format!("rows={} total={}", all.value.0, all.value.1))
            .sink("print", Print::text());
        Ok(())
    })
}
