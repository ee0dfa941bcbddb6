//! Times the formats on one core, beside `arrow-json`, over a file of the SQL benchmark's bids.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::DataType::{Int64, Timestamp, Utf8};
use arrow::datatypes::{Field, Schema, TimeUnit};
use arrow::json::ReaderBuilder;
use chrono_tz::Tz;
use millrace_connectors::columnar::{Columns, CsvOptions, Format, JsonOptions};
use millrace_connectors::format::Block;
use millrace_connectors::messages::Messages;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const BATCH_ROWS: usize = 2048;
const ALL: &[usize] = &[0, 1, 2, 3, 4, 5, 6];

fn bids() -> Schema {
    let time = Timestamp(TimeUnit::Millisecond, None);
    let names = ["auction", "bidder", "price", "channel", "url", "ts", "extra"];
    let columns = names.into_iter().zip([Int64, Int64, Int64, Utf8, Utf8, time, Utf8]);
    Schema::new(Vec::from_iter(columns.map(|(name, data_type)| Field::new(name, data_type, true))))
}

fn decode(
    format: &Format,
    columns: &[usize],
    input: &[u8],
    mut each: impl FnMut(Columns),
) -> Result {
    let (mut decoder, mut at) = (format.decoder(&bids(), columns, Tz::UTC)?, 0);
    while at < input.len() {
        let block = Block { at_start: at == 0, max_rows: BATCH_ROWS, ..Block::whole(&input[at..]) };
        at += decoder.read(block)?.bytes;
        each(decoder.take()?);
    }
    Ok(())
}

/// Prints the best of five runs.
fn time(what: &str, bytes: usize, mut run: impl FnMut() -> Result) -> Result {
    let mut best = Duration::MAX;
    for _ in 0..5 {
        let started = Instant::now();
        run()?;
        best = best.min(started.elapsed());
    }
    println!("{what:32}{:6.0} MB/s", bytes as f64 / 1e6 / best.as_secs_f64());
    Ok(())
}

fn main() -> Result {
    let path = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let input = std::fs::read(path.ok_or("name a file of bids after `--`")?)?;
    let (json, csv) = (Format::Json(JsonOptions::default()), Format::Csv(CsvOptions::default()));
    for columns in [ALL, &[0, 2, 5]] {
        let count = columns.len();
        time(&format!("read JSON, {count} columns"), input.len(), || {
            decode(&json, columns, &input, drop)
        })?;
        let schema = Arc::new(bids().project(columns)?);
        time("  with arrow-json", input.len(), || {
            let reader = ReaderBuilder::new(schema.clone()).with_batch_size(BATCH_ROWS);
            Ok(reader.build(&input[..])?.try_for_each(|batch| batch.map(drop))?)
        })?;
    }
    let mut batches = Vec::new();
    decode(&json, ALL, &input, |batch| batches.push(batch))?;
    let mut written = Messages::lines();
    for (name, format) in [("JSON", &json), ("CSV", &csv)] {
        let mut encoder = format.encoder(&bids())?;
        let mut write = |out: &mut Messages| -> Result {
            out.clear();
            Ok(batches.iter().try_for_each(|batch| encoder.encode(batch, out))?)
        };
        write(&mut written)?;
        time(&format!("write {name}"), written.byte_len(), || write(&mut written))?;
    }
    time("read CSV, 7 columns", written.byte_len(), || decode(&csv, ALL, written.as_bytes(), drop))
}
