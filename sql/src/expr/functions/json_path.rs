//! JSON documents and the paths into them. Only the levels that a path visits are decoded.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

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

    /// The value at a path that is not plural.
    pub fn find_one<'a>(&self, document: Json<'a>) -> Option<Json<'a>> {
        self.steps.iter().try_fold(document, |json, step| step.child(json))
    }

    pub fn find_all<'a>(&self, document: Json<'a>) -> Vec<Json<'a>> {
        self.steps.iter().fold(vec![document], |found, step| match step {
            Step::Every => found.into_iter().flat_map(Json::children).collect(),
            _ => found.into_iter().filter_map(|json| step.child(json)).collect(),
        })
    }
}

impl Step {
    fn child<'a>(&self, json: Json<'a>) -> Option<Json<'a>> {
        match self {
            Self::Member(name) if json.is_object() => {
                serde_json::Deserializer::from_str(json.0).deserialize_map(Member(name)).ok()?
            }
            Self::Element(index) => {
                let elements = json.elements();
                let index = if *index < 0 { index + elements.len() as i64 } else { *index };
                elements.get(usize::try_from(index).ok()?).copied()
            }
            _ => None,
        }
    }
}

/// Picks the last member with this name out of an object, without collecting the others.
struct Member<'n>(&'n str);

impl<'a> Visitor<'a> for Member<'_> {
    type Value = Option<Json<'a>>;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some((Key(key), value)) = members.next_entry::<Key, &RawValue>()? {
            found = (key == self.0).then(|| Json(value.get())).or(found);
        }
        Ok(found)
    }
}
