use arrow::array::RecordBatch;
use arrow::datatypes::DataType::{self, Boolean, Float64, Int8, Int64, Struct, Utf8};
use arrow::datatypes::{Field, Schema};
use chrono_tz::Tz;
use rand::prelude::*;
use serde_json::{Value, json};

use super::JsonOptions;
use crate::columnar::Format;
use crate::columnar::testing::*;
use crate::messages::Messages;

fn pair() -> Schema {
    table([("id", Int8), ("name", Utf8)])
}

fn lenient() -> Format {
    Format::Json(JsonOptions { ignore_parse_errors: true, ..Default::default() })
}

#[test]
fn every_type_is_written_as_flink_writes_it() {
    let flink = concat!(
        r#"{"b":true,"i":1,"f":1.1,"d":1.0E7,"m":1E+5,"s":"a\"\\\n\u001F/é","y":"aGk=","#,
        r#""dt":"0001-01-02","t":"01:02:03.45","ts":"1969-01-02 03:04:05.00000012","#,
        r#""l":"2026-01-02 03:04:00Z","a":["a",null],"r":{"x":null,"z":"q"}}"#,
        "\n",
        r#"{"b":null,"i":-5,"f":"NaN","d":"-Infinity","m":1.2E-7,"s":"","y":"","dt":null,"t":null,"#,
        r#""ts":null,"l":null,"a":[],"r":null}"#,
        "\n"
    );
    let rows = read(&json(), &every_type(), flink).unwrap();
    assert_eq!(write(&json(), &rows), flink);
    assert_eq!(write(&json(), &rows.slice(1, 1)).trim_end(), flink.lines().nth(1).unwrap());
}

#[test]
fn files_are_read_however_they_were_saved() {
    for input in [
        "\u{feff}{\"id\":1,\"name\":\"a\"}\r\n\r\n{\"id\":2}",
        "[\n  {\n    \"name\" : \"a\",\n    \"id\": 1\n  },\n  {\"id\": 2.0}\n]\n",
        r#"{"ID":"1","Name":"a"}{"ID":"no","id":2,"NAME":"b","name":null}"#,
        r#"{"id":7,"n\u0061me":"a","id":1} null {"id":2}"#,
    ] {
        assert_eq!(
            shown(read(&json(), &pair(), input)),
            r#"{"id":1,"name":"a"} {"id":2}"#,
            "{input}"
        );
    }
}

#[test]
fn a_key_of_a_column_that_is_not_read_fills_no_other() {
    let table = table([("e", Utf8), ("E", Utf8)]);
    assert_eq!(shown(read_in_blocks(&json(), &table, &[0], br#"{"E":"x"}"#, 99)), "{}");
}

#[test]
fn text_columns_take_any_value_and_maps_keep_the_last_of_a_key() {
    let values = Field::new("value", Struct(pair().fields), true);
    let map = Field::new_map("m", "entries", Field::new("key", Utf8, false), values, false, true);
    let table = table([("s", Utf8), ("m", map.data_type().clone())]);
    let input = r#"{"s":{"k": [1, "a \" b"]},"m":{"a":{"id":1},"b":null,"a":{"id":2}}}{"s":1.50}"#;
    assert_eq!(
        shown(read(&json(), &table, input)),
        r#"{"s":"{\"k\":[1,\"a \\\" b\"]}","m":{"a":{"id":2},"b":null}} {"s":"1.50"}"#
    );
}

#[test]
fn a_bad_row_is_reported_with_line_field_and_cause() {
    let table = table([("id", Int8), ("r", Struct(pair().fields))]);
    let deep = format!(r#"{{"x":{}"#, "[".repeat(100_000));
    for (row, message) in [
        (
            &br#"{"id":128}"#[..],
            "line 3, field `id`: cannot read `128` as TINYINT: it is out of range",
        ),
        (
            br#"{"r":{"id":1.5}}"#,
            "line 3, field `r.id`: cannot read `1.5` as TINYINT: it has a fraction",
        ),
        (br#"{"r":[1]}"#, "line 3, field `r`: cannot read `[1]` as ROW"),
        (br#"{"id":1,"x":01}"#, "line 3: malformed JSON: expected `,` or `}`, found `1}`"),
        (
            b"{\"id\":1\n{\"id\":2}",
            "line 3: malformed JSON: expected `,` or `}`, found `{\"id\":2}` on line 4",
        ),
        (b"{\"x\":\"\xe9\"}", "line 3: malformed JSON: the text is not UTF-8"),
        (b"id,name", "line 3: malformed JSON: expected an object, found `id,name`"),
        (deep.as_bytes(), "line 3: malformed JSON: values nest more than 500 deep"),
    ] {
        let error = shown(read(&json(), &table, [b"{\"id\":1}\n\n", row].concat()));
        assert!(error.starts_with(message), "{error}");
    }
}

#[test]
fn an_array_of_rows_must_be_closed_wherever_it_is_cut() {
    let whole = "[{\"id\":1} ,\n {\"id\":2}]\n[{\"id\":3}\n]";
    for (len, step) in (1..=whole.len()).flat_map(|len| [(len, 1), (len, 99)]) {
        let (cut, mut decoder) = (&whole[..len], json().decoder(&pair(), &[0], Tz::UTC).unwrap());
        let (_, bad) = crate::testing::read(&mut *decoder, cut.as_bytes(), step).unwrap();
        let is_whole = cut.trim_end().ends_with(']');
        assert_eq!(bad.len(), usize::from(!is_whole), "{cut}");
        assert_eq!(decoder.read_message(cut.as_bytes()).is_ok(), is_whole, "{cut}");
        assert!(decoder.read_message(b"{}").is_ok());
    }
}

#[test]
fn only_an_open_array_counts_as_cut() {
    let bad_rows = |head: &str, rest: &str| {
        let mut decoder = json().decoder(&pair(), &[0], Tz::UTC).unwrap();
        decoder.resume(head.as_bytes()).unwrap();
        crate::testing::read(&mut *decoder, rest.as_bytes(), 99).unwrap().1.len()
    };
    assert_eq!(bad_rows("[{}]\n", "{}\n{}\n"), 0);
    assert_eq!(bad_rows("[{},", "{},{}"), 1);
    assert_eq!(bad_rows("[{},", "{},{}]"), 0);
    assert_eq!(bad_rows("{}\n", "[INFO] started\n{}\n"), 1);
}

#[test]
fn keys_that_never_come_again_change_no_result() {
    let row = |n| format!(r#"{{"{n:0>200}":0,"id":1,"id":{}}}"#, n % 100);
    let rows = read(&json(), &pair(), String::from_iter((0..3000).map(row)));
    let expected = Vec::from_iter((0..3000).map(|n| format!(r#"{{"id":{}}}"#, n % 100)));
    assert_eq!(shown(rows), expected.join(" "));
}

#[test]
fn escapes_give_their_characters_and_half_of_one_is_refused() {
    let rows = read(&json(), &pair(), r#"{"name":"\u00e9\/\ud83d\uDE00\u0041\b\f\r\t"}"#);
    assert_eq!(shown(rows), r#"{"name":"é/😀A\b\f\r\t"}"#);
    for half in [r"\ud83d", r"\ude00", r"\ud83d\u0041"] {
        let error = shown(read(&json(), &pair(), format!(r#"{{"name":"{half}"}}"#)));
        assert!(error.contains("half of a surrogate pair"), "{error}");
    }
}

#[test]
fn rows_inside_a_wrapper_are_not_taken_for_one_row_of_nulls() {
    let wrapped = r#"{"count": 1, "data": [ {"id": 1}]}"#;
    assert!(shown(read(&json(), &pair(), wrapped)).contains("under `data`"));
    assert_eq!(shown(read(&json(), &table([("Count", Int8)]), wrapped)), r#"{"Count":1}"#);
}

#[test]
fn missing_values_are_refused_where_the_table_says_so() {
    let required = Schema::new(vec![Field::new("id", Int8, false)]);
    assert!(shown(read(&json(), &required, "{}")).contains("NOT NULL"));
    let strict = Format::Json(JsonOptions { fail_on_missing_field: true, ..Default::default() });
    assert!(shown(read(&strict, &pair(), r#"{"id":1}"#)).starts_with("line 1, field `name`"));
}

#[test]
fn ignoring_errors_keeps_the_rest_of_the_row_and_of_the_file() {
    let input = "{\"id\":\"x\",\"name\":\"a\"}\n{\"id\":1,\"name\":\n{\"id\":2}\noops\n{\"id\":3}\n{\"id\":4";
    for step in [1, 5, 99] {
        let rows = read_in_blocks(&lenient(), &pair(), &[0, 1], input.as_bytes(), step);
        assert_eq!(shown(rows), r#"{"name":"a"} {"id":2} {"id":3}"#);
    }
}

#[test]
fn the_remains_of_a_malformed_row_give_no_rows() {
    for (input, raw) in [
        ("{\"id\":1}\r\n{\"id\":,}\r\n{\"id\":2}", "{\"id\":,}"),
        (r#"{"id":1}{"id":,}{"id":2}"#, "{\"id\":,}"),
        (
            "{\n \"id\": 1\n}\n{\n \"a\": x,\n \"b\": [\n  {}\n ]\n}\n{\n \"id\": 2\n}\n",
            "{\n \"a\": x,\n \"b\": [\n  {}\n ]\n}",
        ),
    ] {
        for step in [1, 99] {
            let mut decoder = json().decoder(&pair(), &[0], Tz::UTC).unwrap();
            let (batches, bad) =
                crate::testing::read(&mut *decoder, input.as_bytes(), step).unwrap();
            assert_eq!(batches.iter().map(|batch| batch.rows.num_rows()).sum::<usize>(), 2);
            assert_eq!(Vec::from_iter(bad.iter().map(|row| &row.raw[..])), [raw.as_bytes()]);
        }
    }
}

#[test]
fn changes_become_insertions_and_retractions() {
    let format = Format::DebeziumJson { json: JsonOptions::default(), schema_included: false };
    let input = br#"{"op":"r","after":{"id":1}}
        {"before":{"id":1},"after":{"id":2},"op":"u","source":{}}
        null
        {"before":{"id":2},"after":null,"op":"d"}"#;
    let mut decoder = format.decoder(&pair(), &[0], Tz::UTC).unwrap();
    decoder.read_message(input).unwrap();
    let (changes, mut out) = (decoder.take().unwrap(), Messages::lines());
    format.encoder(&changes.rows.schema()).unwrap().encode(&changes, &mut out).unwrap();
    let insert = |id| format!("{{\"before\":null,\"after\":{{\"id\":{id}}},\"op\":\"c\"}}\n");
    let delete = |id| format!("{{\"before\":{{\"id\":{id}}},\"after\":null,\"op\":\"d\"}}\n");
    assert_eq!(
        str::from_utf8(out.as_bytes()).unwrap(),
        [insert(1), delete(1), insert(2), delete(2)].concat()
    );

    assert!(shown(read(&format, &pair(), r#"{"op":"u","after":{}}"#)).contains("lacks `before`"));
    let wrapped = r#"{"schema":{},"payload":{"op":"c","after":{"id":1}}}"#;
    assert!(shown(read(&format, &pair(), wrapped)).contains("schema-include"));
    let format = Format::DebeziumJson { json: JsonOptions::default(), schema_included: true };
    assert_eq!(shown(read(&format, &pair(), wrapped)), r#"{"id":1}"#);
}

fn mixed() -> Schema {
    table([
        ("n", Int64),
        ("a_name_longer_than_sixteen_bytes", Utf8),
        ("x", Float64),
        ("list", DataType::new_list(Int64, true)),
        ("row", Struct(table([("flag", Boolean), ("s", Utf8)]).fields)),
    ])
}

fn random_value(data_type: &DataType, rng: &mut StdRng) -> Value {
    match data_type {
        _ if rng.random_ratio(1, 8) => Value::Null,
        Int64 => json!(rng.random::<i64>() >> rng.random_range(0..64)),
        Float64 => json!((rng.random::<f64>() - 0.5) * 10_f64.powi(rng.random_range(-9..12))),
        Boolean => json!(rng.random::<bool>()),
        Utf8 => {
            let letters: Vec<char> =
                "ab ,:{}[]é😀\"\\\n\u{1}".chars().take(rng.random_range(1..17)).collect();
            (0..rng.random_range(0..70))
                .map(|_| letters.choose(rng).unwrap())
                .collect::<String>()
                .into()
        }
        DataType::List(item) => {
            (0..rng.random_range(0..4)).map(|_| random_value(item.data_type(), rng)).collect()
        }
        Struct(fields) => {
            fields.iter().map(|f| (f.name(), random_value(f.data_type(), rng))).collect()
        }
        other => unreachable!("{other}"),
    }
}

/// A row, and a spelling of it that mostly has its keys in the usual order.
fn random_row(rng: &mut StdRng) -> (Value, String) {
    let schema = mixed();
    let fields = schema.fields().iter().map(|f| (f.name(), random_value(f.data_type(), rng)));
    let mut fields: Vec<_> = fields.collect();
    let row = fields.iter().cloned().collect();
    if rng.random_ratio(1, 5) {
        fields.shuffle(rng);
        fields.retain(|(_, value)| !value.is_null());
    }
    let gap = if rng.random_ratio(1, 5) { " " } else { "" };
    let members: Vec<_> =
        fields.iter().map(|(name, value)| format!("\"{name}\":{gap}{value}")).collect();
    (row, format!("{{{}{gap}}}", members.join(",")))
}

fn values(rows: &RecordBatch) -> Vec<Value> {
    write(&json(), rows).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn any_projection_and_block_size_agrees_with_serde_json() {
    let mut rng = StdRng::seed_from_u64(1);
    for _ in 0..100 {
        let (rows, lines): (Vec<_>, Vec<_>) = (0..30).map(|_| random_row(&mut rng)).unzip();
        let mut projection = vec![0, 1, 2, 3, 4];
        projection.shuffle(&mut rng);
        projection.truncate(rng.random_range(0..=5));
        let (table, step) = (mixed(), rng.random_range(10..900));
        let read = read_in_blocks(&json(), &table, &projection, lines.join("\n").as_bytes(), step);
        let project = |row: &Value| -> Value {
            projection
                .iter()
                .map(|&i| table.field(i).name())
                .map(|name| (name, row[name].clone()))
                .collect()
        };
        assert_eq!(values(&read.unwrap()), rows.iter().map(project).collect::<Vec<_>>());
    }
}

#[test]
fn damaged_rows_are_refused_exactly_when_serde_json_refuses_them() {
    let mut rng = StdRng::seed_from_u64(2);
    for _ in 0..4000 {
        let good = random_row(&mut rng).1;
        let mut row = good.clone().into_bytes();
        let at = rng.random_range(1..row.len());
        let byte = *b"\"\\,:{}[]0-.eu \t\x00\xff\xc3".choose(&mut rng).unwrap();
        match rng.random_range(0..3) {
            0 => row[at] = byte,
            1 => row.insert(at, byte),
            _ => drop(row.remove(at)),
        }
        let text = str::from_utf8(&row).unwrap_or("?").trim_end_matches([',', '[', ']']);
        let well_formed = serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        // The good row first, so that the damaged one meets a learnt layout.
        let input = [good.as_bytes(), b"\n", &row, &[b' '; 40]].concat();
        let skipped = read_in_blocks(&json(), &mixed(), &[], &input, usize::MAX);
        assert_eq!(skipped.is_ok(), well_formed, "{}", row.escape_ascii());
        if let Ok(rows) = read(&json(), &mixed(), &input) {
            assert!(well_formed, "{}", row.escape_ascii());
            if let Ok(Some(n)) = serde_json::from_str::<Value>(text).map(|row| row["n"].as_i64()) {
                assert_eq!(values(&rows)[1]["n"], n);
            }
        }
        assert!(read(&lenient(), &mixed(), &input).is_ok());
    }
}
