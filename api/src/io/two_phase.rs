//! A job's own sink that commits exactly once.

use std::sync::Arc;

use millrace_runtime::encoding::{self, Reader};
use millrace_runtime::sink::{self as engine, Attempt};

use super::writer::{self, Destination};
use super::{IntoSink, Run, SinkContext, SinkWriter};
use crate::error::{EngineError, EngineResult, to_engine};
use crate::{Data, Result, Stored, Stream};

/// A sink whose output becomes visible only when a checkpoint covers it, and so exactly once.
pub trait TwoPhaseSink: Send + Sync + 'static {
    /// What is written.
    type Row: Data;
    /// Writes one subtask's rows where readers do not see them yet.
    type Writer: SinkWriter<Self::Row>;
    /// What a checkpoint keeps of a transaction. One that holds another type is refused.
    type Prepared: Stored;

    /// Where the output goes, without any secret. A checkpoint is only restored to the same one.
    fn destination(&self) -> String;

    /// A writer for one subtask.
    fn open(&self, context: &SinkContext) -> Result<Self::Writer>;

    /// Closes the transaction of the rows that were written since the last call, of which there
    /// is at least one. Once this returns, the transaction must survive a crash and
    /// [`SinkWriter::close`] or [`SinkWriter::abort`], and any process must be able to commit it.
    fn prepare(&self, writer: &mut Self::Writer) -> Result<Self::Prepared>;

    /// Makes a transaction visible. Doing so again must be harmless.
    fn commit(&self, prepared: Self::Prepared) -> Result<()>;

    /// Removes the uncommitted transactions that have the lineage of `run` and a lower epoch.
    /// Called as each run starts, after those of its checkpoint were committed, and again as it
    /// ends, since a worker that was frozen may have woken meanwhile.
    fn discard_earlier(&self, run: &Run) -> Result<()>;
}

impl<S: TwoPhaseSink> IntoSink<S::Row> for S {
    fn consume(self, stream: Stream<S::Row>, name: &str) {
        let shape = stream.job.shape_of::<S::Prepared>();
        stream.write(name, Committing(Arc::new(Transactions { sink: self, shape })));
    }
}

struct Transactions<S> {
    sink: S,
    /// Of `S::Prepared`; stored ahead of each.
    shape: String,
}

impl<S: TwoPhaseSink> Destination<S::Row> for Transactions<S> {
    type Writer = S::Writer;

    fn open(&self, context: &SinkContext) -> Result<S::Writer> {
        self.sink.open(context)
    }

    fn prepare(&self, writer: &mut S::Writer) -> Result<Option<Vec<u8>>> {
        let mut pending = Vec::new();
        encoding::put_bytes(&mut pending, self.shape.as_bytes());
        encoding::encode(&self.sink.prepare(writer)?, &mut pending)?;
        Ok(Some(pending))
    }
}

struct Committing<S>(Arc<Transactions<S>>);

impl<S: TwoPhaseSink> engine::Sink for Committing<S> {
    fn destination(&self) -> Option<String> {
        Some(self.0.sink.destination())
    }

    fn recover(&self, attempt: &Attempt, restored: Option<&[Vec<u8>]>) -> EngineResult<()> {
        self.commit(restored.unwrap_or_default())?;
        self.sweep(attempt)
    }

    fn sweep(&self, attempt: &Attempt) -> EngineResult<()> {
        self.0.sink.discard_earlier(&Run::of(attempt)).map_err(to_engine)
    }

    fn open(&self, attempt: &Attempt, _: usize) -> EngineResult<Box<dyn engine::SinkWriter>> {
        writer::start(self.0.clone(), attempt)
    }

    fn commit(&self, pending: &[Vec<u8>]) -> EngineResult<()> {
        let Transactions { sink, shape } = &*self.0;
        for pending in pending {
            let mut reader = Reader::new(pending);
            let stored = String::from_utf8_lossy(reader.sized()?);
            if stored != *shape {
                return Err(EngineError::Checkpoint(format!(
                    "the checkpoint's transactions were stored as {stored}, and are now {shape}. \
                     Undo that change, or start the job over with --fresh"
                )));
            }
            sink.commit(encoding::decode(reader.rest())?).map_err(to_engine)?;
        }
        Ok(())
    }
}
