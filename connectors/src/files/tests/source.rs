use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use super::*;

#[derive(Debug, Clone, PartialEq, serde::Deserialize)]
struct Row {
    n: u32,
    name: Option<String>,
}

fn rows(place: Place) -> FileSource {
    source(place, ReadOptions::default(), Reading::<Row>::json())
}

fn numbers(source: &FileSource, max_rows: usize) -> Vec<u32> {
    drain::<Row>(source, max_rows).0.iter().map(|row| row.n).collect()
}

#[test]
fn compressed_and_long_rows_are_read_from_any_position() {
    let long = format!("{{\"n\":2,\"pad\":\"{}\"}}", "x".repeat(2 << 20));
    let parts = ["\u{feff}{\"n\":1}\r\n\r\n", &long, "{\"n\":3}"].map(str::as_bytes);
    for folder in [Folder::on_disk(), Folder::in_bucket()] {
        folder.put("plain", parts.concat());
        for (name, compression) in [("a", Compression::Gzip), ("b", Compression::Zstd)] {
            folder.put(name, parts.map(|part| compression.pack(part).unwrap()).concat());
        }
        assert_eq!(numbers(&rows(folder.place()), 1), [1, 2, 3].repeat(3));
    }
}

#[test]
fn a_compressed_file_that_is_cut_short_is_an_error() {
    for compression in [Compression::Gzip, Compression::Zstd] {
        let (folder, packed) = (Folder::on_disk(), compression.pack(b"{\"n\":1}\n").unwrap());
        folder.put("a", &packed[..packed.len() - 2]);
        let mut reader = rows(folder.place()).open(&folder.within("a").to_string(), None).unwrap();
        assert!(next::<Row>(&mut *reader, 9).unwrap_err().to_string().starts_with("cannot read"));
    }
}

#[test]
fn another_encoding_is_read_once_it_is_named() {
    let folder = Folder::on_disk();
    folder.put("a.csv", b"name;n\nK\xf6ln;1\nM\xfcnchen;2\n");
    let read = |encoding| {
        let options = ReadOptions { encoding, ..ReadOptions::default() };
        drain::<Row>(&source(folder.place(), options, Reading::<Row>::csv()), 1)
    };
    assert!(read(None).1[0].to_string().contains("a.csv, line 2: the text is not UTF-8"));
    assert_eq!(read(Encoding::for_label(b"latin1")).0[1].name.as_deref(), Some("München"));
}

#[test]
fn bad_rows_have_their_lines_and_bytes_and_the_rest_is_read() {
    let folder = Folder::on_disk();
    folder.put("a", "{\"n\":1}\n".repeat(200_000) + "{\"n\":\"x\"}\noops\n{\"n\":2}\n{\"n\":");
    let (good, bad) = drain::<Row>(&rows(folder.place()), 90_000);
    assert_eq!((good.len(), good[200_000].n), (200_001, 2));
    let bad =
        Vec::from_iter(bad.iter().map(|row| (&row.place[..], row.field.as_deref(), &row.raw[..])));
    let expected: [(_, _, &[u8]); 3] = [
        ("line 200001", Some("n"), b"{\"n\":\"x\"}"),
        ("line 200002", None, b"oops"),
        ("line 200004", Some("n"), b"{\"n\":"),
    ];
    assert_eq!(bad, expected);
}

#[test]
fn reading_resumes_unless_the_file_changed_before_the_position() {
    for folder in [Folder::on_disk(), Folder::in_bucket()] {
        let (source, name) = (rows(folder.place()), folder.within("a").to_string());
        folder.put("a", "{\"n\":1}\nbroken\n");
        let mut reader = source.open(&name, None).unwrap();
        next::<Row>(&mut *reader, 1).unwrap();
        let position = reader.position().unwrap();

        folder.put("a", "{\"n\":1}\n{\"n\":2}\n");
        source.verify(&name, &position).unwrap();
        let rest = next::<Row>(&mut *source.open(&name, Some(&position)).unwrap(), 9);
        assert_eq!(rest.unwrap().unwrap(), [Row { n: 2, name: None }]);
        for changed in ["{\"n\":7}\n{\"n\":2}\n", "{}"] {
            folder.put("a", changed);
            assert!(
                source.verify(&name, &position).unwrap_err().to_string().contains("has changed")
            );
        }
    }
}

#[test]
fn folders_and_globs_leave_out_hidden_files() {
    for folder in [Folder::on_disk(), Folder::in_bucket()] {
        for name in ["a.json", "b.txt", ".c.json", "sub/d.json", "sub/_e.json", "_tmp/f.json"] {
            folder.put(name, "{}");
        }
        let root = format!("{}/", folder.place());
        let list = |place: Place| {
            Vec::from_iter(place.list().unwrap().iter().map(|it| it.name.replace(&root, "")))
        };
        assert_eq!(list(folder.place()), ["a.json", "b.txt", "sub/d.json"]);
        assert_eq!(list(folder.within("**/*.json")), ["a.json", "sub/d.json"]);
        assert_eq!(list(folder.within("s?b")), ["sub/d.json"]);
        assert_eq!(list(folder.within("_tmp")), ["_tmp/f.json"]);
        assert_eq!(list(folder.within("b.txt")), ["b.txt"]);
        for missing in ["*.csv", "su"] {
            assert!(
                folder.within(missing).list().unwrap_err().to_string().contains("no such file")
            );
        }
    }
}

#[test]
fn a_linked_folder_is_read_once_and_output_under_the_input_is_noticed() {
    let folder = Folder::on_disk();
    folder.put("day/a.json", "");
    std::os::unix::fs::symlink("day", folder.within("latest").to_string()).unwrap();
    assert_eq!(folder.place().list().unwrap().len(), 1);

    let reads = |place: &str, folder: &str| {
        rows(Place::new(place, S3Options::default()).unwrap()).would_read(folder.as_ref())
    };
    assert!(reads("/in", "/in") && reads("/in", "/in/out") && reads("/in/**/*.json", "/in/out"));
    assert!(!reads("/in", "/in/_out") && !reads("/in/*.json", "/in/out") && !reads("/in/a", "/in"));
    assert!(reads("s3://b/in", "s3://b/in/out") && !reads("s3://b/in", "s3://c/in"));
}

#[test]
fn a_watched_file_is_taken_only_once_its_writer_is_done() {
    let folder = Folder::on_disk();
    let options =
        ReadOptions { monitor_interval: Some(Duration::from_secs(1)), ..ReadOptions::default() };
    let source = source(folder.within("in"), options, Reading::<Row>::json());
    let found = || {
        source
            .splits(&Listing { parallelism: 1, known: &BTreeSet::new(), is_first: false })
            .unwrap()
            .len()
    };
    let stamp = |time| {
        std::fs::File::open(folder.within("in/a").to_string()).unwrap().set_modified(time).unwrap()
    };
    assert_eq!(found(), 0);
    folder.put("in/a", "{");
    stamp(SystemTime::now() + Duration::from_secs(3600));
    assert_eq!(found(), 0);
    folder.put("in/a", "{\"n\":1}");
    stamp(SystemTime::now() - Duration::from_secs(3600));
    assert_eq!(found(), 1);
}

#[test]
fn several_threads_give_the_rows_and_positions_of_one() {
    let (folder, filler) = (Folder::on_disk(), "x".repeat(300));
    // In one stretch, most line breaks are within fields, and what follows them looks like rows.
    let row = |n: usize| match n {
        9_000 | 40_000 => "bad,row\n".to_owned(),
        20_000..22_000 => format!("{n},\"\n{}\"\n", "1,y\n".repeat(150)),
        _ => format!("{n},{filler}\n"),
    };
    folder.put("a", String::from_iter((0..70_000).map(row)));
    let source = source(folder.place(), ReadOptions::default(), Reading::<(u32, String)>::csv());
    let [one, three] = [1, 3].map(|threads| {
        let mut reader = source.open(&folder.within("a").to_string(), None).unwrap();
        reader.allow_threads(threads);
        let (mut numbers, mut bad) = (Vec::new(), Vec::new());
        while let Some(rows) = next::<(u32, String)>(&mut *reader, 8192).unwrap() {
            numbers.extend(rows.iter().map(|row| row.0));
            bad.extend(reader.bad_rows().into_iter().map(|row| row.place));
        }
        (numbers, bad, reader.position().unwrap())
    });
    assert_eq!((one.0.len(), one.1.len()), (69_998, 2));
    assert!(one == three);
}
