//! `click-windows EVENTS KEYS WINDOW_S SLIDE_S CHECKPOINT_DIR`: sums clicks per page in windows of
//! event time, and prints a checksum of the results. `benchmarks/flink/ClickWindows.java` is the
//! same job on Flink.

use std::num::NonZeroU64;
use std::process::ExitCode;

use millrace::prelude::*;
use serde::{Deserialize, Serialize};

const EVENTS_PER_MILLISECOND: u64 = 100;

#[derive(Clone, Serialize, Deserialize)]
struct Click {
    page: String,
    at: Timestamp,
    amount: i64,
}

fn click(n: u64, pages: NonZeroU64) -> Click {
    let mixed = n.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 24;
    Click {
        page: ["/page/", itoa::Buffer::new().format(mixed % pages)].concat(),
        at: (n / EVENTS_PER_MILLISECOND) as Timestamp,
        amount: (n % 1000) as i64,
    }
}

/// Depends on the result's key, window and sum.
fn weight(sum: Windowed<String, i64>) -> i64 {
    sum.value * (i64::from(sum.key.bytes().last().unwrap_or(0)) + sum.end / 1000)
}

fn main() -> ExitCode {
    millrace::run("click-windows", |job| {
        let (events, pages) = (job.next_arg("EVENTS")?, job.next_arg("KEYS")?);
        let (size, slide) = (secs(job.next_arg("WINDOW_S")?), secs(job.next_arg("SLIDE_S")?));
        job.set("execution.checkpointing.dir", job.next_arg::<String>("CHECKPOINT_DIR")?)?;
        job.set("execution.checkpointing.interval", "1 s")?;
        job.set("parallelism.default", 2)?;

        job.source("clicks", Generator::new(events, move |n| click(n, pages)))
            .event_time(|click| click.at, Watermarks::ascending())
            .key_by(|click| click.page.clone())
            .window(Hopping::new(size, slide))
            .aggregate("per-page", Sum::of(|click: &Click| click.amount))
            .map(weight)
            .key_by(|_| ())
            .window(WholeInput)
            .aggregate("checksum", (Count, Sum::of(|weight: &i64| *weight)))
            .map(|all| format!("rows={} total={}", all.value.0, all.value.1))
            .sink("print", Print::text());
        Ok(())
    })
}
