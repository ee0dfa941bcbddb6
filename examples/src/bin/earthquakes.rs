//! `earthquakes --input FILE --output FOLDER`: figures per day and seismic network from the US
//! Geological Survey's feed, one feature on each line. The feed is in order of last update, so a
//! row can be days behind.

use std::process::ExitCode;

use millrace::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Deserialize)]
struct Feature {
    properties: Quake,
}

#[derive(Clone, Serialize, Deserialize)]
struct Quake {
    time: Timestamp,
    net: String,
    mag: f64,
    felt: Option<u32>,
}

#[derive(Clone, Serialize)]
struct Day {
    window_start: Option<String>,
    net: String,
    n: u64,
    strongest: f64,
    /// How many people reported feeling a quake, if any quake had reports.
    felt: Option<u32>,
}

fn day(day: Windowed<String, (u64, f64, u32, bool)>) -> Day {
    let (n, strongest, felt, has_reports) = day.value;
    let start = chrono::DateTime::from_timestamp_millis(day.start);
    let window_start = start.map(|start| start.naive_utc().to_string());
    Day { window_start, net: day.key, n, strongest, felt: has_reports.then_some(felt) }
}

fn main() -> ExitCode {
    millrace::run("earthquakes", |job| {
        let figures = (
            Count,
            Max::of(|quake: &Quake| quake.mag),
            Sum::of(|quake: &Quake| quake.felt.unwrap_or(0)),
            Max::of(|quake: &Quake| quake.felt.is_some()),
        );
        job.source("feed", Files::json::<Feature>(job.arg("input")?))
            .map(|feature| feature.properties)
            .event_time(|quake| quake.time, Watermarks::lag(days(7)))
            .key_by(|quake| quake.net.clone())
            .window(Tumbling::new(days(1)))
            .aggregate("per-day", figures)
            .map(day)
            .sink("days", Files::json(job.arg("output")?));
        Ok(())
    })
}
