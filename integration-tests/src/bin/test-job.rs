//! The jobs that the tests run, chosen by the first argument.

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::Duration;

use millrace::Result;
use millrace::prelude::*;
use millrace_integration_tests::{DISORDER_MS, Payment, SLIDE_MS, WINDOW_MS, payment};

fn main() -> ExitCode {
    millrace::run("test-job", |job| {
        job.set("execution.checkpointing.interval", "50 ms")?;
        match job.next_arg::<String>("JOB")?.as_str() {
            "payments" => payments(job),
            "stall" => stall(job),
            "slow-sink" => slow_sink(job),
            "print" => print(job),
            other => Err(format!("there is no job `{other}`").into()),
        }
    })
}

/// Writes each row's number, and sums per account over hopping windows and over all rows.
fn payments(job: &Job) -> Result<()> {
    let panic_at: Option<u64> = job.optional_arg("panic-at")?;
    let abort_at: Option<u64> = job.optional_arg("abort-at")?;
    let numbers = Generator::new(job.next_arg("ROWS")?, move |n| {
        assert!(panic_at != Some(n), "row {n} is cursed");
        if abort_at == Some(n) {
            eprintln!("giving up at row {n}");
            std::process::exit(70);
        }
        n
    });
    let numbers = job.source("numbers", numbers.rows_per_second(job.next_arg("RATE")?));
    let output = std::path::PathBuf::from(job.arg("output")?);
    numbers.clone().map(|n| format!("row {n}")).sink("rows", Files::text(output.join("rows")));
    let accounts = numbers
        .map(payment)
        .event_time(|payment| payment.at, Watermarks::lag(millis(DISORDER_MS as u64)))
        .key_by(|payment| payment.account.clone());
    accounts
        .clone()
        .window(Hopping::new(millis(WINDOW_MS as u64), millis(SLIDE_MS as u64)))
        .aggregate("per-window", Sum::of(|payment: &Payment| payment.amount))
        .map(|sum| format!("window {} {} {}", sum.start, sum.key, sum.value))
        .sink("windows", Files::text(output.join("windows")));
    accounts
        .window(WholeInput)
        .reduce("in-all", |sum, next| Payment { amount: sum.amount + next.amount, ..sum })
        .map(|sum| format!("total {} {}", sum.key, sum.value.amount))
        .sink("totals", Files::text(output.join("totals")));
    Ok(())
}

/// Set while a slot of this process holds a checkpoint up.
static IS_STALLED: AtomicBool = AtomicBool::new(false);
const BALLAST_BYTES: usize = 6 << 20;

/// Sends all rows to one subtask. Each slot in turn stops for several checkpoint intervals, and
/// meanwhile its neighbour sends huge rows, so that one of them follows its barrier.
fn stall(job: &Job) -> Result<()> {
    let row = |n: u64| {
        if n % 101 == 50 {
            IS_STALLED.store(true, Ordering::SeqCst);
            sleep(Duration::from_millis(700));
            IS_STALLED.store(false, Ordering::SeqCst);
        } else if IS_STALLED.load(Ordering::SeqCst) {
            println!("ballast from process {}", std::process::id());
            return (n, "x".repeat(BALLAST_BYTES));
        }
        (n, String::new())
    };
    job.source("numbers", Generator::new(job.next_arg("ROWS")?, row).rows_per_second(100))
        .key_by(|_| ())
        .window(WholeInput)
        .reduce("sum", |(sum, _), (n, _)| (sum + n, String::new()))
        .map(|sum| format!("sum {}", sum.value.0))
        .sink("print", Print::text());
    Ok(())
}

/// An unthrottled source, two shuffles away from a step that takes 2 ms a row.
fn slow_sink(job: &Job) -> Result<()> {
    job.source("numbers", Generator::new(u64::MAX, |n| n))
        .key_by(|n| n % 100)
        .reduce("latest", |_, n| n)
        .key_by(|n| n % 7)
        .reduce("again", |_, n| n)
        .filter(|_| {
            sleep(Duration::from_millis(2));
            false
        })
        .sink("print", Print::text());
    Ok(())
}

/// Prints numbered lines as fast as it can. With `--rate`, the file `printed` says how far it is.
fn print(job: &Job) -> Result<()> {
    let rate: Option<u64> = job.optional_arg("rate")?;
    let mut lines = Generator::new(job.next_arg("ROWS")?, move |n| {
        if rate.is_some() && n % 100 == 0 {
            let _ = std::fs::write("printed", n.to_string());
        }
        format!("{n:0100}")
    });
    if let Some(rate) = rate {
        lines = lines.rows_per_second(rate);
    }
    job.source("numbers", lines).sink("print", Print::text());
    Ok(())
}
