//! Functions that write JSON text. As in Flink, keys come out in order.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType;
use base64::Engine;

use super::json_path::{Json, quoted};
use super::shifting::without_zone;
use super::strings::join;
use crate::expr::binding::{Binding, Call, Functions, Outcome};
use crate::expr::cast::strict_cast;
use crate::expr::columns::{Finish, Text, Value, any, strings};

pub(super) const FUNCTIONS: Functions = &[
    ("json_object", |call| construct(call, true)),
    ("json_array", |call| construct(call, false)),
    ("json_string", |call| {
        let params = call.accept(&[any])?;
        call.kernel(params, Text::TYPE, |args| encode(&args.array(0)?)?.into_array_ref())
    }),
    ("json", |call| {
        rowwise!(call, out = String::new(), |text: Text| -> Text {
            out.clear();
            if !text.trim().is_empty() {
                Json::parse(text).ok_or("the text is not JSON")?.write(&mut out)?;
            }
            (!out.is_empty()).then_some(&out)
        })
    }),
    ("json_quote", |call| rowwise!(call, |text: Text| -> Text { Some(quote_as_ascii(text)) })),
];

fn quote_as_ascii(text: &str) -> String {
    let mut out = String::new();
    for unit in quoted(text).encode_utf16() {
        match u8::try_from(unit) {
            Ok(b'/') => out.push_str("\\/"),
            Ok(ascii @ ..0x80) => out.push(ascii.into()),
            _ => out.push_str(&format!("\\u{unit:04x}")),
        }
    }
    out
}

/// The JSON text of each value of a column; null stays null.
struct Encoded(StringArray);

impl Encoded {
    fn get(&self, row: usize) -> Option<&str> {
        self.0.is_valid(row).then(|| self.0.value(row))
    }

    fn or_null(&self, row: usize) -> &str {
        self.get(row).unwrap_or("null")
    }

    fn into_array_ref(self) -> Outcome<ArrayRef> {
        Ok(Arc::new(self.0))
    }

    fn build(rows: usize, mut text: impl FnMut(usize) -> Outcome<Option<String>>) -> Outcome<Self> {
        let mut out = Text::builder(rows);
        for row in 0..rows {
            out.append_option(text(row)?);
        }
        Self::as_text(&out.into_array()?)
    }

    fn as_text(array: &ArrayRef) -> Outcome<Self> {
        Ok(Self(strings(&strict_cast(array, &Text::TYPE)?)?.clone()))
    }
}

fn array_text<'a>(items: impl Iterator<Item = &'a str>) -> String {
    format!("[{}]", join(items, ",", &mut String::new()))
}

fn object_text<'a>(members: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let member = |(key, value)| format!("{}:{value}", quoted(key));
    let members: Vec<_> = BTreeMap::from_iter(members).into_iter().map(member).collect();
    format!("{{{}}}", members.join(","))
}

fn encode(array: &ArrayRef) -> Outcome<Encoded> {
    let each = |text: &dyn Fn(usize) -> String| {
        Encoded::build(array.len(), |row| Ok(array.is_valid(row).then(|| text(row))))
    };
    let span = |offsets: &[i32], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
    match array.data_type() {
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let items = encode(list.values())?;
            each(&|row| array_text(span(list.offsets(), row).map(|item| items.or_null(item))))
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let (keys, values) = (Encoded::as_text(map.keys())?, encode(map.values())?);
            let member = |entry| (keys.or_null(entry), values.or_null(entry));
            each(&|row| object_text(span(map.offsets(), row).map(member)))
        }
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().map(encode);
            let columns = columns.collect::<Outcome<Vec<_>>>()?;
            let members = || fields.iter().map(|field| field.name().as_str()).zip(&columns);
            each(&|row| object_text(members().map(|(name, column)| (name, column.or_null(row)))))
        }
        DataType::Float32 => encode(&strict_cast(array, &DataType::Float64)?),
        DataType::Binary => {
            let bytes = array.as_binary::<i32>();
            each(&|row| quoted(&base64::prelude::BASE64_STANDARD.encode(bytes.value(row))))
        }
        data_type => {
            let texts = Encoded::as_text(&without_zone(&Value::column(Arc::clone(array)))?.array)?;
            Encoded::build(array.len(), |row| {
                Ok(texts.get(row).map(|text| scalar(text, data_type)))
            })
        }
    }
}

/// The JSON for a value that `CAST` spells as `text`.
fn scalar(text: &str, data_type: &DataType) -> String {
    match data_type {
        DataType::Boolean => text.to_ascii_lowercase(),
        DataType::Timestamp(_, zone) => {
            let time = text.trim_end_matches('0').trim_end_matches('.').replace(' ', "T");
            quoted(&(time + if zone.is_some() { "Z" } else { "" }))
        }
        _ if data_type.is_numeric() && text.ends_with(|last: char| last.is_ascii_digit()) => {
            text.into()
        }
        _ => quoted(text),
    }
}

/// The arguments are as `syntax::json` writes them.
fn construct(call: Call, is_object: bool) -> Outcome<Binding> {
    let keeps_nulls = call.word(0)? == "NULL";
    let is_json: Vec<bool> = call.word(1)?.chars().map(|kind| kind == 'j').collect();
    let params = call.types.clone();
    call.kernel(params, Text::TYPE, move |args| {
        let items = is_json.iter().enumerate().map(|(index, is_json)| {
            let is_key = is_object && index % 2 == 0;
            let array = args.array(index + 2)?;
            if *is_json || is_key { Encoded::as_text(&array) } else { encode(&array) }
        });
        let items = items.collect::<Outcome<Vec<_>>>()?;
        let text = |row| {
            let value = |item| Encoded::get(item, row).or(keeps_nulls.then_some("null"));
            if !is_object {
                return Ok(Some(array_text(items.iter().filter_map(value))));
            }
            let pairs = items.as_chunks().0;
            if pairs.iter().any(|[key, _]| key.get(row).is_none()) {
                return Err("the key of a JSON object is null".into());
            }
            Ok(Some(object_text(
                pairs.iter().filter_map(|[key, item]| key.get(row).zip(value(item))),
            )))
        };
        Encoded::build(args.rows, text)?.into_array_ref()
    })
}
