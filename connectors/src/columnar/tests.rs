use arrow::datatypes::DataType::{Binary, Float32, Int16, Int64, Utf8};
use arrow::datatypes::Schema;
use chrono_tz::Tz;

use super::testing::*;
use super::*;
use crate::messages::{Messages, Unpacked};

fn unpack(format: &Format, table: &Schema, messages: &[Option<&[u8]>]) -> Unpacked<Columns> {
    let all: Vec<_> = (0..table.fields().len()).collect();
    format.message_decoder(table, &all, Tz::UTC).unwrap().decode(messages).unwrap()
}

#[test]
fn rows_know_their_messages_and_a_bad_message_gives_none() {
    let messages: [Option<&[u8]>; 6] = [
        Some(br#"{"n":1}"#),
        None,
        Some(br#"[{"n":2},{"n":"x"}]"#),
        Some(br#"[{"n":3},{"n":4}]"#),
        Some(br#"{"n":5"#),
        Some(b""),
    ];
    let Unpacked { rows, origins, bad } = unpack(&json(), &table([("n", Int64)]), &messages);
    assert_eq!(shown(Ok(rows.rows)), r#"{"n":1} {"n":3} {"n":4}"#);
    assert_eq!(origins, [0, 3, 3]);
    let bad: Vec<_> = bad.iter().map(|(index, flaw)| (*index, flaw.field.as_deref())).collect();
    assert_eq!(bad, [(2, Some("n")), (4, None)]);
}

#[test]
fn both_rows_of_an_update_belong_to_its_message() {
    let format = Format::DebeziumJson { json: JsonOptions::default(), schema_included: false };
    let update = br#"{"op":"u","before":{"n":1},"after":{"n":2}}"#;
    let half_bad = [&update[..], b"{}"].concat();
    let messages = [Some(&half_bad[..]), Some(update)];
    let Unpacked { rows, origins, bad } = unpack(&format, &table([("n", Int64)]), &messages);
    assert_eq!((origins, bad.len()), (vec![1, 1], 1));
    assert_eq!(Vec::from_iter(&rows.retractions.unwrap()), [true, false]);
}

#[test]
fn raw_messages_are_kept_byte_for_byte() {
    let format = Format::Raw(RawOptions::default());
    for (data_type, message, row) in [
        (Utf8, &b"a\nb"[..], r#"{"v":"a\nb"}"#),
        (Binary, b"\xff", r#"{"v":"/w=="}"#),
        (Int16, b"\xff\xfe", r#"{"v":-2}"#),
        (Float32, b"\x3f\xc0\0\0", r#"{"v":1.5}"#),
    ] {
        let (table, mut written) = (table([("v", data_type)]), Messages::default());
        let columns = unpack(&format, &table, &[Some(message)]).rows;
        format.message_encoder(&table).unwrap().encode(&columns, &mut written).unwrap();
        assert_eq!((shown(Ok(columns.rows)).as_str(), written.get(0)), (row, Some(message)));
    }
}

#[test]
fn columns_that_no_row_names_are_known() {
    let inner = table([("x", Int64), ("y", Int64)]).fields;
    let table =
        table([("a", Int64), ("b", Int64), ("r", arrow::datatypes::DataType::Struct(inner))]);
    let mut decoder = json().decoder(&table, &[0, 1, 2], Tz::UTC).unwrap();
    decoder.read_message(br#"{"r":{"x":1}} {"A":null}"#).unwrap();
    assert_eq!(decoder.absent_columns(), ["b", "r.y"]);
}
