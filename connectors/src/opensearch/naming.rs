//! The index and the id that a row's values give it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use millrace_runtime::{Error, Result};
use serde_json::value::RawValue;

use crate::documents::Name;

pub(super) type Row<'a> = BTreeMap<Name<'a>, &'a RawValue>;

/// The letters of a date pattern, and where `2026-03-31 23:59:59` has their digits.
const DATE_PARTS: [(&str, Range<usize>); 7] = [
    ("yyyy", 0..4),
    ("yy", 2..4),
    ("MM", 5..7),
    ("dd", 8..10),
    ("HH", 11..13),
    ("mm", 14..16),
    ("ss", 17..19),
];

pub(super) struct IndexName(Vec<Piece>);

enum Piece {
    Text(String),
    Field(String),
    DatePart(String, Range<usize>),
}

impl IndexName {
    pub fn parse(name: &str) -> Result<Self> {
        let malformed = || {
            Error::Invalid(format!(
                "cannot read the index name `{name}`. It may hold {{FIELD}} and {{FIELD|PATTERN}}, \
                 with yyyy, yy, MM, dd, HH, mm and ss in the pattern"
            ))
        };
        let (mut pieces, mut rest) = (Vec::new(), name);
        while let Some((before, after)) = rest.split_once('{') {
            let inside;
            (inside, rest) = after.split_once('}').ok_or_else(malformed)?;
            pieces.push(Piece::Text(before.into()));
            let Some((field, mut pattern)) = inside.split_once('|') else {
                pieces.push(Piece::Field(inside.trim().into()));
                continue;
            };
            while let Some(first) = pattern.chars().next() {
                let run = pattern.len() - pattern.trim_start_matches(first).len();
                let letters;
                (letters, pattern) = pattern.split_at(run);
                pieces.push(match DATE_PARTS.iter().find(|(known, _)| *known == letters) {
                    Some((_, digits)) => Piece::DatePart(field.trim().into(), digits.clone()),
                    None if first.is_alphabetic() => return Err(malformed()),
                    None => Piece::Text(letters.into()),
                });
            }
        }
        pieces.push(Piece::Text(rest.into()));
        Ok(Self(pieces))
    }

    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Text(_) => None,
            Piece::Field(field) | Piece::DatePart(field, _) => Some(field.as_str()),
        })
    }

    pub fn of(&self, row: &Row<'_>) -> Result<String> {
        let mut name = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => name += text,
                Piece::Field(field) => name += &text(row, field)?,
                Piece::DatePart(field, digits) => {
                    let time = text(row, field)?;
                    let part = time.get(digits.clone()).filter(|part| {
                        time.get(4..5) == Some("-") && part.bytes().all(|it| it.is_ascii_digit())
                    });
                    name += part.ok_or_else(|| {
                        Error::Value(format!("`{field}` is `{time}`, which has no such date part"))
                    })?;
                }
            }
        }
        // The server would evaluate this as date arithmetic.
        if name.starts_with('<') {
            return Err(Error::Value(format!("`{name}` is no name for an index")));
        }
        Ok(name)
    }
}

/// The values of `key`, joined by `delimiter`. In all but the last, a backslash marks what could be
/// taken for a delimiter, so that no two keys share an id.
pub(super) fn id(row: &Row<'_>, key: &[String], delimiter: &str) -> Result<Option<String>> {
    let Some((last, others)) = key.split_last() else { return Ok(None) };
    let mut id = String::new();
    for field in others {
        for letter in text(row, field)?.chars() {
            if letter == '\\' || delimiter.starts_with(letter) {
                id.push('\\');
            }
            id.push(letter);
        }
        id += delimiter;
    }
    Ok(Some(id + &text(row, last)?))
}

fn text<'a>(row: &Row<'a>, field: &str) -> Result<Cow<'a, str>> {
    let value = row.iter().find(|(name, _)| name.0 == field).map(|(_, value)| *value);
    match value.map(RawValue::get) {
        None | Some("null") => Err(Error::Value(format!(
            "a row has no value for `{field}`, which its index or id is made of"
        ))),
        Some(json) => Ok(serde_json::from_str(json).map_or(json.into(), |Name(text)| text)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::documents::fields;

    const ROW: &[u8] =
        br#"{"a":"x_\"y","n":12,"at":"2026-03-31T23:59:01Z","math":"<now>","no":null}"#;

    #[test]
    fn values_name_the_index() {
        let name = |pattern| IndexName::parse(pattern)?.of(&fields(ROW)?);
        assert_eq!(name("logs-{n}-{at|yyyy.MM.dd_HH}!").unwrap(), "logs-12-2026.03.31_23!");
        for refused in ["{math}", "{no}", "{n|yyyy}", "{at|MMM}", "{at"] {
            assert!(name(refused).is_err(), "{refused}");
        }
    }

    #[test]
    fn different_keys_have_different_ids() {
        let id = |key: [&str; 2]| id(&fields(ROW).unwrap(), &key.map(String::from), "_");
        assert_eq!(id(["n", "a"]).unwrap().unwrap(), r#"12_x_"y"#);
        assert_eq!(id(["a", "n"]).unwrap().unwrap(), r#"x\_"y_12"#);
    }
}
