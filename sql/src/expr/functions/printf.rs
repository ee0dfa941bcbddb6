//! `PRINTF`, with the everyday part of Java's format strings.

use super::math::Rounding;
use super::strings::{MAX_LENGTH, first_chars};
use crate::expr::binding::{Binding, Call, Functions, Outcome};
use crate::expr::cast::strict_cast;
use crate::expr::columns::{Finish, Text, Value, any};

pub(super) const FUNCTIONS: Functions = &[("printf", printf)];

/// `%[flags][width][.precision]conversion`.
struct Specifier<'a> {
    flags: &'a str,
    width: usize,
    precision: Option<u16>,
    conversion: char,
}

impl<'a> Specifier<'a> {
    /// Reads what follows a `%`, and gives the rest of the format too.
    fn read(text: &'a str) -> Option<(Self, &'a str)> {
        let (flags, text) = text.split_at(text.find(|next| !"-+0,".contains(next))?);
        let (size, text) = text.split_at(text.find(|next| !".0123456789".contains(next))?);
        let (width, precision) = size.split_once('.').map_or((size, None), |(w, p)| (w, Some(p)));
        let width = if width.is_empty() { 0 } else { width.parse().ok()? };
        let precision = precision.map(str::parse).transpose().ok()?;
        let conversion = text.chars().next().filter(|letter| "sSdfxX%n".contains(*letter))?;
        (width <= MAX_LENGTH).then(|| (Self { flags, width, precision, conversion }, &text[1..]))
    }

    /// `None` if `value`, spelled as `CAST` does, does not suit the conversion.
    fn apply(&self, value: Option<&str>) -> Option<String> {
        let text = match (self.conversion, value) {
            (_, None) => "null".into(),
            ('d', Some(value)) => self.number(&value.parse::<i64>().ok()?.to_string()),
            ('x' | 'X', Some(value)) => self.number(&format!("{:x}", value.parse::<i64>().ok()?)),
            ('f', Some(value)) => {
                let places = self.precision.unwrap_or(6);
                let value = value.parse().ok()?;
                let rounded = Rounding::HalfUp.float(value, places.into(), &mut String::new())?;
                self.number(&format!("{rounded:.*}", places.into()))
            }
            (_, Some(value)) => {
                first_chars(value, self.precision.map_or(usize::MAX, usize::from)).into()
            }
        };
        let text = if self.conversion.is_uppercase() { text.to_uppercase() } else { text };
        let padding = " ".repeat(self.width.saturating_sub(text.chars().count()));
        Some(if self.flags.contains('-') { text + &padding } else { padding + &text })
    }

    fn number(&self, plain: &str) -> String {
        let positive = if self.flags.contains('+') { "+" } else { "" };
        let (sign, digits) = plain.strip_prefix('-').map_or((positive, plain), |rest| ("-", rest));
        let mut digits = digits.to_owned();
        let mut group_end = digits.find('.').unwrap_or(digits.len());
        while self.flags.contains(',') && group_end > 3 {
            group_end -= 3;
            digits.insert(group_end, ',');
        }
        let missing = self.width.saturating_sub(sign.len() + digits.len());
        format!("{sign}{}{digits}", "0".repeat(if self.flags.contains('0') { missing } else { 0 }))
    }
}

fn format<'a>(
    mut format: &str,
    mut values: impl Iterator<Item = Option<&'a str>>,
) -> Outcome<Option<String>> {
    let mut out = String::new();
    while let Some((plain, rest)) = format.split_once('%') {
        let unknown = "the format can have %s, %d, %f, %x, %n and %%, with the flags -+0 and comma";
        let (specifier, rest) = Specifier::read(rest).ok_or(unknown)?;
        let piece = match specifier.conversion {
            '%' => Some("%".into()),
            'n' => Some("\n".into()),
            _ => values.next().and_then(|value| specifier.apply(value)),
        };
        let Some(piece) = piece else { return Ok(None) };
        out.extend([plain, &piece]);
        format = rest;
    }
    Ok(Some(out + format))
}

/// As in Flink, a missing or unsuitable argument gives null.
fn printf(call: Call) -> Outcome<Binding> {
    let mut params = call.accept_repeated(&[any])?;
    params[0] = Text::TYPE;
    call.kernel(params, Text::TYPE, |args| {
        let as_text =
            |value: &Value| Ok(Value { array: strict_cast(&value.array, &Text::TYPE)?, ..*value });
        let values = args.values.iter().map(as_text).collect::<Outcome<Vec<_>>>()?;
        let texts = values.iter().map(Text::read).collect::<Outcome<Vec<_>>>()?;
        let mut out = Text::builder(args.rows);
        for row in 0..args.rows {
            let mut values = texts.iter().map(|text| text.get(row));
            let text = values.next().flatten().map(|first| format(first, values));
            out.append_option(text.transpose()?.flatten());
        }
        out.into_array()
    })
}
