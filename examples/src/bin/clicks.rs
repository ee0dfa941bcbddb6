//! Sums a minute of made-up clicks per URI, every 10 seconds and over the last 60.

use std::process::ExitCode;

use millrace::prelude::*;
use serde::{Deserialize, Serialize};

const URIS: [&str; 3] = ["/", "/cart", "/search"];
const CLICKS: u64 = 60_000;

#[derive(Clone, Serialize, Deserialize)]
struct Click {
    uri: String,
    at: Timestamp,
    amount: i64,
}

fn click(n: u64) -> Click {
    Click {
        uri: URIS[(n * n % 7 % 3) as usize].into(),
        at: n as Timestamp,
        amount: (n % 100) as i64,
    }
}

fn line(kind: &str, sum: Windowed<String, i64>) -> String {
    let (start, end) = (sum.start / 1000, sum.end / 1000);
    format!("{kind:8} {start:3} s to {end:3} s  {:8} {:7}", sum.key, sum.value)
}

fn main() -> ExitCode {
    millrace::run("clicks", |job| {
        let by_uri = job
            .source("clicks", Generator::new(CLICKS, click))
            .event_time(|click| click.at, Watermarks::ascending())
            .key_by(|click| click.uri.clone());
        let amounts = Sum::of(|click: &Click| click.amount);
        by_uri
            .clone()
            .window(Tumbling::new(secs(10)))
            .aggregate("tumbling", amounts)
            .map(|sum| line("tumbling", sum))
            .sink("print-tumbling", Print::text());
        by_uri
            .window(Hopping::new(secs(60), secs(10)))
            .aggregate("hopping", amounts)
            .map(|sum| line("hopping", sum))
            .sink("print-hopping", Print::text());
        Ok(())
    })
}
