//! Decodes one large file on several threads, while it stays one split.
//!
//! Each thread guesses that rows start after line breaks, and decodes every n-th stretch of the
//! file. Its rows count only if those before them ended just where they start. So a wrong guess
//! costs time and nothing else: one reader then takes over for a while, as it does for a bad row
//! and for the end of the file.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::task::{Poll, Waker};

use millrace_runtime::batch::Batch;
use millrace_runtime::source::{Read, SplitReader};
use millrace_runtime::{BadRow, Error, IoContext, Result};

use super::Shared;
use super::ahead::{Ahead, PAUSE};
use super::feed::{BLOCK_BYTES, Direct};
use super::position::Position;
use super::stream::StreamReader;
use crate::census::Census;
use crate::files::Entry;
use crate::format::{Block, Decoder};

const STRETCH_BYTES: u64 = BLOCK_BYTES as u64;
/// How far past the end of a stretch its last line may go on.
const OVERLAP_BYTES: usize = 32 << 10;
/// With less to read, threads are not worth starting.
pub const MIN_BYTES: u64 = 8 * STRETCH_BYTES;
/// A task that asks for fewer rows at a time is not waiting for its reader.
const MIN_ROWS: usize = 4096;
/// More would outrun the one task that takes their rows.
const MAX_LANES: usize = 8;

/// Reads a local file of plain text.
pub struct Spread {
    source: Arc<Shared>,
    entry: Entry,
    file: Arc<File>,
    threads: usize,
    /// While there are lanes, only its position is of use.
    reader: StreamReader<Direct>,
    lanes: Option<Lanes>,
    /// Lanes are not started before this offset, which moves further with each try in vain.
    retry_at: u64,
    detour: u64,
    waker: Waker,
}

struct Lanes {
    threads: Vec<Ahead<Vec<Part>>>,
    /// How many stretches they have handed over, and what is left of the last.
    stretches: usize,
    parts: VecDeque<Part>,
}

/// A batch, and the text that it is made of.
struct Part {
    start: u64,
    length: Position,
    rows: Batch,
}

impl Spread {
    pub fn new(source: Arc<Shared>, entry: &Entry, reader: StreamReader<Direct>) -> Result<Self> {
        let file = Arc::new(File::open(&entry.name).or_cannot("read", &entry.name)?);
        let (entry, waker) = (entry.clone(), Waker::noop().clone());
        // The first rows may come with a header.
        Ok(Self {
            source,
            entry,
            file,
            threads: 1,
            reader,
            lanes: None,
            retry_at: 1,
            detour: 0,
            waker,
        })
    }

    fn head(&self) -> Result<Vec<u8>> {
        let mut head = vec![0; Block::HEAD];
        self.file.read_exact_at(&mut head, 0).map(|()| head).or_cannot("read", &self.entry.name)
    }

    fn start_lanes(&self, max_rows: usize) -> Result<Lanes> {
        let (origin, head) = (self.reader.position.offset, self.head()?);
        let stretches = (self.entry.size - origin) / STRETCH_BYTES - 1;
        let start = |number: u64| {
            let mut decoder = self.source.decoder(&self.entry)?;
            decoder.resume(&head).map_err(|fault| Error::Invalid(fault.to_string()))?;
            let (file, census) = (self.file.clone(), self.source.census.clone());
            let buffer = vec![0; BLOCK_BYTES + OVERLAP_BYTES];
            let mut lane = Lane { file, decoder, census, buffer, origin, max_rows };
            let own = (number..stretches).step_by(self.threads);
            Ahead::new(own.map(move |stretch| Ok(lane.decode(stretch).unwrap_or_default())))
        };
        let threads = (0..self.threads as u64).map(start).collect::<Result<_>>()?;
        Ok(Lanes { threads, stretches: 0, parts: VecDeque::new() })
    }

    fn stop_lanes(&mut self) -> Result<()> {
        let was_worth_it = self.lanes.take().is_some_and(|it| it.stretches > 2 * self.threads);
        self.detour = if was_worth_it { 0 } else { 2 * self.detour } + 2 * STRETCH_BYTES;
        let (name, position) = (&self.entry.name, self.reader.position.clone());
        self.retry_at = position.offset + self.detour;
        let mut file = self.file.try_clone().or_cannot("read", name)?;
        file.seek(SeekFrom::Start(position.offset)).or_cannot("read", name)?;
        let feed = Direct { name: name.clone(), text: Box::new(file) };
        let (decoder, census) = (self.source.decoder(&self.entry)?, self.source.census.clone());
        self.reader = StreamReader::new(name, feed, (position, &self.head()?), decoder, census)?;
        Ok(())
    }
}

impl Lanes {
    /// `None` where a lane could not go on.
    fn next(&mut self, waker: &Waker) -> Result<Poll<Option<Part>>> {
        if self.parts.is_empty() {
            let turn = self.stretches % self.threads.len();
            let Poll::Ready(parts) = self.threads[turn].poll(waker)? else {
                return Ok(Poll::Pending);
            };
            self.parts = parts.unwrap_or_default().into();
            self.stretches += 1;
        }
        Ok(Poll::Ready(self.parts.pop_front()))
    }
}

impl SplitReader for Spread {
    fn set_waker(&mut self, waker: Waker) {
        self.waker = waker;
    }

    fn allow_threads(&mut self, threads: usize) {
        self.threads = threads.min(MAX_LANES);
    }

    fn read(&mut self, max_rows: usize) -> Result<Read> {
        let offset = self.reader.position.offset;
        let is_worth_it = self.threads > 1 && max_rows >= MIN_ROWS;
        let has_room = offset >= self.retry_at && offset + MIN_BYTES <= self.entry.size;
        if self.lanes.is_none() && is_worth_it && has_room {
            self.lanes = Some(self.start_lanes(max_rows)?);
        }
        match self.lanes.as_mut().map(|lanes| lanes.next(&self.waker)).transpose()? {
            Some(Poll::Pending) => return Ok(Read::Pending(PAUSE)),
            Some(Poll::Ready(Some(Part { start, length, rows })))
                if start == offset && rows.row_count() <= max_rows =>
            {
                self.reader.position.advance_by(&length);
                return Ok(Read::Rows(rows));
            }
            Some(Poll::Ready(_)) => self.stop_lanes()?,
            None => {}
        }
        self.reader.read(max_rows)
    }

    fn bad_rows(&mut self) -> Vec<BadRow> {
        self.reader.bad_rows()
    }

    fn has_ended(&self) -> bool {
        self.reader.has_ended()
    }

    fn position(&self) -> Result<Vec<u8>> {
        self.reader.position()
    }
}

struct Lane {
    file: Arc<File>,
    decoder: Box<dyn Decoder<Batch>>,
    census: Arc<Census>,
    buffer: Vec<u8>,
    /// Where the first stretch starts, which is at a row.
    origin: u64,
    max_rows: usize,
}

impl Lane {
    /// `None` if anything is amiss, which the one reader will then meet and report.
    fn decode(&mut self, stretch: u64) -> Option<Vec<Part>> {
        let offset = self.origin + stretch * STRETCH_BYTES;
        self.file.read_exact_at(&mut self.buffer, offset).ok()?;
        let next_line = |from: usize| Some(from + memchr::memchr(b'\n', &self.buffer[from..])? + 1);
        let (mut at, end) = (if stretch == 0 { 0 } else { next_line(0)? }, next_line(BLOCK_BYTES)?);
        let mut parts = Vec::new();
        while at < end {
            let (bytes, max_rows) = (&self.buffer[at..end], self.max_rows);
            let block = Block { at_start: false, at_end: false, max_rows, ..Block::whole(bytes) };
            let progress = self.decoder.read(block);
            self.census.note(self.decoder.row_count(), || self.decoder.absent_columns());
            let rows = self.decoder.take().ok()?;
            let progress = progress.ok().filter(|it| it.bytes > 0 && it.bad.is_none())?;
            let mut length = Position { lines: progress.lines, ..Position::default() };
            length.advance(&bytes[..progress.bytes]);
            parts.push(Part { start: offset + at as u64, length, rows });
            at += progress.bytes;
        }
        Some(parts)
    }
}
