//! Jobs without an end, for `backpressure.py` and `soak.py`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use millrace::prelude::*;

const KEYS: u64 = 20_000;
const DAY_MS: i64 = 86_400_000;

fn main() -> ExitCode {
    millrace::run("endurance", |job| {
        let rate = job.next_arg("ROWS_PER_SECOND")?;
        let numbers = job.source("numbers", Generator::new(u64::MAX, |n| n).rows_per_second(rate));
        match job.next_arg::<String>("JOB")?.as_str() {
            "slow-sink" => slow_sink(numbers, rate, job.next_arg("STATE_MEGABYTES")?),
            "churn" => churn(numbers, rate),
            other => return Err(format!("there is no job `{other}`").into()),
        }
        Ok(())
    })
}

/// Each of two subtasks takes a twentieth of the source's rate. The first rows build up the state.
fn slow_sink(numbers: Stream<u64>, rate: u64, megabytes: u64) {
    let pause = Duration::from_secs_f64(20.0 / rate as f64);
    let mut process = numbers.key_by(|n| n % 1000).process::<u64>("ballast");
    let ballast = process.value::<String>("ballast");
    let rows = process.on_row(move |context, n| {
        if n < 1000 {
            ballast.set(context, "x".repeat(1000 * megabytes as usize))?;
        }
        context.emit(n);
        Ok(())
    });
    let stall = move |_: &u64| {
        let started = Instant::now();
        while started.elapsed() < pause {}
        false
    };
    rows.key_by(|n| n % 999).reduce("latest", |_, n| n).filter(stall).sink("none", Print::text());
}

/// State of every kind that comes and goes, and so must not grow.
fn churn(numbers: Stream<u64>, rate: u64) {
    let time = move |n: &u64| (n * 1000 / rate) as i64;
    let numbers = numbers.event_time(time, Watermarks::lag(secs(1)));
    let fleeting = || numbers.clone().key_by(|n| n / 2);
    let windows = fleeting().window(Hopping::new(secs(20), secs(5))).reduce("windows", u64::max);
    windows.filter(|_| false).map(|it| it.value).sink("no windows", Print::text());
    let sessions = fleeting().window(Sessions::with_gap(secs(15))).apply("sessions", |_| [0; 0]);
    sessions.sink("no sessions", Print::text());

    let mut process = fleeting().process::<u64>("expiring");
    let rows = process.list::<u64>(StateName::with_ttl("rows", secs(15)));
    process.on_row(move |context, n| rows.push(context, &n)).sink("no lists", Print::text());

    let mut process = numbers.clone().key_by(|n| n % KEYS).process::<u64>("timeouts");
    let deadline = process.value::<i64>("deadline");
    let timeouts = process.on_timer(|_, _| Ok(())).on_row(move |context, _| {
        if let Some(earlier) = deadline.get(context)? {
            context.cancel_timer(Timer::EventTime(earlier))?;
        }
        let due = context.time() + DAY_MS;
        deadline.set(context, due)?;
        context.set_timer(Timer::EventTime(due))
    });
    timeouts.sink("no timeouts", Print::text());
}
