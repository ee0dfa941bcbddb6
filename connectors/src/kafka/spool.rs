//! A file with one subtask's records between two barriers. Checkpoints hold such files, so every
//! later release must read this layout.
//!
//! A file is a series of frames, each a 32-bit length and that many bytes. The first is its
//! [`Label`], and each other holds records. Numbers are little-endian. A record is its time (64
//! bits, the lowest for none), key, value, the number of its headers (32 bits), and each header's
//! name and value. Each of those strings of bytes follows its length (32 bits, all set for none).

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use millrace_runtime::sink::SPOOL_SUFFIX;
use millrace_runtime::{Error, IoContext, Result};
use prost::Message;

use crate::records::{Header, Record};

const FRAME_BYTES: usize = 256 << 10;
const LENGTH_BYTES: usize = size_of::<u32>();
const NONE: u32 = u32::MAX;
const NO_TIME: i64 = i64::MIN;

/// Whose records a file holds.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Label {
    /// They are written under this id, whichever subtask or attempt comes to do so.
    #[prost(string, tag = "1")]
    pub transactional_id: String,
    #[prost(uint64, tag = "2")]
    pub subtask: u64,
    #[prost(uint64, tag = "3")]
    pub epoch: u64,
    /// Counts the subtask's files in that attempt.
    #[prost(uint64, tag = "4")]
    pub sequence: u64,
}

pub(super) struct SpoolWriter {
    path: PathBuf,
    file: File,
    /// Starts with room for its length.
    frame: Vec<u8>,
    /// The size of the frames before it.
    pub written: u64,
}

impl SpoolWriter {
    pub fn create(folder: &Path, label: &Label) -> Result<Self> {
        std::fs::create_dir_all(folder).or_worker_cannot("create", folder)?;
        let path = folder.join(format!("{:020}{SPOOL_SUFFIX}", label.sequence));
        let file = File::create(&path).or_worker_cannot("create", &path)?;
        let mut writer = Self { path, file, frame: vec![0; LENGTH_BYTES], written: 0 };
        writer.frame.extend(label.encode_to_vec());
        writer.end_frame().map(|()| writer)
    }

    pub fn push(&mut self, record: Record<'_>) -> Result<()> {
        let frame = &mut self.frame;
        frame.extend(record.timestamp.unwrap_or(NO_TIME).to_le_bytes());
        put(frame, record.key);
        put(frame, record.value);
        frame.extend((record.headers.len() as u32).to_le_bytes());
        for (name, value) in record.headers {
            put(frame, Some(name.as_bytes()));
            put(frame, value.as_deref());
        }
        if frame.len() >= FRAME_BYTES { self.end_frame() } else { Ok(()) }
    }

    /// Records that follow go into another frame, between which a transaction can end.
    pub fn end_frame(&mut self) -> Result<()> {
        let length = (self.frame.len() - LENGTH_BYTES) as u32;
        if length > 0 {
            self.frame[..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
            self.file.write_all(&self.frame).or_worker_cannot("write", &self.path)?;
            self.written += self.frame.len() as u64;
            self.frame.truncate(LENGTH_BYTES);
        }
        Ok(())
    }

    pub fn close(mut self) -> Result<PathBuf> {
        self.end_frame().map(|()| self.path)
    }
}

fn put(frame: &mut Vec<u8>, bytes: Option<&[u8]>) {
    frame.extend(bytes.map_or(NONE, |bytes| bytes.len() as u32).to_le_bytes());
    frame.extend_from_slice(bytes.unwrap_or_default());
}

pub(super) struct Spool {
    pub label: Label,
    /// Where its records are.
    pub bytes: std::ops::Range<u64>,
    path: PathBuf,
    file: BufReader<File>,
    frame: Vec<u8>,
}

impl Spool {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).or_worker_cannot("read", path)?;
        let bytes = 0..file.metadata().or_worker_cannot("read", path)?.len();
        let (label, file) = (Label::default(), BufReader::new(file));
        let mut spool = Self { label, bytes, path: path.into(), file, frame: Vec::new() };
        spool.bytes.start = spool.load(0)?;
        spool.label = Label::decode(&spool.frame[..]).map_err(|_| spool.damaged())?;
        Ok(spool)
    }

    /// Gives `take` the records of the frame at `offset`, and returns the next frame's offset.
    pub fn read_frame(
        &mut self,
        offset: u64,
        mut take: impl FnMut(Record<'_>) -> Result<()>,
    ) -> Result<u64> {
        let next = self.load(offset)?;
        let (mut rest, mut headers) = (&self.frame[..], Vec::new());
        while !rest.is_empty() {
            take(record(&mut rest, &mut headers).ok_or_else(|| self.damaged())?)?;
        }
        Ok(next)
    }

    fn load(&mut self, offset: u64) -> Result<u64> {
        let mut length = [0; LENGTH_BYTES];
        self.file.seek(SeekFrom::Start(offset)).or_worker_cannot("read", &self.path)?;
        self.file.read_exact(&mut length).or_worker_cannot("read", &self.path)?;
        let length = u32::from_le_bytes(length);
        let next = offset + LENGTH_BYTES as u64 + u64::from(length);
        if next > self.bytes.end {
            return Err(self.damaged());
        }
        self.frame.resize(length as usize, 0);
        self.file.read_exact(&mut self.frame).or_worker_cannot("read", &self.path).map(|()| next)
    }

    fn damaged(&self) -> Error {
        Error::Checkpoint(format!("the pending records in {} are damaged", self.path.display()))
    }
}

fn record<'a, 'b: 'a>(rest: &mut &'b [u8], headers: &'a mut Vec<Header>) -> Option<Record<'a>> {
    let timestamp = Some(i64::from_le_bytes(array(rest)?)).filter(|&time| time != NO_TIME);
    let (key, value) = (bytes(rest)?, bytes(rest)?);
    headers.clear();
    for _ in 0..u32::from_le_bytes(array(rest)?) {
        let name = str::from_utf8(bytes(rest)??).ok()?;
        headers.push((name.to_owned(), bytes(rest)?.map(Vec::from)));
    }
    Some(Record { key, value, timestamp, headers })
}

fn array<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

fn bytes<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match u32::from_le_bytes(array(rest)?) {
        NONE => Some(None),
        length => rest.split_off(..length as usize).map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_frozen() {
        let folder = tempfile::tempdir().unwrap();
        let label = Label { transactional_id: "t".into(), subtask: 1, epoch: 2, sequence: 3 };
        let headers = [("h".into(), None)];
        let written =
            Record { key: None, value: Some(b"v"), timestamp: Some(7), headers: &headers };
        let mut writer = SpoolWriter::create(folder.path(), &label).unwrap();
        writer.push(written).unwrap();
        let path = writer.close().unwrap();
        let frozen = b"\x09\0\0\0\x0a\x01t\x10\x01\x18\x02\x20\x03\x1e\0\0\0\x07\0\0\0\0\0\0\0\
            \xff\xff\xff\xff\x01\0\0\0v\x01\0\0\0\x01\0\0\0h\xff\xff\xff\xff";
        assert_eq!(std::fs::read(&path).unwrap(), frozen);

        let (mut spool, mut matches) = (Spool::open(&path).unwrap(), Vec::new());
        let next = spool.read_frame(spool.bytes.start, |read| {
            matches.push(read == written);
            Ok(())
        });
        assert_eq!((next.unwrap(), spool.label, matches), (spool.bytes.end, label, vec![true]));
    }
}
