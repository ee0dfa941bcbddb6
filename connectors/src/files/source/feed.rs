//! Where a reader of rows gets its text.

use std::io::{self, BufRead, BufReader, Read};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use millrace_runtime::Result;

use super::ahead::Ahead;
use crate::files::Compression;
use crate::files::place::unreadable;

/// Small enough to be decoded while it is still in the processor's cache.
pub const BLOCK_BYTES: usize = 768 << 10;
/// A pipe that has been empty for this long is waiting for its writer, and not just catching up.
const LULL: Duration = Duration::from_millis(50);

/// What is known of the input beyond the buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Supply {
    /// There may be more to be had at once.
    Ready,
    /// More is on its way.
    Coming,
    /// The rest has yet to be written.
    Live,
    End,
}

pub trait Feed {
    /// Appends about `len` bytes, or as many as there are for now.
    fn fill(&mut self, buffer: &mut Vec<u8>, len: usize, waker: &Waker) -> Result<Supply>;
}

/// A file's content, unpacked and as UTF-8.
pub struct Text {
    pub bytes: Box<dyn Read + Send>,
    /// Whether that is how the file holds it, so that its offsets are the file's.
    pub is_plain: bool,
}

impl Text {
    pub fn new(
        file: impl Read + Send + 'static,
        encoding: Option<&'static Encoding>,
    ) -> io::Result<Self> {
        let mut file = BufReader::with_capacity(32 << 10, file);
        let compression = Compression::of(file.fill_buf()?);
        let mut bytes = match compression {
            Some(compression) => compression.unpack(file)?,
            None => Box::new(file),
        };
        if encoding.is_some() {
            bytes = Box::new(DecodeReaderBytesBuilder::new().encoding(encoding).build(bytes));
        }
        Ok(Self { bytes, is_plain: compression.is_none() && encoding.is_none() })
    }
}

/// Text from a disk, read on the slot's thread.
pub struct Direct {
    pub name: String,
    pub text: Box<dyn Read + Send>,
}

impl Feed for Direct {
    fn fill(&mut self, buffer: &mut Vec<u8>, len: usize, _: &Waker) -> Result<Supply> {
        buffer.reserve_exact(len);
        let read = self.text.by_ref().take(len as u64).read_to_end(buffer);
        let read = read.map_err(|cause| unreadable(&self.name, cause))?;
        Ok(if read < len { Supply::End } else { Supply::Ready })
    }
}

/// Text from a server or a pipe, read on a thread of its own.
pub struct Prefetched {
    chunks: Ahead<Vec<u8>>,
    /// For a pipe: when it last gave anything.
    last_chunk: Option<Instant>,
}

impl Prefetched {
    pub fn from_server(mut input: Direct) -> Result<Self> {
        let blocks = std::iter::from_fn(move || {
            let mut block = Vec::new();
            let filled = input.fill(&mut block, BLOCK_BYTES, Waker::noop());
            filled.map(|_| Some(block).filter(|block| !block.is_empty())).transpose()
        });
        Ok(Self { chunks: Ahead::new(blocks)?, last_chunk: None })
    }

    /// Passes on whatever the pipe holds, without waiting for a whole block.
    pub fn from_pipe(Direct { name, mut text }: Direct) -> Result<Self> {
        let mut buffer = vec![0; BLOCK_BYTES];
        let chunks = std::iter::from_fn(move || {
            let len = text.read(&mut buffer).map_err(|cause| unreadable(&name, cause));
            len.map(|len| (len > 0).then(|| buffer[..len].to_vec())).transpose()
        });
        Ok(Self { chunks: Ahead::new(chunks)?, last_chunk: Some(Instant::now()) })
    }
}

impl Feed for Prefetched {
    fn fill(&mut self, buffer: &mut Vec<u8>, len: usize, waker: &Waker) -> Result<Supply> {
        let wanted = buffer.len() + len;
        while buffer.len() < wanted {
            match self.chunks.poll(waker)? {
                Poll::Ready(Some(chunk)) => buffer.extend_from_slice(&chunk),
                Poll::Ready(None) => return Ok(Supply::End),
                Poll::Pending if self.last_chunk.is_some_and(|at| at.elapsed() > LULL) => {
                    return Ok(Supply::Live);
                }
                Poll::Pending => return Ok(Supply::Coming),
            }
            self.last_chunk = self.last_chunk.map(|_| Instant::now());
        }
        Ok(Supply::Ready)
    }
}
