//! The compression of a container file's blocks.

use std::io::{Read, Write};

/// The largest block that is read, packed or not.
pub(super) const MAX_BLOCK_BYTES: usize = 64 << 20;

/// How a block is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    /// Not at all.
    Null,
    /// Deflate.
    Deflate,
    /// Snappy.
    Snappy,
    /// Zstandard.
    Zstandard,
}

impl Codec {
    /// Each with its name in a file.
    pub const ALL: [(&str, Self); 4] = [
        ("null", Self::Null),
        ("deflate", Self::Deflate),
        ("snappy", Self::Snappy),
        ("zstandard", Self::Zstandard),
    ];

    pub(super) fn compress(self, plain: &[u8]) -> std::io::Result<Vec<u8>> {
        Ok(match self {
            Self::Null => plain.to_vec(),
            Self::Deflate => {
                let mut encoder =
                    flate2::write::DeflateEncoder::new(Vec::new(), Default::default());
                encoder.write_all(plain)?;
                encoder.finish()?
            }
            Self::Snappy => {
                let mut packed = snap::raw::Encoder::new().compress_vec(plain)?;
                packed.extend(crc32fast::hash(plain).to_be_bytes());
                packed
            }
            Self::Zstandard => zstd::encode_all(plain, 0)?,
        })
    }

    pub(super) fn decompress(self, packed: &[u8]) -> std::io::Result<Vec<u8>> {
        let too_large =
            || std::io::Error::other(format!("it is over {} MiB", MAX_BLOCK_BYTES >> 20));
        let unpacked: Box<dyn Read> = match self {
            Self::Null => Box::new(packed),
            Self::Deflate => Box::new(flate2::bufread::DeflateDecoder::new(packed)),
            Self::Zstandard => Box::new(zstd::Decoder::with_buffer(packed)?),
            Self::Snappy => {
                let damaged = || std::io::Error::other("its checksum is wrong");
                let (packed, checksum) = packed.split_last_chunk().ok_or_else(damaged)?;
                if snap::raw::decompress_len(packed)? > MAX_BLOCK_BYTES {
                    return Err(too_large());
                }
                let plain = snap::raw::Decoder::new().decompress_vec(packed)?;
                let is_intact = crc32fast::hash(&plain).to_be_bytes() == *checksum;
                return if is_intact { Ok(plain) } else { Err(damaged()) };
            }
        };
        let mut plain = Vec::new();
        match unpacked.take(MAX_BLOCK_BYTES as u64 + 1).read_to_end(&mut plain)? {
            ..=MAX_BLOCK_BYTES => Ok(plain),
            _ => Err(too_large()),
        }
    }
}
