//! What was made from pattern arguments, so that a pattern is not compiled for every row.

use hashbrown::HashMap;

use crate::expr::binding::Outcome;

/// A column of patterns is mostly a table of rules. One with more starts afresh now and then.
const MAX_PATTERNS: usize = 256;

pub(super) struct Memo<T> {
    made: Vec<(String, T)>,
    places: HashMap<String, usize>,
    last: usize,
}

impl<T> Memo<T> {
    pub fn new() -> Self {
        Self { made: Vec::new(), places: HashMap::new(), last: 0 }
    }

    /// A memo that has seen the argument if it is constant, and so has refused a bad one.
    pub fn primed(constant: Option<&str>, make: impl FnOnce(&str) -> Outcome<T>) -> Outcome<Self> {
        let mut memo = Self::new();
        constant.map(|text| memo.find(text, make)).transpose()?;
        Ok(memo)
    }

    #[inline]
    pub fn get(&mut self, text: &str, make: impl FnOnce(&str) -> Outcome<T>) -> Outcome<&mut T> {
        if self.made.get(self.last).is_none_or(|(known, _)| known != text) {
            self.last = self.find(text, make)?;
        }
        Ok(&mut self.made[self.last].1)
    }

    fn find(&mut self, text: &str, make: impl FnOnce(&str) -> Outcome<T>) -> Outcome<usize> {
        if let Some(&place) = self.places.get(text) {
            return Ok(place);
        }
        if self.made.len() == MAX_PATTERNS {
            *self = Self::new();
        }
        self.made.push((text.into(), make(text)?));
        self.places.insert(text.into(), self.made.len() - 1);
        Ok(self.made.len() - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_that_take_turns_are_made_once_and_endless_ones_are_forgotten() {
        let (mut memo, mut made) = (Memo::new(), 0);
        for number in (0..100).map(|row| row % 7).chain(7..1000) {
            let make = |text: &str| {
                made += 1;
                Ok(text.to_owned())
            };
            assert_eq!(*memo.get(&number.to_string(), make).unwrap(), number.to_string());
        }
        assert_eq!(made, 1000);
        assert!(memo.made.len() <= MAX_PATTERNS);
    }
}
