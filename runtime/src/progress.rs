//! How far a job has got, in figures and in words.

use std::io::{IsTerminal, Write};
use std::time::Instant;

use millrace_proto::{NodeKind, OperatorProgress, Progress, SlowestSplit};

use crate::time::{NO_WATERMARK, Timestamp};

const MEGABYTE: u64 = 1 << 20;

/// Adds up the reports of a job's subtasks or workers.
pub fn total<'a>(reports: impl IntoIterator<Item = &'a Progress>) -> Progress {
    let mut operators: Vec<OperatorProgress> = Vec::new();
    for (index, part) in reports.into_iter().flat_map(|report| report.operators.iter().enumerate())
    {
        let Some(sum) = operators.get_mut(index) else {
            operators.push(part.clone());
            continue;
        };
        sum.rows_read += part.rows_read;
        sum.rows_given += part.rows_given;
        sum.rows_in += part.rows_in;
        sum.rows_out += part.rows_out;
        sum.bad_rows += part.bad_rows;
        sum.late_rows += part.late_rows;
        sum.future_rows += part.future_rows;
        sum.state_bytes_written += part.state_bytes_written;
        let splits = sum.slowest_split.take().into_iter().chain(part.slowest_split.clone());
        sum.slowest_split = splits.min_by_key(|split| split.watermark);
    }
    Progress { operators }
}

/// The rows that all sources have read in this attempt.
pub fn rows_read(progress: &Progress) -> u64 {
    progress.operators.iter().map(|operator| operator.rows_read).sum()
}

/// The rows that came too late, over the job's whole life.
pub fn late_rows(progress: &Progress) -> u64 {
    progress.operators.iter().map(|operator| operator.late_rows).sum()
}

/// The rows that went to `error_stream` over the job's whole life.
pub fn bad_rows(progress: &Progress) -> u64 {
    progress.operators.iter().map(|operator| operator.bad_rows).sum()
}

/// The rows that all sinks have received in this attempt.
pub fn rows_written(progress: &Progress) -> u64 {
    let sinks = progress.operators.iter().filter(|operator| operator.kind() == NodeKind::Sink);
    sinks.map(|sink| sink.rows_in).sum()
}

/// The split that holds the job's time back.
pub fn slowest_split(progress: &Progress) -> Option<&SlowestSplit> {
    let splits = progress.operators.iter().filter_map(|operator| operator.slowest_split.as_ref());
    splits.min_by_key(|split| split.watermark)
}

/// A watermark as a time in UTC.
pub fn show_watermark(watermark: Timestamp) -> String {
    match chrono::DateTime::from_timestamp_millis(watermark) {
        Some(time) => time.format("%Y-%m-%d %H:%M:%S%.3f").to_string(),
        None if watermark == NO_WATERMARK => "none yet".into(),
        None => format!("{watermark} ms"),
    }
}

/// The figures that close a job's run, with the operators that met late rows.
pub fn summary(progress: &Progress) -> String {
    let late = progress.operators.iter().filter(|operator| operator.late_rows > 0);
    let late: Vec<_> = late.map(|op| format!("{} in `{}`", op.late_rows, op.name)).collect();
    let mut text = format!("{} rows read, {} late", rows_read(progress), late_rows(progress));
    if !late.is_empty() {
        text += &format!(" ({})", late.join(", "));
    }
    if bad_rows(progress) > 0 {
        text += &format!(", {} bad", bad_rows(progress));
    }
    let future: u64 = progress.operators.iter().map(|operator| operator.future_rows).sum();
    if future > 0 {
        text += &format!(", {future} stamped more than a day ahead of the clock");
    }
    for source in progress.operators.iter().filter(|operator| operator.cannot_replay) {
        text += &format!(", `{}` cannot replay", source.name);
    }
    let written: u64 = progress.operators.iter().map(|it| it.state_bytes_written).sum();
    if written >= MEGABYTE {
        text += &format!(", {} MB of state written", written / MEGABYTE);
    }
    text
}

/// One line on standard error that is rewritten as the job runs, if that is a terminal.
pub struct LiveLine {
    last: (Instant, u64),
    is_terminal: bool,
}

impl Default for LiveLine {
    fn default() -> Self {
        Self { last: (Instant::now(), 0), is_terminal: std::io::stderr().is_terminal() }
    }
}

impl LiveLine {
    /// Shows the rate since the last call, the watermark and the last checkpoint.
    pub fn show(&mut self, progress: &Progress, checkpoint: Option<u64>) {
        let rows = rows_read(progress);
        let (then, rows_then) = std::mem::replace(&mut self.last, (Instant::now(), rows));
        let rate = rows.saturating_sub(rows_then) as f64 / then.elapsed().as_secs_f64();
        let watermark = slowest_split(progress).map_or(NO_WATERMARK, |split| split.watermark);
        let checkpoint = checkpoint.map_or("none yet".into(), |id| id.to_string());
        self.write(&format!(
            "{rate:.0} rows/s, watermark {}, checkpoint {checkpoint}",
            show_watermark(watermark)
        ));
    }

    /// Removes the line, to make way for other output.
    pub fn clear(&self) {
        self.write("");
    }

    fn write(&self, line: &str) {
        if self.is_terminal {
            let _ = write!(std::io::stderr(), "\r\x1b[K{line}\r");
        }
    }
}
