//! `LIKE`, `SIMILAR TO` and regular expressions.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::ThreadId;

use arrow::array::{ArrayRef, Scalar, StringArray};
use arrow::compute::kernels::comparison::{ilike, like};

use super::lists::TextLists;
use super::maps::TextMaps;
use super::matcher::Matcher;
use super::memo::Memo;
use crate::expr::binding::{Binding, Call, Functions, Outcome};
use crate::expr::columns::{Args, Bool, Int, Long, Text};
use crate::types::{array_of, map_of};

pub(super) const FUNCTIONS: Functions = &[
    ("$like", |call| wildcard_match(call, false)),
    ("$ilike", |call| wildcard_match(call, true)),
    ("$similar", similar),
    ("regexp", regexp),
    ("regexp_extract", extract),
    ("regexp_extract_all", extract_all),
    ("regexp_replace", replace),
    ("regexp_count", count),
    ("regexp_instr", instr),
    ("regexp_substr", substr),
    ("str_to_map", str_to_map),
];

/// Compiled expressions, kept from batch to batch. Each thread that runs the kernel has its own,
/// since an expression takes a lock for every search by any thread but its first.
#[derive(Default)]
struct Matchers(Mutex<HashMap<ThreadId, Memo<Matcher>>>);

impl Matchers {
    /// Runs `kernel` with a memo that is primed with the argument at `index`.
    fn lend(
        &self,
        args: &Args,
        index: usize,
        make: impl Fn(&str) -> Outcome<Matcher>,
        kernel: impl FnOnce(&mut Memo<Matcher>) -> Outcome<ArrayRef>,
    ) -> Outcome<ArrayRef> {
        let idle = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let thread = std::thread::current().id();
        let mut memo = idle().remove(&thread).unwrap_or_else(Memo::new);
        if let Some(pattern) = Text::read(args.value(index)?)?.constant() {
            memo.get(pattern, make)?;
        }
        let result = kernel(&mut memo);
        idle().insert(thread, memo);
        result
    }
}

/// Like `rowwise!`, for functions of `text, pattern, …`; the pattern arrives as a [`Matcher`].
macro_rules! matching {
    ($call:expr, $result:expr, $builder:expr,
     |$text:ident, $matcher:ident $(, $name:ident: $kind:ident)*| $body:expr) => {{
        let call: Call = $call;
        let params = call.accept(&[Text::param, Text::param $(, $kind::param)*])?;
        let matchers = Matchers::default();
        call.kernel(params, $result, move |args| {
            matchers.lend(args, 1, Matcher::new, |memo| {
                each_row!(args, $builder(args.rows), |$text: Text, pattern: Text $(, $name: $kind)*| {
                    let $matcher = memo.get(pattern, Matcher::new)?;
                    $body
                })
            })
        })
    }};
}

fn regexp(call: Call) -> Outcome<Binding> {
    matching!(call, Bool::TYPE, Bool::builder, |text, matcher| Some(matcher.regex.is_match(text)))
}

fn extract(call: Call) -> Outcome<Binding> {
    matching!(call.or_default(2, 0), Text::TYPE, Text::builder, |text, matcher, group: Long| {
        matcher.group(text, group)
    })
}

fn substr(call: Call) -> Outcome<Binding> {
    matching!(call, Text::TYPE, Text::builder, |text, matcher| matcher.group(text, 0))
}

fn extract_all(call: Call) -> Outcome<Binding> {
    let call = call.or_default(2, 1);
    matching!(call, array_of(Text::TYPE), TextLists::new, |text, matcher, group: Long| {
        let group = usize::try_from(group).ok().filter(|group| *group < matcher.groups.len());
        let matches = matcher.regex.captures_iter(text);
        group.map(|group| matches.map(move |found| found.get(group).map(|part| part.as_str())))
    })
}

/// The replacement is plain text: Flink gives `$1` no meaning here.
fn replace(call: Call) -> Outcome<Binding> {
    matching!(call, Text::TYPE, Text::builder, |text, matcher, replacement: Text| {
        Some(matcher.replace_all(text, replacement))
    })
}

fn count(call: Call) -> Outcome<Binding> {
    matching!(call, Int::TYPE, Int::builder, |text, matcher| {
        Some(matcher.regex.find_iter(text).count() as i32)
    })
}

fn instr(call: Call) -> Outcome<Binding> {
    matching!(call, Int::TYPE, Int::builder, |text, matcher| {
        let found = matcher.regex.find(text);
        Some(found.map_or(0, |found| text[..found.start()].chars().count() as i32 + 1))
    })
}

/// `text[, between pairs, between key and value]`, both regular expressions.
fn str_to_map(call: Call) -> Outcome<Binding> {
    let call = call.or_default(1, ",").or_default(2, "=");
    let params = call.accept(&[Text::param, Text::param, Text::param])?;
    let (outer, inner) = (Matchers::default(), Matchers::default());
    call.kernel(params, map_of(Text::TYPE, Text::TYPE), move |args| {
        outer.lend(args, 1, Matcher::new, |outer| {
            inner.lend(args, 2, Matcher::new, |inner| {
                each_row!(args, TextMaps::new(args.rows), |text: Text, pairs: Text, sides: Text| {
                    let sides = &inner.get(sides, Matcher::new)?.regex;
                    let mut pairs: Vec<_> =
                        outer.get(pairs, Matcher::new)?.regex.split(text).collect();
                    while !text.is_empty() && pairs.pop_if(|last| last.is_empty()).is_some() {}
                    Some(pairs.into_iter().map(|pair| {
                        let mut sides = sides.splitn(pair, 2);
                        (sides.next().unwrap_or_default(), sides.next())
                    }))
                })
            })
        })
    })
}

/// The character after `ESCAPE`, which is the third argument.
fn escape_of(call: &Call) -> Outcome<Option<char>> {
    if call.types.len() < 3 {
        return Ok(None);
    }
    let escape = call.word(2)?.parse().map_err(|_| "ESCAPE takes exactly one character")?;
    Ok(Some(escape))
}

/// Splits a pattern into its characters, and for each whether it is escaped.
fn unescape(pattern: &str, escape: Option<char>) -> Outcome<Vec<(char, bool)>> {
    let (mut characters, mut out) = (pattern.chars(), Vec::new());
    while let Some(next) = characters.next() {
        out.push(match Some(next) == escape {
            true => (characters.next().ok_or("the pattern ends with its escape character")?, true),
            false => (next, false),
        });
    }
    Ok(out)
}

/// `LIKE` by Arrow's kernels, whose escape character is always the backslash.
fn wildcard_match(call: Call, ignore_case: bool) -> Outcome<Binding> {
    let (params, escape) = (call.accept_repeated(&[Text::param])?, escape_of(&call)?);
    let respell = move |pattern: &str| -> Outcome<String> {
        let spell = |(character, escaped): (char, bool)| {
            (escaped || character == '\\').then_some('\\').into_iter().chain([character])
        };
        Ok(unescape(pattern, escape)?.into_iter().flat_map(spell).collect())
    };
    let test = if ignore_case { ilike } else { like };
    call.kernel(params, Bool::TYPE, move |args| {
        let given = args.value(1)?;
        let patterns =
            Text::read(given)?.array.iter().map(|pattern| pattern.map(respell).transpose());
        let patterns = patterns.collect::<Outcome<StringArray>>()?;
        Ok(Arc::new(match given.constant {
            true => test(&args.array(0)?, &Scalar::new(patterns))?,
            false => test(&args.array(0)?, &patterns)?,
        }))
    })
}

fn similar(call: Call) -> Outcome<Binding> {
    let (params, escape) = (call.accept_repeated(&[Text::param])?, escape_of(&call)?);
    let make = move |pattern: &str| Matcher::new(&from_similar(pattern, escape)?);
    let matchers = Matchers::default();
    call.kernel(params, Bool::TYPE, move |args| {
        matchers.lend(args, 1, make, |memo| {
            each_row!(args, Bool::builder(args.rows), |text: Text, pattern: Text| {
                Some(memo.get(pattern, make)?.regex.is_match(text))
            })
        })
    })
}

fn from_similar(pattern: &str, escape: Option<char>) -> Outcome<String> {
    let (mut out, mut depth) = (String::new(), 0_usize);
    for (character, escaped) in unescape(pattern, escape)? {
        match character {
            _ if escaped || matches!(character, '\\' | '$') => {
                out.push_str(&regex::escape(character.encode_utf8(&mut [0; 4])));
            }
            '%' if depth == 0 => out.push_str(".*"),
            '_' if depth == 0 => out.push('.'),
            _ => {
                depth = (depth + usize::from(character == '['))
                    .saturating_sub((character == ']').into());
                // The names of classes, as in [[:ALPHA:]], are lower case in a regular expression.
                out.push(if depth > 1 { character.to_ascii_lowercase() } else { character });
            }
        }
    }
    Ok(format!("(?s)^(?:{out})$"))
}
