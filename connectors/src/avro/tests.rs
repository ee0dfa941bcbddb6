//! Records are spelled out as the specification has them. The registry is a stand-in.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, TimeUnit};
use chrono_tz::Tz;
use parking_lot::Mutex;
use rand::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{AvroOptions, Codec, Registry};
use crate::columnar::testing::{every_type, read, read_in_blocks, table};
use crate::columnar::{Columns, Format, JsonOptions, map_of};
use crate::format::Block;
use crate::messages::{EncodeMessages, Messages};
use crate::remote::http::Endpoint;
use crate::typed::{Reading, Writing};

fn as_json(rows: &Columns) -> Vec<Value> {
    let mut out = Messages::default();
    let json = Format::Json(JsonOptions::default());
    json.message_encoder(&rows.rows.schema()).unwrap().encode(rows, &mut out).unwrap();
    out.iter().map(|row| serde_json::from_slice(row.unwrap()).unwrap()).collect()
}

fn from_json(table: &Schema, text: &str) -> Columns {
    read(&Format::Json(JsonOptions::default()), table, text).unwrap().into()
}

fn file<R>(mut encoder: Box<dyn EncodeMessages<R>>, batches: &[&R]) -> Vec<u8> {
    let mut blocks = Messages::lines();
    batches.iter().for_each(|rows| encoder.encode(rows, &mut blocks).unwrap());
    [encoder.header(), blocks.as_bytes()].concat()
}

fn record(fields: Value) -> String {
    let fields = fields.as_array().unwrap().iter().map(|it| json!({"name": it[0], "type": it[1]}));
    json!({"type": "record", "name": "r", "fields": fields.collect::<Vec<_>>()}).to_string()
}

#[test]
fn every_type_comes_back_from_a_file_in_every_codec_however_it_is_cut() {
    let map = table([("k", map_of(DataType::Utf8, DataType::Int8))]);
    let table = Schema::try_merge([every_type(), map]).unwrap();
    let full = json!({"b": true, "i": -1, "f": 1.5, "d": -2.5, "m": "-12.00000001", "s": "é", "y": "AAH/",
        "dt": "1901-02-03", "t": "04:05:06.789", "ts": "1969-12-31 23:59:59.000000001",
        "l": "2026-01-02 03:04:05Z", "a": ["x", null], "r": {"x": 1}, "k": {"a": 1, "b": null}});
    let rows = from_json(&table, &format!("{full}\n{{}}\n"));
    let all: Vec<_> = (0..table.fields().len()).collect();
    for ((_, codec), step) in Codec::ALL.into_iter().zip([1, 7, 100, usize::MAX]) {
        let format = Format::Avro(AvroOptions { codec, ..AvroOptions::default() }.into());
        let bytes = file(format.encoder(&table).unwrap(), &[&rows, &rows]);
        let found = read_in_blocks(&format, &table, &all, &bytes, step).unwrap();
        assert_eq!([found.slice(0, 2), found.slice(2, 2)], [rows.rows.clone(), rows.rows.clone()]);
        assert_eq!(read_in_blocks(&format, &table, &[], &bytes, step).unwrap().num_rows(), 4);
    }
}

#[test]
fn a_damaged_file_never_panics() {
    let table = table([("n", DataType::Int64), ("a", DataType::new_list(DataType::Utf8, true))]);
    let rows = from_json(&table, &"{\"n\": 300, \"a\": [\"abc\"]}\n".repeat(9));
    let mut random = StdRng::seed_from_u64(1);
    for (_, codec) in Codec::ALL {
        let format = Format::Avro(AvroOptions { codec, ..AvroOptions::default() }.into());
        let intact = file(format.encoder(&table).unwrap(), &[&rows]);
        let refused = (0..300).filter(|_| {
            let mut bytes = intact.clone();
            bytes[random.random_range(0..intact.len())] = random.random();
            let read = format.decoder(&table, &[0, 1], Tz::UTC).unwrap().read(Block::whole(&bytes));
            !read.is_ok_and(|read| read.bad.is_none() && read.bytes == bytes.len())
        });
        assert!(refused.count() > 100);
    }
}

#[test]
fn only_the_bad_messages_are_refused() {
    let schema = record(json!([["n", "long"], ["s", "string"]]));
    let format =
        Format::Avro(AvroOptions { schema: Some(schema), ..AvroOptions::default() }.into());
    let table = table([("N", DataType::Int8), ("s", DataType::Utf8)]);
    let messages: [Option<&[u8]>; 7] = [
        Some(b"\x02\x02a"),
        Some(b"\x80\x04\x00"),
        None,
        Some(b"\x04\x04a"),
        Some(b"\x06\x02\xff"),
        Some(b"\x01\x00"),
        Some(b"\x02\x00\x00"),
    ];
    let found =
        format.message_decoder(&table, &[0, 1], Tz::UTC).unwrap().decode(&messages).unwrap();
    assert_eq!(as_json(&found.rows), [json!({"N": 1, "s": "a"}), json!({"N": -1, "s": ""})]);
    assert_eq!(found.origins, [0, 5]);
    let bad: Vec<_> =
        found.bad.iter().map(|(index, flaw)| (*index, flaw.field.as_deref())).collect();
    assert_eq!(bad, [(1, Some("N")), (3, None), (4, None), (6, None)]);
}

#[test]
fn rows_are_written_as_a_given_schema_has_them() {
    let schema = record(json!([
        ["kind", {"type": "enum", "name": "k", "symbols": ["A", "B"]}],
        ["id", {"type": "string", "logicalType": "uuid"}],
        ["at", {"type": "long", "logicalType": "timestamp-micros"}],
        ["more", ["int", "null"]],
    ]));
    let format =
        Format::Avro(AvroOptions { schema: Some(schema), ..AvroOptions::default() }.into());
    let time = DataType::Timestamp(TimeUnit::Millisecond, None);
    let table = table([("at", time), ("id", DataType::Utf8), ("kind", DataType::Utf8)]);
    let id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    let row = |kind| json!({"at": "1970-01-01 00:00:00.001", "id": id, "kind": kind});
    let (mut encoder, mut out) = (format.message_encoder(&table).unwrap(), Messages::default());
    encoder.encode(&from_json(&table, &row("B").to_string()), &mut out).unwrap();
    assert_eq!(out.as_bytes(), [b"\x02\x48", id.as_bytes(), b"\xd0\x0f\x02"].concat());
    let mut decoder = format.message_decoder(&table, &[0, 1, 2], Tz::Asia__Seoul).unwrap();
    assert_eq!(as_json(&decoder.decode(&[out.get(0)]).unwrap().rows), [row("B")]);
    let error = encoder.encode(&from_json(&table, &row("C").to_string()), &mut out).unwrap_err();
    assert!(error.to_string().contains("`kind` as Avro: `C` is not among"), "{error}");
}

/// Numbers its schemas from 1, wants a password, and is too busy for its first request.
fn registry(schemas: &Arc<Mutex<Vec<String>>>) -> AvroOptions {
    let (listener, schemas) = (TcpListener::bind("127.0.0.1:0").unwrap(), schemas.clone());
    let mut endpoint = Endpoint::new(format!("http://{}", listener.local_addr().unwrap()));
    endpoint.user = Some(("me:secret".into(), None));
    std::thread::spawn(move || {
        for (number, stream) in listener.incoming().enumerate() {
            let mut stream = BufReader::new(stream.unwrap());
            let lines = stream.by_ref().lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let len =
                head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; len.unwrap_or(0)];
            stream.read_exact(&mut body).unwrap();
            let (path, mut schemas) = (head[0].split(' ').nth(1).unwrap(), schemas.lock());
            let id = path.strip_prefix("/schemas/ids/").map(|id| id.parse::<usize>().unwrap());
            let (status, answer) = match (path, id.and_then(|id| schemas.get(id - 1))) {
                _ if number == 0 => (503, json!({})),
                _ if !head.contains(&"authorization: Basic bWU6c2VjcmV0".into()) => {
                    (401, json!({}))
                }
                (_, Some(schema)) => (200, json!({"schema": schema})),
                ("/subjects/a%2Fb-value/versions", _) => {
                    let posted: Value = serde_json::from_slice(&body).unwrap();
                    schemas.push(posted["schema"].as_str().unwrap().into());
                    (200, json!({"id": schemas.len()}))
                }
                _ => (404, json!({"error_code": 40403})),
            };
            write!(stream.get_mut(), "HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n{answer}")
                .unwrap();
        }
    });
    let registry = Registry { endpoint, subject: Some("a/b-value".into()) };
    AvroOptions { registry: Some(registry), ..AvroOptions::default() }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Click {
    n: u64,
    uri: Option<String>,
}

#[test]
fn messages_of_older_and_newer_schemas_are_read_in_order() {
    let schemas = Arc::new(Mutex::new(vec![record(json!([["gone", "boolean"], ["n", "int"]]))]));
    let options = registry(&schemas);
    let (new, mut out) = (Click { n: 1, uri: Some("/".into()) }, Messages::default());
    Writing::avro(options.clone()).messages().encode(&vec![new.clone()], &mut out).unwrap();
    assert_eq!(out.as_bytes(), b"\0\0\0\0\x02\x02\x02\x02/");

    let (old, negative) = (b"\0\0\0\0\x01\x01\x0e", b"\0\0\0\0\x01\x01\x01");
    let messages = [old, out.as_bytes(), b"{}", b"\0\0\0\0\x09", negative, old].map(Some);
    let found = Reading::<Click>::avro(options).messages().decode(&messages).unwrap();
    let old = Click { n: 7, uri: None };
    assert_eq!((found.rows, found.origins), (vec![old.clone(), new, old], vec![0, 1, 5]));
    assert_eq!(found.bad.len(), 3);
    for ((_, flaw), cause) in found.bad.iter().zip(["schema's id", "no schema 9", "out of range"]) {
        assert!(flaw.cause.contains(cause), "{flaw}");
    }
}

#[test]
fn a_file_goes_on_at_a_block_and_keeps_the_good_records_of_a_bad_one() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Narrow {
        n: u8,
    }
    let clicks = |numbers: [u64; 3]| numbers.map(|n| Click { n, uri: None }).to_vec();
    let encoder = Writing::avro(AvroOptions::default()).file();
    let bytes = file(encoder, &[&clicks([1, 2, 3]), &clicks([4, 500, 6])]);
    let reading = Reading::<Narrow>::avro(AvroOptions::default());
    let first = reading.decoder().read(Block { max_rows: 1, ..Block::whole(&bytes) }).unwrap();
    let mut decoder = reading.decoder();
    decoder.resume(&bytes).unwrap();
    let rest =
        Block { at_start: false, line: first.lines + 1, ..Block::whole(&bytes[first.bytes..]) };
    assert_eq!(decoder.read(rest).unwrap().bad.unwrap().line, 5);
    assert_eq!(decoder.take().unwrap(), [Narrow { n: 4 }, Narrow { n: 6 }]);
}
