//! A sink that writes to standard output.

use std::io::Write;

use millrace_runtime::batch::Batch;
use millrace_runtime::sink::{Attempt, Sink, SinkWriter};
use millrace_runtime::{IoContext, Result};

use crate::format::{Encode, Encoders};

/// Prints rows as they come, so a restart may print some again.
pub struct PrintSink(pub Encoders);

impl Sink for PrintSink {
    fn open(&self, _: &Attempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Printer { encode: (self.0)()?, buffer: Vec::new() }))
    }
}

struct Printer {
    encode: Encode,
    buffer: Vec<u8>,
}

impl SinkWriter for Printer {
    fn write(&mut self, batch: Batch) -> Result<()> {
        self.buffer.clear();
        (self.encode)(batch, &mut self.buffer)?;
        let mut stdout = std::io::stdout().lock();
        let written = stdout.write_all(&self.buffer).and_then(|()| stdout.flush());
        written.or_cannot("write to", "standard output")
    }
}
