//! Reads JSON into values.

mod members;
mod value;

use serde::de::DeserializeOwned;

use self::value::Json;
use super::ReadValues;
use super::cell::Spellings;
use super::shape::{Shape, field_count};
use crate::Conventions;
use crate::format::{BadInput, Block, Flaw, Progress};
use crate::syntax::json::fault::Fault;
use crate::syntax::json::{self, Arrays, Document};

pub struct JsonReader {
    shape: Shape,
    document: Document,
    spellings: Spellings,
    /// For each name of a struct, whether a row has had it. Empty if some are aliases.
    seen: Vec<bool>,
}

impl JsonReader {
    pub fn new<T: DeserializeOwned>(conventions: Conventions) -> Self {
        let (shape, fields) = (Shape::of::<T>(), field_count::<T>());
        let seen = vec![false; if fields == shape.names().len() { fields } else { 0 }];
        let arrays = match shape {
            Shape::Sequence => Arrays::AreRows,
            Shape::Any | Shape::Absent => Arrays::AreRowsUnlessOfObjects,
            _ => Arrays::HoldRows,
        };
        Self {
            shape,
            document: Document::new(arrays),
            spellings: Spellings::new(conventions),
            seen,
        }
    }
}

impl<T: DeserializeOwned> ReadValues<T> for JsonReader {
    fn read(&mut self, block: &Block<'_>, values: &mut Vec<T>) -> Result<Progress, BadInput> {
        let (bytes, shape) = (block.bytes, self.shape);
        if let (true, Shape::Struct(names)) = (block.at_start, shape) {
            json::refuse_wrapper(block, |key| {
                names.iter().any(|name| name.eq_ignore_ascii_case(key))
            })?;
        }
        let read_row = |at| {
            let read = self.spellings.read_row(|spellings| {
                let mut json = Json { bytes, at, depth: 0, spellings, seen: &mut self.seen };
                Ok((T::deserialize(&mut json)?, json.at))
            });
            let (value, end) = read.map_err(|refusal| refusal.near(at))?;
            if end == bytes.len() && !block.at_end && bytes[end - 1].is_ascii_digit() {
                return Err(Fault::expected("the rest of the number", bytes, end));
            }
            values.push(value);
            Ok(end)
        };
        self.document.read_rows(block, read_row)
    }

    fn resume(&mut self, head: &[u8]) -> Result<(), BadInput> {
        self.document.resume(head)
    }

    fn end(&mut self) -> Result<(), Flaw> {
        self.document.end()
    }

    fn absent_fields(&self) -> Vec<String> {
        let absent = self.shape.names().iter().zip(&self.seen).filter(|(_, seen)| !**seen);
        absent.map(|(&name, _)| name.to_owned()).collect()
    }
}
