//! Follows a log as it grows, and through its rotations.
//!
//! Names change in a rotation, and so does the inode when a log is copied and truncated, or
//! compressed. What stays is the content, so a position is found again by its checksum.

use std::fs::{File, Metadata};
use std::io::{self, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use millrace_runtime::source::{Read, SplitReader};
use millrace_runtime::{BadRow, Error, IoContext, Result};

use super::Shared;
use super::feed::{Direct, Feed, Supply, Text};
use super::generations::{Generation, generations};
use super::position::Position;
use super::stream::StreamReader;
use crate::files::Entry;

const POLL: Duration = Duration::from_millis(100);
/// A log that has been silent for this long no longer holds time back.
const IDLE_AFTER: Duration = Duration::from_secs(5);
/// A rotated file is left only when it has been silent for this long, since some of a program's
/// processes may switch to the new one later than others.
const ABANDONED_AFTER: Duration = Duration::from_secs(1);
/// How many bytes before the offset are compared, to notice a truncation that has been overgrown.
const WITNESS_BYTES: usize = 1024;

pub struct Follower {
    source: Arc<Shared>,
    log: String,
    reader: StreamReader<Tail>,
    /// Where to resume while nothing of the reader's generation has been consumed, and so no
    /// checksum could find it: at the end of the one before, or at the job's first start.
    fallback: Position,
    last_rows: Instant,
}

impl Follower {
    pub fn open(source: Arc<Shared>, log: &str, position: Position) -> Result<Self> {
        let mut fallback = position;
        if fallback.version.is_empty() {
            let found = std::fs::metadata(log).or_cannot("follow", log)?;
            // An empty log may share its time with the generation before it.
            fallback.version = (modified(&found) + i128::from(found.len() == 0)).to_string();
        }
        let reader = resume(&source, log, fallback.clone())?;
        Ok(Self { source, log: log.to_owned(), reader, fallback, last_rows: Instant::now() })
    }

    fn reached(&self) -> &Position {
        if self.reader.position.offset > 0 { &self.reader.position } else { &self.fallback }
    }

    /// The generation after the one that is being read, once its writer has moved on.
    fn successor(&self) -> io::Result<Option<Generation>> {
        let own = self.reader.feed.file.metadata()?;
        if std::fs::metadata(&self.log).is_ok_and(|current| current.ino() == own.ino())
            || own.modified()?.elapsed().is_ok_and(|silence| silence < ABANDONED_AFTER)
        {
            return Ok(None);
        }
        let (all, position) =
            (generations(&self.log, self.source.options.numbered_files)?, &self.reader.position);
        let is_copy = |it: &Generation| {
            position.offset > 0 && !it.is_current && catch_up(it, position).is_some()
        };
        let found = all.iter().position(|it| it.metadata.ino() == own.ino());
        let next = match found.or_else(|| all.iter().rposition(is_copy)) {
            Some(index) => index + 1,
            None => {
                all.partition_point(|it| !it.is_current && modified(&it.metadata) <= modified(&own))
            }
        };
        Ok(all.into_iter().nth(next).filter(|it| !it.is_current || it.metadata.len() > 0))
    }
}

impl SplitReader for Follower {
    fn read(&mut self, max_rows: usize) -> Result<Read> {
        let read = self.reader.read(max_rows)?;
        if matches!(read, Read::Rows(_)) {
            self.last_rows = Instant::now();
            return Ok(read);
        }
        if self.reader.feed.is_truncated {
            self.reader = resume(&self.source, &self.log, self.reached().clone())?;
        } else if let Some(next) = self.successor().or_cannot("follow", &self.log)? {
            match read {
                Read::End => {
                    self.fallback = self.reached().clone();
                    self.reader = reader(&self.source, &self.log, next, Position::default())?;
                }
                _ => self.reader.feed.is_abandoned = true,
            }
        } else if self.last_rows.elapsed() > IDLE_AFTER {
            return Ok(Read::Idle(POLL));
        } else {
            return Ok(Read::Pending(POLL));
        }
        Ok(Read::Pending(Duration::ZERO))
    }

    fn bad_rows(&mut self) -> Vec<BadRow> {
        self.reader.bad_rows()
    }

    fn position(&self) -> Result<Vec<u8>> {
        self.reached().encode()
    }
}

/// The generation's text from `position` on, and its head, if it starts with what was read.
fn catch_up(generation: &Generation, position: &Position) -> Option<(Text, Vec<u8>)> {
    let mut file = generation.file.try_clone().ok()?;
    let mut text = file.rewind().and_then(|()| Text::new(file, None)).ok()?;
    let head = position.catch_up(&mut text.bytes).ok()??;
    Some((text, head))
}

fn resume(source: &Shared, log: &str, position: Position) -> Result<StreamReader<Tail>> {
    let mut all = generations(log, source.options.numbered_files).or_cannot("follow", log)?;
    let found = match (position.offset, position.version.parse::<i128>().unwrap_or_default()) {
        (0, since) => all.into_iter().find(|it| it.is_current || modified(&it.metadata) >= since),
        (_, inode) => {
            all.sort_by_key(|it| i128::from(it.metadata.ino()) == inode);
            all.into_iter().rfind(|it| catch_up(it, &position).is_some())
        }
    };
    reader(source, log, found.ok_or_else(|| lost(log, &position))?, position)
}

/// In nanoseconds since 1970.
fn modified(file: &Metadata) -> i128 {
    i128::from(file.mtime()) * 1_000_000_000 + i128::from(file.mtime_nsec())
}

fn lost(log: &str, position: &Position) -> Error {
    Error::Checkpoint(format!(
        "{log} has been truncated, replaced or removed, and no file that it was rotated to starts \
         with the {} lines that the job has read, so rows may be missing. Put that file back as \
         {log}.1, or start the job over with --fresh",
        position.lines
    ))
}

fn reader(
    source: &Shared,
    log: &str,
    generation: Generation,
    position: Position,
) -> Result<StreamReader<Tail>> {
    let (text, head) = catch_up(&generation, &position).ok_or_else(|| lost(log, &position))?;
    let Generation { file, metadata, .. } = generation;
    let decoder = source.decoder(&Entry::on_disk(log.to_owned(), &metadata)?)?;
    let mut witness =
        vec![0; if text.is_plain { WITNESS_BYTES.min(position.offset as usize) } else { 0 }];
    let start = position.offset - witness.len() as u64;
    file.read_exact_at(&mut witness, start).or_cannot("read", log)?;
    let tail = Tail {
        file,
        input: Direct { name: log.to_owned(), text: text.bytes },
        offset: position.offset,
        witness,
        empty_at: (metadata.len() == 0).then(|| modified(&metadata)),
        is_plain: text.is_plain,
        is_truncated: false,
        is_abandoned: false,
    };
    let position = Position { version: metadata.ino().to_string(), ..position };
    StreamReader::new(log, tail, (position, &head), decoder, source.census.clone())
}

struct Tail {
    file: File,
    input: Direct,
    /// How much `input` has given, and the last of it.
    offset: u64,
    witness: Vec<u8>,
    /// The time of a file that was empty when it was found. With no witness, any change to it may
    /// hide a truncation.
    empty_at: Option<i128>,
    /// A compressed file has been rotated, and no longer changes.
    is_plain: bool,
    is_truncated: bool,
    is_abandoned: bool,
}

impl Feed for Tail {
    fn fill(&mut self, buffer: &mut Vec<u8>, len: usize, waker: &Waker) -> Result<Supply> {
        let start = buffer.len();
        let supply = self.input.fill(buffer, len, waker)?;
        if !self.is_plain {
            return Ok(supply);
        }
        // The first bytes were read ahead when the file was opened, and are their own witness.
        let first = &buffer[start..buffer.len().min(start + WITNESS_BYTES)];
        let expected = if self.offset == 0 { first } else { &self.witness };
        let mut found = vec![0; expected.len()];
        let checked = self.file.read_exact_at(&mut found, self.offset - self.witness.len() as u64);
        self.is_truncated |= checked.is_err() || found != expected;
        if let Some(time) = self.empty_at {
            let now = self.file.metadata().or_cannot("follow", &self.input.name)?;
            self.is_truncated |= now.len() > 0 || modified(&now) != time;
        }
        if self.is_truncated {
            buffer.truncate(start);
            return Ok(Supply::Live);
        }
        let new = &buffer[start..];
        self.offset += new.len() as u64;
        self.witness.extend_from_slice(&new[new.len().saturating_sub(WITNESS_BYTES)..]);
        self.witness.drain(..self.witness.len().saturating_sub(WITNESS_BYTES));
        Ok(if supply == Supply::End && !self.is_abandoned { Supply::Live } else { supply })
    }
}
