//! A sink that writes to standard output.

use std::io::Write;

use millrace_runtime::batch::Batch;
use millrace_runtime::sink::{Attempt, Sink, SinkWriter};
use millrace_runtime::{IoContext, Result};

use crate::format::{Encode, Encoders};

/// Prints rows as they come, so a restart may print some again.
pub struct PrintSink {
    /// The format, which ends each row with a line break.
    pub encoders: Encoders,
    /// Print to standard error instead.
    pub standard_error: bool,
}

impl Sink for PrintSink {
    fn open(&self, _: &Attempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Printer {
            encode: (self.encoders)()?,
            standard_error: self.standard_error,
            buffer: Vec::new(),
        }))
    }
}

struct Printer {
    encode: Encode,
    standard_error: bool,
    buffer: Vec<u8>,
}

impl SinkWriter for Printer {
    fn write(&mut self, batch: Batch) -> Result<()> {
        self.buffer.clear();
        (self.encode)(batch, &mut self.buffer)?;
        if self.standard_error {
            return std::io::stderr()
                .write_all(&self.buffer)
                .or_cannot("write to", "standard error");
        }
        let mut stdout = std::io::stdout().lock();
        let written = stdout.write_all(&self.buffer).and_then(|()| stdout.flush());
        written.or_cannot("write to", "standard output")
    }
}
