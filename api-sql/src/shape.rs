//! The SQL type of a Rust type.

use std::any::type_name;

use arrow::datatypes::DataType;
use millrace::Stored;
use millrace_runtime::encoding::{self, Reader};
use millrace_runtime::{Error, Result};
use millrace_sql::types::{array_of, map_of, row_of};
use serde_reflection::{
    ContainerFormat, Format, Registry, Samples, Tracer, TracerConfig, VariantFormat,
};

/// Also what stops a type that holds itself.
const MAX_DEPTH: usize = 32;

/// How a value is laid out by [`encoding`], and so how it maps to a column.
#[derive(Debug, Clone)]
pub(crate) struct Shape {
    pub kind: Kind,
    pub is_optional: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum Kind {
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
pub(crate) struct Integer {
    data_type: DataType,
    pub read: fn(&mut Reader<'_>) -> Result<i64>,
    pub write: fn(i64, &mut Vec<u8>) -> Result<()>,
}

fn integer<N>(data_type: DataType) -> Kind
where
    N: Stored + Copy + std::fmt::Display + TryFrom<i64> + TryInto<i64>,
{
    fn too_large(number: impl std::fmt::Display, room: &str) -> Error {
        Error::Value(format!("{number} does not fit in {room}. Use a type with room for it"))
    }
    Kind::Integer(Integer {
        data_type,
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
    pub fn of<T: Stored>() -> Result<Self> {
        encoding::shape_of::<T>()?;
        let shape = trace::<T>().map_err(|_| {
            "a type that checks its content, as dates and decimals do. Use a String or a number"
        });
        shape.and_then(|(format, registry)| Self::new(&format, &registry, 0)).map_err(|what| {
            Error::Invalid(format!("{} has no SQL type, as it holds {what}", type_name::<T>()))
        })
    }

    fn new(format: &Format, registry: &Registry, depth: usize) -> Result<Self, &'static str> {
        if depth > MAX_DEPTH {
            return Err("itself, or more than 32 levels of types");
        }
        let inner = |format: &Format| Self::new(format, registry, depth + 1);
        let numbered = |formats: &[Format]| {
            let fields = formats.iter().enumerate();
            let fields = fields.map(|(index, format)| Ok((format!("f{index}"), inner(format)?)));
            fields.collect::<Result<_, &'static str>>().map(Kind::Numbered)
        };
        let kind = match format {
            Format::Bool => Kind::Boolean,
            Format::I8 => integer::<i8>(DataType::Int8),
            Format::U8 => integer::<u8>(DataType::Int16),
            Format::I16 => integer::<i16>(DataType::Int16),
            Format::U16 => integer::<u16>(DataType::Int32),
            Format::I32 => integer::<i32>(DataType::Int32),
            Format::U32 => integer::<u32>(DataType::Int64),
            Format::I64 => integer::<i64>(DataType::Int64),
            Format::U64 => integer::<u64>(DataType::Int64),
            Format::I128 | Format::U128 => return Err("an integer of 128 bits"),
            Format::F32 => Kind::Float,
            Format::F64 => Kind::Double,
            Format::Char => Kind::Char,
            Format::Str => Kind::Text,
            Format::Bytes => Kind::Bytes,
            Format::Option(value) => {
                return match inner(value)? {
                    Self { kind, is_optional: false } => Ok(Self { kind, is_optional: true }),
                    _ => Err("an Option of an Option"),
                };
            }
            // A list of bytes is encoded as a byte string is.
            Format::Seq(element) if **element == Format::U8 => Kind::Bytes,
            Format::Seq(element) => Kind::List(Box::new(inner(element)?)),
            Format::Map { key, value } => Kind::Map(Box::new([inner(key)?, inner(value)?])),
            Format::Unit if depth == 0 => Kind::Numbered(Vec::new()),
            Format::Tuple(fields) => numbered(fields)?,
            Format::TupleArray { content, size } => numbered(&vec![(**content).clone(); *size])?,
            Format::TypeName(name) => match registry.get(name) {
                Some(ContainerFormat::NewTypeStruct(value)) => return inner(value),
                Some(ContainerFormat::TupleStruct(fields)) => numbered(fields)?,
                Some(ContainerFormat::Struct(fields)) => {
                    let fields = fields.iter().map(|it| Ok((it.name.clone(), inner(&it.value)?)));
                    Kind::Named(fields.collect::<Result<_, &'static str>>()?)
                }
                Some(ContainerFormat::Enum(variants)) => {
                    let names = variants.values().map(|variant| match variant.value {
                        VariantFormat::Unit => Ok(variant.name.clone()),
                        _ => Err("an enum with data. Use a struct of Options"),
                    });
                    Kind::Choice(names.collect::<Result<_, _>>()?)
                }
                Some(ContainerFormat::UnitStruct) | None => return Err("a type without values"),
            },
            Format::Unit | Format::Variable(_) => return Err("a type without values"),
        };
        Ok(Self { kind, is_optional: false })
    }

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

/// Each pass sees one more variant of every enum that has been marked for another look.
fn trace<T: Stored>() -> serde_reflection::Result<(Format, Registry)> {
    let (samples, tracer) = (Samples::new(), || Tracer::new(TracerConfig::default()));
    let (mut survey, mut tracer) = (tracer(), tracer());
    survey.trace_type_once::<T>(&samples)?;
    let names = survey.registry_unchecked();
    loop {
        let (format, _) = tracer.trace_type_once::<T>(&samples)?;
        if names.keys().filter_map(|name| tracer.check_incomplete_enum(name)).count() == 0 {
            return Ok((format, tracer.registry_unchecked()));
        }
    }
}
