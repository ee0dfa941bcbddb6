//! The `format` option and the options under its name, as Flink spells them.

use millrace_connectors::columnar::{CsvOptions, Format, JsonOptions, RawOptions};
use millrace_connectors::{Conventions, DateOrder, EpochUnit};

use super::options::Options;
use super::{TableError, avro};

/// The formats that any transport can carry.
pub(super) const NAMES: [&str; 6] =
    ["json", "csv", "raw", "debezium-json", "avro", "avro-confluent"];

/// The format whose options start with `prefix`, such as `value.` or nothing.
pub(super) fn from_options(options: &mut Options, prefix: &str) -> Result<Format, TableError> {
    let name = options.required_choice(&format!("{prefix}format"), &NAMES)?;
    named(name, options, prefix)
}

/// Like [`from_options`], for one of [`NAMES`].
pub(super) fn named(name: &str, options: &mut Options, prefix: &str) -> Result<Format, TableError> {
    let format = format!("{prefix}{name}");
    Ok(match name {
        "json" => Format::Json(strict_json(&format, options)?),
        "csv" => Format::Csv(csv(&format, options)?),
        "raw" => Format::Raw(raw(&format, options)?),
        "avro" => Format::Avro(avro::plain(&format, options)?.into()),
        "avro-confluent" => Format::Avro(avro::confluent(&format, options)?.into()),
        _ => Format::DebeziumJson {
            json: json(&format, options)?,
            schema_included: options.is_on(&format!("{format}.schema-include"))?,
        },
    })
}

/// These hold for the whole table, whatever its formats.
fn conventions(options: &mut Options) -> Result<Conventions, TableError> {
    let date_order = options.choice("date-order", &["day-first", "month-first"])?;
    let epoch_unit = options.choice("epoch-unit", &["s", "ms", "us", "ns"])?;
    Ok(Conventions {
        date_order: date_order.map(|order| match order {
            "day-first" => DateOrder::DayFirst,
            _ => DateOrder::MonthFirst,
        }),
        decimal_comma: options.choice("decimal-separator", &[".", ","])? == Some(","),
        epoch_unit: epoch_unit.map(|unit| match unit {
            "s" => EpochUnit::Seconds,
            "ms" => EpochUnit::Milliseconds,
            "us" => EpochUnit::Microseconds,
            _ => EpochUnit::Nanoseconds,
        }),
    })
}

fn raw(format: &str, options: &mut Options) -> Result<RawOptions, TableError> {
    options.choice(&format!("{format}.charset"), &["UTF-8"])?;
    let order =
        options.choice(&format!("{format}.endianness"), &["big-endian", "little-endian"])?;
    Ok(RawOptions { little_endian: order == Some("little-endian") })
}

pub(super) fn json(format: &str, options: &mut Options) -> Result<JsonOptions, TableError> {
    let key = |name| format!("{format}.{name}");
    // No map has a NULL key, and there is one parser.
    options.without_effect(&[
        &key("map-null-key.mode"),
        &key("map-null-key.literal"),
        &key("decode.json-parser.enabled"),
    ]);
    let standard = options.choice(&key("timestamp-format.standard"), &["SQL", "ISO-8601"])?;
    Ok(JsonOptions {
        ignore_parse_errors: options.is_on(&key("ignore-parse-errors"))?,
        fail_on_missing_field: false,
        iso_timestamps: standard == Some("ISO-8601"),
        plain_decimals: options.is_on(&key("encode.decimal-as-plain-number"))?,
        omit_null_fields: options.is_on(&key("encode.ignore-null-fields"))?,
        conventions: conventions(options)?,
    })
}

fn strict_json(format: &str, options: &mut Options) -> Result<JsonOptions, TableError> {
    let strict = format!("{format}.fail-on-missing-field");
    let json =
        JsonOptions { fail_on_missing_field: options.is_on(&strict)?, ..json(format, options)? };
    if json.fail_on_missing_field && json.ignore_parse_errors {
        return Err(conflict(&strict, &format!("{format}.ignore-parse-errors")));
    }
    Ok(json)
}

fn csv(format: &str, options: &mut Options) -> Result<CsvOptions, TableError> {
    let key = |name| format!("{format}.{name}");
    let (quote_key, no_quote_key) = (key("quote-character"), key("disable-quote-character"));
    let delimiter_key = key("field-delimiter");
    let default = CsvOptions::default();
    let quote = match (options.is_on(&no_quote_key)?, character(options, &quote_key)?) {
        (true, Some(_)) => return Err(conflict(&quote_key, &no_quote_key)),
        (true, None) => None,
        (false, quote) => quote.or(default.quote),
    };
    let delimiter = character(options, &delimiter_key)?;
    // A quote that escapes a quote is what happens anyway.
    let escape =
        character(options, &key("escape-character"))?.filter(|&escape| Some(escape) != quote);
    if [quote, escape].contains(&Some(delimiter.unwrap_or(b','))) {
        let message =
            format!("'{delimiter_key}' must differ from the quote and the escape character");
        return Err(TableError::in_option(&delimiter_key, message));
    }
    let some_text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    Ok(CsvOptions {
        delimiter,
        quote,
        escape,
        element_delimiter: (options.parsed(
            &key("array-element-delimiter"),
            "some text",
            some_text,
        )?)
        .unwrap_or(default.element_delimiter),
        null_literal: options.text(&key("null-literal")).map(str::to_owned),
        header: options.flag(&key("header"))?,
        allow_comments: options.is_on(&key("allow-comments"))?,
        ignore_parse_errors: options.is_on(&key("ignore-parse-errors"))?,
        trim_spaces: options.is_on(&key("trim-spaces"))?,
        empty_is_null: options.is_on(&key("empty-string-as-null"))?,
        ignore_extra_fields: options.is_on(&key("ignore-trailing-unmappable"))?,
        allow_trailing_delimiter: options.flag(&key("allow-trailing-comma"))? != Some(false),
        allow_missing_fields: options.flag(&key("fail-on-missing-columns"))? == Some(false),
        plain_decimals: options.flag(&key("write-bigdecimal-in-scientific-notation"))?
            == Some(false),
        conventions: conventions(options)?,
    })
}

fn character(options: &mut Options, key: &str) -> Result<Option<u8>, TableError> {
    options.parsed(key, r"one ASCII character, or an escape such as \t or \u0001", |text| {
        let byte = match (text.as_bytes(), text.strip_prefix("\\u")) {
            ([byte], _) => *byte,
            (br"\t", _) => b'\t',
            (br"\\", _) => b'\\',
            (_, code) => u8::from_str_radix(code?, 16).ok()?,
        };
        (byte.is_ascii() && !matches!(byte, b'\n' | b'\r')).then_some(byte)
    })
}

fn conflict(key: &str, other: &str) -> TableError {
    TableError::in_option(key, format!("'{key}' and '{other}' contradict each other; remove one"))
}
