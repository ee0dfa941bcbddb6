//! Reads the rows of a text, a block at a time.

use std::sync::Arc;
use std::task::Waker;

use millrace_runtime::batch::Batch;
use millrace_runtime::source::{Read, SplitReader};
use millrace_runtime::{BadRow, Error, Result};

use super::ahead::PAUSE;
use super::feed::{BLOCK_BYTES, Feed, Supply};
use super::position::Position;
use crate::census::Census;
use crate::format::{BadInput, Block, CUT_SHORT, Decoder};

/// The longest row that is read.
pub const MAX_ROW_BYTES: usize = 64 << 20;

pub struct StreamReader<F> {
    name: String,
    pub feed: F,
    decoder: Box<dyn Decoder<Batch>>,
    census: Arc<Census>,
    pub position: Position,
    buffer: Vec<u8>,
    /// How much of the buffer lies before `position`.
    consumed: usize,
    /// How much text the decoder last found too short for a row.
    too_short: usize,
    supply: Supply,
    bad_rows: Vec<BadRow>,
    waker: Waker,
}

impl<F: Feed> StreamReader<F> {
    /// `feed` starts at `position`, in a text that starts with `head`.
    pub fn new(
        name: &str,
        feed: F,
        (position, head): (Position, &[u8]),
        mut decoder: Box<dyn Decoder<Batch>>,
        census: Arc<Census>,
    ) -> Result<Self> {
        if position.offset > 0 {
            decoder.resume(head).map_err(|fault| refuse(name, fault))?;
        }
        Ok(Self {
            name: name.to_owned(),
            feed,
            decoder,
            census,
            position,
            buffer: Vec::new(),
            consumed: 0,
            too_short: 0,
            supply: Supply::Ready,
            bad_rows: Vec::new(),
            waker: Waker::noop().clone(),
        })
    }

    fn unread(&self) -> usize {
        self.buffer.len() - self.consumed
    }

    /// Has the decoder take in rows, and says whether it got anywhere.
    fn decode(&mut self, max_rows: usize) -> Result<bool> {
        let start = self.position.offset;
        while self.unread() > 0 {
            let bytes = &self.buffer[self.consumed..];
            let block = Block {
                bytes,
                line: self.position.lines + 1,
                at_start: self.position.offset == 0,
                at_end: self.supply == Supply::End,
                is_live: self.supply == Supply::Live,
                max_rows: max_rows - self.decoder.row_count() - self.bad_rows.len(),
            };
            let progress = self.decoder.read(block).map_err(|fault| refuse(&self.name, fault))?;
            self.position.advance(&bytes[..progress.bytes]);
            self.position.lines += progress.lines;
            self.consumed += progress.bytes;
            let Some(bad) = progress.bad else { break };
            self.bad_rows.push(bad.flaw.at(
                &self.name,
                format!("line {}", bad.line),
                &bytes[bad.raw],
            ));
            if self.decoder.row_count() + self.bad_rows.len() >= max_rows {
                break;
            }
        }
        if self.has_ended()
            && let Err(flaw) = self.decoder.end()
        {
            let place = format!("line {}", self.position.lines + 1);
            self.bad_rows.push(flaw.at(&self.name, place, &[]));
        }
        Ok(self.position.offset > start || !self.bad_rows.is_empty())
    }
}

impl<F: Feed> SplitReader for StreamReader<F> {
    fn set_waker(&mut self, waker: Waker) {
        self.waker = waker;
    }

    fn read(&mut self, max_rows: usize) -> Result<Read> {
        loop {
            // Doubling keeps the work for a long row in proportion to its length.
            let needed = (2 * self.too_short).clamp(Block::HEAD, MAX_ROW_BYTES);
            if self.supply != Supply::End && self.unread() < needed {
                self.buffer.drain(..std::mem::take(&mut self.consumed));
                let missing = needed.max(BLOCK_BYTES) - self.buffer.len();
                self.supply = self.feed.fill(&mut self.buffer, missing, &self.waker)?;
            }
            let is_hopeless = match self.supply {
                Supply::Coming => self.unread() < (2 * self.too_short).max(1),
                Supply::Live => self.unread() > Block::HEAD && self.unread() == self.too_short,
                Supply::Ready | Supply::End => false,
            };
            if is_hopeless && self.unread() < MAX_ROW_BYTES {
                return Ok(Read::Pending(PAUSE));
            }
            if self.decode(max_rows)? {
                self.too_short = 0;
                self.census.note(self.decoder.row_count(), || self.decoder.absent_columns());
                return self.decoder.take().map(Read::Rows);
            }
            self.too_short = self.unread();
            let cause = match (self.supply, self.unread()) {
                (Supply::End, 0) => return Ok(Read::End),
                (Supply::End, _) => CUT_SHORT.into(),
                (_, MAX_ROW_BYTES..) => format!(
                    "the row is longer than {} MiB, or a quote or bracket in it is never closed",
                    MAX_ROW_BYTES >> 20
                ),
                (Supply::Ready, _) => continue,
                _ => return Ok(Read::Pending(PAUSE)),
            };
            return Err(refuse(&self.name, BadInput { line: self.position.lines + 1, cause }));
        }
    }

    fn bad_rows(&mut self) -> Vec<BadRow> {
        std::mem::take(&mut self.bad_rows)
    }

    fn has_ended(&self) -> bool {
        self.supply == Supply::End && self.unread() == 0
    }

    fn position(&self) -> Result<Vec<u8>> {
        self.position.encode()
    }
}

fn refuse(name: &str, fault: BadInput) -> Error {
    Error::Invalid(format!("{name}, {fault}"))
}
