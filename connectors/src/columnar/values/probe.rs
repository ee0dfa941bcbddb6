//! Finds a type's [`Shape`] by having it deserialise made-up values.

use std::cell::{Cell, RefCell};

use arrow::datatypes::DataType::{Int8, Int16, Int32, Int64};
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};

use super::shape::{Kind, Shape, integer};

/// Also what stops a type that holds itself.
const MAX_DEPTH: usize = 32;

/// Completes "the type holds …".
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Unfit(&'static str);

impl serde::de::Error for Unfit {
    fn custom<T>(_: T) -> Self {
        Self(
            "an enum with data or aliases, or a type that checks its content as a date does. Use \
             a String, a number or a struct of Options",
        )
    }
}

/// Pass `n` tries the `n`th variant of every enum, so that none with data goes unseen.
pub(super) fn probe<T: DeserializeOwned>() -> Result<Shape, Unfit> {
    let (most_variants, found, mut variant) = (Cell::new(1), RefCell::default(), 0);
    while variant < most_variants.get() {
        T::deserialize(Probe { found: &found, depth: 0, variant, most_variants: &most_variants })?;
        variant += 1;
    }
    found.into_inner().pop().ok_or(Unfit("no value"))
}

#[derive(Clone, Copy)]
struct Probe<'a> {
    /// A stack: each value leaves its shape here, in place of those of its parts.
    found: &'a RefCell<Vec<Shape>>,
    depth: usize,
    variant: usize,
    most_variants: &'a Cell<usize>,
}

impl Probe<'_> {
    fn note(self, kind: Kind) {
        self.found.borrow_mut().push(Shape { kind, is_optional: false });
    }

    /// What `visit` gives, and the shapes of the `count` parts that it reads.
    fn parts<V>(
        self,
        count: usize,
        visit: impl FnOnce(Self) -> Result<V, Unfit>,
    ) -> Result<(V, Vec<Shape>), Unfit> {
        if self.depth >= MAX_DEPTH {
            return Err(Unfit("itself, or more than 32 levels of types"));
        }
        let before = self.found.borrow().len();
        let value = visit(Self { depth: self.depth + 1, ..self })?;
        let parts = self.found.borrow_mut().split_off(before);
        if parts.len() == count { Ok((value, parts)) } else { Err(Unfit("fields with aliases")) }
    }

    fn sequence<'de, V: Visitor<'de>>(
        self,
        len: usize,
        visitor: V,
    ) -> Result<(V::Value, Vec<Shape>), Unfit> {
        let items = |inner| SeqDeserializer::new(std::iter::repeat_n(inner, len));
        self.parts(len, |inner| visitor.visit_seq(items(inner)))
    }
}

impl IntoDeserializer<'_, Unfit> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! scalars {
    ($($method:ident: $kind:expr, $visit:ident($value:expr);)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
            self.note($kind);
            visitor.$visit($value)
        }
    )*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Unfit;

    scalars! {
        deserialize_bool: Kind::Boolean, visit_bool(true);
        deserialize_i8: integer::<i8>(Int8), visit_i8(1);
        deserialize_u8: integer::<u8>(Int16), visit_u8(1);
        deserialize_i16: integer::<i16>(Int16), visit_i16(1);
        deserialize_u16: integer::<u16>(Int32), visit_u16(1);
        deserialize_i32: integer::<i32>(Int32), visit_i32(1);
        deserialize_u32: integer::<u32>(Int64), visit_u32(1);
        deserialize_i64: integer::<i64>(Int64), visit_i64(1);
        deserialize_u64: integer::<u64>(Int64), visit_u64(1);
        deserialize_f32: Kind::Float, visit_f32(1.0);
        deserialize_f64: Kind::Double, visit_f64(1.0);
        deserialize_char: Kind::Char, visit_char('1');
        deserialize_str: Kind::Text, visit_str("1");
        deserialize_string: Kind::Text, visit_str("1");
        deserialize_bytes: Kind::Bytes, visit_bytes(&[]);
        deserialize_byte_buf: Kind::Bytes, visit_bytes(&[]);
    }

    serde::forward_to_deserialize_any! { i128 u128 unit_struct identifier ignored_any }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Unfit> {
        Err(Unfit("an integer of 128 bits, or a type without values"))
    }

    /// Only as the arguments of a function that has none.
    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
        self.note(Kind::Numbered(Vec::new()));
        if self.depth == 0 { visitor.visit_unit() } else { self.deserialize_any(visitor) }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
        let (value, mut parts) = self.parts(1, |inner| visitor.visit_some(inner))?;
        if std::mem::replace(&mut parts[0].is_optional, true) {
            return Err(Unfit("an Option of an Option"));
        }
        self.found.borrow_mut().extend(parts);
        Ok(value)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Unfit> {
        let (value, parts) = self.parts(1, |inner| visitor.visit_newtype_struct(inner))?;
        self.found.borrow_mut().extend(parts);
        Ok(value)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
        let (value, mut parts) = self.sequence(1, visitor)?;
        self.note(match parts.remove(0) {
            // A list of bytes is encoded as a byte string is.
            Shape { kind: Kind::Integer(it), is_optional: false } if it.is_byte => Kind::Bytes,
            element => Kind::List(Box::new(element)),
        });
        Ok(value)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
        let entries = |inner| MapDeserializer::new(std::iter::once((inner, inner)));
        let (value, mut parts) = self.parts(2, |inner| visitor.visit_map(entries(inner)))?;
        self.note(Kind::Map(Box::new([parts.remove(0), parts.remove(0)])));
        Ok(value)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Unfit> {
        let (value, parts) = self.sequence(len, visitor)?;
        self.note(Kind::Numbered((0..len).map(|index| format!("f{index}")).zip(parts).collect()));
        Ok(value)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Unfit> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Unfit> {
        let (value, parts) = self.sequence(fields.len(), visitor)?;
        self.note(Kind::Named(fields.iter().map(ToString::to_string).zip(parts).collect()));
        Ok(value)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Unfit> {
        self.most_variants.set(self.most_variants.get().max(variants.len()));
        self.note(Kind::Choice(variants.iter().map(ToString::to_string).collect()));
        // This gives only a variant without data, and refuses the others.
        let variant = self.variant.min(variants.len().saturating_sub(1)) as u32;
        visitor.visit_enum(IntoDeserializer::<Unfit>::into_deserializer(variant))
    }
}
