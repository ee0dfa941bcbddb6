//! The parts and the escaping of URLs.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::expr::binding::{Binding, Call, Functions, Outcome};
use crate::expr::columns::Text;

pub(super) const FUNCTIONS: Functions = &[
    ("parse_url", parse_url),
    ("url_encode", |call| {
        rowwise!(call, |text: Text| -> Text {
            Some(utf8_percent_encode(text, FORM_ESCAPES).to_string().replace(' ', "+"))
        })
    }),
    ("url_decode", |call| rowwise!(call, |text: Text| -> Text { decode(text) })),
];

/// What an HTML form escapes. A space becomes `+` afterwards.
const FORM_ESCAPES: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'*').remove(b' ');

fn decode(text: &str) -> Option<String> {
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let well_formed = text.split('%').skip(1).all(is_escape);
    well_formed.then(|| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into())
}

/// `url, part` or `url, 'QUERY', key`. The parts are given as they are written.
fn parse_url(call: Call) -> Outcome<Binding> {
    if call.types.len() == 2 {
        return rowwise!(call, |url: Text, part: Text| -> Text { url_part(url, part) });
    }
    rowwise!(call, |url: Text, part: Text, key: Text| -> Text {
        let query = url_part(url, part).filter(|_| part == "QUERY").unwrap_or_default();
        query.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    })
}

fn url_part<'a>(url: &'a str, part: &str) -> Option<&'a str> {
    let cut = |text: &'a str, at| text.split_once(at).map_or((text, None), |(a, b)| (a, Some(b)));
    let (protocol, rest) = url.split_once("://")?;
    if protocol.is_empty()
        || !protocol.bytes().all(|b| b.is_ascii_alphanumeric() || b"+-.".contains(&b))
    {
        return None;
    }
    let (rest, fragment) = cut(rest, '#');
    let (authority, file) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let (path, query) = cut(file, '?');
    let (user, address) =
        authority.rsplit_once('@').map_or((None, authority), |(u, a)| (Some(u), a));
    let port = address.rfind(':').filter(|colon| !address[*colon..].contains(']'));
    match part {
        "PROTOCOL" => Some(protocol),
        "AUTHORITY" => Some(authority),
        "USERINFO" => user,
        "HOST" => Some(&address[..port.unwrap_or(address.len())]),
        "FILE" => Some(file),
        "PATH" => Some(path),
        "QUERY" => query,
        "REF" => fragment,
        _ => None,
    }
}
