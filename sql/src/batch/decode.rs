//! Bytes back to columns; see [`super::encode`] for the format.

use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, AsArray, BinaryArray, BooleanArray, ListArray, MapArray,
    NullBufferBuilder, StringArray, StructArray, make_array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, MutableBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use millrace_runtime::{Error, Result};

use super::encode::{LONG, NULL, RUN, fixed_width, span, with_width};
use super::{OrEngineError, too_large, unsupported};

/// The columns of encoded rows or keys, whose values have the given `types`.
pub fn decode_rows<'a>(
    types: &[DataType],
    rows: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Vec<ArrayRef>> {
    decode_columns(types, &(0..types.len()).collect::<Vec<_>>(), rows)
}

/// Like [`decode_rows`], for only the columns at `wanted`. Where a row has no bytes at all, every
/// value is null.
pub fn decode_columns<'a>(
    types: &[DataType],
    wanted: &[usize],
    rows: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Vec<ArrayRef>> {
    let Some(&last) = wanted.iter().max() else { return Ok(Vec::new()) };
    let mut rows: Vec<&[u8]> = rows.into_iter().collect();
    let mut builders: Vec<_> = (0..=last)
        .map(|column| wanted.contains(&column).then(|| Builder::new(&types[column], rows.len())))
        .collect();
    let total = rows.len();
    for run in rows.chunks_mut(RUN) {
        for (builder, data_type) in builders.iter_mut().zip(types) {
            match (builder, fixed_width(data_type)) {
                (Some(builder), Some(width)) => with_width!(width, read_fixed(builder, run)),
                (Some(builder), None) => builder.read_sized(run, total),
                (None, width) => skip(width, run),
            }
            .ok_or_else(damaged)?;
        }
    }
    let columns = builders.into_iter().zip(types).map(|(builder, data_type)| {
        builder.map(|builder| builder.finish(data_type, total)).transpose()
    });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    Ok(wanted.iter().filter_map(|&column| columns[column].clone()).collect())
}

#[cold]
fn damaged() -> Error {
    Error::Internal("a stored row does not have the types of its columns".into())
}

struct Builder {
    nulls: NullBufferBuilder,
    bytes: MutableBuffer,
    /// Empty for values of fixed width.
    offsets: Vec<i32>,
}

/// Takes the first byte of a value off `row`.
#[inline]
fn take_tag(row: &mut &[u8]) -> u8 {
    row.split_off_first().copied().unwrap_or(NULL)
}

/// Takes the rest of a value that is not null off `row`.
#[inline]
fn take_sized<'a>(tag: u8, row: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = match tag {
        LONG => u32::from_le_bytes(*row.split_off(..4)?.first_chunk()?) as usize,
        short => usize::from(short).checked_sub(1)?,
    };
    row.split_off(..len)
}

fn skip(width: Option<usize>, rows: &mut [&[u8]]) -> Option<()> {
    for row in rows {
        match (take_tag(row), width) {
            (NULL, _) => {}
            (_, Some(width)) => _ = row.split_off(..width)?,
            (tag, None) => _ = take_sized(tag, row)?,
        }
    }
    Some(())
}

fn read_fixed<const WIDTH: usize>(builder: &mut Builder, rows: &mut [&[u8]]) -> Option<()> {
    let (mut values, mut nulls) = ([[0; WIDTH]; RUN], 0);
    for (index, (row, value)) in rows.iter_mut().zip(&mut values).enumerate() {
        match take_tag(row) {
            NULL => nulls |= 1 << index,
            _ => (*value, *row) = row.split_first_chunk().map(|(value, rest)| (*value, rest))?,
        }
    }
    builder.bytes.extend_from_slice(values[..rows.len()].as_flattened());
    builder.note_nulls(nulls, rows.len());
    Some(())
}

impl Builder {
    fn new(data_type: &DataType, len: usize) -> Self {
        let width = fixed_width(data_type);
        let mut offsets = Vec::new();
        if width.is_none() {
            offsets.reserve(len + 1);
            offsets.push(0);
        }
        let bytes = MutableBuffer::new(len * width.unwrap_or(0));
        Self { nulls: NullBufferBuilder::new(len), bytes, offsets }
    }

    /// `nulls` has a bit for each of a run's `len` rows.
    fn note_nulls(&mut self, nulls: u128, len: usize) {
        const { assert!(RUN <= u128::BITS as usize) };
        match nulls {
            0 => self.nulls.append_n_non_nulls(len),
            _ => (0..len).for_each(|index| self.nulls.append(nulls >> index & 1 == 0)),
        }
    }

    fn read_sized(&mut self, rows: &mut [&[u8]], total: usize) -> Option<()> {
        let mut nulls = 0;
        for (index, row) in rows.iter_mut().enumerate() {
            match take_tag(row) {
                NULL => nulls |= 1 << index,
                tag => self.bytes.extend_from_slice(take_sized(tag, row)?),
            }
            self.offsets.push(self.bytes.len() as i32);
        }
        // The first run suggests how much room the rest will take.
        if self.nulls.is_empty() && total > RUN {
            self.bytes.reserve((self.bytes.len() * (total / RUN) * 9 / 8).min(1 << 24));
        }
        self.note_nulls(nulls, rows.len());
        Some(())
    }

    fn finish(mut self, data_type: &DataType, len: usize) -> Result<ArrayRef> {
        let nulls = self.nulls.finish();
        if self.offsets.is_empty() {
            return finish_fixed(data_type, self.bytes, nulls, len);
        }
        i32::try_from(self.bytes.len()).map_err(|_| too_large())?;
        let (offsets, bytes) = (OffsetBuffer::new(self.offsets.into()), self.bytes);
        let values = offsets.windows(2).map(|ends| &bytes[span(ends)]);
        Ok(match data_type {
            DataType::Utf8 => {
                Arc::new(StringArray::try_new(offsets, bytes.into(), nulls).or_engine()?)
            }
            DataType::Binary => {
                Arc::new(BinaryArray::try_new(offsets, bytes.into(), nulls).or_engine()?)
            }
            DataType::Struct(fields) => {
                let types: Vec<_> = fields.iter().map(|field| field.data_type().clone()).collect();
                let columns = decode_rows(&types, values)?;
                let rows = StructArray::try_new_with_length(fields.clone(), columns, nulls, len);
                Arc::new(rows.or_engine()?)
            }
            DataType::List(field) => {
                let (offsets, elements) = elements(field.data_type(), values)?;
                Arc::new(ListArray::try_new(field.clone(), offsets, elements, nulls).or_engine()?)
            }
            DataType::Map(field, sorted) => {
                let (offsets, entries) = elements(field.data_type(), values)?;
                let entries = entries.as_struct().clone();
                let map = MapArray::try_new(field.clone(), offsets, entries, nulls, *sorted);
                Arc::new(map.or_engine()?)
            }
            other => return Err(unsupported(other)),
        })
    }
}

fn finish_fixed(
    data_type: &DataType,
    bytes: MutableBuffer,
    nulls: Option<NullBuffer>,
    len: usize,
) -> Result<ArrayRef> {
    Ok(match data_type {
        DataType::Null => new_null_array(data_type, len),
        DataType::Boolean => {
            let values = BooleanBuffer::collect_bool(len, |row| bytes[row] != 0);
            Arc::new(BooleanArray::new(values, nulls))
        }
        _ => {
            let data = ArrayData::builder(data_type.clone()).len(len).nulls(nulls);
            make_array(data.add_buffer(bytes.into()).build().or_engine()?)
        }
    })
}

fn elements<'a>(
    data_type: &DataType,
    collections: impl Iterator<Item = &'a [u8]>,
) -> Result<(OffsetBuffer<i32>, ArrayRef)> {
    let (mut offsets, mut members) = (vec![0], Vec::new());
    for mut rest in collections {
        while !rest.is_empty() {
            members.push(take_sized(take_tag(&mut rest), &mut rest).ok_or_else(damaged)?);
        }
        offsets.push(members.len() as i32);
    }
    let column = decode_rows(std::slice::from_ref(data_type), members)?.remove(0);
    Ok((OffsetBuffer::new(offsets.into()), column))
}
