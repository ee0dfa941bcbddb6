//! Object container files: a header with the schema, then blocks of records.
//!
//! The blocks are taken apart here, since a file's position must be a block's boundary and a
//! block's size must have a limit.

use arrow_avro::compression::CompressionCodec;
use arrow_avro::reader::read_header_info;
use chrono_tz::Tz;
use millrace_runtime::{Error, Result};

use super::Target;
use super::codec::{Codec, MAX_BLOCK_BYTES};
use super::datums::{DatumDecoder, Harvest};
use super::encode::DatumEncoder;
use crate::format::{BadInput, Block, Decoder, Flaw, Progress, Skipped};
use crate::messages::{EncodeMessages, Messages};

const MAGIC: &[u8] = b"Obj\x01";
const MAX_BLOCK_RECORDS: usize = 1 << 24;
/// The size at which a writer ends a block.
const BLOCK_BYTES: usize = 256 << 10;

type Marker = [u8; 16];

/// Appends a length or a count, as a zigzag varint.
fn put_count(count: usize, out: &mut Vec<u8>) {
    prost::encoding::encode_varint((count as u64) << 1, out);
}

/// `None` if `bytes` end within it. A negative one comes out as too large.
fn take_count(bytes: &mut &[u8]) -> Option<usize> {
    let zigzag = prost::encoding::decode_varint(bytes).ok()?;
    Some(if zigzag % 2 == 0 { (zigzag / 2) as usize } else { usize::MAX })
}

struct Header {
    len: usize,
    sync: Marker,
    codec: Codec,
    datums: DatumDecoder,
}

/// A "line" of an Avro file is a record.
pub(super) struct FileDecoder<T: Target> {
    target: T,
    zone: Tz,
    header: Option<Header>,
    parts: Vec<T::Rows>,
    row_count: usize,
}

impl<T: Target> FileDecoder<T> {
    pub fn new(target: T, zone: Tz) -> Self {
        Self { target, zone, header: None, parts: Vec::new(), row_count: 0 }
    }

    fn header(&self, head: &[u8]) -> Result<Header, String> {
        if !head.starts_with(MAGIC) {
            return Err("it is no Avro container file".into());
        }
        let unreadable = |cause| format!("cannot read the header in the first 256 KiB: {cause}");
        let info = read_header_info(&head[..head.len().min(Block::HEAD)]).map_err(unreadable)?;
        let codec = match info.compression().map_err(unreadable)? {
            None => Codec::Null,
            Some(CompressionCodec::Deflate) => Codec::Deflate,
            Some(CompressionCodec::Snappy) => Codec::Snappy,
            Some(CompressionCodec::ZStandard) => Codec::Zstandard,
            Some(other) => return Err(format!("the codec {other:?} is not supported")),
        };
        let schema = info.writer_schema().map_err(unreadable)?.json_string;
        let datums =
            DatumDecoder::new(schema, &self.target, self.zone).map_err(|it| it.to_string())?;
        Ok(Header { len: info.header_len() as usize, sync: info.sync(), codec, datums })
    }
}

impl Header {
    /// The number of records and the content of the block that `bytes` start with, if it is whole.
    fn split<'a>(&self, bytes: &mut &'a [u8]) -> Result<Option<(usize, &'a [u8])>, String> {
        let Some((count, len)) = take_count(bytes).zip(take_count(bytes)) else { return Ok(None) };
        if count > MAX_BLOCK_RECORDS || len > MAX_BLOCK_BYTES {
            return Err(format!("a block is damaged, or over {} MiB", MAX_BLOCK_BYTES >> 20));
        }
        let Some(block) = bytes.split_off(..len + self.sync.len()) else { return Ok(None) };
        let content = block.strip_suffix(&self.sync).ok_or("a block is damaged")?;
        Ok(Some((count, content)))
    }

    fn read<T: Target>(&mut self, packed: &[u8], count: usize, target: &T) -> Harvest<T::Rows> {
        let plain = self.codec.decompress(packed);
        let plain = plain.map_err(|cause| Flaw::from(format!("cannot unpack the block: {cause}")));
        let read = plain.and_then(|plain| self.datums.read_block(&plain, count, target));
        read.unwrap_or_else(|flaw| Harvest { bad: vec![(0, flaw)], ..Harvest::default() })
    }
}

impl<T: Target> Decoder<T::Rows> for FileDecoder<T> {
    /// A block's bad records make one bad row, whose raw bytes are the block.
    fn read(&mut self, block: Block<'_>) -> Result<Progress, BadInput> {
        let mut progress = Progress::default();
        if block.at_start {
            match self.resume(block.bytes) {
                Err(_) if !block.at_end && block.bytes.len() < Block::HEAD => return Ok(progress),
                resumed => resumed?,
            }
        }
        let Some(header) = &mut self.header else { return Ok(progress) };
        progress.bytes = if block.at_start { header.len } else { 0 };
        while progress.bad.is_none() && progress.lines < block.max_rows.max(1) as u64 {
            let (mut rest, line) = (&block.bytes[progress.bytes..], block.line + progress.lines);
            let (count, packed) = match header.split(&mut rest) {
                Ok(Some(whole)) => whole,
                Err(cause) if progress.bytes == 0 => return Err(BadInput { line, cause }),
                _ => break,
            };
            let raw = progress.bytes..block.bytes.len() - rest.len();
            (progress.bytes, progress.lines) = (raw.end, progress.lines + count as u64);
            let Harvest { parts, good, bad } = header.read(packed, count, &self.target);
            self.parts.extend(parts);
            self.row_count += good.len();
            progress.bad = bad.into_iter().next().map(|(number, mut flaw)| {
                if let others @ 1.. = (count - good.len()).saturating_sub(1) {
                    flaw.cause += &format!(" ({others} more records of its block cannot be read)");
                }
                Skipped { line: line + number as u64, raw, flaw }
            });
        }
        Ok(progress)
    }

    fn resume(&mut self, head: &[u8]) -> Result<(), BadInput> {
        self.header = Some(self.header(head).map_err(|cause| BadInput { line: 1, cause })?);
        Ok(())
    }

    fn row_count(&self) -> usize {
        self.row_count
    }

    /// Only readers of messages go back, and those are not read with this.
    fn truncate(&mut self, _: usize) {}

    fn take(&mut self) -> Result<T::Rows> {
        self.row_count = 0;
        self.target.concat(std::mem::take(&mut self.parts))
    }

    fn absent_columns(&self) -> Vec<String> {
        self.header.iter().flat_map(|header| header.datums.absent.clone()).collect()
    }
}

/// Each "message" is a block.
pub(super) struct FileEncoder<T> {
    datums: DatumEncoder<T>,
    codec: Codec,
    header: Vec<u8>,
    sync: Marker,
}

impl<T: Target> FileEncoder<T> {
    pub fn new(datums: DatumEncoder<T>, codec: Codec) -> Self {
        let (mut header, sync) = (MAGIC.to_vec(), rand::random::<Marker>());
        let name = Codec::ALL.iter().find(|(_, it)| *it == codec).map_or("null", |(name, _)| name);
        put_count(2, &mut header);
        for text in ["avro.schema", &datums.schema, "avro.codec", name] {
            put_count(text.len(), &mut header);
            header.extend_from_slice(text.as_bytes());
        }
        put_count(0, &mut header);
        header.extend(sync);
        Self { datums, codec, header, sync }
    }
}

impl<T: Target> EncodeMessages<T::Rows> for FileEncoder<T> {
    fn encode(&mut self, rows: &T::Rows, out: &mut Messages) -> Result<()> {
        let records = self.datums.encode(rows)?;
        let mut offsets = records.offsets();
        while let [start, ends @ ..] = offsets
            && !ends.is_empty()
        {
            let count = ends.partition_point(|end| end - start <= BLOCK_BYTES).max(1);
            let packed = self.codec.compress(&records.bytes()[*start..ends[count - 1]]);
            let packed =
                packed.map_err(|cause| Error::Value(format!("cannot pack a block: {cause}")))?;
            out.push_binary(|out| {
                put_count(count, out);
                put_count(packed.len(), out);
                out.extend_from_slice(&packed);
                out.extend(self.sync);
            });
            offsets = &offsets[count..];
        }
        Ok(())
    }

    fn header(&self) -> &[u8] {
        &self.header
    }
}
