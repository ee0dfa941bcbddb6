use std::fs;
use std::path::Path;

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, Schema, TimeUnit};
use millrace_runtime::sink::Attempt;
use millrace_runtime::source::{Listing, Read, Split};

use super::*;
use crate::batch::Changes;

fn spec(columns: &[(&str, DataType)], options: &str) -> TableSpec {
    let fields = columns.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), true));
    let options = options.split_whitespace().map(|option| option.split_once('=').unwrap());
    TableSpec {
        name: "t".into(),
        options: options.map(|(key, value)| (key.into(), value.into())).collect(),
        physical: Schema::new(fields.collect::<Vec<_>>()).into(),
        metadata: Vec::new(),
        lengths: Vec::new(),
        primary_key: Vec::new(),
        partitioned_by: Vec::new(),
        zone: Tz::UTC,
    }
}

fn files(path: &Path, format: &str) -> TableSpec {
    let options = format!("connector=filesystem path={} format={format}", path.display());
    spec(&[("shop", Utf8), ("n", Int32)], &options)
}

/// Reads two rows at a time, from a reader that is opened again for each.
fn read(spec: TableSpec, projection: &[usize]) -> Vec<Changes> {
    let source = Connector::new(spec).unwrap().source(projection).unwrap();
    let mut batches = Vec::new();
    for Split { name: split, .. } in source.splits(&Listing::first(3)).unwrap() {
        let mut reader = source.open(&split, None).unwrap();
        while let Read::Rows(batch) = reader.read(2).unwrap() {
            batches.push(batch.downcast().unwrap());
            reader = source.open(&split, Some(&reader.position().unwrap())).unwrap();
        }
    }
    batches
}

/// The changes as `print` shows them, sorted.
fn printed(batches: &[Changes]) -> Vec<String> {
    let mut text = millrace_connectors::messages::Messages::lines();
    batches.iter().for_each(|changes| print::write_lines("", changes, &mut text).unwrap());
    let mut lines: Vec<_> =
        str::from_utf8(text.as_bytes()).unwrap().lines().map(str::to_owned).collect();
    lines.sort();
    lines
}

#[test]
fn wrong_options_are_refused_by_name() {
    let json = "connector=filesystem path=x format=json";
    let csv = "connector=filesystem path=x format=csv";
    for (options, at, message) in [
        ("conector=print".into(), "conector", "did you mean `connector`?"),
        ("connector=pulsar".into(), "connector", "must be one of 'filesystem', "),
        ("connector=filesystem path=hdfs://b format=json".into(), "path", "is not a path"),
        (
            format!("{json} json.ignore-parse-error=true"),
            "json.ignore-parse-error",
            "`json.ignore-parse-errors`?",
        ),
        (format!("{json} source.monitor-interval=0"), "source.monitor-interval", "above zero"),
        (format!("{json} rows-per-second=0"), "rows-per-second", "a whole number from 1"),
        (format!("{csv} header=true"), "header", "did you mean `csv.header`?"),
        (format!("{csv} csv.field-delimiter=::"), "csv.field-delimiter", "one ASCII character"),
        ("connector=datagen fields.m.max=1".into(), "fields.m.max", "did you mean `fields.n.max`?"),
        ("connector=datagen fields.n.max=300".into(), "fields.n.max", "that the column can hold"),
        ("connector=datagen fields.n.min=2 fields.n.max=1".into(), "fields.n.min", "not above"),
    ] {
        let error = Connector::new(spec(&[("n", Int8)], &options)).unwrap_err();
        assert_eq!(error.option.as_deref(), Some(at), "{error}");
        assert!(error.message.contains(message), "{error}");
    }
    let tuned = Connector::new(spec(&[], "connector=blackhole sink.parallelism=2")).unwrap();
    assert_eq!(tuned.without_effect(), ["sink.parallelism"]);
}

#[test]
fn only_sinks_that_can_take_rows_back_say_so() {
    let takes = |spec| Connector::new(spec).unwrap().takes_retractions();
    assert!(takes(spec(&[], "connector=print")) && takes(files("x".as_ref(), "debezium-json")));
    assert!(!takes(files("x".as_ref(), "json")) && !takes(files("x".as_ref(), "csv")));
}

#[test]
fn metadata_columns_and_a_header_hold_for_the_whole_file() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.csv"), "N;Shop\n1;x\n2;y\n3;z\n").unwrap();
    let mut table = files(folder.path(), "csv");
    for (key, data_type) in [("file.name", Utf8), ("file.size", Int64)] {
        table.metadata.push(MetadataColumn {
            is_virtual: true,
            field: Field::new(key, data_type, true).into(),
            key: key.into(),
        });
    }
    let rows = printed(&read(table, &[3, 1, 2, 1]));
    assert_eq!(rows, ["+I[19, 1, a.csv, 1]", "+I[19, 2, a.csv, 2]", "+I[19, 3, a.csv, 3]"]);
}

#[test]
fn partitions_keep_any_text_inside_the_folder_and_commit_once() {
    let folder = tempfile::tempdir().unwrap();
    let (input, output) = (folder.path().join("in"), folder.path().join("out"));
    let changes = r#"{"op":"c","after":{"shop":"../a/b\n%","n":1}}
        {"op":"u","before":{"n":2},"after":{"shop":"é","n":3}}"#;
    fs::write(&input, changes).unwrap();
    let batches = read(files(&input, "debezium-json"), &[0, 1]);
    let table =
        TableSpec { partitioned_by: vec!["shop".into()], ..files(&output, "debezium-json") };
    let sink = Connector::new(table.clone()).unwrap().sink().unwrap();
    let attempt = |epoch| Attempt { lineage: "job".into(), epoch };
    sink.recover(&attempt(1), None).unwrap();
    let mut writer = sink.open(&attempt(1), 0).unwrap();
    let [covered, _lost] = [(); 2].map(|()| {
        batches.iter().for_each(|changes| writer.write(changes.clone().into()).unwrap());
        let prepared = writer.prepare().unwrap().unwrap();
        (prepared.make_durable)().unwrap();
        prepared.pending
    });
    assert!(read(table.clone(), &[0, 1]).is_empty());

    sink.recover(&attempt(2), Some(&[covered])).unwrap();
    assert_eq!(printed(&read(table, &[0, 1])), printed(&batches));
    for name in ["shop=..%2Fa%2Fb%0A%25", "shop=__DEFAULT_PARTITION__", "shop=é"] {
        assert_eq!(fs::read_dir(output.join(name)).unwrap().count(), 1);
    }
}

#[test]
fn a_sequence_gives_each_number_once_across_splits_and_restores() {
    let options = "connector=datagen fields.n.kind=sequence fields.n.start=-2 fields.n.end=17";
    let mut expected: Vec<_> = (-2..=17).map(|n| format!("+I[{n}]")).collect();
    expected.sort();
    assert_eq!(printed(&read(spec(&[("n", Int8)], options), &[0])), expected);
    assert!(!Connector::new(spec(&[("n", Int8)], "connector=datagen")).unwrap().is_bounded());
}

#[test]
fn random_values_of_every_type_keep_to_their_options() {
    let (key, value) = (Field::new("key", Int32, false), Field::new("value", Utf8, true));
    let columns = [
        ("m", Decimal128(5, 2)),
        ("d", Float32),
        ("a", DataType::new_list(Int64, true)),
        ("map", Field::new_map("", "entries", key, value, false, true).data_type().clone()),
        ("r", Struct(vec![Field::new("b", Boolean, true)].into())),
        ("y", Binary),
        ("day", Date32),
        ("time", Time32(TimeUnit::Millisecond)),
        ("ts", Timestamp(TimeUnit::Millisecond, None)),
        ("ltz", Timestamp(TimeUnit::Nanosecond, Some("Asia/Seoul".into()))),
    ];
    let options = "connector=datagen number-of-rows=5 fields.m.min=1.5 fields.m.max=1.5 \
        fields.d.min=2 fields.d.max=2 fields.a.length=2 fields.a.element.min=7 fields.a.element.max=7 \
        fields.map.key.min=1 fields.map.key.max=1 fields.map.value.length=0 fields.r.b.null-rate=1 \
        fields.ts.max-past=5s";
    let rows = printed(&read(spec(&columns, options), &Vec::from_iter(0..columns.len())));
    assert_eq!(rows.len(), 5);
    assert!(
        rows.iter().all(|row| row.starts_with("+I[1.50, 2.0, [7, 7], {1=}, [null], ")),
        "{rows:?}"
    );
}

#[test]
fn a_file_is_read_without_a_declaration() {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in [
        ("a.json", "[{\"n\":1,\"s\":\"x\"},{\"n\":2.5}]"),
        ("a.tsv", "Report\n\nn\ts\n1\tx\n2.5\t\n"),
        ("log", "{\"n\":1,\"s\":\"x\"}\n{\"n\":2.5}"),
    ] {
        let path = folder.path().join(name);
        fs::write(&path, content).unwrap();
        let table = infer_table(path.to_str().unwrap(), BTreeMap::new(), Tz::UTC).unwrap();
        assert_eq!(table.physical.field(1).name(), "s");
        assert_eq!(printed(&read(table, &[0])), ["+I[1.0]", "+I[2.5]"]);
    }
}
