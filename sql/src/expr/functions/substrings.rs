//! Functions that find and cut out parts of strings. Positions count characters from 1.

use super::lists::TextLists;
use super::strings::{count, first_chars};
use crate::expr::binding::{Binding, Call, Functions, Outcome};
use crate::expr::columns::{Int, Long, Text};
use crate::types::array_of;

pub(super) const FUNCTIONS: Functions = &[
    ("substring, substr", substring),
    ("left", |call| {
        rowwise!(call, |text: Text, length: Long| -> Text {
            Some(first_chars(text, count(length)))
        })
    }),
    ("right", |call| {
        rowwise!(call, |text: Text, length: Long| -> Text { Some(last_chars(text, count(length))) })
    }),
    ("overlay", overlay),
    ("locate", |call| {
        rowwise!(call.or_default(2, 1), |part: Text, text: Text, from: Long| -> Int {
            Some(locate(text, part, from))
        })
    }),
    ("instr", instr),
    ("split_index", split_index),
    ("split", split),
];

fn after_chars(text: &str, count: usize) -> &str {
    &text[first_chars(text, count).len()..]
}

fn last_chars(text: &str, count: usize) -> &str {
    let start = text.char_indices().rev().take(count).last();
    start.map_or("", |(start, _)| &text[start..])
}

/// A negative start counts from the end, and a negative length gives null.
fn substring(call: Call) -> Outcome<Binding> {
    rowwise!(call.or_default(2, i32::MAX), |text: Text, start: Long, length: Long| -> Text {
        let from_end = count(start.saturating_neg());
        let rest = match start {
            0.. => after_chars(text, count(start - 1)),
            _ if from_end > text.chars().count() => "",
            _ => last_chars(text, from_end),
        };
        (length >= 0).then(|| first_chars(rest, count(length)))
    })
}

fn overlay(call: Call) -> Outcome<Binding> {
    let as_long_as_part = call.types.len() == 3;
    rowwise!(call.or_default(3, 0), out = String::new(), |text: Text,
                                                          part: Text,
                                                          start: Long,
                                                          length: Long|
     -> Text {
        let head = first_chars(text, count(start.saturating_sub(1)));
        let length = if as_long_as_part { part.chars().count() } else { count(length) };
        out.clear();
        out.extend([head, part, after_chars(&text[head.len()..], length)]);
        Some(if start < 1 || head.len() == text.len() { text } else { &out })
    })
}

/// The position of `part` in `text`, looking from the position `from`, or 0.
fn locate(text: &str, part: &str, from: i64) -> i32 {
    if part.is_empty() {
        return 1;
    }
    let skipped = first_chars(text, count(from.saturating_sub(1))).len();
    text[skipped..].find(part).map_or(0, |at| position(text, skipped + at))
}

fn position(text: &str, byte: usize) -> i32 {
    text[..byte].chars().count() as i32 + 1
}

/// `text, part[, from[, occurrence]]`. A negative `from` searches backwards from the end.
fn instr(call: Call) -> Outcome<Binding> {
    let call = call.or_default(2, 1).or_default(3, 1);
    rowwise!(call, |text: Text, part: Text, from: Long, occurrence: Long| -> Int {
        let earlier = count(occurrence).checked_sub(1).ok_or("the occurrence must be positive")?;
        let starts = text.char_indices().map(|(at, _)| at);
        let found = match from {
            0 => None,
            1.. => {
                starts.skip(count(from - 1)).filter(|at| text[*at..].starts_with(part)).nth(earlier)
            }
            _ => {
                let searched = &text[..text.len() - last_chars(text, count(-(from + 1))).len()];
                let starts = starts.rev().filter(|at| *at < searched.len());
                starts.filter(|at| searched[*at..].starts_with(part)).nth(earlier)
            }
        };
        Some(found.map_or(0, |at| position(text, at)))
    })
}

/// `text, separator, index from 0`. A number as the separator is a character's code.
fn split_index(call: Call) -> Outcome<Binding> {
    if call.types.get(1).is_some_and(|separator| separator.is_integer()) {
        return rowwise!(call, |text: Text, code: Long, index: Long| -> Text {
            let code = u8::try_from(code).ok().filter(|code| *code > 0);
            code.and_then(|code| piece(text, char::from(code).encode_utf8(&mut [0; 2]), index))
        });
    }
    rowwise!(call, |text: Text, separator: Text, index: Long| -> Text {
        piece(text, separator, index)
    })
}

fn piece<'a>(text: &'a str, separator: &str, index: i64) -> Option<&'a str> {
    let index = usize::try_from(index).ok().filter(|_| !text.is_empty())?;
    match separator.as_bytes() {
        [] => text.split(char::is_whitespace).nth(index),
        [byte] => {
            let mut cuts = memchr::memchr_iter(*byte, text.as_bytes());
            let start = if index == 0 { 0 } else { cuts.nth(index - 1)? + 1 };
            text.get(start..cuts.next().unwrap_or(text.len()))
        }
        _ => text.split(separator).nth(index),
    }
}

/// An empty separator splits into characters.
fn split(call: Call) -> Outcome<Binding> {
    let params = call.accept(&[Text::param, Text::param])?;
    call.kernel(params, array_of(Text::TYPE), |args| {
        each_row!(args, TextLists::new(args.rows), |text: Text, separator: Text| {
            let parts = text.split(separator);
            Some(parts.filter(|part| !separator.is_empty() || !part.is_empty()).map(Some))
        })
    })
}
