//! Counts clicks per URI in windows of ten seconds.

use std::process::ExitCode;

use millrace::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Click {
    uri: String,
    /// Milliseconds since 1970.
    at: Timestamp,
}

fn count_per_uri(clicks: Stream<Click>) -> Stream<Windowed<String, u64>> {
    clicks
        .key_by(|click| click.uri.clone())
        .window(Tumbling::new(secs(10)))
        .aggregate("per-uri", Count)
}

fn made_up_click(n: u64) -> Click {
    let uri = if n.is_multiple_of(4) { "/cart" } else { "/" };
    Click { uri: uri.into(), at: 100 * n as Timestamp }
}

fn main() -> ExitCode {
    millrace::run("{name}", |job| {
        let clicks = match job.optional_arg::<String>("input")? {
            Some(path) => job.source("clicks", Files::json(path)),
            None => job.source("clicks", Generator::new(200, made_up_click)),
        };
        let clicks = clicks.event_time(|click| click.at, Watermarks::lag(secs(5)));
        count_per_uri(clicks).sink("counts", Print::json());
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use millrace::testing::TestJob;

    use super::*;

    #[test]
    fn a_window_is_counted_when_it_closes_and_survives_a_restart() -> millrace::Result<()> {
        let mut job = TestJob::with_event_time(count_per_uri);
        for at in [1_000, 9_000, 11_000] {
            job.feed_at(at, Click { uri: "/cart".into(), at });
        }
        assert_eq!(job.output()?, []);

        job.restart(2).feed_watermark(9_999);
        let first = Windowed { key: "/cart".to_owned(), start: 0, end: 10_000, value: 2 };
        assert_eq!(job.output()?, [first]);
        Ok(())
    }
}
