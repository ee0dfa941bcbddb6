//! `click-sections INPUT`: SQL inside a compiled job, with a function written in Rust. Counts the
//! clicks on each section of a site in every minute. The input has JSON like
//! `{"uri":"/shop/tea","at":1767225600000}` on each line.

use std::process::ExitCode;

use millrace::prelude::*;
use millrace_api_sql::Sql;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Click {
    uri: String,
    at: Timestamp,
}

const PER_SECTION: &str = "
    SELECT section(uri), COUNT(*)
    FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(rowtime), INTERVAL '1' MINUTE))
    GROUP BY window_start, window_end, section(uri)";

fn main() -> ExitCode {
    millrace::run("click-sections", |job| {
        let clicks = job.source("clicks", Files::json::<Click>(job.next_arg::<String>("INPUT")?));
        let mut sql = Sql::new(job);
        sql.view("clicks", clicks.event_time(|click| click.at, Watermarks::lag(secs(5))))?;
        sql.scalar("section", |uri: String| {
            Ok(uri.split('/').nth(1).unwrap_or_default().to_owned())
        })?;
        let counts: Stream<(String, i64)> = sql.query("per-section", PER_SECTION)?;
        counts.map(|(section, clicks)| format!("{section} {clicks}")).sink("print", Print::text());
        Ok(())
    })
}
