//! A sink that writes to standard output.

use std::io::Write;

use millrace_runtime::batch::Batch;
use millrace_runtime::sink::{Attempt, Sink, SinkWriter};
use millrace_runtime::{IoContext, Result};

use crate::format::{Encode, Encoders};
use crate::messages::Messages;

/// Prints rows as they come, so a restart may print some again.
pub struct PrintSink {
    /// The format.
    pub encoders: Encoders,
    /// Print to standard error instead.
    pub standard_error: bool,
}

impl Sink for PrintSink {
    fn open(&self, _: &Attempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Printer {
            encode: (self.encoders)()?,
            standard_error: self.standard_error,
            buffer: Messages::lines(),
        }))
    }
}

struct Printer {
    encode: Box<dyn Encode>,
    standard_error: bool,
    buffer: Messages,
}

impl SinkWriter for Printer {
    fn write(&mut self, batch: Batch) -> Result<()> {
        self.buffer.clear();
        self.encode.encode(batch, &mut self.buffer)?;
        if self.standard_error {
            return std::io::stderr()
                .write_all(self.buffer.as_bytes())
                .or_cannot("write to", "standard error");
        }
        let mut stdout = std::io::stdout().lock();
        let written = stdout.write_all(self.buffer.as_bytes()).and_then(|()| stdout.flush());
        written.or_cannot("write to", "standard output")
    }
}
