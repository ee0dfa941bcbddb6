//! JSON's grammar. Each function takes the position where something starts and returns the position
//! after it, having checked everything in between.

use wide::{i8x16, u8x16};

use super::fault::{Fault, Scan};
use crate::syntax::append_part;
use crate::syntax::parse::ShortNumber;

/// How deep arrays and objects may nest in a value.
pub const MAX_DEPTH: usize = 500;

#[inline]
pub fn whitespace(bytes: &[u8], mut at: usize) -> usize {
    while let Some(b' ' | b'\n' | b'\r' | b'\t') = bytes.get(at) {
        at += 1;
    }
    at
}

/// The position of the next quote, backslash or control character, or the end. Without `UNICODE`,
/// a byte beyond ASCII stops the search too.
#[inline(always)]
pub fn next_special<const UNICODE: bool>(bytes: &[u8], mut at: usize) -> usize {
    let specials = |chunk: &[u8; 16]| {
        let chunk = u8x16::from_array(*chunk);
        let control = match UNICODE {
            true => chunk.simd_lt(u8x16::splat(b' ')),
            false => chunk.cast_signed().simd_lt(i8x16::splat(0x20)).cast_unsigned(),
        };
        let marks = chunk.simd_eq(u8x16::splat(b'"')) | chunk.simd_eq(u8x16::splat(b'\\'));
        (control | marks).to_bitmask()
    };
    while let Some(window) = bytes.get(at..at + 32) {
        let (chunks, _) = window.as_chunks();
        let found = specials(&chunks[0]) | specials(&chunks[1]) << 16;
        if found != 0 {
            return at + found.trailing_zeros() as usize;
        }
        at += 32;
    }
    while let Some(&byte) = bytes.get(at)
        && !matches!(byte, b'"' | b'\\' | ..b' ')
        && (UNICODE || byte.is_ascii())
    {
        at += 1;
    }
    at
}

/// The position of the closing quote, if a string of ASCII without escapes starts here.
#[inline(always)]
pub fn plain_string(bytes: &[u8], at: usize) -> Option<usize> {
    if bytes.get(at) != Some(&b'"') {
        return None;
    }
    let end = next_special::<false>(bytes, at + 1);
    (bytes.get(end) == Some(&b'"')).then_some(end)
}

/// Any string; `start` is at its opening quote.
pub fn string(bytes: &[u8], start: usize) -> Scan<usize> {
    let mut at = start + 1;
    loop {
        at = next_special::<true>(bytes, at);
        match bytes.get(at) {
            Some(b'"') => break,
            Some(b'\\') => at = escape(bytes, at + 1)?,
            _ => return Err(Fault::expected("the string's closing quote", bytes, at)),
        }
    }
    match simdutf8::basic::from_utf8(&bytes[start..at]) {
        Ok(_) => Ok(at + 1),
        Err(_) => Err(Fault::malformed(crate::syntax::NOT_UTF8.into(), start)),
    }
}

fn escape(bytes: &[u8], at: usize) -> Scan<usize> {
    match bytes.get(at) {
        Some(b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') => Ok(at + 1),
        Some(b'u') => {
            match (at + 1..at + 5).find(|&at| !bytes.get(at).is_some_and(u8::is_ascii_hexdigit)) {
                Some(at) => Err(Fault::expected("four hexadecimal digits after \\u", bytes, at)),
                None => Ok(at + 5),
            }
        }
        _ => Err(Fault::expected("an escape such as \\\\ or \\n", bytes, at)),
    }
}

pub const HALF_A_CHARACTER: &str = "a \\u escape gives only half of a surrogate pair";

/// The text of a string that [`string`] has accepted, quotes included. `None` if it escapes half of
/// a surrogate pair.
pub fn unquote<'a>(quoted: &'a [u8], scratch: &'a mut String) -> Option<&'a [u8]> {
    if memchr::memchr(b'\\', quoted).is_none() {
        return Some(&quoted[1..quoted.len() - 1]);
    }
    let mut text = std::mem::take(scratch).into_bytes();
    text.clear();
    append_string(quoted, 0, &mut text)?;
    *scratch = String::from_utf8(text).ok()?;
    Some(scratch.as_bytes())
}

/// Appends the text of the string at `start`, and returns its end. If anything is wrong with the
/// string, it gives `None` and may have appended a part.
pub fn append_string(bytes: &[u8], start: usize, out: &mut Vec<u8>) -> Option<usize> {
    let mut at = start + 1;
    loop {
        let special = next_special::<true>(bytes, at);
        append_part(bytes, at..special, out);
        at = special + 2;
        let escaped = match *bytes.get(special)? {
            b'"' => return crate::syntax::utf8(&bytes[start..special]).ok().map(|_| special + 1),
            b'\\' => *bytes.get(special + 1)?,
            _ => return None,
        };
        match escaped {
            b'"' | b'\\' | b'/' => out.push(escaped),
            b'b' => out.push(0x08),
            b'f' => out.push(0x0c),
            b'n' => out.push(b'\n'),
            b'r' => out.push(b'\r'),
            b't' => out.push(b'\t'),
            _ => {
                let units = (special..).step_by(6).map_while(|at| code_unit(bytes, at));
                let letter = char::decode_utf16(units).next()?.ok()?;
                out.extend(letter.encode_utf8(&mut [0; 4]).bytes());
                at = special + 6 * letter.len_utf16();
            }
        }
    }
}

/// The value of `\uXXXX`.
#[inline]
fn code_unit(bytes: &[u8], at: usize) -> Option<u16> {
    let [b'\\', b'u', digits @ ..] = bytes.get(at..)?.first_chunk::<6>()? else { return None };
    let add = |unit: u16, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16);
    digits.iter().try_fold(0, add)
}

fn number(bytes: &[u8], mut at: usize) -> Scan<usize> {
    let digits = |at: usize| match bytes[at..].iter().take_while(|b| b.is_ascii_digit()).count() {
        0 => Err(Fault::expected("a digit", bytes, at)),
        count => Ok(at + count),
    };
    at += usize::from(bytes.get(at) == Some(&b'-'));
    at = if bytes.get(at) == Some(&b'0') { at + 1 } else { digits(at)? };
    if bytes.get(at) == Some(&b'.') {
        at = digits(at + 1)?;
    }
    if let Some(b'e' | b'E') = bytes.get(at) {
        at = digits(at + 1 + usize::from(matches!(bytes.get(at + 1), Some(b'+' | b'-'))))?;
    }
    Ok(at)
}

fn literal(word: &str, bytes: &[u8], at: usize) -> Scan<usize> {
    match word.bytes().zip(&bytes[at..]).take_while(|(wanted, found)| wanted == *found).count() {
        same if same == word.len() => Ok(at + same),
        same if at + same == bytes.len() => Err(Fault::expected(word, bytes, bytes.len())),
        _ => Err(Fault::expected("a value", bytes, at)),
    }
}

/// Any value, after any whitespace.
#[inline(always)]
pub fn value(bytes: &[u8], at: usize) -> Scan<usize> {
    nested_value(bytes, at, 0)
}

#[inline(always)]
fn nested_value(bytes: &[u8], at: usize, depth: usize) -> Scan<usize> {
    if let Some(quote) = plain_string(bytes, at) {
        return Ok(quote + 1);
    }
    match ShortNumber::at(bytes, at) {
        Some((_, end)) => Ok(end),
        None => other_value(bytes, whitespace(bytes, at), depth),
    }
}

fn other_value(bytes: &[u8], mut at: usize, depth: usize) -> Scan<usize> {
    let close = match bytes.get(at) {
        Some(b'"') => return string(bytes, at),
        Some(b'-' | b'0'..=b'9') => return number(bytes, at),
        Some(b'n') => return literal("null", bytes, at),
        Some(b't') => return literal("true", bytes, at),
        Some(b'f') => return literal("false", bytes, at),
        Some(b'N' | b'I') => {
            return Err(Fault::expected("a value (NaN and Infinity need quotes)", bytes, at));
        }
        Some(b'[') => b']',
        Some(b'{') => b'}',
        _ => return Err(Fault::expected("a value", bytes, at)),
    };
    if depth == MAX_DEPTH {
        return Err(Fault::malformed(format!("values nest more than {MAX_DEPTH} deep"), at));
    }
    let mut first = true;
    loop {
        at = match next_item(bytes, at, first, close)? {
            Item::End(end) => return Ok(end),
            Item::At(item) if close == b'}' => key(bytes, item)?.1,
            Item::At(item) => item,
        };
        at = nested_value(bytes, at, depth + 1)?;
        first = false;
    }
}

/// What comes next in an array or object.
pub enum Item {
    At(usize),
    /// The position after the closing bracket.
    End(usize),
}

/// Steps to the next element or key, from the opening bracket if `first` and otherwise from the end
/// of a value.
#[inline]
pub fn next_item(bytes: &[u8], at: usize, first: bool, close: u8) -> Scan<Item> {
    let at = whitespace(bytes, at + usize::from(first));
    match bytes.get(at) {
        Some(&byte) if byte == close => Ok(Item::End(at + 1)),
        _ if first => Ok(Item::At(at)),
        Some(b',') => Ok(Item::At(whitespace(bytes, at + 1))),
        _ => {
            Err(Fault::expected(if close == b'}' { "`,` or `}`" } else { "`,` or `]`" }, bytes, at))
        }
    }
}

/// A key, quotes included, and the position of its value.
#[inline]
pub fn key(bytes: &[u8], at: usize) -> Scan<(&[u8], usize)> {
    let end = match plain_string(bytes, at) {
        Some(quote) => quote + 1,
        None if bytes.get(at) == Some(&b'"') => string(bytes, at)?,
        None => return Err(Fault::expected("a field name in double quotes", bytes, at)),
    };
    let colon = whitespace(bytes, end);
    match bytes.get(colon) {
        Some(b':') => Ok((&bytes[at..end], whitespace(bytes, colon + 1))),
        _ => Err(Fault::expected("`:`", bytes, colon)),
    }
}
