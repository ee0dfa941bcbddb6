//! `paid-orders ORDERS PAYMENTS`: an interval join that pairs each order with the payments made for
//! it within ten minutes. Both inputs have JSON like `{"order":1,"at":1767225600000}` on each line.

use std::process::ExitCode;

use millrace::prelude::*;
use serde::{Deserialize, Serialize};

const TEN_MINUTES: i64 = 600_000;

#[derive(Clone, Serialize, Deserialize)]
struct Event {
    order: u64,
    at: Timestamp,
}

fn main() -> ExitCode {
    millrace::run("paid-orders", |job| {
        let read = |name: &str| -> millrace::Result<_> {
            Ok(job
                .source(name, Files::json::<Event>(job.next_arg::<String>(name)?))
                .event_time(|event| event.at, Watermarks::lag(secs(30)))
                .key_by(|event| event.order))
        };
        read("ORDERS")?
            .interval_join(read("PAYMENTS")?, 0..=TEN_MINUTES)
            .join("paid", |order, payment| {
                format!("order {} was paid after {} s", order.order, (payment.at - order.at) / 1000)
            })
            .sink("print", Print::text());
        Ok(())
    })
}
