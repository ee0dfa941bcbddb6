//! Reads JSON into values.

mod members;
mod value;

use serde::de::DeserializeOwned;

use self::value::Json;
use super::ReadValues;
use super::cell::Spellings;
use super::shape::{Shape, field_count};
use crate::Conventions;
use crate::format::{BadInput, Block, Progress};
use crate::syntax::json::fault::Fault;
use crate::syntax::json::{self, scan};

pub struct JsonReader {
    shape: Shape,
    spellings: Spellings,
    /// For each name of a struct, whether a row has had it. Empty if some are aliases.
    seen: Vec<bool>,
}

impl JsonReader {
    pub fn new<T: DeserializeOwned>(conventions: Conventions) -> Self {
        let (shape, fields) = (Shape::of::<T>(), field_count::<T>());
        let seen = vec![false; if fields == shape.names().len() { fields } else { 0 }];
        Self { shape, spellings: Spellings::new(conventions), seen }
    }
}

/// Passes what stands between two rows, but for a bracket that opens a row of this shape.
#[inline]
fn next_row(shape: Shape, bytes: &[u8], mut at: usize) -> usize {
    loop {
        at = scan::whitespace(bytes, at);
        let holds_objects = || bytes.get(scan::whitespace(bytes, at + 1)) == Some(&b'{');
        match (bytes.get(at), shape) {
            (Some(b'['), Shape::Sequence) => return at,
            (Some(b'['), Shape::Any | Shape::Absent) if !holds_objects() => return at,
            (Some(b'[' | b']' | b','), _) => at += 1,
            _ => return at,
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
        json::read_rows(block, |bytes, at| next_row(shape, bytes, at), read_row)
    }

    fn absent_fields(&self) -> Vec<String> {
        let absent = self.shape.names().iter().zip(&self.seen).filter(|(_, seen)| !**seen);
        absent.map(|(&name, _)| name.to_owned()).collect()
    }
}
