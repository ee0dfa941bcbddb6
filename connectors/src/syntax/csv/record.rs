//! Splits a line into fields. Unlike the lenient readers, it reports a quote that is out of place.

use std::ops::Range;

use memchr::{memchr, memchr2, memchr3};

use super::CsvOptions;
use crate::syntax::count;

/// The fields of the record that was split last.
pub struct Record {
    pub delimiter: u8,
    quote: Option<u8>,
    escape: Option<u8>,
    pub trim: bool,
    comments: bool,
    fields: Vec<Field>,
    /// The text of the fields that had escapes.
    unescaped: Vec<u8>,
}

enum Field {
    Input(Range<usize>),
    Unescaped(Range<usize>),
}

pub enum Stop {
    /// More input could complete the record.
    Unfinished,
    Malformed(&'static str),
}

impl Record {
    pub fn new(options: &CsvOptions) -> Self {
        Self {
            delimiter: options.delimiter.unwrap_or(b','),
            quote: options.quote,
            escape: options.escape,
            trim: options.trim_spaces,
            comments: options.allow_comments,
            fields: Vec::new(),
            unescaped: Vec::new(),
        }
    }

    /// How many fields there are; none in a comment.
    pub fn len(&self) -> usize {
        self.fields.len()
    }

    #[inline]
    pub fn field<'a>(&'a self, bytes: &'a [u8], index: usize) -> Option<&'a [u8]> {
        Some(match self.fields.get(index)? {
            Field::Input(range) => &bytes[range.clone()],
            Field::Unescaped(range) => &self.unescaped[range.clone()],
        })
    }

    pub fn fields<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        (0..self.len()).filter_map(|index| self.field(bytes, index))
    }

    /// How many fields hold more than spaces.
    pub fn filled(&self, bytes: &[u8]) -> usize {
        self.fields(bytes).filter(|field| !field.trim_ascii().is_empty()).count()
    }

    /// Splits the record at `at` and returns where the next one starts.
    pub fn split(&mut self, bytes: &[u8], mut at: usize, at_end: bool) -> Result<usize, Stop> {
        self.fields.clear();
        self.unescaped.clear();
        if self.comments && bytes.get(at) == Some(&b'#') {
            return next_line(bytes, at, at_end).ok_or(Stop::Unfinished);
        }
        loop {
            if self.trim {
                at = self.spaces(bytes, at);
            }
            at = match self.quote {
                Some(quote) if bytes.get(at) == Some(&quote) => {
                    self.quoted(bytes, at + 1, quote, at_end)?
                }
                _ => self.bare(bytes, at),
            };
            match bytes.get(at) {
                Some(&byte) if byte == self.delimiter => at += 1,
                Some(b'\n') => return Ok(at + 1),
                Some(b'\r') | None => return next_line(bytes, at, at_end).ok_or(Stop::Unfinished),
                Some(_) => {
                    return Err(Stop::Malformed(
                        "text follows a closing quote; double the quotes inside a field, or set \
                         'csv.escape-character' or 'csv.field-delimiter'",
                    ));
                }
            }
        }
    }

    fn spaces(&self, bytes: &[u8], at: usize) -> usize {
        at + bytes[at..].iter().take_while(|&&byte| byte == b' ' && byte != self.delimiter).count()
    }

    fn bare(&mut self, bytes: &[u8], start: usize) -> usize {
        let (mut at, mut copied, kept) = (start, start, self.unescaped.len());
        let end = loop {
            let rest = &bytes[at..];
            let length = memchr3(self.delimiter, b'\n', b'\r', rest).unwrap_or(rest.len());
            match self.escape.and_then(|escape| memchr(escape, &rest[..length])) {
                Some(escape) if escape + 1 < rest.len() => {
                    self.unescape(&bytes[copied..at + escape], rest[escape + 1]);
                    at += escape + 2;
                    copied = at;
                }
                _ => break at + length,
            }
        };
        let last = &bytes[copied..end];
        let length = if self.trim { last.trim_ascii_end().len() } else { last.len() };
        self.end_field(bytes, copied..copied + length, kept);
        end
    }

    fn quoted(
        &mut self,
        bytes: &[u8],
        mut at: usize,
        quote: u8,
        at_end: bool,
    ) -> Result<usize, Stop> {
        let kept = self.unescaped.len();
        loop {
            let found = memchr2(quote, self.escape.unwrap_or(quote), &bytes[at..]).map(|n| at + n);
            match found.map(|mark| (mark, bytes[mark], bytes.get(mark + 1))) {
                Some((mark, byte, next)) if byte == quote && next != Some(&quote) => {
                    self.end_field(bytes, at..mark, kept);
                    return Ok(self.spaces(bytes, mark + 1));
                }
                Some((mark, _, Some(&next))) => {
                    self.unescape(&bytes[at..mark], next);
                    at = mark + 2;
                }
                _ if at_end => return Err(Stop::Malformed("a quote is opened and never closed")),
                _ => return Err(Stop::Unfinished),
            }
        }
    }

    fn unescape(&mut self, before: &[u8], escaped: u8) {
        self.unescaped.extend_from_slice(before);
        self.unescaped.push(match escaped {
            b'0' => 0,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            other => other,
        });
    }

    /// Ends a field with the input in `last`. What came before it is in `unescaped`, from `kept` on.
    #[inline]
    fn end_field(&mut self, bytes: &[u8], last: Range<usize>, kept: usize) {
        if self.unescaped.len() == kept {
            return self.fields.push(Field::Input(last));
        }
        self.unescaped.extend_from_slice(&bytes[last]);
        self.fields.push(Field::Unescaped(kept..self.unescaped.len()));
    }
}

/// Where the line after the one at `at` starts, if the input reaches that far.
pub fn next_line(bytes: &[u8], at: usize, at_end: bool) -> Option<usize> {
    let end = memchr2(b'\n', b'\r', &bytes[at..]).map_or(bytes.len(), |length| at + length);
    match bytes[end..] {
        [b'\r', b'\n', ..] => Some(end + 2),
        [] | [b'\r'] => at_end.then_some(bytes.len()),
        _ => Some(end + 1),
    }
}

/// How many lines end in `bytes`; some spreadsheets end them in a carriage return alone.
pub fn lines(bytes: &[u8]) -> u64 {
    count(if bytes.last() == Some(&b'\r') { b'\r' } else { b'\n' }, bytes)
}
