//! Goes through the elements of an array or the members of an object.

use serde::de::{self, DeserializeSeed, IntoDeserializer};

use super::value::{Json, unquote};
use crate::syntax::json::scan::{self, Item};
use crate::typed::cell::{Outcome, Refusal};

pub struct Members<'j, 'de, 's> {
    json: &'j mut Json<'de, 's>,
    start: usize,
    closing: u8,
    is_closed: bool,
    /// The names of a struct's fields; `None` for a map or an array.
    names: Option<&'static [&'static str]>,
    /// The name after the last one found, which most likely comes next.
    likely: usize,
    /// For each name, whether a key has taken it or spells it exactly; known once that matters.
    taken: Vec<bool>,
    key: &'de [u8],
}

impl<'j, 'de, 's> Members<'j, 'de, 's> {
    #[inline]
    pub fn new(
        json: &'j mut Json<'de, 's>,
        closing: u8,
        names: Option<&'static [&'static str]>,
    ) -> Self {
        let start = json.at;
        Self {
            json,
            start,
            closing,
            is_closed: false,
            names,
            likely: 0,
            taken: Vec::new(),
            key: &[],
        }
    }

    /// Moves to the next element or key, if there is one.
    #[inline]
    fn advance(&mut self) -> Outcome<bool> {
        let Json { bytes, at, .. } = self.json;
        if !self.is_closed {
            (*at, self.is_closed) =
                match scan::next_item(bytes, *at, *at == self.start, self.closing)? {
                    Item::At(item) => (item, false),
                    Item::End(end) => (end, true),
                };
        }
        Ok(!self.is_closed)
    }

    #[inline]
    pub fn close(mut self) -> Outcome<()> {
        match self.advance()? {
            true => Err(de::Error::custom("there are more elements than the type holds")),
            false => Ok(()),
        }
    }

    /// The field that the key stands for: by its exact name or else, if only one fits and no other
    /// key has that name, in any letter case.
    #[inline]
    fn field(&mut self, names: &[&str]) -> Outcome<Option<usize>> {
        let key = &self.key[1..self.key.len() - 1];
        if names.get(self.likely).is_some_and(|name| name.as_bytes() == key) {
            return Ok(Some(self.likely));
        }
        let key = unquote(self.key, self.json.at)?;
        if let Some(exact) = names.iter().position(|name| *name == key) {
            return Ok(Some(exact));
        }
        let lower = (!key.is_ascii()).then(|| key.to_lowercase());
        let mut fitting = (0..names.len()).filter(|&index| match &lower {
            Some(lower) => names[index].to_lowercase() == *lower,
            None => names[index].eq_ignore_ascii_case(&key),
        });
        let (Some(index), None) = (fitting.next(), fitting.next()) else { return Ok(None) };
        if self.taken.is_empty() {
            self.taken = self.spelled_exactly(names)?;
        }
        Ok((!std::mem::replace(&mut self.taken[index], true)).then_some(index))
    }

    fn spelled_exactly(&self, names: &[&str]) -> Outcome<Vec<bool>> {
        let (bytes, mut at, mut found) = (self.json.bytes, self.start, vec![false; names.len()]);
        while let Item::At(item) = scan::next_item(bytes, at, at == self.start, b'}')? {
            let (key, value) = scan::key(bytes, item)?;
            let key = unquote(key, item)?;
            if let Some(index) = names.iter().position(|name| *name == key) {
                found[index] = true;
            }
            at = scan::value(bytes, value)?;
        }
        Ok(found)
    }
}

impl<'de> de::SeqAccess<'de> for Members<'_, 'de, '_> {
    type Error = Refusal;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Outcome<Option<S::Value>> {
        self.advance()?.then(|| seed.deserialize(&mut *self.json)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Members<'_, 'de, '_> {
    type Error = Refusal;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Outcome<Option<S::Value>> {
        if !self.advance()? {
            return Ok(None);
        }
        let (key, value) = scan::key(self.json.bytes, self.json.at)?;
        self.key = key;
        let read = match self.names {
            None => seed.deserialize(&mut *self.json),
            Some(names) => match self.field(names)? {
                Some(index) => {
                    if let (1, Some(seen)) = (self.json.depth, self.json.seen.get_mut(index)) {
                        *seen = true;
                    }
                    self.likely = index + 1;
                    seed.deserialize(names[index].into_deserializer())
                }
                None => seed.deserialize(unquote(key, self.json.at)?.into_deserializer()),
            },
        };
        self.json.at = value;
        read.map(Some)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Outcome<S::Value> {
        let at = self.json.at;
        seed.deserialize(&mut *self.json).map_err(|refusal| {
            refusal.near(at).within(&unquote(self.key, at).unwrap_or_default()).into()
        })
    }
}
