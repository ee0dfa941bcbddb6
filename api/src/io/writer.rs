//! Runs a job's own [`SinkWriter`] on a thread of its own.
//!
//! The slot waits for each call, so this gains no speed. It is for blocking clients that run an
//! async runtime inside, which panic on the slot's thread because that already runs one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};

use millrace_runtime::batch::Batch;
use millrace_runtime::operator::Context;
use millrace_runtime::sink::{self as engine, Attempt, Prepared};

use super::sink::{Run, SinkContext, SinkWriter};
use crate::error::{EngineError, EngineResult, to_engine};
use crate::{Data, Result};

/// What the thread needs of a sink, with or without a second phase.
pub(super) trait Destination<T>: Send + Sync + 'static {
    type Writer: SinkWriter<T>;

    fn open(&self, context: &SinkContext) -> Result<Self::Writer>;

    /// Makes what was written durable, and says what to commit.
    fn prepare(&self, writer: &mut Self::Writer) -> Result<Option<Vec<u8>>>;
}

enum Call<T> {
    Open(SinkContext),
    Write(Vec<T>),
    Flush,
    Prepare,
    Close,
}

type Answer = EngineResult<Option<Vec<u8>>>;

/// The slot's end.
struct Proxy<T> {
    run: Run,
    /// Dropped to have the writer aborted.
    calls: Option<mpsc::Sender<Call<T>>>,
    answers: mpsc::Receiver<Answer>,
    has_unflushed_rows: bool,
    has_unprepared_rows: bool,
    /// What the writer prepared just before it was closed, for the next barrier.
    last_prepared: Option<Vec<u8>>,
}

pub(super) fn start<T: Data>(
    destination: Arc<impl Destination<T>>,
    attempt: &Attempt,
) -> EngineResult<Box<dyn engine::SinkWriter>> {
    let ((calls, called), (answer, answers)) = (mpsc::channel(), mpsc::channel());
    super::spawn("sink", move || {
        let mut writer = None;
        for call in called {
            let obeyed = catch_unwind(AssertUnwindSafe(|| obey(&*destination, &mut writer, call)));
            let obeyed = obeyed.map_err(EngineError::from_panic);
            let _ = answer.send(obeyed.and_then(|outcome| outcome.map_err(to_engine)));
        }
        if let Some(writer) = writer {
            writer.abort();
        }
    })?;
    Ok(Box::new(Proxy {
        run: Run::of(attempt),
        calls: Some(calls),
        answers,
        has_unflushed_rows: false,
        has_unprepared_rows: false,
        last_prepared: None,
    }))
}

fn obey<T, D: Destination<T>>(
    destination: &D,
    writer: &mut Option<D::Writer>,
    call: Call<T>,
) -> Result<Option<Vec<u8>>> {
    match (call, writer.as_mut()) {
        (Call::Open(context), _) => *writer = Some(destination.open(&context)?),
        (Call::Write(rows), Some(open)) => rows.into_iter().try_for_each(|row| open.write(row))?,
        (Call::Flush, Some(open)) => open.flush()?,
        (Call::Prepare, Some(open)) => return destination.prepare(open),
        (Call::Close, _) => writer.take().map_or(Ok(()), SinkWriter::close)?,
        (_, None) => return Err(EngineError::Internal("a closed sink was used".into()).into()),
    }
    Ok(None)
}

impl<T> Proxy<T> {
    fn call(&self, call: Call<T>) -> Answer {
        let sent = self.calls.as_ref().and_then(|calls| calls.send(call).ok());
        let answer = sent.and_then(|()| self.answers.recv().ok());
        answer.unwrap_or_else(|| Err(EngineError::Internal("a sink's thread has gone".into())))
    }

    fn seal(&mut self) -> Answer
    where
        T: Data,
    {
        engine::SinkWriter::flush(self)?;
        match std::mem::take(&mut self.has_unprepared_rows) {
            true => self.call(Call::Prepare),
            false => Ok(self.last_prepared.take()),
        }
    }
}

impl<T: Data> engine::SinkWriter for Proxy<T> {
    fn start(&mut self, context: &Context<'_>) -> EngineResult<()> {
        let context = SinkContext {
            subtask: context.subtask,
            parallelism: context.parallelism,
            is_resumed: context.is_restored(),
            run: self.run.clone(),
        };
        self.call(Call::Open(context)).map(drop)
    }

    fn write(&mut self, batch: Batch) -> EngineResult<()> {
        (self.has_unflushed_rows, self.has_unprepared_rows) = (true, true);
        self.call(Call::Write(batch.downcast()?)).map(drop)
    }

    fn flush(&mut self) -> EngineResult<()> {
        if std::mem::take(&mut self.has_unflushed_rows) {
            self.call(Call::Flush)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> EngineResult<()> {
        self.last_prepared = self.seal()?;
        self.call(Call::Close).map(drop)
    }

    fn prepare(&mut self) -> EngineResult<Option<Prepared>> {
        Ok(self.seal()?.map(|pending| Prepared { pending, make_durable: Box::new(|| Ok(())) }))
    }
}

impl<T> Drop for Proxy<T> {
    /// Waits for the thread's end, so that the process does not exit under an `abort`.
    fn drop(&mut self) {
        self.calls = None;
        let _ = self.answers.recv();
    }
}
