//! Reads files, each of which is one split.

use std::fs::File;
use std::io::{Read as _, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use millrace_runtime::batch::Batch;
use millrace_runtime::source::{Listing, Read, Source, Split, SplitReader};
use millrace_runtime::{BadRow, Error, IoContext, Result, encoding};
use serde::{Deserialize, Serialize};

use crate::format::{BadInput, Block, CUT_SHORT, Decoder};

/// The longest row that is read.
pub const MAX_ROW_BYTES: usize = 64 << 20;
/// Small enough to be decoded while it is still in the processor's cache.
const BLOCK_BYTES: usize = 768 << 10;

/// Makes a decoder for the file at a path.
pub type Decoders = Box<dyn Fn(&Path) -> Result<Box<dyn Decoder<Batch>>> + Send + Sync>;

/// The files at a location, as they are when the job starts.
pub struct FileSource {
    /// A file, a folder or a glob, from [`resolve`](super::resolve).
    pub location: PathBuf,
    /// The most rows to read in a second, in total across subtasks.
    pub rows_per_second: Option<u64>,
    /// The format.
    pub decoders: Decoders,
}

/// Stored in checkpoints.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Position {
    offset: u64,
    lines: u64,
    /// Of the bytes before `offset`. A CRC can be carried on from its value alone.
    crc: u32,
}

impl Position {
    fn advance(&mut self, bytes: &[u8]) {
        let mut crc = crc32fast::Hasher::new_with_initial(self.crc);
        crc.update(bytes);
        self.crc = crc.finalize();
        self.offset += bytes.len() as u64;
    }
}

impl Source for FileSource {
    fn splits(&self, _: &Listing<'_>) -> Result<Vec<Split>> {
        let name = |path: PathBuf| {
            path.into_os_string().into_string().map(Split::named).map_err(|path| {
                Error::Invalid(format!("the name of {} is not UTF-8. Rename it", path.display()))
            })
        };
        super::list(&self.location)?.into_iter().map(name).collect()
    }

    fn open(&self, split: &str, position: Option<&[u8]>) -> Result<Box<dyn SplitReader>> {
        let mut reader = FileReader {
            path: split.to_owned(),
            file: File::open(split).or_cannot("read", split)?,
            decoder: (self.decoders)(split.as_ref())?,
            position: position.map(encoding::decode).transpose()?.unwrap_or_default(),
            buffer: Vec::new(),
            consumed: 0,
            at_end: false,
            bad_rows: Vec::new(),
        };
        if reader.position.offset > 0 {
            let mut head = Vec::new();
            (&reader.file)
                .take(Block::HEAD as u64)
                .read_to_end(&mut head)
                .or_cannot("read", split)?;
            reader.decoder.resume(&head).map_err(|row| bad_row(split, row))?;
            reader.file.seek(SeekFrom::Start(reader.position.offset)).or_cannot("read", split)?;
        }
        Ok(Box::new(reader))
    }

    fn verify(&self, split: &str, position: &[u8]) -> Result<()> {
        let stored: Position = encoding::decode(position)?;
        if !Path::new(split).exists() {
            return Err(Error::Checkpoint(format!(
                "{split} is gone, and the job has processed only part of it. Put it back, or start \
                 the job over with --fresh"
            )));
        }
        let mut file = File::open(split).or_cannot("read", split)?.take(stored.offset);
        let (mut found, mut block) = (Position::default(), vec![0; BLOCK_BYTES]);
        while let len @ 1.. = file.read(&mut block).or_cannot("read", split)? {
            found.advance(&block[..len]);
        }
        if (found.offset, found.crc) == (stored.offset, stored.crc) {
            return Ok(());
        }
        Err(Error::Checkpoint(format!(
            "{split} has changed within its first {} lines, which the job has already processed. \
             Put them back as they were, or start the job over with --fresh",
            stored.lines.max(1)
        )))
    }

    fn is_withdrawn(&self, split: &str, position: Option<&[u8]>) -> bool {
        let is_unread =
            |bytes| encoding::decode(bytes).is_ok_and(|read: Position| read.offset == 0);
        position.is_none_or(is_unread) && !Path::new(split).exists()
    }

    fn would_read(&self, folder: &Path) -> bool {
        super::listing::covers(&self.location, folder)
    }

    fn rows_per_second(&self) -> Option<u64> {
        self.rows_per_second
    }
}

struct FileReader {
    path: String,
    file: File,
    decoder: Box<dyn Decoder<Batch>>,
    position: Position,
    buffer: Vec<u8>,
    /// How much of the buffer lies before `position`.
    consumed: usize,
    /// The buffer holds the end of the file.
    at_end: bool,
    bad_rows: Vec<BadRow>,
}

impl FileReader {
    fn fill(&mut self, len: usize) -> Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.consumed));
        let missing = len - self.buffer.len();
        self.buffer.reserve_exact(missing);
        let read = (&self.file).take(missing as u64).read_to_end(&mut self.buffer);
        self.at_end = read.or_cannot("read", &self.path)? < missing;
        Ok(())
    }
}

impl SplitReader for FileReader {
    fn read(&mut self, max_rows: usize) -> Result<Read> {
        if !self.at_end && self.buffer.len() - self.consumed < Block::HEAD {
            self.fill(BLOCK_BYTES)?;
        }
        loop {
            let (bytes, line) = (&self.buffer[self.consumed..], self.position.lines + 1);
            if bytes.is_empty() {
                return Ok(Read::End);
            }
            let at_start = self.position.offset == 0;
            let block =
                Block { line, at_start, at_end: self.at_end, max_rows, ..Block::whole(bytes) };
            let progress = self.decoder.read(block).map_err(|row| bad_row(&self.path, row))?;
            if progress.bytes > 0 {
                self.bad_rows.extend(progress.bad.map(|row| {
                    row.flaw.at(&self.path, format!("line {}", row.line), &bytes[row.raw])
                }));
                self.position.advance(&bytes[..progress.bytes]);
                self.position.lines += progress.lines;
                self.consumed += progress.bytes;
                return self.decoder.take().map(Read::Rows);
            }
            let cause = match bytes.len() {
                _ if self.at_end => CUT_SHORT.into(),
                MAX_ROW_BYTES.. => format!("the row is longer than {} MiB", MAX_ROW_BYTES >> 20),
                len => {
                    self.fill((2 * len).min(MAX_ROW_BYTES))?;
                    continue;
                }
            };
            return Err(bad_row(&self.path, BadInput { line, cause }));
        }
    }

    fn bad_rows(&mut self) -> Vec<BadRow> {
        std::mem::take(&mut self.bad_rows)
    }

    fn position(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        encoding::encode(&self.position, &mut bytes).map(|()| bytes)
    }
}

fn bad_row(path: &str, fault: BadInput) -> Error {
    Error::Invalid(format!("{path}, {fault}"))
}
