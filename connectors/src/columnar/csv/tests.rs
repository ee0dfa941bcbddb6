use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::DataType::{Int32, Utf8};
use arrow::datatypes::Schema;
use chrono_tz::Tz;
use rand::prelude::*;

use crate::columnar::testing::*;
use crate::columnar::{CsvOptions, Format};
use crate::format::Block;
use crate::messages::Messages;

fn csv() -> Format {
    Format::Csv(CsvOptions::default())
}

fn users() -> Schema {
    table([("user_id", Int32), ("name", Utf8)])
}

#[test]
fn every_type_is_written_as_flink_writes_it() {
    let flink = "true,1,1.1,1.0E7,1E+5,plain,aGk=,2026-01-02,01:02:03.45,\"2026-01-02 03:04:05.12\",\
                 \"2026-01-02 03:04:05.12Z\",\"a;;x y\",1;q\n\
                 ,,NaN,1.234E-4,0,\"a \"\"b\"\"\n\",,,,,,,\n\
                 ,,,,,abcdefghijklmnopqrstuvwx,,,,,,,\n\
                 ,,,,,\"abcdefghijklmnopqrstuvwxy\",,,,,,,\n\
                 ,,,,,,,,,,,,\n";
    assert_eq!(write(&csv(), &read(&csv(), &every_type(), flink).unwrap()), flink);
}

#[test]
fn files_are_read_however_they_were_saved() {
    for input in [
        "1,a\n2,b",
        "\u{feff}1,a\r\n\r\n\"2\",\"b\",\r\n",
        "1,a\r2,b\r",
        "user_id,name\n1,a\n,\nuser_id,name\n2,b\n",
        "Name;Note;User ID\na;x,y;1\nb;;2\n",
        "Our users,\n\nUSER_ID,NAME\n 1 ,a\n2.0,b\n",
        "\"user_id\", \"name\"\n1, a\n2, \"b\"\n",
        "sep=|\nuser_id|name\n1|a\n2|b\n",
        "user_id,called\n1,a\n2,b\n",
    ] {
        let rows = shown(read(&csv(), &users(), input));
        assert_eq!(rows, r#"{"user_id":1,"name":"a"} {"user_id":2,"name":"b"}"#, "{input}");
    }
}

#[test]
fn a_bad_row_is_reported_with_line_field_and_cause() {
    for (input, message) in [
        (&b"1,\"a\nb\"\nx,c\n"[..], "line 3, field `user_id`: cannot read `x` as INT"),
        (b"1,a\n2\n", "line 2: the line has 1 field and the table 2"),
        (b"1,a,b\n", "line 1: the line has 3 fields and the table 2"),
        (b"1;a\n", "line 1: the line has 1 field and the table 2; set 'csv.field-delimiter' = ';'"),
        (b"1,a\n2,\"b\n3,c\n", "line 2: a quote is opened and never closed"),
        (b"1,\"a\"b\n", "line 1: text follows a closing quote"),
        (b"1,K\xf6ln\n", "line 1: the text is not UTF-8"),
        (b"\xff\xfe1\0", "line 1: the file is UTF-16"),
        (b"town,user_id\n", "line 1: the header lacks `name`"),
        (b"name,user_id,name\n", "line 1: the header names `name` twice"),
    ] {
        let error = shown(read(&csv(), &users(), input));
        assert!(error.starts_with(message), "{error}");
    }
}

#[test]
fn an_unknown_header_is_not_counted_by_a_query_that_reads_no_number() {
    let input = b"key,who\n1,a\n";
    assert!(
        shown(read_in_blocks(&csv(), &users(), &[1], input, 99)).contains("looks like a header")
    );
    let told = Format::Csv(CsvOptions { header: Some(true), ..Default::default() });
    assert_eq!(shown(read_in_blocks(&told, &users(), &[1], input, 99)), r#"{"name":"a"}"#);
}

#[test]
fn a_header_that_names_some_columns_of_text_is_no_row() {
    let table = table([("name", Utf8), ("town", Utf8), ("land", Utf8)]);
    for header in ["name,city,country", "city,Name,country", "town,name,country", "a;b;land"] {
        let error = shown(read(&csv(), &table, format!("{header}\na,b,c\n")));
        assert!(error.contains("looks like a header") && error.contains("'csv.header'"), "{error}");
    }
    assert_eq!(shown(read(&csv(), &users(), "1,name")), r#"{"user_id":1,"name":"name"}"#);
}

#[test]
fn the_header_still_holds_after_resuming() {
    let input = b"name;user_id\na;1\nb;2\n";
    let mut decoder = csv().decoder(&users(), &[0], Tz::UTC).unwrap();
    decoder.resume(input).unwrap();
    let rest = Block { at_start: false, ..Block::whole(&input[17..]) };
    decoder.read(rest).unwrap();
    assert_eq!(shown(Ok(decoder.take().unwrap().rows)), r#"{"user_id":2}"#);
}

#[test]
fn options_relax_what_is_read() {
    let format = Format::Csv(CsvOptions {
        null_literal: Some("N".into()),
        allow_comments: true,
        trim_spaces: true,
        ignore_parse_errors: true,
        ..Default::default()
    });
    let rows = read(&format, &users(), "# note\nN,  a \nx, \"b, c\"\n3\n4,N\n5,\"e\"e\n6,f,f\n");
    assert_eq!(shown(rows), r#"{"name":"a"} {"name":"b, c"} {"user_id":3} {"user_id":4}"#);
}

#[test]
fn what_could_not_be_read_back_is_not_written() {
    let bare = Format::Csv(CsvOptions { quote: None, ..Default::default() });
    for (format, row) in [(csv(), r#"{"a":["x;y"]}"#), (bare, r#"{"s":"x,y"}"#)] {
        let rows = read(&json(), &every_type(), row).unwrap();
        assert!(
            format
                .encoder(&every_type())
                .unwrap()
                .encode(&rows.into(), &mut Messages::lines())
                .is_err()
        );
    }
}

#[test]
fn any_text_survives_any_dialect_and_block_size() {
    let mut rng = StdRng::seed_from_u64(1);
    let letters: Vec<char> = "an0 ,;|\t\"'\\#\r\né".chars().collect();
    let table = table([("one", Utf8), ("two", Utf8)]);
    for (delimiter, quote, escape) in
        [(b',', Some(b'"'), None), (b'|', Some(b'\''), Some(b'\\')), (b';', None, Some(b'\\'))]
    {
        let format = Format::Csv(CsvOptions {
            delimiter: Some(delimiter),
            quote,
            escape,
            ..Default::default()
        });
        let mut text = || {
            (0..rng.random_range(0..40))
                .map(|_| letters.choose(&mut rng).unwrap())
                .collect::<String>()
        };
        let mut column = || Arc::new(StringArray::from_iter_values((0..8000).map(|_| text())));
        let rows = RecordBatch::try_new(table.clone().into(), vec![column(), column()]).unwrap();
        let written = write(&format, &rows);
        assert!(written.len() > Block::HEAD);
        assert_eq!(read_in_blocks(&format, &table, &[0, 1], written.as_bytes(), 50).unwrap(), rows);
    }
}

#[test]
fn a_single_column_tells_an_empty_value_from_a_blank_line() {
    let rows = read(&csv(), &table([("n", Int32)]), "1\n\n\"\"\n2\n\n").unwrap();
    assert_eq!(write(&csv(), &rows), "1\n\"\"\n2\n");
}

/// An escape character that never occurs changes only that no grid is used.
#[test]
fn grids_give_what_single_records_give() {
    let mut rng = StdRng::seed_from_u64(2);
    let usual = ["1", "-25", "\"7\"", "", "123456789"];
    let odd: [&[u8]; 16] = [
        b"\"a,\"\"b\"\"\r\n\"",
        b"\"\"",
        b"a\"b",
        b"\"a\"b",
        b"\"a\" ",
        b"\"",
        b"\r",
        b"\n",
        b",",
        b" ",
        b"#",
        b"\xff",
        b"007",
        b"1.0",
        b"N",
        b"\nn,s\n",
    ];
    for round in 0..400 {
        let table =
            [table([("n", Int32), ("s", Utf8)]), table([("s", Utf8)])][round % 4 / 3].clone();
        let width = table.fields().len();
        let mut input = if rng.random() && width == 2 {
            b"n,s\n".to_vec()
        } else {
            b"1,1\n"[4 - 2 * width..].to_vec()
        };
        let (ending, odds) = (["\n", "\r\n"][round % 2], rng.random_range(5..300));
        for field in 1..=600 {
            input.extend(match rng.random_ratio(1, odds) {
                true => odd.choose(&mut rng).unwrap(),
                false => usual.choose(&mut rng).unwrap().as_bytes(),
            });
            input.extend(if field % width == 0 { ending } else { "," }.bytes());
        }
        let options = CsvOptions {
            quote: rng.random_ratio(5, 6).then_some(b'"'),
            null_literal: rng.random_ratio(1, 4).then(|| "1".into()),
            empty_is_null: rng.random_ratio(1, 4),
            allow_comments: rng.random_ratio(1, 4),
            ignore_parse_errors: rng.random_ratio(1, 4),
            ..Default::default()
        };
        let [gridded, single] = [None, Some(b'~')].map(|escape| {
            let format = Format::Csv(CsvOptions { escape, ..options.clone() });
            let mut decoder = format.decoder(&table, &[0, 1][..width], Tz::UTC).unwrap();
            let (batches, bad) = crate::testing::read(&mut *decoder, &input, usize::MAX).unwrap();
            let rows = Vec::from_iter(batches.into_iter().map(|batch| batch.rows));
            (rows, Vec::from_iter(bad.iter().map(ToString::to_string)))
        });
        assert_eq!(gridded, single, "{}", input.escape_ascii());
    }
}
