//! How far a file has been read, and whether it is still the same up to there.

use std::io::{self, Read};

use millrace_runtime::{Result, encoding};
use serde::{Deserialize, Serialize};

use crate::format::Block;

/// Stored in checkpoints.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Position {
    /// In the text, once it is unpacked; for Parquet, in rows.
    pub offset: u64,
    pub lines: u64,
    /// Of the text before `offset`, or of Parquet's end. A CRC can be carried on from its
    /// value alone.
    pub crc: u32,
    /// An object's ETag. For a log that is followed: its inode or, before anything has been read,
    /// the time from which its generations count.
    pub version: String,
}

impl Position {
    pub fn decode(bytes: Option<&[u8]>) -> Result<Self> {
        Ok(bytes.map(encoding::decode).transpose()?.unwrap_or_default())
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        encoding::encode(self, &mut bytes).map(|()| bytes)
    }

    pub fn advance(&mut self, bytes: &[u8]) {
        let mut crc = crc32fast::Hasher::new_with_initial(self.crc);
        crc.update(bytes);
        self.crc = crc.finalize();
        self.offset += bytes.len() as u64;
    }

    /// Passes a text that leads from the default position to `length`.
    pub fn advance_by(&mut self, length: &Self) {
        let mut crc = crc32fast::Hasher::new_with_initial(self.crc);
        crc.combine(&crc32fast::Hasher::new_with_initial_len(length.crc, length.offset));
        self.crc = crc.finalize();
        self.offset += length.offset;
        self.lines += length.lines;
    }

    /// Reads `text` up to this position. Gives its head, or `None` if it is not what was read before.
    pub fn catch_up(&self, text: impl Read) -> io::Result<Option<Vec<u8>>> {
        let (mut text, mut found) = (text.take(self.offset), Self::default());
        let head = read_head(&mut text)?;
        found.advance(&head);
        let mut block = vec![0; Block::HEAD];
        while let len @ 1.. = text.read(&mut block)? {
            found.advance(&block[..len]);
        }
        Ok(((found.offset, found.crc) == (self.offset, self.crc)).then_some(head))
    }
}

/// As much of the start of `text` as a decoder needs to resume.
pub fn read_head(text: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    text.take(Block::HEAD as u64).read_to_end(&mut head).map(|_| head)
}
