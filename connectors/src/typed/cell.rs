//! Reads a single value from its text: a field of CSV, or a string or number in JSON.

use std::any::type_name;
use std::fmt::Display;

use chrono::{DateTime, FixedOffset, NaiveTime, SecondsFormat};
use serde::de::{self, Deserializer, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

use crate::Conventions;
use crate::syntax::excerpt;
use crate::syntax::json::fault::Fault;
use crate::syntax::parse::{self, Moment, Parsed};

/// A [`Fault`] as serde passes it on.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.cause)]
pub struct Refusal(pub Box<Fault>);

pub type Outcome<T> = Result<T, Refusal>;

/// Serde's own errors say nothing of where they arose.
const NOWHERE: usize = usize::MAX;

impl Refusal {
    /// Places the fault at `at`, unless its place is known.
    pub fn near(mut self, at: usize) -> Box<Fault> {
        if self.0.at == NOWHERE {
            self.0.at = at;
        }
        self.0
    }
}

impl de::Error for Refusal {
    fn custom<M: Display>(message: M) -> Self {
        Self(Fault::new(message.to_string(), NOWHERE))
    }
}

impl From<Box<Fault>> for Refusal {
    fn from(fault: Box<Fault>) -> Self {
        Self(fault)
    }
}

/// What the cells of a row share.
///
/// Each library's type for a time takes one spelling, and serde does not tell which type is asking.
/// So when a text that spells a time is refused, the row is read again with that text respelled.
pub struct Spellings {
    conventions: Conventions,
    /// How many texts this attempt at the row has read.
    texts: usize,
    /// By the number of a text in its row: the spellings left, the one to try last.
    respelled: Vec<(usize, Vec<String>)>,
    /// The optional types that have refused an empty text, which for them is therefore no value.
    never_empty: Vec<&'static str>,
    is_worth_retrying: bool,
}

impl Spellings {
    pub fn new(conventions: Conventions) -> Self {
        let (respelled, never_empty) = Default::default();
        Self { conventions, texts: 0, respelled, never_empty, is_worth_retrying: false }
    }

    #[inline]
    pub fn read_row<T>(&mut self, mut read: impl FnMut(&mut Self) -> Outcome<T>) -> Outcome<T> {
        self.respelled.clear();
        loop {
            (self.texts, self.is_worth_retrying) = (0, false);
            match read(self) {
                Err(_) if self.is_worth_retrying => {}
                outcome => return outcome,
            }
        }
    }

    /// Reads an empty text as `Some` if the type takes it, as a string does, and else as `None`.
    #[cold]
    pub fn visit_empty<'de, V: Visitor<'de>>(&mut self, visitor: V) -> Outcome<V::Value> {
        let name = type_name::<V::Value>();
        if self.never_empty.contains(&name) {
            return visitor.visit_none();
        }
        let cell = Cell { text: "", is_literal: false, is_null: false, spellings: self };
        visitor.visit_some(cell).inspect_err(|_| {
            self.never_empty.push(name);
            self.is_worth_retrying = true;
        })
    }

    #[inline]
    fn visit<'de, V: Visitor<'de>>(&mut self, text: &str, visitor: V) -> Outcome<V::Value> {
        self.texts += 1;
        let respelled = self.respelled.iter().find(|(number, _)| *number == self.texts);
        let spelling = respelled.and_then(|(_, left)| left.last()).map_or(text, String::as_str);
        visitor.visit_str(spelling).map_err(|refusal| self.respell::<V::Value>(text, refusal))
    }

    #[cold]
    fn respell<T>(&mut self, text: &str, mut refusal: Refusal) -> Refusal {
        match self.respelled.iter_mut().find(|(number, _)| *number == self.texts) {
            Some((_, left)) => self.is_worth_retrying = left.pop().is_some() && !left.is_empty(),
            None => match parse::moment(text.trim().as_bytes(), 9, self.conventions) {
                Ok(moment) => {
                    self.respelled.push((self.texts, spellings_of(moment).unwrap_or_default()));
                    self.is_worth_retrying = true;
                }
                Err(why) if type_name::<T>().contains("Date") => refusal.0.cause = why.into(),
                Err(_) => {}
            },
        }
        refusal.0.cause = format!("cannot read {}: {}", excerpt(text.as_bytes()), refusal.0.cause);
        refusal
    }
}

/// As a date, as a reading of the clock in UTC, and as an instant. A time without an offset is UTC.
fn spellings_of(Moment { seconds, fraction, offset }: Moment) -> Option<Vec<String>> {
    let offset = offset.unwrap_or(0);
    let instant = DateTime::from_timestamp(seconds - offset, fraction as u32)?;
    let zoned = instant.with_timezone(&FixedOffset::east_opt(offset as i32)?);
    let date = (zoned.time() == NaiveTime::MIN).then(|| zoned.date_naive().to_string());
    let times =
        [format!("{:?}", instant.naive_utc()), zoned.to_rfc3339_opts(SecondsFormat::AutoSi, true)];
    Some(date.into_iter().chain(times).collect())
}

pub struct Cell<'a> {
    pub text: &'a str,
    /// Whether it is a number of JSON, whose fraction starts with a point under any conventions.
    pub is_literal: bool,
    /// Whether an optional value is absent.
    pub is_null: bool,
    pub spellings: &'a mut Spellings,
}

impl Cell<'_> {
    #[inline]
    fn parse<N>(&self, kind: &str, parse: impl Fn(&[u8]) -> Parsed<N>) -> Outcome<N> {
        let text = self.text.as_bytes().trim_ascii();
        let parsed = match self.spellings.conventions.decimal_comma && !self.is_literal {
            true => parse::with_decimal_point(text).and_then(|number| parse(&number)),
            false => parse(text),
        };
        parsed.map_err(|why| {
            let why = if text.is_empty() { "it is empty; make the field an Option" } else { why };
            de::Error::custom(format!("cannot read {} as {kind}: {why}", excerpt(text)))
        })
    }

    fn integer<'de, V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        match self.parse("an integer", |text| parse::integer(text, i64::MAX)) {
            Ok(value) => visitor.visit_i64(value),
            Err(refusal) => match self.text.trim() {
                text if let Ok(value) = text.parse() => visitor.visit_u64(value),
                text if let Ok(value) = text.parse() => visitor.visit_i128(value),
                text if let Ok(value) = text.parse() => visitor.visit_u128(value),
                _ => Err(refusal),
            },
        }
    }
}

macro_rules! integers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
            self.integer(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Cell<'_> {
    type Error = Refusal;

    integers!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128);
    integers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128);
    forward_to_deserialize_any!(bytes byte_buf seq tuple tuple_struct map struct unit unit_struct ignored_any);

    /// A number or a boolean if that is how it would be written, so that `007` stays text.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        use serde_json::Value::{Bool, Number};
        match serde_json::from_str(self.text) {
            _ if self.is_null => visitor.visit_unit(),
            Ok(value @ (Bool(_) | Number(_))) => {
                value.deserialize_any(visitor).map_err(de::Error::custom)
            }
            _ => self.deserialize_str(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        visitor.visit_bool(self.parse("a boolean", parse::boolean)?)
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        visitor.visit_f64(self.parse("a number", parse::float::<f32>)?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        visitor.visit_f64(self.parse("a number", parse::float::<f64>)?)
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        self.spellings.visit(self.text, visitor)
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        visitor.visit_str(self.text)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        visitor.visit_str(self.text)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        if self.is_null { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Outcome<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Outcome<V::Value> {
        visitor.visit_enum(self.text.into_deserializer())
    }
}
