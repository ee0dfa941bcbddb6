//! What kind of value a type reads, found by letting it ask a deserializer that only refuses.

use serde::de::value::MapDeserializer;
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{self:?}")]
pub enum Shape {
    /// With the names of its fields, aliases too.
    Struct(&'static [&'static str]),
    Map,
    Sequence,
    /// Whatever the input holds.
    Any,
    Single,
    /// It reads nothing.
    Absent,
}

impl Shape {
    pub fn of<T: DeserializeOwned>() -> Self {
        T::deserialize(Probe { field: None }).err().unwrap_or(Self::Absent)
    }

    pub fn names(self) -> &'static [&'static str] {
        if let Self::Struct(names) = self { names } else { &[] }
    }
}

/// How many fields a struct has, which is fewer than its names if there are aliases.
pub fn field_count<T: DeserializeOwned>() -> usize {
    let exists = |&index: &u64| {
        T::deserialize(Probe { field: Some(index) }).is_err_and(|shape| shape != Shape::Absent)
    };
    (0..Shape::of::<T>().names().len() as u64).take_while(exists).count()
}

impl de::Error for Shape {
    fn custom<M: std::fmt::Display>(_: M) -> Self {
        Self::Absent
    }
}

struct Probe {
    /// The field of a struct whose shape is wanted instead of the struct's.
    field: Option<u64>,
}

impl IntoDeserializer<'_, Shape> for Probe {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! refuse_as {
    ($shape:ident: $($method:ident($($argument:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $argument,)* _: V) -> Result<V::Value, Shape> {
            Err(Shape::$shape)
        }
    )*};
}

impl<'de> Deserializer<'de> for Probe {
    type Error = Shape;

    refuse_as!(Any: deserialize_any());
    refuse_as!(Absent: deserialize_ignored_any());
    refuse_as!(Map: deserialize_map());
    refuse_as!(Sequence: deserialize_seq() deserialize_tuple(usize) deserialize_tuple_struct(&'static str, usize));
    refuse_as!(Single: deserialize_bool() deserialize_char() deserialize_str() deserialize_string());
    refuse_as!(Single: deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64());
    refuse_as!(Single: deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64());
    refuse_as!(Single: deserialize_f32() deserialize_f64());
    refuse_as!(Single: deserialize_enum(&'static str, &'static [&'static str]));
    forward_to_deserialize_any!(i128 u128 bytes byte_buf unit unit_struct identifier);

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Shape> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Shape> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Shape> {
        let index = self.field.ok_or(Shape::Struct(names))?;
        visitor.visit_map(MapDeserializer::new(std::iter::once((index, Probe { field: None }))))
    }
}
