//! A sink that writes to standard output.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use millrace_runtime::batch::Batch;
use millrace_runtime::sink::{Attempt, Sink, SinkWriter};
use millrace_runtime::{IoContext, Result};

use crate::format::{Encode, Encoders};
use crate::messages::Messages;

/// Prints rows as they come, so a restart may print some again.
pub struct PrintSink {
    encoders: Encoders,
    standard_error: bool,
    has_begun: Arc<AtomicBool>,
}

impl PrintSink {
    /// A sink for standard output, or else for standard error.
    pub fn new(encoders: Encoders, standard_error: bool) -> Self {
        Self { encoders, standard_error, has_begun: Arc::default() }
    }
}

impl Sink for PrintSink {
    fn open(&self, _: &Attempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Printer {
            encode: (self.encoders)()?,
            standard_error: self.standard_error,
            has_begun: self.has_begun.clone(),
            lines: Messages::lines(),
        }))
    }
}

struct Printer {
    encode: Box<dyn Encode>,
    standard_error: bool,
    /// Whether any subtask has printed, and so the header is out.
    has_begun: Arc<AtomicBool>,
    lines: Messages,
}

impl Printer {
    fn print(&self, mut locked: impl Write) -> std::io::Result<()> {
        if !self.has_begun.swap(true, Ordering::Relaxed) {
            locked.write_all(self.encode.header())?;
        }
        locked.write_all(self.lines.as_bytes()).and_then(|()| locked.flush())
    }
}

impl SinkWriter for Printer {
    fn write(&mut self, batch: Batch) -> Result<()> {
        self.lines.clear();
        self.encode.encode(batch, &mut self.lines)?;
        match self.standard_error {
            true => self.print(std::io::stderr().lock()).or_cannot("write to", "standard error"),
            false => self.print(std::io::stdout().lock()).or_cannot("write to", "standard output"),
        }
    }
}
