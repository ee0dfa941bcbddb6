//! `operator-family FAMILY ROWS`: runs one family of operators over so many generated rows, and
//! prints how many results it gave. `operator-family --list` names the families.

mod bounded;
mod streams;

use std::process::ExitCode;

use millrace::prelude::*;
use serde::{Deserialize, Serialize};

/// The number of keys grows with the input, and so does state.
const ROWS_PER_KEY: u64 = 16;
/// Event time spans this at every size, so a key has as many rows in a window at each.
const SPAN_MILLIS: u64 = 10_000;

#[derive(Clone, Serialize, Deserialize)]
struct Row {
    number: u64,
    time: Timestamp,
    key: u64,
    /// Scattered over the range of 32 bits.
    value: u64,
}

impl Row {
    fn new(number: u64, rows: u64) -> Self {
        let mixed = (number ^ number >> 7).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let value = (mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 32;
        let time = (number * SPAN_MILLIS / rows) as Timestamp;
        Self { number, time, key: value % (rows / ROWS_PER_KEY + 1), value }
    }

    fn key(&self) -> u64 {
        self.key
    }

    fn value(&self) -> u64 {
        self.value
    }
}

/// A name, and a function that gives a number for each result.
type Family = (&'static str, fn(Stream<Row>) -> Stream<u64>);

fn main() -> ExitCode {
    let families = [streams::FAMILIES, bounded::FAMILIES].concat();
    if std::env::args().any(|argument| argument == "--list") {
        families.iter().for_each(|(name, _)| println!("{name}"));
        return ExitCode::SUCCESS;
    }
    millrace::run("operator-family", |job| {
        let (wanted, rows): (String, u64) = (job.next_arg("FAMILY")?, job.next_arg("ROWS")?);
        let family = families.iter().find(|(name, _)| *name == wanted);
        let (_, describe) = family.ok_or(format!("`{wanted}` is no family. Try --list"))?;
        describe(job.source("rows", Generator::new(rows, move |number| Row::new(number, rows))))
            .aggregate("checksum", (Count, Sum::of(|result: &u64| result % 1000)))
            .map(|(count, total)| format!("results={count} total={total}"))
            .sink("print", Print::text());
        Ok(())
    })
}
