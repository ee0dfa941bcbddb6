//! Functions that measure, join and reshape strings.

use datafusion_functions::{string, unicode};
use memchr::memmem::Finder;

use super::delegate;
use super::memo::Memo;
use crate::expr::binding::{Binding, Call, Functions, Outcome};
use crate::expr::columns::{Bool, Bytes, Finish, Int, Long, Text};

pub(super) const FUNCTIONS: Functions = &[
    ("char_length, character_length", |call| {
        delegate(call, &[Text::param], Int::TYPE, unicode::character_length())
    }),
    ("lower", |call| delegate(call, &[Text::param], Text::TYPE, string::lower())),
    ("upper", |call| delegate(call, &[Text::param], Text::TYPE, string::upper())),
    ("initcap", |call| delegate(call, &[Text::param], Text::TYPE, unicode::initcap())),
    ("reverse", |call| delegate(call, &[Text::param], Text::TYPE, unicode::reverse())),
    ("translate", |call| {
        let params = [Text::param, Text::param, Text::param];
        delegate(call, &params.map(|param| param as _), Text::TYPE, unicode::translate())
    }),
    ("||, concat", concat),
    ("concat_ws", concat_ws),
    ("replace", replace),
    ("repeat", repeat),
    ("lpad", |call| pad(call, true)),
    ("rpad", |call| pad(call, false)),
    ("btrim, trim", |call| trim(call, true, true)),
    ("ltrim", |call| trim(call, true, false)),
    ("rtrim", |call| trim(call, false, true)),
    ("startswith", |call| {
        rowwise!(call, |text: Bytes, start: Bytes| -> Bool { Some(text.starts_with(start)) })
    }),
    ("endswith", |call| {
        rowwise!(call, |text: Bytes, end: Bytes| -> Bool { Some(text.ends_with(end)) })
    }),
    ("ascii", |call| {
        rowwise!(call, |text: Bytes| -> Int { Some(text.first().map_or(0, |b| (*b as i8).into())) })
    }),
    ("chr", |call| {
        rowwise!(call, buffer = [0; 4], |code: Long| -> Text {
            Some(if code < 0 { "" } else { char::from(code as u8).encode_utf8(&mut buffer) })
        })
    }),
    ("elt", elt),
];

/// The longest string, in bytes, that a function makes out of a count.
pub(super) const MAX_LENGTH: usize = 64 << 20;

/// The first `count` characters of `text`.
pub(super) fn first_chars(text: &str, count: usize) -> &str {
    if text.get(..count).is_some_and(|start| start.is_ascii()) {
        return &text[..count];
    }
    text.char_indices().nth(count).map_or(text, |(end, _)| &text[..end])
}

/// A count from SQL as an index, where a negative one is zero.
pub(super) fn count(value: i64) -> usize {
    usize::try_from(value).unwrap_or(0)
}

fn within_limit(bytes: usize) -> Outcome<()> {
    if bytes > MAX_LENGTH {
        return Err(format!("the result is longer than {} MB", MAX_LENGTH >> 20).into());
    }
    Ok(())
}

/// Null if any argument is.
fn concat(call: Call) -> Outcome<Binding> {
    let params = call.accept_repeated(&[Text::param])?;
    call.kernel(params, Text::TYPE, |args| {
        let parts = args.values.iter().map(Text::read).collect::<Outcome<Vec<_>>>()?;
        let (mut out, mut text) = (Text::builder(args.rows), String::new());
        for row in 0..args.rows {
            text.clear();
            let whole = parts.iter().try_for_each(|part| part.get(row).map(|p| text.push_str(p)));
            out.append_option(whole.map(|()| &text));
        }
        out.into_array()
    })
}

/// Skips null parts, and is null only if the separator is.
fn concat_ws(call: Call) -> Outcome<Binding> {
    let params = call.accept_repeated(&[Text::param, Text::param])?;
    call.kernel(params, Text::TYPE, |args| {
        let separators = Text::read(args.value(0)?)?;
        let parts = args.values[1..].iter().map(Text::read).collect::<Outcome<Vec<_>>>()?;
        let (mut out, mut text) = (Text::builder(args.rows), String::new());
        for row in 0..args.rows {
            let parts = parts.iter().filter_map(|part| part.get(row));
            out.append_option(separators.get(row).map(|between| join(parts, between, &mut text)));
        }
        out.into_array()
    })
}

/// Replaces `out` with `parts`, and `separator` between them.
pub(super) fn join<'a, 'p>(
    parts: impl Iterator<Item = &'p str>,
    separator: &str,
    out: &'a mut String,
) -> &'a str {
    out.clear();
    for (index, part) in parts.enumerate() {
        out.push_str(if index > 0 { separator } else { "" });
        out.push_str(part);
    }
    out
}

fn replace(call: Call) -> Outcome<Binding> {
    let finder = |needle: &str| Ok(Finder::new(needle).into_owned());
    rowwise!(call, finders = Memo::new(), out = String::new(), |text: Text,
                                                                from: Text,
                                                                to: Text|
     -> Text {
        out.clear();
        let mut copied = 0;
        let mut replace_at = |at: usize| {
            out.push_str(&text[copied..at]);
            out.push_str(to);
            copied = at + from.len();
        };
        match from.as_bytes() {
            [] => text.match_indices("").for_each(|(at, _)| replace_at(at)),
            [byte] => memchr::memchr_iter(*byte, text.as_bytes()).for_each(replace_at),
            _ => finders.get(from, finder)?.find_iter(text.as_bytes()).for_each(replace_at),
        }
        out.push_str(&text[copied..]);
        Some(&out)
    })
}

fn repeat(call: Call) -> Outcome<Binding> {
    rowwise!(call, |text: Text, times: Long| -> Text {
        within_limit(text.len().saturating_mul(count(times)))?;
        Some(text.repeat(count(times)))
    })
}

fn pad(call: Call, on_left: bool) -> Outcome<Binding> {
    rowwise!(call, out = String::new(), |text: Text, length: Long, fill: Text| -> Text {
        within_limit(count(length))?;
        let text = first_chars(text, count(length));
        out.clear();
        out.push_str(if on_left { "" } else { text });
        out.extend(fill.chars().cycle().take(count(length) - text.chars().count()));
        out.push_str(if on_left { text } else { "" });
        (length >= 0 && !fill.is_empty()).then_some(&out)
    })
}

fn trim(call: Call, start: bool, end: bool) -> Outcome<Binding> {
    rowwise!(call.or_default(1, " "), |text: Text, unwanted: Text| -> Text {
        let is_unwanted = |character| unwanted.contains(character);
        let text = if start { text.trim_start_matches(is_unwanted) } else { text };
        Some(if end { text.trim_end_matches(is_unwanted) } else { text })
    })
}

/// `n, first, second, …`.
fn elt(call: Call) -> Outcome<Binding> {
    let params = call.accept_repeated(&[Long::param, Text::param])?;
    call.kernel(params, Text::TYPE, |args| {
        let numbers = Long::read(args.value(0)?)?;
        let options = args.values[1..].iter().map(Text::read).collect::<Outcome<Vec<_>>>()?;
        let pick = |row| options.get(count(numbers.get(row)?).checked_sub(1)?)?.get(row);
        let mut out = Text::builder(args.rows);
        (0..args.rows).for_each(|row| out.append_option(pick(row)));
        out.into_array()
    })
}
