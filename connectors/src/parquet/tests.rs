use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType::{self, Int8, Int64, Struct, Timestamp, Utf8};
use arrow::datatypes::{Schema, TimeUnit};
use chrono_tz::Tz;
use millrace_runtime::batch::Batch;
use serde::{Deserialize, Serialize};

use super::*;
use crate::columnar::testing::{every_type, json, read, shown, table};
use crate::columnar::values::RowType;
use crate::files::tests::{Folder, drain, write_all};
use crate::files::{Contents, Entry, FileSource, ReadOptions};

/// Writes `rows` with the columns `written`, and reads them as `declared`.
fn round_trip(rows: &str, written: Schema, declared: Schema, zone: Tz) -> (String, Vec<String>) {
    let (folder, rows) = (Folder::on_disk(), read(&json(), &written, rows).unwrap());
    let open = |batch: Batch| Ok(batch.downcast::<Vec<RecordBatch>>()?.remove(0));
    write_all(folder.sink(layout(written.into(), Codec::default(), open).unwrap()), [vec![rows]]);
    let declared = Arc::new(declared);
    let source = FileSource::new(folder.place(), ReadOptions::default(), move |_| {
        let keep = |rows| Ok(Batch::new(vec![shown(Ok(rows))]));
        Ok(Contents::Parquet(Extraction::new(declared.clone(), zone, keep)))
    });
    let (rows, bad) = drain::<String>(&source, 1000);
    (
        rows.join(" "),
        bad.iter().map(|row| format!("{} {}", row.place, row.raw.escape_ascii())).collect(),
    )
}

#[test]
fn every_type_is_read_back() {
    let row = concat!(
        r#"{"b":true,"i":1,"f":1.1,"d":"NaN","m":1E+5,"s":"é","y":"aGk=","dt":"0001-01-02","t":"01:02:03.45","#,
        r#""ts":"1969-01-02 03:04:05.00000012","l":"2026-01-02 03:04:00Z","a":["a",null],"r":{"z":"q"}} {}"#
    );
    assert_eq!(round_trip(row, every_type(), every_type(), Tz::UTC), (row.into(), vec![]));
}

#[test]
fn columns_are_found_by_name_and_a_value_that_does_not_fit_is_a_bad_row() {
    let instant = Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    let list = |item| DataType::new_list(item, true);
    let inner = table([("x", Int64), ("y", Int64)]).fields;
    let written = table([
        ("N", Int64),
        ("at", instant),
        ("a", list(Int64)),
        ("r", Struct(inner)),
        ("unread", Utf8),
    ]);
    let declared = table([
        ("r", Struct(table([("Y", Int8)]).fields)),
        ("n", Int8),
        ("at", Timestamp(TimeUnit::Millisecond, None)),
        ("a", list(Int8)),
        ("absent", Utf8),
    ]);
    let rows =
        r#"{"n":1,"at":"2026-01-01 00:00:00Z","a":[1],"r":{"y":7}} {"n":128} {"a":[300]} {"n":2}"#;
    let (rows, bad) = round_trip(rows, written, declared, Tz::Asia__Seoul);
    assert_eq!(rows, r#"{"r":{"Y":7},"n":1,"at":"2026-01-01 09:00:00","a":[1]} {"n":2}"#);
    assert_eq!(bad, [r#"row 2 {\"N\":128}"#, r#"row 3 {\"a\":[300]}"#]);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: u32,
    note: Option<String>,
    counts: BTreeMap<String, Vec<i16>>,
}

#[test]
fn values_are_read_back_from_any_row_on_disk_and_in_a_bucket() {
    let order = |id: u32| Order {
        id,
        note: id.is_multiple_of(3).then(|| id.to_string()),
        counts: (0..id % 3).map(|key| (key.to_string(), vec![1; key as usize])).collect(),
    };
    let orders = Vec::from_iter((0..20_000).map(order));
    for folder in [Folder::on_disk(), Folder::in_bucket()] {
        write_all(
            folder.sink(layout_of_values::<Order>(Codec::Zstd).unwrap()),
            orders.chunks(7000).map(<[_]>::to_vec),
        );
        let contents =
            move |_: &Entry| Ok(Contents::Parquet(Extraction::of_values(RowType::<Order>::new()?)));
        let source = FileSource::new(folder.place(), ReadOptions::default(), contents);
        assert_eq!(drain::<Order>(&source, 6000), (orders.clone(), vec![]));
        folder.put("damaged.parquet", b"PAR1");
        let name = format!("{}/damaged.parquet", folder.place());
        let error =
            columns_of(&folder.place().list().unwrap()[0], Tz::UTC).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{name} is no Parquet file")), "{error}");
    }
}
