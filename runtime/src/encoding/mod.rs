//! Bytes for the wire and for stored state. This is the only user of bincode.

mod shape;
mod spelling;

use std::any::type_name;

use bincode::config::{Configuration, standard};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use shape::shape_of;

use crate::{Error, Result};

const CONFIG: Configuration = standard();

struct Append<'a>(&'a mut Vec<u8>);

impl bincode::enc::write::Writer for Append<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<(), bincode::error::EncodeError> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}

/// Appends `value` to `out`.
#[inline]
pub fn encode<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    bincode::serde::encode_into_writer(value, Append(out), CONFIG)
        .map_err(|cause| Error::Value(format!("cannot encode a {}: {cause}", type_name::<T>())))
}

/// Reads a value that takes up all of `bytes`.
#[inline]
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bincode::serde::borrow_decode_from_slice(bytes, CONFIG) {
        Ok((value, used)) if used == bytes.len() => Ok(value),
        Ok(_) => Err(undecodable::<T>("bytes are left over")),
        Err(cause) => Err(undecodable::<T>(cause)),
    }
}

/// A value as JSON, for people to read.
pub fn show<T: Serialize>(value: &T) -> Option<String> {
    serde_json::to_string(value).ok()
}

/// What [`encode`] wrote for a `T`, as JSON.
pub fn show_encoded<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<String> {
    show(&decode::<T>(bytes).ok()?)
}

#[cold]
fn undecodable<T>(cause: impl std::fmt::Display) -> Error {
    Error::Value(format!(
        "cannot decode a {}: {cause}. Its Deserialize must read what its Serialize writes",
        type_name::<T>()
    ))
}

/// Appends a number for [`Reader::u32`].
#[inline]
pub fn put_u32(out: &mut Vec<u8>, value: u32) {
    out.extend_from_slice(&value.to_le_bytes());
}

/// Appends a number for [`Reader::i64`].
#[inline]
pub fn put_i64(out: &mut Vec<u8>, value: i64) {
    out.extend_from_slice(&value.to_le_bytes());
}

/// Appends fewer than 4 GiB of `bytes` behind their length, for [`Reader::sized`].
#[inline]
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_u32(out, bytes.len() as u32);
    out.extend_from_slice(bytes);
}

/// Appends what `write` appends, behind its length, for [`Reader::sized`].
#[inline]
pub fn put_sized(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    put_u32(out, 0);
    let start = out.len();
    write(out)?;
    let len = u32::try_from(out.len() - start)
        .map_err(|_| Error::Value("a value is larger than the limit of 4 GiB".into()))?;
    out[start - 4..start].copy_from_slice(&len.to_le_bytes());
    Ok(())
}

/// Takes fixed-width fields off the front of some bytes; running out is an error.
#[derive(Debug, Clone)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// Starts at the first byte.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// What has not been read.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    /// The next `len` bytes.
    #[inline]
    pub fn bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(truncated)
    }

    /// The next `N` bytes.
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or_else(truncated)?;
        self.0 = rest;
        Ok(*array)
    }

    /// The next `count` fields of `N` bytes.
    pub fn arrays<const N: usize>(&mut self, count: usize) -> Result<&'a [[u8; N]]> {
        Ok(self.bytes(count.saturating_mul(N))?.as_chunks().0)
    }

    /// What [`encode`] wrote. A struct or tuple can also be read field by field, a sequence as a
    /// `usize` and its elements, an `Option` as a `bool` and its value, and a variant as a `u32`.
    #[inline]
    pub fn value<T: serde::Deserialize<'a>>(&mut self) -> Result<T> {
        let decoded = bincode::serde::borrow_decode_from_slice(self.0, CONFIG);
        let (value, used) = decoded.map_err(undecodable::<T>)?;
        self.bytes(used).map(|_| value)
    }

    /// What [`put_u32`] wrote.
    #[inline]
    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    /// What [`put_i64`] wrote.
    #[inline]
    pub fn i64(&mut self) -> Result<i64> {
        self.array().map(i64::from_le_bytes)
    }

    /// What [`put_sized`] wrote.
    #[inline]
    pub fn sized(&mut self) -> Result<&'a [u8]> {
        let len = self.u32()?;
        self.bytes(len as usize)
    }
}

#[cold]
fn truncated() -> Error {
    Error::Internal("encoded data ends early".into())
}
