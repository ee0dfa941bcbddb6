//! The `blackhole` connector: takes finished rows and drops them.

use millrace_runtime::Result;
use millrace_runtime::batch::Batch;
use millrace_runtime::sink::{Attempt, Sink, SinkWriter};

pub(super) struct Blackhole;

impl Sink for Blackhole {
    fn open(&self, _: &Attempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Self))
    }
}

impl SinkWriter for Blackhole {
    fn write(&mut self, _: Batch) -> Result<()> {
        Ok(())
    }
}
