//! Does on another thread what a slot's thread must not wait for.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};
use std::task::{Poll, Waker};
use std::time::Duration;

use futures::task::AtomicWaker;
use millrace_runtime::source::{Read, SplitReader};
use millrace_runtime::{BadRow, Error, Result};

/// The pause of a reader that waits for its thread, which mostly wakes it sooner.
pub const PAUSE: Duration = Duration::from_millis(20);

/// The items of an iterator, worked out a little ahead. Its thread ends when this is dropped.
pub struct Ahead<T> {
    items: Receiver<Option<Result<T>>>,
    waker: Arc<AtomicWaker>,
    has_ended: bool,
}

impl<T: Send + 'static> Ahead<T> {
    pub fn new(mut items: impl Iterator<Item = Result<T>> + Send + 'static) -> Result<Self> {
        let ((sender, receiver), waker) = (sync_channel(2), Arc::new(AtomicWaker::new()));
        let reader = waker.clone();
        let work = move || {
            loop {
                let next = catch_unwind(AssertUnwindSafe(|| items.next()));
                let next = next.unwrap_or_else(|panic| Some(Err(Error::from_panic(panic))));
                let goes_on = matches!(next, Some(Ok(_)));
                let is_heard = sender.send(next).is_ok();
                reader.wake();
                if !(goes_on && is_heard) {
                    break;
                }
            }
        };
        let thread = std::thread::Builder::new().name("file".into()).spawn(work);
        thread.map_err(|cause| {
            Error::Unavailable(format!("cannot start a thread for a file: {cause}"))
        })?;
        Ok(Self { items: receiver, waker, has_ended: false })
    }

    pub fn poll(&mut self, waker: &Waker) -> Result<Poll<Option<T>>> {
        self.waker.register(waker);
        match self.items.try_recv() {
            _ if self.has_ended => Ok(Poll::Ready(None)),
            Ok(item) => {
                self.has_ended = item.is_none();
                item.transpose().map(Poll::Ready)
            }
            Err(TryRecvError::Empty) => Ok(Poll::Pending),
            Err(TryRecvError::Disconnected) => {
                Err(Error::Internal("a file is read after its failure".into()))
            }
        }
    }
}

pub type Reader = Box<dyn SplitReader + Send>;

/// A reader that is opened on another thread.
pub struct Opening {
    opening: Ahead<Reader>,
    reader: Option<Reader>,
    position: Vec<u8>,
    waker: Waker,
}

impl Opening {
    pub fn new(
        position: Vec<u8>,
        open: impl FnOnce() -> Result<Reader> + Send + 'static,
    ) -> Result<Self> {
        let opening = Ahead::new(std::iter::once_with(open))?;
        Ok(Self { opening, reader: None, position, waker: Waker::noop().clone() })
    }
}

impl SplitReader for Opening {
    fn set_waker(&mut self, waker: Waker) {
        self.waker = waker;
    }

    fn read(&mut self, max_rows: usize) -> Result<Read> {
        if self.reader.is_none()
            && let Poll::Ready(Some(reader)) = self.opening.poll(&self.waker)?
        {
            self.reader.insert(reader).set_waker(self.waker.clone());
        }
        self.reader.as_mut().map_or(Ok(Read::Pending(PAUSE)), |reader| reader.read(max_rows))
    }

    fn bad_rows(&mut self) -> Vec<BadRow> {
        self.reader.as_mut().map(|reader| reader.bad_rows()).unwrap_or_default()
    }

    fn has_ended(&self) -> bool {
        self.reader.as_ref().is_some_and(|reader| reader.has_ended())
    }

    fn position(&self) -> Result<Vec<u8>> {
        self.reader.as_ref().map_or_else(|| Ok(self.position.clone()), |reader| reader.position())
    }
}
