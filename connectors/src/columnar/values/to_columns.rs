//! From Rust's values to Arrow's columns, by way of their encoding.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryArray, BooleanArray, Float64Array, Int64Array, ListArray, MapArray,
    NullBufferBuilder, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use millrace_runtime::encoding::{self, Reader};
use millrace_runtime::{Error, Result};
use serde::Serialize;

use super::shape::{Kind, Shape};

/// A column of the type of `shape`, with a null for each `None`.
pub fn to_column<'a, T: Serialize + 'a>(
    shape: &Shape,
    values: impl IntoIterator<Item = Option<&'a T>>,
) -> Result<ArrayRef> {
    let (mut builder, mut bytes) = (Builder::new(shape), Vec::new());
    for value in values {
        let Some(value) = value else {
            builder.push_null();
            continue;
        };
        bytes.clear();
        encoding::encode(value, &mut bytes)?;
        builder.push(&mut Reader::new(&bytes))?;
    }
    builder.finish().map_err(|cause| Error::Value(format!("a value has no form in SQL: {cause}")))
}

/// Uses only the lists that its kind needs.
struct Builder<'a> {
    shape: &'a Shape,
    nulls: NullBufferBuilder,
    integers: Vec<i64>,
    floats: Vec<f64>,
    bytes: Vec<u8>,
    /// Of each string, list or map.
    lengths: Vec<usize>,
    children: Vec<Builder<'a>>,
}

impl<'a> Builder<'a> {
    fn new(shape: &'a Shape) -> Self {
        let children = match &shape.kind {
            Kind::List(element) => vec![Self::new(element)],
            Kind::Map(parts) => parts.iter().map(Self::new).collect(),
            _ => shape.fields().iter().map(|(_, shape)| Self::new(shape)).collect(),
        };
        let (integers, floats, bytes, lengths) = Default::default();
        Self { shape, nulls: NullBufferBuilder::new(0), integers, floats, bytes, lengths, children }
    }

    fn push(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        if self.shape.is_optional && !reader.value::<bool>()? {
            self.push_null();
            return Ok(());
        }
        self.nulls.append_non_null();
        match &self.shape.kind {
            Kind::Boolean => self.integers.push(reader.value::<bool>()?.into()),
            Kind::Integer(integer) => self.integers.push((integer.read)(reader)?),
            Kind::Float => self.floats.push(reader.value::<f32>()?.into()),
            Kind::Double => self.floats.push(reader.value()?),
            Kind::Char => self.push_bytes(reader.value::<char>()?.to_string().as_bytes()),
            Kind::Text | Kind::Bytes => self.push_bytes(reader.value()?),
            Kind::Choice(names) => {
                let name = names.get(reader.value::<u32>()? as usize);
                let unknown = || Error::Value("an enum has a variant that it cannot read".into());
                self.push_bytes(name.ok_or_else(unknown)?.as_bytes());
            }
            Kind::List(_) | Kind::Map(_) => {
                let len = reader.value()?;
                self.lengths.push(len);
                (0..len).try_for_each(|_| self.push_children(reader))?;
            }
            Kind::Named(_) | Kind::Numbered(_) => self.push_children(reader)?,
        }
        Ok(())
    }

    fn push_children(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        self.children.iter_mut().try_for_each(|child| child.push(reader))
    }

    fn push_bytes(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.lengths.push(bytes.len());
    }

    fn push_null(&mut self) {
        self.nulls.append_null();
        match &self.shape.kind {
            Kind::Boolean | Kind::Integer(_) => self.integers.push(0),
            Kind::Float | Kind::Double => self.floats.push(0.0),
            Kind::Named(_) | Kind::Numbered(_) => {
                self.children.iter_mut().for_each(Self::push_null);
            }
            _ => self.lengths.push(0),
        }
    }

    fn finish(mut self) -> Result<ArrayRef, ArrowError> {
        let total = self.lengths.iter().sum();
        i32::try_from(total).map_err(|_| ArrowError::OffsetOverflowError(total))?;
        let (data_type, len) = (self.shape.data_type(), self.nulls.len());
        let (nulls, offsets) = (self.nulls.finish(), OffsetBuffer::from_lengths(self.lengths));
        let children = self.children.into_iter().map(Self::finish);
        let mut children = children.collect::<Result<Vec<_>, _>>()?;
        let array: ArrayRef = match &data_type {
            DataType::Boolean => {
                Arc::new(BooleanArray::new(self.integers.iter().map(|&n| n == 1).collect(), nulls))
            }
            DataType::Float32 | DataType::Float64 => {
                Arc::new(Float64Array::try_new(self.floats.into(), nulls)?)
            }
            DataType::Utf8 | DataType::Binary => {
                Arc::new(BinaryArray::try_new(offsets, self.bytes.into(), nulls)?)
            }
            DataType::List(field) => {
                Arc::new(ListArray::try_new(field.clone(), offsets, children.remove(0), nulls)?)
            }
            DataType::Map(field, _) => {
                let blank = arrow::array::new_empty_array(field.data_type());
                let entries =
                    StructArray::try_new(blank.as_struct().fields().clone(), children, None)?;
                Arc::new(MapArray::try_new(field.clone(), offsets, entries, nulls, false)?)
            }
            DataType::Struct(fields) => {
                Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls, len)?)
            }
            _ => Arc::new(Int64Array::try_new(self.integers.into(), nulls)?),
        };
        cast(&array, &data_type)
    }
}
