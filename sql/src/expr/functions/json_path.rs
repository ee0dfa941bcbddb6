//! JSON documents and the paths into them. Only the levels that a path visits are decoded.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use smallvec::SmallVec;

use crate::expr::binding::Outcome;

/// How deeply the part of a document that is written out again may nest.
const MAX_DEPTH: usize = 128;

/// Well-formed JSON text.
#[derive(Clone, Copy)]
pub(super) struct Json<'a>(&'a str);

/// A string that borrows from the document unless it has escapes.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Json<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        serde_json::from_str::<&RawValue>(text).ok().map(|raw| Self(raw.get()))
    }

    pub fn is_null(self) -> bool {
        self.0 == "null"
    }

    pub fn is_array(self) -> bool {
        self.0.starts_with('[')
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    pub fn is_string(self) -> bool {
        self.0.starts_with('"')
    }

    /// The content of a string, or a number or boolean as it is written.
    pub fn scalar(self) -> Option<Cow<'a, str>> {
        if self.is_string() {
            return serde_json::from_str::<Key>(self.0).ok().map(|key| key.0);
        }
        (!self.is_array() && !self.is_object()).then_some(self.0.into())
    }

    /// An object's members, by key.
    fn members(self) -> BTreeMap<Key<'a>, &'a RawValue> {
        if self.is_object() {
            serde_json::from_str(self.0).unwrap_or_default()
        } else {
            BTreeMap::new()
        }
    }

    pub fn elements(self) -> Vec<Self> {
        let raw: Vec<&RawValue> = if self.is_array() {
            serde_json::from_str(self.0).unwrap_or_default()
        } else {
            Vec::new()
        };
        raw.into_iter().map(|raw| Self(raw.get())).collect()
    }

    fn children(self) -> Vec<Self> {
        let values = self.members().into_values().map(|raw| Self(raw.get()));
        values.chain(self.elements()).collect()
    }

    /// Appends the value without spaces and with its keys in order, as Flink writes JSON.
    pub fn write(self, out: &mut String) -> Outcome<()> {
        self.write_at(0, out)
    }

    fn write_at(self, depth: usize, out: &mut String) -> Outcome<()> {
        if depth > MAX_DEPTH {
            return Err(format!("a JSON value is nested more than {MAX_DEPTH} deep").into());
        }
        let comma = |index| if index > 0 { "," } else { "" };
        if self.is_object() {
            out.push('{');
            for (index, (key, value)) in self.members().into_iter().enumerate() {
                out.extend([comma(index), &quoted(&key.0), ":"]);
                Self(value.get()).write_at(depth + 1, out)?;
            }
            out.push('}');
        } else if self.is_array() {
            out.push('[');
            for (index, element) in self.elements().into_iter().enumerate() {
                out.push_str(comma(index));
                element.write_at(depth + 1, out)?;
            }
            out.push(']');
        } else {
            match self.scalar().filter(|_| self.is_string()) {
                Some(text) => out.push_str(&quoted(&text)),
                None => out.push_str(self.0),
            }
        }
        Ok(())
    }
}

pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

enum Step {
    Member(String),
    /// From the end if negative.
    Element(i64),
    Every,
}

/// `[lax | strict] $` followed by `.name`, `['name']`, `[0]`, `.*` and `[*]`.
pub(super) struct Path {
    /// Whether a path that leads nowhere is empty rather than an error.
    pub lax: bool,
    steps: Vec<Step>,
}

impl Path {
    pub fn new(text: &str) -> Outcome<Self> {
        // A path with no root starts with a name.
        let rooted = if text.contains('$') { text.trim().into() } else { format!("$.{text}") };
        Self::read(&rooted).ok_or_else(|| {
            let known = ".name, ['name'], [0], .* and [*]";
            format!("the JSON path '{text}' is not supported; after $ it can have {known}").into()
        })
    }

    fn read(text: &str) -> Option<Self> {
        let (mode, mut rest) = text.split_once('$')?;
        let lax = mode.trim().eq_ignore_ascii_case("lax");
        if !lax && !mode.is_empty() && !mode.trim().eq_ignore_ascii_case("strict") {
            return None;
        }
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let step;
            (step, rest) =
                Self::step(rest.strip_prefix('.').filter(|r| r.starts_with('[')).unwrap_or(rest))?;
            steps.push(step);
        }
        Some(Self { lax, steps })
    }

    fn step(text: &str) -> Option<(Step, &str)> {
        if let Some(text) = text.strip_prefix('.') {
            let (name, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
            let step = if name == "*" { Step::Every } else { Step::Member(name.into()) };
            return (!name.is_empty() && !name.contains('(')).then_some((step, rest));
        }
        let text = text.strip_prefix('[')?.trim_start();
        if let Some(quote) = text.chars().next().filter(|first| ['\'', '"'].contains(first)) {
            let (name, rest) = text[1..].split_once(quote)?;
            return Some((Step::Member(name.into()), rest.trim_start().strip_prefix(']')?));
        }
        match text.split_once(']')? {
            ("*", rest) => Some((Step::Every, rest)),
            (index, rest) => Some((Step::Element(index.trim().parse().ok()?), rest)),
        }
    }

    /// Whether the path gives a list of values rather than one.
    pub fn is_plural(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Every))
    }

    /// The value at a path that is not plural, if `document` is well-formed.
    pub fn find_one<'a>(&self, document: &'a str) -> Option<Json<'a>> {
        Descent(&self.steps).through(document)
    }

    pub fn find_all<'a>(&self, document: Json<'a>) -> Vec<Json<'a>> {
        self.steps.iter().fold(vec![document], |found, step| match step {
            Step::Every => found.into_iter().flat_map(Json::children).collect(),
            _ => found
                .into_iter()
                .filter_map(|json| Descent(std::slice::from_ref(step)).through(json.0))
                .collect(),
        })
    }
}

/// Follows steps into a value in the one pass that also checks it.
#[derive(Clone, Copy)]
struct Descent<'s>(&'s [Step]);

impl Descent<'_> {
    fn through(self, text: &str) -> Option<Json<'_>> {
        let mut reader = serde_json::Deserializer::from_str(text);
        self.deserialize(&mut reader).ok()?.filter(|_| reader.end().is_ok())
    }
}

impl<'a> DeserializeSeed<'a> for Descent<'_> {
    type Value = Option<Json<'a>>;

    fn deserialize<D: Deserializer<'a>>(self, value: D) -> Result<Self::Value, D::Error> {
        match self.0 {
            [] => <&RawValue>::deserialize(value).map(|raw| Some(Json(raw.get()))),
            _ => value.deserialize_any(self),
        }
    }
}

/// Scalars have nothing to descend into.
macro_rules! dead_ends {
    ($($visit:ident($($kind:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $kind)?) -> Result<Self::Value, E> { Ok(None) })*
    };
}

impl<'a> Visitor<'a> for Descent<'_> {
    type Value = Option<Json<'a>>;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("JSON")
    }

    dead_ends!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    /// Of members with the same name, the last counts.
    fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(Key(key)) = members.next_key()? {
            match self.0 {
                [Step::Member(name), rest @ ..] if *name == key => {
                    found = members.next_value_seed(Descent(rest))?;
                }
                _ => _ = members.next_value::<IgnoredAny>()?,
            }
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut elements = SmallVec::<[&RawValue; 8]>::new();
        while let Some(element) = items.next_element()? {
            elements.push(element);
        }
        let [Step::Element(index), rest @ ..] = self.0 else { return Ok(None) };
        let index = if *index < 0 { index + elements.len() as i64 } else { *index };
        let element = usize::try_from(index).ok().and_then(|index| elements.get(index));
        Ok(element.and_then(|element| Descent(rest).through(element.get())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_finds_its_value_only_in_a_well_formed_document() {
        let cases = [
            ("$.a.b", r#"{"a": 1, "a": {"b": [2]}, "c": 3}"#, Some("[2]")),
            ("$.a.b", r#"{"a": {"b": 1}, "a": null}"#, None),
            ("$.a[-1].b", r#" {"a": [0, {"b": 1e999}]} "#, Some("1e999")),
            ("$.a[2]", r#"{"a": [0, 1]}"#, None),
            ("$[0]", r#"{"0": 1}"#, None),
            ("$.a", r#"{"a": 1, "b": }"#, None),
            ("$.a", r#"{"a": 1} 2"#, None),
            ("$", " true ", Some("true")),
        ];
        for (path, document, expected) in cases {
            let found = Path::new(path).unwrap().find_one(document);
            assert_eq!(found.map(|json| json.0), expected, "{path} in {document}");
        }
    }
}
