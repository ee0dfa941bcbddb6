//! The grammar of the text formats, which typed and columnar decoders share: where rows start and
//! end, what a header is, and how numbers and times are spelled.

pub mod csv;
pub mod json;
pub mod parse;

use std::ops::Range;

use crate::format::{BadInput, Block, Flaw, Progress, Skipped};

pub const NOT_UTF8: &str = "the text is not UTF-8; save it as that, or for a file set 'encoding' \
                            to its own, such as 'windows-1252'";

/// The start of some input, quoted for a message.
pub fn excerpt(text: &[u8]) -> String {
    const LIMIT: usize = 60;
    let shown =
        String::from_utf8_lossy(&text[..text.len().min(LIMIT)]).replace(char::is_control, " ");
    format!("`{shown}{}`", if text.len() > LIMIT { "…" } else { "" })
}

pub fn count(byte: u8, bytes: &[u8]) -> u64 {
    memchr::memchr_iter(byte, bytes).count() as u64
}

/// Appends `part` of `bytes`. Copying a fixed size and dropping the excess is faster than a call.
#[inline(always)]
pub fn append_part(bytes: &[u8], part: Range<usize>, out: &mut Vec<u8>) {
    match bytes[part.start..].first_chunk::<32>() {
        Some(window) if part.len() <= 32 => {
            let end = out.len() + part.len();
            out.extend_from_slice(window);
            out.truncate(end);
        }
        _ => out.extend_from_slice(&bytes[part]),
    }
}

pub fn utf8(bytes: &[u8]) -> Result<&str, Flaw> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| NOT_UTF8.to_owned().into())
}

/// Gives `read` each line of a block without its ending, empty ones too.
pub fn read_lines(
    block: &Block<'_>,
    mut read: impl FnMut(&[u8]) -> Result<(), Flaw>,
) -> Result<Progress, BadInput> {
    let mut progress = Progress { bytes: block.text_start()?, ..Progress::default() };
    while progress.bad.is_none() && progress.lines < block.max_rows as u64 {
        let (start, rest) = (progress.bytes, &block.bytes[progress.bytes..]);
        let (line, len) = match memchr::memchr(b'\n', rest) {
            Some(end) => (&rest[..end], end + 1),
            None if block.at_end && !rest.is_empty() => (rest, rest.len()),
            None => break,
        };
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if let Err(flaw) = read(line) {
            let raw = start..start + line.len();
            progress.bad = Some(Skipped { line: block.line + progress.lines, raw, flaw });
        }
        progress.bytes += len;
        progress.lines += 1;
    }
    Ok(progress)
}
