//! The SQL type of a Rust type.

use std::any::{TypeId, type_name};

use crate::columnar::{array_of, map_of, row_of};
use arrow::datatypes::DataType;
use millrace_runtime::encoding::{self, Reader};
use millrace_runtime::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::probe::probe;

/// How a value is laid out by [`encoding`], and so how it maps to a column.
#[derive(Debug, Clone)]
pub struct Shape {
    pub(super) kind: Kind,
    pub(super) is_optional: bool,
}

#[derive(Debug, Clone)]
pub(super) enum Kind {
    Boolean,
    Integer(Integer),
    Float,
    Double,
    Char,
    Text,
    Bytes,
    /// An enum without data, with the names of its variants.
    Choice(Vec<String>),
    List(Box<Shape>),
    Map(Box<[Shape; 2]>),
    /// A struct, whose fields are found by name.
    Named(Vec<(String, Shape)>),
    /// A tuple, whose fields are found by position.
    Numbered(Vec<(String, Shape)>),
}

#[derive(Debug, Clone)]
pub(super) struct Integer {
    data_type: DataType,
    pub is_byte: bool,
    pub read: fn(&mut Reader<'_>) -> Result<i64>,
    pub write: fn(i64, &mut Vec<u8>) -> Result<()>,
}

pub(super) fn integer<N>(data_type: DataType) -> Kind
where
    N: Serialize
        + DeserializeOwned
        + 'static
        + Copy
        + std::fmt::Display
        + TryFrom<i64>
        + TryInto<i64>,
{
    fn too_large(number: impl std::fmt::Display, room: &str) -> Error {
        Error::Value(format!("{number} does not fit in {room}. Use a type with room for it"))
    }
    Kind::Integer(Integer {
        data_type,
        is_byte: TypeId::of::<N>() == TypeId::of::<u8>(),
        read: |reader| {
            let number: N = reader.value()?;
            number.try_into().map_err(|_| too_large(number, "BIGINT"))
        },
        write: |number, out| {
            let narrow = N::try_from(number).map_err(|_| too_large(number, type_name::<N>()))?;
            encoding::encode(&narrow, out)
        },
    })
}

impl Shape {
    /// Fails for a type that has no SQL type.
    pub fn of<T: Serialize + DeserializeOwned>() -> Result<Self> {
        encoding::shape_of::<T>()?;
        probe::<T>().map_err(|what| {
            Error::Invalid(format!("{} has no SQL type, as it holds {what}", type_name::<T>()))
        })
    }

    /// The type of a column of such values.
    pub fn data_type(&self) -> DataType {
        match &self.kind {
            Kind::Boolean => DataType::Boolean,
            Kind::Integer(integer) => integer.data_type.clone(),
            Kind::Float => DataType::Float32,
            Kind::Double => DataType::Float64,
            Kind::Char | Kind::Text | Kind::Choice(_) => DataType::Utf8,
            Kind::Bytes => DataType::Binary,
            Kind::List(element) => array_of(element.data_type()),
            Kind::Map(parts) => map_of(parts[0].data_type(), parts[1].data_type()),
            Kind::Named(fields) | Kind::Numbered(fields) => {
                row_of(fields.iter().map(|(name, shape)| (name.clone(), shape.data_type())))
            }
        }
    }

    /// The shape as a table's row: a struct or tuple as it is, and anything else as one column.
    pub fn into_row(self) -> Self {
        match self.kind {
            Kind::Named(_) if !self.is_optional => self,
            _ => self.into_arguments(),
        }
    }

    /// The shape as a function's arguments: a tuple as it is, and anything else as the only one.
    pub fn into_arguments(self) -> Self {
        match self.kind {
            Kind::Numbered(_) if !self.is_optional => self,
            _ => Self { kind: Kind::Numbered(vec![("f0".into(), self)]), is_optional: false },
        }
    }

    /// Those of a struct or tuple.
    pub fn fields(&self) -> &[(String, Shape)] {
        match &self.kind {
            Kind::Named(fields) | Kind::Numbered(fields) => fields,
            _ => &[],
        }
    }
}
