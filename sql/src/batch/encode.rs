//! Columns to bytes. Checkpoints depend on this format.
//!
//! A row is its values end to end, and a null is the byte 0. A value of fixed width is the byte 1
//! and its little-endian bytes. Any other is a length and that many bytes: the length plus one in
//! a byte, or else 255 and a `u32`. The bytes of a `ROW` are a row; those of an `ARRAY` or `MAP`
//! are its elements, each a row of one value behind a length.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use millrace_runtime::Result;
use millrace_runtime::keys::Keys;

use super::{Packed, too_large, unsupported};

pub(super) const NULL: u8 = 0;
pub(super) const PRESENT: u8 = 1;
pub(super) const LONG: u8 = 255;

/// Rows are visited column by column in runs of this many, which stay in the CPU's cache.
pub(super) const RUN: usize = 128;

/// Calls `$function::<WIDTH>`, so that copying a value is a single move.
macro_rules! with_width {
    ($width:expr, $function:ident($($argument:expr),*)) => {
        match $width {
            1 => $function::<1>($($argument),*),
            2 => $function::<2>($($argument),*),
            4 => $function::<4>($($argument),*),
            8 => $function::<8>($($argument),*),
            _ => $function::<16>($($argument),*),
        }
    };
}
pub(super) use with_width;

/// The `len` rows of `columns`, exactly: decoding gives the same bits back.
pub fn encode_rows(columns: &[ArrayRef], len: usize) -> Result<Packed> {
    encode(columns, len, false)
}

/// The `len` rows of `columns` as keys, which are equal where the values are not distinct in SQL.
pub fn encode_keys(columns: &[ArrayRef], len: usize) -> Result<Keys> {
    let mut keys = Keys::with_capacity(len);
    if let [column] = columns
        && column.null_count() == 0
        && let Cells::Fixed { width, bytes } = Column::new(column, true)?.cells
    {
        with_width!(width, extend_fixed(&mut keys, &bytes))?;
        return Ok(keys);
    }
    let rows = encode(columns, len, true)?;
    keys.extend_with(len, |row, out| {
        out.extend_from_slice(rows.get(row));
        Ok(())
    })?;
    Ok(keys)
}

fn extend_fixed<const WIDTH: usize>(keys: &mut Keys, bytes: &[u8]) -> Result<()> {
    let values = bytes.as_chunks::<WIDTH>().0;
    keys.extend_with(values.len(), |row, out| {
        out.push(PRESENT);
        out.extend_from_slice(&values[row]);
        Ok(())
    })
}

fn encode(columns: &[ArrayRef], len: usize, canonical: bool) -> Result<Packed> {
    let columns = columns.iter().map(|column| Column::new(column, canonical));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let mut lengths = vec![0; len];
    columns.iter().for_each(|column| column.measure(&mut lengths));
    let mut rows = Packed::zeroed(&lengths);
    let mut cursors = lengths;
    cursors.copy_from_slice(&rows.offsets[..len]);
    for (run, cursors) in cursors.chunks_mut(RUN).enumerate() {
        columns.iter().for_each(|column| column.write(run * RUN, cursors, &mut rows.bytes));
    }
    Ok(rows)
}

/// The width of a type whose values all have the same.
pub(super) fn fixed_width(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::Null | DataType::Boolean => Some(1),
        other => other.primitive_width().filter(|width| *width <= 16),
    }
}

/// A column of any type, reduced to one of two shapes.
pub(super) struct Column {
    pub nulls: Option<NullBuffer>,
    pub cells: Cells,
}

pub(super) enum Cells {
    Fixed { width: usize, bytes: Buffer },
    Sized { offsets: OffsetBuffer<i32>, bytes: Buffer },
}

impl Column {
    /// With `canonical`, there is one zero, one NaN and one order of a map's entries.
    pub fn new(array: &ArrayRef, canonical: bool) -> Result<Self> {
        let fixed = |width, bytes| Cells::Fixed { width, bytes };
        let cells = match array.data_type() {
            DataType::Null => fixed(1, vec![0u8; array.len()].into()),
            DataType::Boolean => {
                fixed(1, array.as_boolean().values().iter().map(u8::from).collect())
            }
            // Adding zero turns -0.0 into 0.0.
            DataType::Float32 if canonical => {
                let values = array.as_primitive::<Float32Type>().values().iter();
                let bits = |x: &f32| if x.is_nan() { 0x7fc << 20 } else { (x + 0.0).to_bits() };
                fixed(4, values.map(bits).collect())
            }
            DataType::Float64 if canonical => {
                let values = array.as_primitive::<Float64Type>().values().iter();
                let bits = |x: &f64| if x.is_nan() { 0x7ff8 << 48 } else { (x + 0.0).to_bits() };
                fixed(8, values.map(bits).collect())
            }
            DataType::Utf8 => {
                let (offsets, bytes, _) = array.as_string::<i32>().clone().into_parts();
                Cells::Sized { offsets, bytes }
            }
            DataType::Binary => {
                let (offsets, bytes, _) = array.as_binary::<i32>().clone().into_parts();
                Cells::Sized { offsets, bytes }
            }
            DataType::Struct(_) => {
                Cells::of(encode(array.as_struct().columns(), array.len(), canonical)?)?
            }
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Cells::of(collections(list.offsets(), list.values(), canonical, false)?)?
            }
            DataType::Map(..) => {
                let map = array.as_map();
                Cells::of(collections(map.offsets(), map.entries(), canonical, canonical)?)?
            }
            other => {
                let width = fixed_width(other).ok_or_else(|| unsupported(other))?;
                let data = array.to_data();
                let (start, len) = (data.offset() * width, data.len() * width);
                fixed(width, data.buffers()[0].slice_with_length(start, len))
            }
        };
        Ok(Self { nulls: array.logical_nulls().filter(|nulls| nulls.null_count() > 0), cells })
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    fn measure(&self, lengths: &mut [usize]) {
        let rows = lengths.iter_mut().enumerate();
        match &self.cells {
            Cells::Fixed { width, .. } => rows.for_each(|(row, length)| {
                *length += if self.is_null(row) { 1 } else { 1 + width };
            }),
            Cells::Sized { offsets, .. } => {
                for ((row, length), len) in rows.zip(offsets.lengths()) {
                    *length += if self.is_null(row) { 1 } else { header_len(len) + len };
                }
            }
        }
    }

    /// Writes the rows from `first` on into zeroed bytes, and moves their cursors on.
    fn write(&self, first: usize, cursors: &mut [usize], out: &mut [u8]) {
        match &self.cells {
            Cells::Fixed { width, bytes } => {
                with_width!(width, write_fixed(self, bytes, first, cursors, out));
            }
            Cells::Sized { offsets, bytes } => {
                let ends = offsets[first..].windows(2);
                for ((row, cursor), ends) in (first..).zip(cursors).zip(ends) {
                    *cursor += match self.is_null(row) {
                        true => 1,
                        false => write_sized(&bytes[span(ends)], &mut out[*cursor..]),
                    };
                }
            }
        }
    }
}

impl Cells {
    pub fn of(values: Packed) -> Result<Self> {
        i32::try_from(values.byte_len()).map_err(|_| too_large())?;
        let offsets = OffsetBuffer::new(values.offsets.iter().map(|&end| end as i32).collect());
        Ok(Self::Sized { offsets, bytes: values.bytes.into() })
    }
}

/// The range between two of Arrow's offsets.
#[inline]
pub(super) fn span(ends: &[i32]) -> Range<usize> {
    ends[0] as usize..ends[1] as usize
}

fn write_fixed<const WIDTH: usize>(
    column: &Column,
    bytes: &[u8],
    first: usize,
    cursors: &mut [usize],
    out: &mut [u8],
) {
    let values = &bytes.as_chunks::<WIDTH>().0[first..];
    for ((row, cursor), value) in (first..).zip(cursors).zip(values) {
        if !column.is_null(row) {
            let cell = &mut out[*cursor..][..=WIDTH];
            cell[0] = PRESENT;
            cell[1..].copy_from_slice(value);
            *cursor += WIDTH;
        }
        *cursor += 1;
    }
}

#[inline]
fn header_len(len: usize) -> usize {
    if len + 1 < usize::from(LONG) { 1 } else { 5 }
}

#[inline]
fn write_sized(value: &[u8], out: &mut [u8]) -> usize {
    let header = header_len(value.len());
    if header == 1 {
        out[0] = value.len() as u8 + 1;
    } else {
        out[0] = LONG;
        out[1..5].copy_from_slice(&(value.len() as u32).to_le_bytes());
    }
    out[header..][..value.len()].copy_from_slice(value);
    header + value.len()
}

fn collections(
    offsets: &[i32],
    elements: &dyn Array,
    canonical: bool,
    sorted: bool,
) -> Result<Packed> {
    let used = span(&[offsets[0], offsets[offsets.len() - 1]]);
    let encoded = encode(&[elements.slice(used.start, used.len())], used.len(), canonical)?;
    let (mut values, mut members) = (Packed::default(), Vec::new());
    for ends in offsets.windows(2) {
        members.extend(span(ends).map(|index| encoded.get(index - used.start)));
        if sorted {
            members.sort_unstable();
        }
        values.push_with(|out| {
            for member in members.drain(..) {
                let start = out.len();
                out.resize(start + header_len(member.len()) + member.len(), 0);
                write_sized(member, &mut out[start..]);
            }
        });
    }
    Ok(values)
}
