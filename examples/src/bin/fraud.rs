//! `fraud INPUT`: reports accounts on which a tiny payment is followed by a large one within a
//! minute, as when a thief tries out a card. `INPUT` has a JSON payment on each line, in time order.

use std::process::ExitCode;

use millrace::prelude::*;
use serde::{Deserialize, Serialize};

const TINY_CENTS: i64 = 100;
const LARGE_CENTS: i64 = 50_000;
const MINUTE: i64 = 60_000;

#[derive(Clone, Serialize, Deserialize)]
struct Payment {
    account: u64,
    cents: i64,
    at: Timestamp,
}

fn suspicious(payments: Stream<Payment>) -> Stream<Payment> {
    let mut rule = payments.key_by(|payment| payment.account).process("tried-out");
    let suspect_until = rule.value::<Timestamp>("suspect-until");
    rule.on_timer(move |context, timer| {
        suspect_until.update(context, |until| _ = until.take_if(|until| *until <= timer.time()))
    })
    .on_row(move |context, payment| {
        if payment.cents < TINY_CENTS {
            suspect_until.set(context, payment.at + MINUTE)?;
            context.set_timer(Timer::EventTime(payment.at + MINUTE))?;
        } else if suspect_until.take(context)? >= Some(payment.at) && payment.cents >= LARGE_CENTS {
            context.emit(payment);
        }
        Ok(())
    })
}

fn main() -> ExitCode {
    millrace::run("fraud", |job| {
        let payments =
            job.source("payments", Files::json::<Payment>(job.next_arg::<String>("INPUT")?));
        suspicious(payments.event_time(|payment| payment.at, Watermarks::ascending()))
            .sink("alerts", Print::json());
        Ok(())
    })
}
