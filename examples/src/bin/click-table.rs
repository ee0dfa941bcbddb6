//! `click-table [--clicks N]`: counts made-up clicks per URI in two tables, and prints every
//! thousandth of each URI. Without `--clicks` it runs until it is cancelled, and on a cluster
//! `millrace query click-table totals /cart` reads a count.

use std::process::ExitCode;

use millrace::prelude::*;
use serde::{Deserialize, Serialize};

const URIS: [&str; 4] = ["/", "/cart", "/", "/search"];

#[derive(Clone, Serialize, Deserialize)]
struct Click {
    uri: String,
    at: Timestamp,
}

fn clicks(count: Option<u64>) -> Generator<Click> {
    let click = |n: u64| Click { uri: URIS[n as usize % URIS.len()].into(), at: 10 * n as i64 };
    match count {
        Some(count) => Generator::new(count, click),
        None => Generator::endless(click).rows_per_second(1000),
    }
}

fn main() -> ExitCode {
    millrace::run("click-table", |job| {
        job.source("clicks", clicks(job.optional_arg("clicks")?))
            .event_time(|click| click.at, Watermarks::ascending())
            .key_by(|click| click.uri.clone())
            .table("totals", 0_u64)
            .process(|click, total| {
                total.update(|clicks| *clicks += 1);
                Ok([(click, total.value())])
            })
            .key_by(|(click, _)| click.uri.clone())
            .table("recent", 0_u64)
            .windowed(Hopping::new(minutes(1), secs(10)), minutes(5))
            .process(|(click, total), recent| {
                recent.update(|clicks| *clicks += 1);
                let line =
                    || format!("{} {total}, {} in the last minute", click.uri, recent.full());
                Ok(total.is_multiple_of(1000).then(line))
            })
            .sink("lines", Print::text());
        Ok(())
    })
}
