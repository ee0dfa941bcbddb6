//! Two releases of one job, whose state has changed its type in between.

use std::process::ExitCode;

use millrace::Result;
use millrace::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const ROWS: u64 = 1000;

#[derive(Clone, Serialize, Deserialize)]
struct Old {
    sum: u32,
}

#[derive(Clone, Serialize, Deserialize)]
struct New {
    unit: String,
    sum: i64,
}

trait Amount: Clone + Send + Sync + Serialize + DeserializeOwned + 'static {
    fn of(sum: i64) -> Self;
    fn sum(&self) -> i64;
}

impl Amount for Old {
    fn of(sum: i64) -> Self {
        Self { sum: sum as u32 }
    }

    fn sum(&self) -> i64 {
        self.sum.into()
    }
}

impl Amount for New {
    fn of(sum: i64) -> Self {
        Self { unit: "cents".into(), sum }
    }

    fn sum(&self) -> i64 {
        self.sum
    }
}

fn main() -> ExitCode {
    millrace::run("upgraded-job", |job| match job.next_arg::<String>("RELEASE")?.as_str() {
        "old" => describe::<Old>(job),
        "new" => describe::<New>(job),
        "migrated" => {
            job.migrate(|old: Old| New::of(old.sum()));
            describe::<New>(job)
        }
        other => Err(format!("there is no release `{other}`").into()),
    })
}

/// Keeps amounts in each kind of state. No result depends on the order of the rows.
fn describe<A: Amount>(job: &Job) -> Result<()> {
    job.set("execution.checkpointing.interval", "50 ms")?;
    let numbers = Generator::new(ROWS, |n| n as i64).rows_per_second(job.next_arg("RATE")?);
    let numbers = job.source("numbers", numbers).event_time(|n| *n, Watermarks::lag(millis(0)));
    let amounts = || numbers.clone().map(A::of).key_by(|amount| amount.sum() % 3);
    let add = |a: A, b: A| A::of(a.sum() + b.sum());
    let output = std::path::PathBuf::from(job.arg("output")?);
    let write = |name: &str, lines: Stream<String>| {
        lines.sink(&format!("{name} out"), Files::text(output.join(name)));
    };

    let ones = numbers.clone().map(|_| A::of(1)).key_by(|_| ());
    write("count", ones.reduce("count", add).map(|count| format!("count {}", count.sum())));
    let sums = amounts().window(Tumbling::new(millis(950))).reduce("sums", add);
    write("sums", sums.map(|it| format!("sum {} {} {}", it.key, it.start, it.value.sum())));
    let sessions = amounts().window(Sessions::with_gap(millis(10))).apply("sessions", |it| {
        [format!("session {} {}", it.key, it.value.iter().map(A::sum).sum::<i64>())]
    });
    write("sessions", sessions);

    let mut process = amounts().process::<String>("tally");
    let total = process.value::<A>("total");
    let (list, map) = (process.list::<A>("list"), process.map::<String, A>("map"));
    let process = process.on_timer(move |context, _| {
        let total = total.get(context)?.map_or(0, |total| total.sum());
        let listed: i64 = list.get(context)?.iter().map(A::sum).sum();
        let mapped: i64 = map.entries(context)?.iter().map(|(_, amount)| amount.sum()).sum();
        context.emit(format!("tally {total} {listed} {mapped}"));
        Ok(())
    });
    let tally = process.on_row(move |context, amount| {
        let sum = total.get(context)?.map_or(0, |total| total.sum());
        total.set(context, A::of(sum + amount.sum()))?;
        list.push(context, &amount)?;
        map.insert(context, amount.sum().to_string(), amount)?;
        context.set_timer(Timer::EventTime(ROWS as i64))
    });
    write("tally", tally);
    Ok(())
}
