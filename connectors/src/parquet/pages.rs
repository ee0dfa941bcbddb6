//! The bytes of a file, as the reader of pages asks for them.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use millrace_runtime::Error;
use parking_lot::Mutex;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use crate::files::Entry;

/// Enough for the header of a page.
const HEADER_BYTES: usize = 64 << 10;
/// A request to a server costs as much as this many bytes, so pages are fetched several at a time.
const REMOTE_WINDOW_BYTES: usize = 1 << 20;
/// Columns are read side by side, each through a window of its own.
const MAX_WINDOWS: usize = 32;

#[derive(Clone)]
pub struct Pages(Arc<Windows>);

struct Windows {
    file: Entry,
    /// Each with where it starts, the latest first.
    recent: Mutex<VecDeque<(u64, Bytes)>>,
    /// The reader turns errors into text, and an outage has to stay an outage.
    failure: Mutex<Option<Error>>,
}

impl Pages {
    pub fn new(file: &Entry) -> Self {
        Self(Arc::new(Windows {
            file: file.clone(),
            recent: Mutex::default(),
            failure: Mutex::default(),
        }))
    }

    /// At least `len` bytes from `start` on, unless the file ends sooner.
    fn window(&self, start: u64, len: usize) -> Result<Bytes, ParquetError> {
        let Windows { file, recent, failure } = &*self.0;
        let (mut recent, end) =
            (recent.lock(), start.saturating_add(len as u64).min(file.size).max(start));
        let holds = |(at, bytes): &(u64, Bytes)| *at <= start && end <= at + bytes.len() as u64;
        let (at, bytes) = match recent.iter().position(holds).and_then(|index| recent.remove(index))
        {
            Some(window) => window,
            None => {
                let least = if file.is_remote() { REMOTE_WINDOW_BYTES } else { 0 };
                let bytes = file.read_range(start..start.saturating_add(len.max(least) as u64));
                (
                    start,
                    bytes.map_err(|error| {
                        ParquetError::General(failure.lock().insert(error).to_string())
                    })?,
                )
            }
        };
        if file.is_remote() {
            recent.truncate(MAX_WINDOWS - 1);
            recent.push_front((at, bytes.clone()));
        }
        Ok(bytes.slice((start - at) as usize..))
    }

    pub fn failure(&self, cause: impl std::fmt::Display) -> Error {
        self.0.failure.lock().take().unwrap_or_else(|| {
            Error::Invalid(format!(
                "{} is no Parquet file, or a damaged one: {cause}",
                self.0.file.name
            ))
        })
    }
}

impl Length for Pages {
    fn len(&self) -> u64 {
        self.0.file.size
    }
}

impl ChunkReader for Pages {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.window(start, HEADER_BYTES).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<Bytes, ParquetError> {
        let window = self.window(start, len)?;
        let whole = (window.len() >= len).then(|| window.slice(..len));
        whole.ok_or_else(|| ParquetError::EOF("a page reaches beyond the end".into()))
    }
}
