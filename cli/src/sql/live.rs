//! Results for a person: a table that is drawn again as they change.

use std::io::Write;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use millrace_runtime::batch::Batch;
use millrace_runtime::sink::{Attempt, Sink, SinkWriter};
use millrace_runtime::{IoContext, Result};
use millrace_sql::Results;
use parking_lot::Mutex;

use super::result_table::{ResultTable, SHOWN_ROWS};
use super::text_table;

const FRAME: Duration = Duration::from_millis(200);
/// The borders, the heading, the count of rows, and the job's progress below them.
const LINES_AROUND_ROWS: u16 = 6;

#[derive(Clone)]
pub struct LiveTable(Arc<Mutex<ResultTable>>);

impl LiveTable {
    pub fn new(results: &Results) -> Self {
        Self(Arc::new(Mutex::new(ResultTable::new(results))))
    }

    /// Draws the table for as long as `work` runs, and then clears it away.
    pub fn draw_during<T>(&self, work: impl FnOnce() -> T) -> T {
        let (working, done) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let mut screen = Screen::default();
                // Whatever keeps a frame from being drawn is reported by `print`.
                while done.recv_timeout(FRAME) == Err(RecvTimeoutError::Timeout) {
                    let _ = self.frame().and_then(|frame| screen.replace(frame));
                }
                let _ = screen.replace(String::new());
            });
            let _working = working;
            work()
        })
    }

    fn frame(&self) -> Result<String> {
        let room = terminal_size().1.saturating_sub(LINES_AROUND_ROWS);
        let table = self.0.lock();
        let (rows, len, is_growing) =
            (table.current(room.into())?, table.len(), table.is_growing());
        drop(table);
        let count = count(rows.num_rows(), len, if is_growing { "latest" } else { "first" });
        Ok(format!("{}\n{count}\n", text_table::render(&rows, None)?))
    }

    /// Prints the table to stay: from the top if the result is `complete`, and otherwise as it was seen.
    pub fn print(&self, complete: bool) -> Result<()> {
        let text = if complete {
            let table = self.0.lock();
            let rows = table.first(SHOWN_ROWS)?;
            let mut count = count(rows.num_rows(), table.len(), "first");
            if rows.num_rows() < table.len() {
                count += "; a pipe gets all of them";
            }
            format!("{}\n{count}\n", text_table::render(&rows, Some(terminal_size().0))?)
        } else {
            self.frame()?
        };
        print(&text)
    }
}

impl Sink for LiveTable {
    fn open(&self, _: &Attempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl SinkWriter for LiveTable {
    fn write(&mut self, batch: Batch) -> Result<()> {
        self.0.lock().apply(batch.downcast()?)
    }
}

/// The lines above the cursor that belong to the table.
#[derive(Default)]
struct Screen(String);

impl Screen {
    fn replace(&mut self, frame: String) -> Result<()> {
        if frame == self.0 {
            return Ok(());
        }
        let (before, after) = (self.0.lines().count(), frame.lines().count());
        let up = "\x1b[A".repeat(before);
        // Wrapping is off, so that long lines are cut and the count stays true. While the height
        // stays the same, the job's progress below the table is left alone.
        let lines = frame.lines().map(|line| format!("\x1b[2K{line}\n")).collect::<String>();
        let clear_below = if after == before { "" } else { "\x1b[J" };
        self.0 = frame;
        print(&format!("\r{up}\x1b[?7l{lines}\x1b[?7h{clear_below}"))
    }
}

fn count(shown: usize, len: usize, end: &str) -> String {
    match len {
        _ if shown < len => format!("The {end} {shown} of {len} rows"),
        1 => "1 row".into(),
        _ => format!("{len} rows"),
    }
}

/// Columns and lines.
pub fn terminal_size() -> (u16, u16) {
    let size = rustix::termios::tcgetwinsize(std::io::stdout()).ok().filter(|size| size.ws_row > 0);
    size.map_or((80, 24), |size| (size.ws_col, size.ws_row))
}

/// Writes to standard output in one piece.
pub fn print(text: &str) -> Result<()> {
    // The progress line would otherwise land in the middle of a frame.
    let _progress = std::io::stderr().lock();
    let mut out = std::io::stdout().lock();
    out.write_all(text.as_bytes())
        .and_then(|()| out.flush())
        .or_cannot("write to", "standard output")
}
