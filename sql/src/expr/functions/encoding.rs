//! Hashes, and conversions between text and bytes.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use crate::expr::binding::{Binding, Body, Call, Failure, Functions, Outcome};
use crate::expr::columns::{Bytes, Finish, Int, Long, Text};

pub(super) const FUNCTIONS: Functions = &[
    ("md5", hash::<Md5>),
    ("sha1", hash::<Sha1>),
    ("sha224", hash::<Sha224>),
    ("sha256", hash::<Sha256>),
    ("sha384", hash::<Sha384>),
    ("sha512", hash::<Sha512>),
    ("sha2", sha2),
    ("hash_code", hash_code),
    ("to_base64", |call| rowwise!(call, |bytes: Bytes| -> Text { Some(STANDARD.encode(bytes)) })),
    ("from_base64", from_base64),
    ("hex", to_hex),
    ("unhex", unhex),
    ("encode", encode),
    ("decode", decode),
    ("uuid", random_uuid),
];

fn digest<D: Digest>(bytes: &[u8]) -> String {
    hex::encode(D::digest(bytes))
}

fn hash<D: Digest>(call: Call) -> Outcome<Binding> {
    rowwise!(call, |bytes: Bytes| -> Text { Some(digest::<D>(bytes)) })
}

fn sha2(call: Call) -> Outcome<Binding> {
    rowwise!(call, |bytes: Bytes, bits: Long| -> Text {
        Some(match bits {
            224 => digest::<Sha224>(bytes),
            256 => digest::<Sha256>(bytes),
            384 => digest::<Sha384>(bytes),
            512 => digest::<Sha512>(bytes),
            _ => return Err("the length must be 224, 256, 384 or 512".into()),
        })
    })
}

/// Java's `hashCode` of an integer, and its magnitude for a string.
fn hash_code(call: Call) -> Outcome<Binding> {
    match call.exactly()? {
        [Long::TYPE] => {
            rowwise!(call, |value: Long| -> Int { Some((value ^ (value >> 32)) as i32) })
        }
        [Text::TYPE] => rowwise!(call, |text: Text| -> Int {
            let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
            Some(text.encode_utf16().fold(0, step).wrapping_abs())
        }),
        _ => rowwise!(call, |value: Int| -> Int { Some(value) }),
    }
}

fn from_base64(call: Call) -> Outcome<Binding> {
    use base64::engine::general_purpose::STANDARD_NO_PAD;
    rowwise!(call, |text: Text| -> Text {
        let bytes = STANDARD_NO_PAD.decode(text.trim_end_matches('='));
        let bytes = bytes.map_err(|_| "a value is not Base64")?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    })
}

fn to_hex(call: Call) -> Outcome<Binding> {
    if call.types.first().is_some_and(|value| value.is_integer()) {
        return rowwise!(call, |value: Long| -> Text { Some(format!("{value:X}")) });
    }
    rowwise!(call, |bytes: Bytes| -> Text { Some(hex::encode_upper(bytes)) })
}

/// As in Flink, the first of an odd number of digits gives a zero byte.
fn unhex(call: Call) -> Outcome<Binding> {
    rowwise!(call, |digits: Bytes| -> Bytes {
        let (odd, even) = digits.split_at(digits.len() % 2);
        let bytes = hex::decode(even).ok().filter(|_| odd.iter().all(u8::is_ascii_hexdigit));
        bytes.map(|bytes| [vec![0; odd.len()], bytes].concat())
    })
}

fn unknown_charset(name: &str) -> Failure {
    let known = "UTF-8, UTF-16, UTF-16BE, UTF-16LE, ISO-8859-1 or US-ASCII";
    format!("the character set {name} is not supported; use {known}").into()
}

fn encode(call: Call) -> Outcome<Binding> {
    rowwise!(call, |text: Text, charset: Text| -> Bytes {
        let narrow = |last: u8| {
            let byte = |character| u8::try_from(character).ok().filter(|byte| *byte <= last);
            text.chars().map(|character| byte(character).unwrap_or(b'?')).collect()
        };
        let units = text.encode_utf16();
        Some::<Vec<u8>>(match charset.to_ascii_uppercase().as_str() {
            "UTF-8" => text.into(),
            "US-ASCII" => narrow(0x7f),
            "ISO-8859-1" => narrow(0xff),
            "UTF-16" => [0xfeff].into_iter().chain(units).flat_map(u16::to_be_bytes).collect(),
            "UTF-16BE" => units.flat_map(u16::to_be_bytes).collect(),
            "UTF-16LE" => units.flat_map(u16::to_le_bytes).collect(),
            _ => return Err(unknown_charset(charset)),
        })
    })
}

fn decode(call: Call) -> Outcome<Binding> {
    fn wide(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    }
    rowwise!(call, |bytes: Bytes, charset: Text| -> Text {
        let ascii = |byte: &u8| if byte.is_ascii() { char::from(*byte) } else { '\u{fffd}' };
        Some(match (charset.to_ascii_uppercase().as_str(), bytes) {
            ("UTF-8", _) => String::from_utf8_lossy(bytes).into_owned(),
            ("US-ASCII", _) => bytes.iter().map(ascii).collect(),
            ("ISO-8859-1", _) => bytes.iter().copied().map(char::from).collect(),
            ("UTF-16", [0xff, 0xfe, rest @ ..]) | ("UTF-16LE", rest) => {
                wide(rest, u16::from_le_bytes)
            }
            ("UTF-16", [0xfe, 0xff, rest @ ..]) | ("UTF-16" | "UTF-16BE", rest) => {
                wide(rest, u16::from_be_bytes)
            }
            _ => return Err(unknown_charset(charset)),
        })
    })
}

fn random_uuid(call: Call) -> Outcome<Binding> {
    call.exactly::<0>()?;
    let kernel = Body::Volatile(Arc::new(|args| {
        let (mut out, mut buffer) = (Text::builder(args.rows), uuid::Uuid::encode_buffer());
        for _ in 0..args.rows {
            let id = uuid::Builder::from_random_bytes(rand::random()).into_uuid();
            out.append_option(Some(id.hyphenated().encode_lower(&mut buffer)));
        }
        out.into_array()
    }));
    call.bind(Vec::new(), Text::TYPE, kernel)
}
