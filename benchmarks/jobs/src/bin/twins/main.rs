//! `twins JOB EVENTS CHECKPOINT_DIR`: the jobs of `flink/Operators.java`, which `race_operators.py`
//! names and times beside them.

mod jobs;

use std::process::ExitCode;

use millrace::prelude::*;
use serde::{Deserialize, Serialize};

const EVENTS_PER_MILLISECOND: u64 = 100;
const MIXER: u64 = 0x9E37_79B9_7F4A_7C15;

#[derive(Clone, Serialize, Deserialize)]
struct Event {
    /// Forty random bits, of which each job makes its keys.
    draw: u64,
    at: Timestamp,
    amount: i64,
}

struct Source<'a> {
    job: &'a Job,
    count: u64,
}

impl Source<'_> {
    fn events(&self) -> Stream<Event> {
        self.salted(self.count, 0)
    }

    fn half(&self, salt: u64) -> Stream<Event> {
        self.salted(self.count / 2, salt)
    }

    fn salted(&self, count: u64, salt: u64) -> Stream<Event> {
        let event = move |n: u64| {
            let mixed = (2 * n + salt).wrapping_mul(MIXER);
            let mixed = (mixed ^ mixed >> 32).wrapping_mul(MIXER);
            let at = (n / EVENTS_PER_MILLISECOND / 3 * 3) as Timestamp;
            Event { draw: mixed >> 24, at, amount: (n % 1000) as i64 }
        };
        self.job
            .source(&format!("events-{salt}"), Generator::new(count, event))
            .event_time(|event| event.at, Watermarks::ascending())
    }
}

fn main() -> ExitCode {
    millrace::run("twins", |job| {
        let (name, count): (String, u64) = (job.next_arg("JOB")?, job.next_arg("EVENTS")?);
        job.set("execution.checkpointing.dir", job.next_arg::<String>("CHECKPOINT_DIR")?)?;
        job.set("execution.checkpointing.interval", "1 s")?;
        job.set("parallelism.default", 2)?;
        jobs::named(&name, &Source { job, count })
            .ok_or_else(|| format!("there is no job `{name}`"))?
            .window_all(WholeInput)
            .aggregate("checksum", (Count, Sum::of(|result: &i64| *result)))
            .map(|all| format!("rows={} total={}", all.value.0, all.value.1))
            .sink("print", Print::text());
        Ok(())
    })
}
