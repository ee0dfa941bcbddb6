//! The two shapes in which accumulators see values: 64-bit words and byte strings.

use std::borrow::Borrow;
use std::hash::Hash;

use millrace_runtime::Result;
use millrace_runtime::encoding::{self, Reader};
use serde::Serialize;
use serde::de::DeserializeOwned;
use smallvec::SmallVec;

use crate::batch::Packed;

/// A byte string that needs no allocation while it is short.
pub(super) type Blob = SmallVec<[u8; 16]>;

/// Values that are either all words or all byte strings.
#[derive(Default)]
pub(super) struct Series {
    pub words: Vec<i64>,
    pub blobs: Packed,
}

/// The results of one call.
#[derive(Default)]
pub(super) struct Results {
    pub values: Series,
    pub valid: Vec<bool>,
    pub overflowed: bool,
    /// From a job's own function.
    pub failure: Option<millrace_runtime::Error>,
}

impl Results {
    #[inline]
    pub fn push_word(&mut self, word: Option<i64>) {
        self.values.words.push(word.unwrap_or_default());
        self.valid.push(word.is_some());
    }

    #[inline]
    pub fn push_blob(&mut self, blob: Option<&[u8]>) {
        self.values.blobs.push(blob.unwrap_or_default());
        self.valid.push(blob.is_some());
    }

    pub fn push_float(&mut self, float: Option<f64>) {
        self.push_word(float.map(float_to_word));
    }

    pub fn push_decimal(&mut self, unscaled: Option<i128>) {
        self.push_blob(unscaled.map(decimal_to_blob).as_ref().map(|blob| &blob[..]));
    }

    /// The value of a conversion that fails on overflow, which is noted.
    #[inline]
    pub fn fit<T: Default>(&mut self, converted: Option<T>) -> T {
        self.overflowed |= converted.is_none();
        converted.unwrap_or_default()
    }
}

/// Words order as their floats do, with one zero, and one NaN above all else.
#[inline]
pub(super) fn float_to_word(float: f64) -> i64 {
    let bits = if float.is_nan() { 0x7ff8 << 48 } else { (float + 0.0).to_bits() as i64 };
    bits ^ ((bits >> 63) & i64::MAX)
}

#[inline]
pub(super) fn word_to_float(word: i64) -> f64 {
    f64::from_bits((word ^ ((word >> 63) & i64::MAX)) as u64)
}

/// The bytes order as their numbers do.
#[inline]
pub(super) fn decimal_to_blob(unscaled: i128) -> [u8; 16] {
    (unscaled ^ i128::MIN).to_be_bytes()
}

#[inline]
pub(super) fn blob_to_decimal(blob: &[u8]) -> i128 {
    blob.first_chunk().map_or(0, |bytes| i128::from_be_bytes(*bytes) ^ i128::MIN)
}

/// A value of either shape, as an accumulator keeps it.
pub(super) trait Datum:
    Ord + Clone + Borrow<Self::View> + Serialize + DeserializeOwned + Send + Sync + 'static
{
    /// The value where it lies.
    type View: Ord + Hash + ?Sized;

    fn at(series: &Series, row: usize) -> &Self::View;

    fn own(view: &Self::View) -> Self;

    fn push(view: &Self::View, series: &mut Series);

    fn push_result(view: Option<&Self::View>, results: &mut Results);

    fn write(view: &Self::View, out: &mut Vec<u8>);

    fn read(reader: &mut Reader<'_>) -> Result<Self>;

    fn heap_bytes(&self) -> usize;

    #[inline]
    fn view(&self) -> &Self::View {
        self.borrow()
    }
}

impl Datum for i64 {
    type View = i64;

    #[inline]
    fn at(series: &Series, row: usize) -> &i64 {
        &series.words[row]
    }

    #[inline]
    fn own(view: &i64) -> Self {
        *view
    }

    #[inline]
    fn push(view: &i64, series: &mut Series) {
        series.words.push(*view);
    }

    #[inline]
    fn push_result(view: Option<&i64>, results: &mut Results) {
        results.push_word(view.copied());
    }

    #[inline]
    fn write(view: &i64, out: &mut Vec<u8>) {
        encoding::put_i64(out, *view);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        reader.i64()
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        0
    }
}

impl Datum for Blob {
    type View = [u8];

    #[inline]
    fn at(series: &Series, row: usize) -> &[u8] {
        series.blobs.get(row)
    }

    #[inline]
    fn own(view: &[u8]) -> Self {
        Self::from_slice(view)
    }

    #[inline]
    fn push(view: &[u8], series: &mut Series) {
        series.blobs.push(view);
    }

    #[inline]
    fn push_result(view: Option<&[u8]>, results: &mut Results) {
        results.push_blob(view);
    }

    /// Arrow's offsets keep a value under 2 GiB.
    #[inline]
    fn write(view: &[u8], out: &mut Vec<u8>) {
        encoding::put_u32(out, view.len() as u32);
        out.extend_from_slice(view);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        reader.sized().map(Self::from_slice)
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        if self.spilled() { self.len() } else { 0 }
    }
}

/// Roughly the memory of a collection of `len` values like `sample`, each in an entry of type `E`.
#[inline]
pub(super) fn collection_bytes<E>(len: usize, sample: Option<&impl Datum>) -> usize {
    // Trees and tables are about half full, and start with room for several entries.
    sample.map_or(0, |value| (len + 4) * 2 * size_of::<E>() + len * value.heap_bytes())
}
