//! A job with ballast in its state, for `failover.py`. It notes when rows of a few keys pass.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{SystemTime, UNIX_EPOCH};

use millrace::prelude::*;

const ROWS_PER_SECOND: u64 = 40_000;
/// Enough keys for every subtask to own one.
const LANES: u64 = 16;
const ROWS_PER_PULSE: u64 = 40;
const WORDS_PER_KEY: u64 = 125;

fn main() -> ExitCode {
    millrace::run("pulse", |job| {
        let keys = 1000 * job.next_arg::<u64>("STATE_MEGABYTES")?;
        let file: PathBuf = job.next_arg("PULSE_FILE")?;
        let is_pulse = move |n: u64| n >= keys && n.is_multiple_of(ROWS_PER_PULSE);
        let lane = |n: u64| n / ROWS_PER_PULSE % LANES;
        let numbers = Generator::endless(|n| n).rows_per_second(ROWS_PER_SECOND);
        let numbers = job.source("numbers", numbers);
        let keyed = numbers.key_by(move |&n| if is_pulse(n) { lane(n) } else { n % keys });
        let mut process = keyed.process::<u64>("ballast");
        let (ballast, count) =
            (process.value::<Vec<u64>>("ballast"), process.value::<u64>("count"));
        let rows = process.on_row(move |context, n| {
            count.update(context, |count| *count = Some(count.unwrap_or(0) + 1))?;
            if n < keys {
                let words = n * WORDS_PER_KEY..(n + 1) * WORDS_PER_KEY;
                ballast.set(context, words.map(noise).collect())?;
            } else if is_pulse(n) {
                ballast.get(context)?;
                let at = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis();
                let mut file = OpenOptions::new().create(true).append(true).open(&file)?;
                file.write_all(format!("{} {at}\n", lane(n)).as_bytes())?;
            }
            Ok(())
        });
        rows.sink("none", Print::text());
        Ok(())
    })
}

/// So that the state does not compress.
fn noise(n: u64) -> u64 {
    let mixed = n.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9)
}
