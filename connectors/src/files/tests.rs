use std::fs;
use std::path::Path;

use millrace_runtime::batch::Batch;
use millrace_runtime::sink::{Attempt, Sink};
use millrace_runtime::source::{Read, Source, SplitReader};

use super::*;
use crate::format::converting;
use crate::typed::{Reading, Writing};

#[derive(Debug, Clone, PartialEq, serde::Deserialize)]
struct Row {
    n: u32,
}

fn source(location: &Path) -> FileSource {
    let decoders: Decoders =
        Box::new(|_| Ok(converting(Reading::<Row>::json().decoder(), |rows| Ok(Batch::new(rows)))));
    FileSource { location: location.to_owned(), rows_per_second: None, decoders }
}

fn read_all(reader: &mut dyn SplitReader) -> Result<Vec<u32>> {
    let mut numbers = Vec::new();
    while let Read::Rows(batch) = reader.read(1000)? {
        if let Some(row) = reader.bad_rows().pop() {
            return Err(Error::BadRow(row.into()));
        }
        numbers.extend(batch.downcast::<Vec<Row>>()?.iter().map(|row| row.n));
    }
    Ok(numbers)
}

fn read(content: &str) -> Result<Vec<u32>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    read_all(&mut *source(file.path()).open(file.path().to_str().unwrap(), None)?)
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = entries.map(|name| name.into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn files_are_read_as_people_save_them() {
    assert_eq!(read("\u{feff}{\"n\":1}\r\n\r\n  \n{\"n\":2}").unwrap(), [1, 2]);
    let long = format!("{{\"n\":1,\"pad\":\"{}\"}}\n", "x".repeat(3 << 20));
    assert_eq!(read(&long.repeat(2)).unwrap(), [1, 1]);
}

#[test]
fn a_bad_row_names_its_line_and_field() {
    let error = read(&("{\"n\":1}\n".repeat(200_000) + "{\"n\":\"x\"}")).unwrap_err().to_string();
    assert!(error.contains("line 200001, field `n`: cannot read"), "{error}");
}

#[test]
fn reading_resumes_unless_the_file_changed_before_the_position() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (source, path) = (source(file.path()), file.path().to_str().unwrap());
    fs::write(path, "{\"n\":1}\nbroken\n").unwrap();
    let mut reader = source.open(path, None).unwrap();
    reader.read(1).unwrap();
    let position = reader.position().unwrap();

    fs::write(path, "{\"n\":1}\n{\"n\":2}\n").unwrap();
    source.verify(path, &position).unwrap();
    assert_eq!(read_all(&mut *source.open(path, Some(&position)).unwrap()).unwrap(), [2]);
    for changed in ["{\"n\":7}\n{\"n\":2}\n", "{}"] {
        fs::write(path, changed).unwrap();
        assert!(source.verify(path, &position).unwrap_err().to_string().contains("has changed"));
    }
}

#[test]
fn folders_and_globs_leave_out_hidden_files() {
    let root = tempfile::Builder::new().prefix(".[a]").tempdir().unwrap();
    for name in ["a.json", "b.txt", ".c.json", "sub/d.json", "_tmp/e.json"] {
        fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
        fs::write(root.path().join(name), "").unwrap();
    }
    let paths = |names: &[&str]| names.iter().map(|n| root.path().join(n)).collect::<Vec<_>>();
    assert_eq!(list(root.path()).unwrap(), paths(&["a.json", "b.txt", "sub/d.json"]));
    assert_eq!(list(&root.path().join("**/*.json")).unwrap(), paths(&["a.json", "sub/d.json"]));
    assert_eq!(list(&root.path().join("_tmp")).unwrap(), paths(&["_tmp/e.json"]));
    assert!(list(&root.path().join("*.csv")).unwrap_err().to_string().contains("no such file"));
}

#[test]
fn recovery_commits_what_the_checkpoint_covers_and_removes_the_rest() {
    let root = tempfile::tempdir().unwrap();
    let encoders = Writing::<u32>::text().encoders();
    let sink = FileSink { folder: root.path().into(), extension: "txt", encoders, partition: None };
    let attempt = |lineage: &str, epoch| Attempt { lineage: lineage.into(), epoch };
    let prepare = |attempt: Attempt, subtask| {
        let mut writer = sink.open(&attempt, subtask).unwrap();
        writer.write(Batch::new(vec![7_u32])).unwrap();
        writer.prepare().unwrap().unwrap().pending
    };
    let covered = [prepare(attempt("a", 1), 0)];
    prepare(attempt("a", 1), 1);
    prepare(attempt("a", 3), 0);
    prepare(attempt("b", 1), 0);
    assert!(names(root.path()).iter().all(|name| name.starts_with('.')));
    for _ in 0..2 {
        sink.recover(&attempt("a", 2), Some(&covered)).unwrap();
        let kept = [".part-a-3-0-000000.txt", ".part-b-1-0-000000.txt", "part-a-1-0-000000.txt"];
        assert_eq!(names(root.path()), kept);
    }
}

#[test]
fn a_linked_folder_is_read_once_and_output_under_the_input_is_noticed() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("day")).unwrap();
    fs::write(root.path().join("day/a.json"), "").unwrap();
    std::os::unix::fs::symlink("day", root.path().join("latest")).unwrap();
    assert_eq!(list(root.path()).unwrap(), [root.path().join("day/a.json")]);

    let reads =
        |location: &str, folder: &str| source(location.as_ref()).would_read(folder.as_ref());
    assert!(reads("/in", "/in") && reads("/in", "/in/out") && reads("/in/**/*.json", "/in/out"));
    assert!(!reads("/in", "/in/_out") && !reads("/in/*.json", "/in/out") && !reads("/in/a", "/in"));
}
