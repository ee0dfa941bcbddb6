//! Converts Arrow's columns to the values that accumulators see, and their results back.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float32Array,
    Float64Array, ListArray, PrimitiveArray, StringArray, make_array, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, DecimalType, Float32Type, Float64Type, Int8Type,
    Int16Type, Int32Type, Int64Type,
};
use millrace_runtime::encoding::Reader;
use millrace_runtime::{Error, Result};

use super::series::{
    Results, Series, blob_to_decimal, decimal_to_blob, float_to_word, word_to_float,
};
use crate::batch::{OrEngineError, Packed, decode_rows, encode_keys, encode_rows};

/// How values are spelled as words or bytes. Checkpoints depend on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// Not at all, since only their presence counts.
    Absent,
    /// Equal where the values are not distinct and, for one scalar, ordered as they are.
    Comparable,
    /// Ordered the other way, so that `MAX` is `MIN`.
    Reversed,
    /// As an encoded row, which can hold any type and null.
    Row,
    /// As encoded rows, each behind its length. For results only.
    Rows,
}

/// Whether [`Form::Comparable`] spells arguments of these types as words.
pub(super) fn is_word(types: &[DataType]) -> bool {
    match types {
        [DataType::Null | DataType::Boolean] => true,
        [other] => other.primitive_width().is_some_and(|width| width <= 8),
        _ => false,
    }
}

impl Form {
    /// The rows of `args` at `picks`. What stands for a null is arbitrary, except in a row.
    pub fn read(self, args: &[ArrayRef], picks: &[u32]) -> Result<Series> {
        let mut series = Series::default();
        match (self, args) {
            (Self::Absent, _) => {}
            (Self::Row | Self::Rows, _) => {
                series.blobs = encode_rows(&gather(args, picks)?, picks.len())?;
            }
            (_, [arg]) if is_word(std::slice::from_ref(arg.data_type())) => {
                series.words = words(arg, picks);
            }
            _ => series.blobs = blobs(args, picks)?,
        }
        if self == Self::Reversed {
            series.words.iter_mut().for_each(|word| *word = !*word);
            series.blobs = map_blobs(&series.blobs, reverse);
        }
        Ok(series)
    }

    /// The results as a column, or `None` if one of them does not fit `data_type`.
    pub fn write(self, results: Results, data_type: &DataType) -> Result<Option<ArrayRef>> {
        let Results { values: Series { mut words, mut blobs }, valid, overflowed, .. } = results;
        if overflowed {
            return Ok(None);
        }
        let nulls = Some(NullBuffer::from(valid)).filter(|nulls| nulls.null_count() > 0);
        if self == Self::Reversed {
            words.iter_mut().for_each(|word| *word = !*word);
            blobs = map_blobs(&blobs, unreverse);
        }
        Ok(match (self, data_type) {
            (Self::Row, _) => decode_rows(std::slice::from_ref(data_type), blobs.iter())?.pop(),
            (Self::Rows, _) => Some(lists(&blobs, nulls, data_type)?),
            _ if is_word(std::slice::from_ref(data_type)) => from_words(words, nulls, data_type)?,
            _ => from_blobs(&blobs, nulls, data_type)?,
        })
    }
}

fn gather(args: &[ArrayRef], picks: &[u32]) -> Result<Vec<ArrayRef>> {
    let indices = arrow::array::UInt32Array::from(picks.to_vec());
    arrow::compute::take_arrays(args, &indices, None).or_engine()
}

fn words(arg: &ArrayRef, picks: &[u32]) -> Vec<i64> {
    fn pick<T: Copy>(values: &[T], picks: &[u32], word: impl Fn(T) -> i64) -> Vec<i64> {
        picks.iter().map(|&row| word(values[row as usize])).collect()
    }
    match arg.data_type() {
        DataType::Null => vec![0; picks.len()],
        DataType::Boolean => {
            let values = arg.as_boolean().values();
            picks.iter().map(|&row| values.value(row as usize).into()).collect()
        }
        DataType::Float32 => {
            pick(arg.as_primitive::<Float32Type>().values(), picks, |x| float_to_word(x.into()))
        }
        DataType::Float64 => pick(arg.as_primitive::<Float64Type>().values(), picks, float_to_word),
        other => {
            let data = arg.to_data();
            match other.primitive_width() {
                Some(1) => pick(data.buffer::<i8>(0), picks, i64::from),
                Some(2) => pick(data.buffer::<i16>(0), picks, i64::from),
                Some(4) => pick(data.buffer::<i32>(0), picks, i64::from),
                _ => pick(data.buffer::<i64>(0), picks, i64::from),
            }
        }
    }
}

fn blobs(args: &[ArrayRef], picks: &[u32]) -> Result<Packed> {
    let (mut blobs, rows) = (Packed::default(), picks.iter().map(|&row| row as usize));
    let only = args.first().filter(|_| args.len() == 1);
    if let Some(strings) = only.and_then(|arg| arg.as_string_opt::<i32>()) {
        rows.for_each(|row| blobs.push(strings.value(row).as_bytes()));
    } else if let Some(bytes) = only.and_then(|arg| arg.as_binary_opt::<i32>()) {
        rows.for_each(|row| blobs.push(bytes.value(row)));
    } else if let Some(decimals) = only.and_then(|arg| arg.as_primitive_opt::<Decimal128Type>()) {
        rows.for_each(|row| blobs.push(&decimal_to_blob(decimals.value(row))));
    } else {
        encode_keys(&gather(args, picks)?, picks.len())?
            .iter()
            .for_each(|key| blobs.push(key.bytes));
    }
    Ok(blobs)
}

fn map_blobs(blobs: &Packed, write: fn(&[u8], &mut Vec<u8>)) -> Packed {
    let mut mapped = Packed::default();
    blobs.iter().for_each(|blob| mapped.push_with(|out| write(blob, out)));
    mapped
}

/// Inverts each byte. The ending sorts after all that could follow, so a prefix comes last.
fn reverse(blob: &[u8], out: &mut Vec<u8>) {
    for &byte in blob {
        out.push(!byte);
        if byte == 0 {
            out.push(0);
        }
    }
    out.extend([0xff, 0xff]);
}

fn unreverse(blob: &[u8], out: &mut Vec<u8>) {
    let mut bytes = blob[..blob.len().saturating_sub(2)].iter();
    while let Some(&byte) = bytes.next() {
        out.push(!byte);
        if byte == 0xff {
            bytes.next();
        }
    }
}

fn from_words(
    words: Vec<i64>,
    nulls: Option<NullBuffer>,
    data_type: &DataType,
) -> Result<Option<ArrayRef>> {
    let floats = words.iter().map(|&word| word_to_float(word));
    Ok(Some(match data_type {
        DataType::Null => new_null_array(data_type, words.len()),
        DataType::Boolean => {
            Arc::new(BooleanArray::new(words.iter().map(|&word| word == 1).collect(), nulls))
        }
        DataType::Float32 => Arc::new(Float32Array::new(floats.map(|x| x as f32).collect(), nulls)),
        DataType::Float64 => Arc::new(Float64Array::new(floats.collect(), nulls)),
        _ => {
            return match data_type.primitive_width() {
                Some(1) => integers::<Int8Type>(&words, nulls, data_type),
                Some(2) => integers::<Int16Type>(&words, nulls, data_type),
                Some(4) => integers::<Int32Type>(&words, nulls, data_type),
                _ => integers::<Int64Type>(&words, nulls, data_type),
            };
        }
    }))
}

/// A column of `data_type`, which is laid out as `T` is.
fn integers<T: ArrowPrimitiveType<Native: TryFrom<i64>>>(
    words: &[i64],
    nulls: Option<NullBuffer>,
    data_type: &DataType,
) -> Result<Option<ArrayRef>> {
    if words.iter().any(|&word| T::Native::try_from(word).is_err()) {
        return Ok(None);
    }
    let values = words.iter().map(|&word| T::Native::try_from(word).unwrap_or_default());
    let data = PrimitiveArray::<T>::new(values.collect(), nulls).into_data().into_builder();
    Ok(Some(make_array(data.data_type(data_type.clone()).build().or_engine()?)))
}

fn from_blobs(
    blobs: &Packed,
    nulls: Option<NullBuffer>,
    data_type: &DataType,
) -> Result<Option<ArrayRef>> {
    if let DataType::Decimal128(precision, _) = data_type {
        let values: Vec<i128> = blobs.iter().map(blob_to_decimal).collect();
        let fits =
            values.iter().all(|&x| Decimal128Type::is_valid_decimal_precision(x, *precision));
        let decimals = Decimal128Array::new(values.into(), nulls).with_data_type(data_type.clone());
        return Ok(fits.then(|| Arc::new(decimals) as ArrayRef));
    }
    if i32::try_from(blobs.byte_len()).is_err() {
        return Ok(None);
    }
    let (offsets, bytes, _) = BinaryArray::from_iter_values(blobs.iter()).into_parts();
    Ok(Some(match data_type {
        DataType::Utf8 => Arc::new(StringArray::try_new(offsets, bytes, nulls).or_engine()?),
        _ => Arc::new(BinaryArray::new(offsets, bytes, nulls)),
    }))
}

fn lists(blobs: &Packed, nulls: Option<NullBuffer>, data_type: &DataType) -> Result<ArrayRef> {
    let DataType::List(field) = data_type else {
        return Err(Error::Internal(format!("values are collected into a {data_type}")));
    };
    let (mut elements, mut offsets) = (Vec::new(), vec![0]);
    for blob in blobs.iter() {
        let mut reader = Reader::new(blob);
        while !reader.rest().is_empty() {
            elements.push(reader.sized()?);
        }
        offsets.push(i32::try_from(elements.len()).map_err(|_| {
            Error::Value("the arrays of one batch have over 2^31 elements in all".into())
        })?);
    }
    let values = decode_rows(std::slice::from_ref(field.data_type()), elements)?.remove(0);
    let offsets = OffsetBuffer::new(offsets.into());
    Ok(Arc::new(ListArray::try_new(field.clone(), offsets, values, nulls).or_engine()?))
}
