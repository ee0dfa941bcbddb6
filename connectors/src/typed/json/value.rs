//! A deserializer for one value of JSON, which takes numbers in quotes and keys in any letter case.

use std::borrow::Cow;

use serde::de::{self, Deserializer, Expected, IntoDeserializer, Unexpected, Visitor};

use super::members::Members;
use crate::syntax::json::fault::Fault;
use crate::syntax::json::scan::{self, HALF_A_CHARACTER};
use crate::syntax::parse::ShortNumber;
use crate::typed::cell::{Cell, Outcome, Refusal, Spellings};

/// As in `serde_json`. A type's own code takes more of the stack for each level than scanning does.
const MAX_DEPTH: usize = 128;

pub struct Json<'de, 's> {
    pub bytes: &'de [u8],
    /// The start of the next value, or the end of the last.
    pub at: usize,
    pub depth: usize,
    pub spellings: &'s mut Spellings,
    /// For each name of the outermost struct, whether it has come.
    pub seen: &'s mut [bool],
}

/// The text of a string that has been scanned.
#[inline]
pub fn unquote(quoted: &[u8], at: usize) -> Outcome<Cow<'_, str>> {
    let text = match quoted.contains(&b'\\') {
        true => serde_json::from_slice(quoted).map(Cow::Owned).ok(),
        false => str::from_utf8(&quoted[1..quoted.len() - 1]).map(Cow::Borrowed).ok(),
    };
    text.ok_or_else(|| Fault::new(HALF_A_CHARACTER.into(), at).into())
}

impl<'de, 's> Json<'de, 's> {
    fn starts_with(&self, byte: u8) -> bool {
        self.bytes.get(self.at) == Some(&byte)
    }

    /// Passes the value, and gives it as it is written.
    #[inline]
    fn skip(&mut self) -> Outcome<&'de [u8]> {
        let start = self.at;
        self.at = scan::value(self.bytes, start)?;
        Ok(&self.bytes[start..self.at])
    }

    #[cold]
    fn mismatch(&self, expected: &dyn Expected) -> Refusal {
        let found = match scan::value(self.bytes, self.at) {
            Ok(end) => crate::syntax::excerpt(&self.bytes[self.at..end]),
            Err(fault) => return fault.into(),
        };
        de::Error::invalid_type(Unexpected::Other(&found), expected)
    }

    /// The text of a string, a number or a boolean, and whether it had no quotes.
    #[inline]
    fn text(&mut self, expected: &dyn Expected) -> Outcome<(Cow<'de, str>, bool)> {
        let start = self.at;
        if let Some(quote) = scan::plain_string(self.bytes, start)
            && let Ok(text) = str::from_utf8(&self.bytes[start + 1..quote])
        {
            self.at = quote + 1;
            return Ok((Cow::Borrowed(text), false));
        }
        match self.bytes.get(start) {
            Some(b'{' | b'[' | b'n') => Err(self.mismatch(expected)),
            Some(b'"') => Ok((unquote(self.skip()?, start)?, false)),
            _ => Ok((Cow::Borrowed(str::from_utf8(self.skip()?).unwrap_or_default()), true)),
        }
    }

    /// Lets `visit` go through an array or object.
    #[inline]
    fn nested<V: Visitor<'de>>(
        &mut self,
        brackets: [u8; 2],
        names: Option<&'static [&'static str]>,
        visitor: V,
        visit: impl FnOnce(V, &mut Members<'_, 'de, 's>) -> Outcome<V::Value>,
    ) -> Outcome<V::Value> {
        if !self.starts_with(brackets[0]) {
            return Err(self.mismatch(&visitor));
        }
        if self.depth == MAX_DEPTH {
            return Err(de::Error::custom(format!("values nest more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let mut members = Members::new(self, brackets[1], names);
        let value = visit(visitor, &mut members)?;
        members.close()?;
        self.depth -= 1;
        Ok(value)
    }

    /// For the types that take whatever they find, where there is nothing to be lenient about.
    fn strictly(&mut self) -> Outcome<serde_json::Deserializer<serde_json::de::SliceRead<'de>>> {
        self.skip().map(serde_json::Deserializer::from_slice)
    }
}

macro_rules! through_cells {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
            let (text, is_literal) = self.text(&visitor)?;
            Cell { text: &text, is_literal, is_null: false, spellings: self.spellings }.$method(visitor)
        }
    )*};
}

macro_rules! integers {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
            let number = ShortNumber::at(self.bytes, self.at);
            let Some((Some(value), end)) = number.map(|(it, end)| (it.integer(i64::MAX), end)) else {
                return self.deserialize_i128(visitor);
            };
            self.at = end;
            visitor.visit_i64(value)
        }
    )*};
}

macro_rules! strictly {
    ($($method:ident($($argument:ident)?))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: &'static str,)? visitor: V) -> Outcome<V::Value> {
            self.strictly()?.$method($($argument,)? visitor).map_err(de::Error::custom)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Json<'de, '_> {
    type Error = Refusal;

    integers!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    integers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    through_cells!(deserialize_i128 deserialize_u128 deserialize_f32 deserialize_f64 deserialize_bool);
    through_cells!(deserialize_char deserialize_str deserialize_string deserialize_identifier);
    strictly!(deserialize_any() deserialize_bytes() deserialize_byte_buf());
    strictly!(deserialize_unit() deserialize_unit_struct(name));

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        self.skip().and_then(|_| visitor.visit_unit())
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        match self.bytes.get(self.at..) {
            Some([b'n', ..]) => self.skip().and_then(|_| visitor.visit_none()),
            Some([b'"', b'"', ..]) => self.skip().and_then(|_| self.spellings.visit_empty(visitor)),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Outcome<V::Value> {
        // This is how `RawValue` makes itself known.
        if name.starts_with("$serde_json") {
            return self
                .strictly()?
                .deserialize_newtype_struct(name, visitor)
                .map_err(de::Error::custom);
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        self.nested(*b"[]", None, visitor, |visitor, items| visitor.visit_seq(items))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Outcome<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: usize,
        visitor: V,
    ) -> Outcome<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        self.nested(*b"{}", None, visitor, |visitor, members| visitor.visit_map(members))
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Outcome<V::Value> {
        self.nested(*b"{}", Some(names), visitor, |visitor, members| visitor.visit_map(members))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Outcome<V::Value> {
        if self.starts_with(b'"') {
            let (variant, _) = self.text(&visitor)?;
            return visitor.visit_enum(variant.into_deserializer());
        }
        self.nested(*b"{}", None, visitor, |visitor, members| {
            visitor.visit_enum(de::value::MapAccessDeserializer::new(members))
        })
    }
}
