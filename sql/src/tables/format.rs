//! The `format` option and the options under its name, as Flink spells them.

use millrace_connectors::columnar::{CsvOptions, Format, JsonOptions};

use super::TableError;
use super::options::Options;

pub(super) fn from_options(options: &mut Options) -> Result<Format, TableError> {
    Ok(match options.required_choice("format", &["json", "csv", "debezium-json"])? {
        "json" => Format::Json(strict_json(options)?),
        "csv" => Format::Csv(csv(options)?),
        name => Format::DebeziumJson {
            json: json(name, options)?,
            schema_included: options.is_on("debezium-json.schema-include")?,
        },
    })
}

fn json(format: &str, options: &mut Options) -> Result<JsonOptions, TableError> {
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
    })
}

fn strict_json(options: &mut Options) -> Result<JsonOptions, TableError> {
    const STRICT: &str = "json.fail-on-missing-field";
    let json =
        JsonOptions { fail_on_missing_field: options.is_on(STRICT)?, ..json("json", options)? };
    if json.fail_on_missing_field && json.ignore_parse_errors {
        return Err(conflict(STRICT, "json.ignore-parse-errors"));
    }
    Ok(json)
}

fn csv(options: &mut Options) -> Result<CsvOptions, TableError> {
    const QUOTE: &str = "csv.quote-character";
    const NO_QUOTE: &str = "csv.disable-quote-character";
    const DELIMITER: &str = "csv.field-delimiter";
    const ESCAPE: &str = "csv.escape-character";
    let default = CsvOptions::default();
    let quote = match (options.is_on(NO_QUOTE)?, character(options, QUOTE)?) {
        (true, Some(_)) => return Err(conflict(QUOTE, NO_QUOTE)),
        (true, None) => None,
        (false, quote) => quote.or(default.quote),
    };
    let delimiter = character(options, DELIMITER)?;
    // A quote that escapes a quote is what happens anyway.
    let escape = character(options, ESCAPE)?.filter(|&escape| Some(escape) != quote);
    if [quote, escape].contains(&Some(delimiter.unwrap_or(b','))) {
        let message = format!("'{DELIMITER}' must differ from the quote and the escape character");
        return Err(TableError::in_option(DELIMITER, message));
    }
    let some_text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    Ok(CsvOptions {
        delimiter,
        quote,
        escape,
        element_delimiter: (options.parsed(
            "csv.array-element-delimiter",
            "some text",
            some_text,
        )?)
        .unwrap_or(default.element_delimiter),
        null_literal: options.text("csv.null-literal").map(str::to_owned),
        header: options.flag("csv.header")?,
        allow_comments: options.is_on("csv.allow-comments")?,
        ignore_parse_errors: options.is_on("csv.ignore-parse-errors")?,
        trim_spaces: options.is_on("csv.trim-spaces")?,
        empty_is_null: options.is_on("csv.empty-string-as-null")?,
        ignore_extra_fields: options.is_on("csv.ignore-trailing-unmappable")?,
        allow_trailing_delimiter: options.flag("csv.allow-trailing-comma")? != Some(false),
        allow_missing_fields: options.flag("csv.fail-on-missing-columns")? == Some(false),
        plain_decimals: options.flag("csv.write-bigdecimal-in-scientific-notation")? == Some(false),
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
