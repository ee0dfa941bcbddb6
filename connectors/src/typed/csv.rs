//! Reads records into values: by name under a header, and otherwise in order.

use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

use super::ReadValues;
use super::cell::{Cell, Outcome, Refusal, Spellings};
use super::shape::{Shape, field_count};
use crate::CsvOptions;
use crate::format::{BadInput, Block, Flaw, Progress};
use crate::syntax::csv::Table;
use crate::syntax::csv::header::{Header, best_candidate};

pub struct CsvReader {
    table: Table,
    shape: Shape,
    has_aliases: bool,
    spellings: Spellings,
}

impl CsvReader {
    pub fn new<T: DeserializeOwned>(options: &CsvOptions) -> Self {
        let shape = Shape::of::<T>();
        let columns = if shape == Shape::Single { 1 } else { field_count::<T>() };
        let find = move |head: &Block, options: &CsvOptions| find_header(head, shape, options);
        Self {
            table: Table::new(options, columns, Box::new(find)),
            shape,
            has_aliases: columns != shape.names().len(),
            spellings: Spellings::new(options.conventions),
        }
    }
}

/// A header need not name every field of a struct, since some may be optional.
fn find_header(
    head: &Block,
    shape: Shape,
    options: &CsvOptions,
) -> Result<Option<Header>, BadInput> {
    let names = shape.names();
    let Some(best) = best_candidate(head, names, options)? else { return Ok(None) };
    let is_header = options.header == Some(true)
        || matches!(shape, Shape::Map | Shape::Any)
        || best.names() >= names.len().clamp(1, 2);
    let has_numbers = best.fields.iter().any(|text| {
        text.trim_start_matches(['-', '+', '.']).starts_with(|c: char| c.is_ascii_digit())
    });
    if !is_header && best.names() > 0 && !has_numbers && !options.ignore_parse_errors {
        return Err(best.refuse(
            "this line looks like a header, but names only one field; name the fields as the file \
             does, or set `header` in `CsvOptions` to say whether it is one"
                .into(),
        ));
    }
    let positions = match best.names() {
        0 => (0..names.len()).map(Some).collect(),
        _ => best.named.clone(),
    };
    is_header.then(|| best.accept(positions)).transpose()
}

impl<T: DeserializeOwned> ReadValues<T> for CsvReader {
    fn read(&mut self, block: &Block<'_>, values: &mut Vec<T>) -> Result<Progress, BadInput> {
        let (bytes, shape) = (block.bytes, self.shape);
        self.table.read_rows(block, |table: &Table| {
            let read = self.spellings.read_row(|spellings| {
                let mut row = Row { table, bytes, shape, next: 0, spellings };
                match shape {
                    Shape::Single => T::deserialize(row.cell(0)),
                    _ => T::deserialize(&mut row),
                }
            });
            let value =
                read.map_err(|Refusal(fault)| Flaw { field: fault.field, cause: fault.cause })?;
            values.push(value);
            Ok(())
        })
    }

    fn resume(&mut self, head: &[u8]) -> Result<(), BadInput> {
        self.table.resume(head)
    }

    fn absent_fields(&self) -> Vec<String> {
        let positions = self.table.header.iter().flat_map(|header| &header.positions);
        let absent = self.shape.names().iter().zip(positions).filter(|(_, at)| at.is_none());
        absent.filter(|_| !self.has_aliases).map(|(&name, _)| name.to_owned()).collect()
    }
}

struct Row<'a> {
    table: &'a Table,
    bytes: &'a [u8],
    shape: Shape,
    /// The next of a struct's names under a header, and otherwise the next of the record's fields.
    next: usize,
    spellings: &'a mut Spellings,
}

impl<'a> Row<'a> {
    #[inline]
    fn cell(&mut self, position: usize) -> Cell<'_> {
        let field = self.table.record.field(self.bytes, position).unwrap_or_default();
        // The whole line is UTF-8, and delimiters are ASCII.
        let text = str::from_utf8(field).unwrap_or_default();
        let is_null = text.trim_ascii().is_empty()
            || self.table.options.null_literal.as_deref() == Some(text);
        Cell { text, is_literal: false, is_null, spellings: self.spellings }
    }

    /// The name and the position of the next field under a header.
    #[inline]
    fn named(&mut self) -> Option<(&'a str, usize)> {
        let header = self.table.header.as_ref()?;
        let Shape::Struct(names) = self.shape else {
            return Some((header.names.get(self.next)?, self.next));
        };
        self.next += header.positions[self.next..].iter().position(Option::is_some)?;
        Some((names[self.next], header.positions[self.next]?))
    }
}

impl<'de> Deserializer<'de> for &mut Row<'_> {
    type Error = Refusal;

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        seq tuple tuple_struct map struct enum identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        if self.table.header.is_some() && self.shape != Shape::Sequence {
            return visitor.visit_map(self);
        }
        let value = visitor.visit_seq(&mut *self)?;
        let mut rest = self.table.record.fields(self.bytes).skip(self.next);
        if self.table.options.ignore_extra_fields || rest.all(<[u8]>::is_empty) {
            return Ok(value);
        }
        let (found, read) = (self.table.record.len(), self.next);
        Err(de::Error::custom(format!("the line has {found} fields, and the row's type {read}")))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Outcome<V::Value> {
        visitor.visit_newtype_struct(self)
    }
}

impl<'de> de::SeqAccess<'de> for Row<'_> {
    type Error = Refusal;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Outcome<Option<S::Value>> {
        let (position, names) = (self.next, self.shape.names());
        // The width of a struct's line has been checked, and may be short by option.
        if position >= self.table.record.len() && position >= names.len() {
            return Ok(None);
        }
        self.next += 1;
        seed.deserialize(self.cell(position)).map(Some).map_err(|Refusal(fault)| {
            let number = (position + 1).to_string();
            fault.within(names.get(position).copied().unwrap_or(&number)).into()
        })
    }
}

impl<'de> de::MapAccess<'de> for Row<'_> {
    type Error = Refusal;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Outcome<Option<S::Value>> {
        self.named().map(|(name, _)| seed.deserialize(name.into_deserializer())).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Outcome<S::Value> {
        let (name, position) =
            self.named().ok_or_else(|| <Refusal as de::Error>::custom("no field is left"))?;
        self.next += 1;
        seed.deserialize(self.cell(position)).map_err(|Refusal(fault)| fault.within(name).into())
    }
}
