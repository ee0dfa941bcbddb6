//! Events on a fixed schedule through a keyed shuffle, for `latency.py`. Each sink prints how many
//! events were how late against that schedule, so a stall counts for every event that it delays.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use millrace::{Cancellation, Next, Result, SinkWriter, Source, SourceReader, sink_fn};
use serde::{Deserialize, Serialize};

const SPLITS: u64 = 2;
const KEYS: u64 = 10_000;
/// A source that is ahead of the schedule sleeps at least this long, as one that polls would.
const SHORTEST_SLEEP_MICROS: u64 = 500;
const BUCKET_MICROS: u64 = 10;

#[derive(Clone, Serialize, Deserialize)]
struct Event {
    number: u64,
    /// Microseconds since 1970.
    due: u64,
    /// How many events its key has had.
    count: u64,
}

#[derive(Clone, Copy)]
struct Schedule {
    per_second: u64,
    events: u64,
}

struct Reader {
    schedule: Schedule,
    start: u64,
    next: u64,
}

/// By delay in buckets, the events from `first` on.
struct Delays {
    first: u64,
    counts: BTreeMap<u64, u64>,
}

fn main() -> ExitCode {
    millrace::run("latency", |job| {
        job.set("execution.checkpointing.interval", "1 s")?;
        let per_second: u64 = job.next_arg("EVENTS_PER_SECOND")?;
        let first = per_second * job.next_arg::<u64>("WARM_UP_SECONDS")?;
        let events = first + per_second * job.next_arg::<u64>("MEASURED_SECONDS")?;
        job.source("schedule", Schedule { per_second, events })
            .key_by(|event| event.number / SPLITS % KEYS)
            .reduce("counts", |last, next| Event { count: last.count + 1, ..next })
            .sink("delays", sink_fn(move |_| Ok(Delays { first, counts: BTreeMap::new() })));
        Ok(())
    })
}

fn now() -> Result<u64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_micros() as u64)
}

impl Source for Schedule {
    type Row = Event;
    /// The schedule's start, and the next event.
    type Position = (u64, u64);
    type Reader = Reader;

    fn splits(&self) -> Result<Vec<String>> {
        Ok((0..SPLITS).map(|split| split.to_string()).collect())
    }

    fn is_bounded(&self) -> bool {
        true
    }

    fn open(&self, split: &str, position: Option<(u64, u64)>, _: &Cancellation) -> Result<Reader> {
        let (start, next) = position.unwrap_or((now()?, split.parse()?));
        Ok(Reader { schedule: *self, start, next })
    }
}

impl SourceReader<Event, (u64, u64)> for Reader {
    fn next(&mut self) -> Result<Next<Event, (u64, u64)>> {
        let number = self.next;
        if number >= self.schedule.events {
            return Ok(Next::End);
        }
        let due = self.start + number * 1_000_000 / self.schedule.per_second;
        if let early @ 1.. = due.saturating_sub(now()?) {
            return Ok(Next::Pending(Duration::from_micros(early.max(SHORTEST_SLEEP_MICROS))));
        }
        self.next += SPLITS;
        Ok(Next::Row(Event { number, due, count: 1 }, (self.start, self.next)))
    }
}

impl SinkWriter<Event> for Delays {
    fn write(&mut self, event: Event) -> Result<()> {
        if event.number >= self.first {
            let bucket = now()?.saturating_sub(event.due).div_ceil(BUCKET_MICROS);
            *self.counts.entry(bucket).or_default() += 1;
        }
        Ok(())
    }

    fn close(self) -> Result<()> {
        for (bucket, events) in self.counts {
            println!("micros={} events={events}", bucket * BUCKET_MICROS);
        }
        Ok(())
    }
}
