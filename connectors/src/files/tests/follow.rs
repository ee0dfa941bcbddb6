use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, SystemTime};

use rand::prelude::*;

use super::*;

/// A log of the numbers from 0 on, on a clock that is well behind, so that no test waits for a
/// rotated file to fall silent.
struct Log {
    folder: Folder,
    written: u32,
    clock: SystemTime,
    rotated: usize,
    /// The name of a rotated file, with `#` for its number.
    pattern: &'static str,
}

impl Log {
    fn new() -> Self {
        let (folder, clock) = (Folder::on_disk(), SystemTime::now() - Duration::from_secs(9999));
        let mut log = Self { folder, written: 0, clock, rotated: 0, pattern: "app.log.#" };
        log.append("");
        log
    }

    fn path(&self, generation: usize) -> String {
        let rotated = self.pattern.replace('#', &generation.to_string());
        self.folder.within(if generation == 0 { "app.log" } else { &rotated }).to_string()
    }

    fn source(&self) -> FileSource {
        source(
            self.folder.place(),
            ReadOptions { follow: true, ..ReadOptions::default() },
            Reading::text(),
        )
    }

    fn stamp(&mut self, path: &str) {
        self.clock += Duration::from_secs(1);
        File::open(path).unwrap().set_modified(self.clock).unwrap();
    }

    fn append(&mut self, text: &str) {
        File::options()
            .create(true)
            .append(true)
            .open(self.path(0))
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
        self.stamp(&self.path(0));
    }

    fn write(&mut self, lines: u32) {
        self.written += lines;
        self.append(&String::from_iter(
            (self.written - lines..self.written).map(|n| format!("{n}\n")),
        ));
    }

    /// As logrotate does it: by renaming or by `copytruncate`, and with or without `compress`.
    fn rotate(&mut self, copies: bool, compresses: bool) {
        for generation in (1..=self.rotated).rev() {
            for suffix in ["", ".gz"] {
                let _ =
                    fs::rename(self.path(generation) + suffix, self.path(generation + 1) + suffix);
            }
        }
        self.rotated += 1;
        if copies {
            fs::copy(self.path(0), self.path(1)).unwrap();
            self.stamp(&self.path(1));
            File::create(self.path(0)).unwrap();
        } else {
            fs::rename(self.path(0), self.path(1)).unwrap();
        }
        if compresses {
            fs::write(
                self.path(1) + ".gz",
                Compression::Gzip.pack(&fs::read(self.path(1)).unwrap()).unwrap(),
            )
            .unwrap();
            self.stamp(&(self.path(1) + ".gz"));
            fs::remove_file(self.path(1)).unwrap();
        }
        self.append("");
    }
}

#[test]
fn each_line_is_read_once_through_any_rotations_and_restarts() {
    for seed in 0..60 {
        let (mut rng, mut log) = (StdRng::seed_from_u64(seed), Log::new());
        log.pattern =
            ["app.log.#", "app.#.log", "app-2026-03-31T10-00-00.#.log"][seed as usize % 3];
        let (source, name) = (log.source(), log.path(0));
        let mut reader = source.open(&name, None).unwrap();
        log.write(1);
        let mut lines = Vec::new();
        if seed % 2 == 0 {
            lines = next::<String>(&mut *reader, 9).unwrap().unwrap();
        } else {
            log.rotate(rng.random(), rng.random());
            reader = source.open(&name, Some(&reader.position().unwrap())).unwrap();
        }
        for _ in 0..30 {
            match rng.random_range(0..6) {
                0 => log.write(rng.random_range(1..9)),
                1 => {
                    log.rotate(rng.random(), rng.random());
                    log.write(rng.random_range(0..9));
                }
                2 => reader = source.open(&name, Some(&reader.position().unwrap())).unwrap(),
                _ => {
                    if let Read::Rows(batch) = reader.read(rng.random_range(1..9)).unwrap() {
                        lines.extend(batch.downcast::<Vec<String>>().unwrap());
                    }
                }
            }
        }
        log.write(1);
        let expected = Vec::from_iter((0..log.written).map(|n| n.to_string()));
        while lines.last() != expected.last() {
            lines.extend(next::<String>(&mut *reader, 9).unwrap().unwrap());
        }
        assert_eq!(lines, expected, "seed {seed}");
        assert_eq!(source.splits(&Listing::first(1)).unwrap().len(), 1);
    }
}

#[test]
fn a_numbered_file_that_may_be_a_log_of_its_own_needs_the_option() {
    let mut log = Log { pattern: "app-#.log", ..Log::new() };
    log.write(1);
    log.rotate(false, false);
    let splits = |numbered_files| {
        let options = ReadOptions { follow: true, numbered_files, ..ReadOptions::default() };
        let source = source(log.folder.place(), options, Reading::text());
        source.splits(&Listing::first(1)).map(|splits| splits.len())
    };
    assert!(splits(None).unwrap_err().to_string().contains("'source.numbered-files'"));
    assert_eq!(splits(Some(NumberedFiles::Rotated)).unwrap(), 1);
    assert_eq!(splits(Some(NumberedFiles::Separate)).unwrap(), 2);
}

#[test]
fn half_a_line_waits_for_its_end() {
    let mut log = Log::new();
    let mut reader = log.source().open(&log.path(0), None).unwrap();
    log.append("hal");
    assert!(matches!(reader.read(9).unwrap(), Read::Pending(_)));
    log.append("f\n");
    assert_eq!(next::<String>(&mut *reader, 9).unwrap().unwrap(), ["half"]);
}

#[test]
fn a_truncation_without_a_copy_is_an_error_even_once_it_is_overgrown() {
    let mut log = Log::new();
    let mut reader = log.source().open(&log.path(0), None).unwrap();
    log.write(3);
    next::<String>(&mut *reader, 9).unwrap();
    File::create(log.path(0)).unwrap();
    log.write(9);
    let error = next::<String>(&mut *reader, 9).unwrap_err().to_string();
    assert!(error.contains("has been truncated") && error.contains("the 3 lines"), "{error}");
}

#[test]
fn a_log_that_starts_empty_loses_nothing_to_a_rotation_before_its_first_read() {
    let mut log = Log::new();
    let mut reader = log.source().open(&log.path(0), None).unwrap();
    log.write(2);
    log.rotate(true, false);
    log.write(1);
    assert_eq!(next::<String>(&mut *reader, 9).unwrap().unwrap(), ["0", "1"]);
    assert_eq!(next::<String>(&mut *reader, 9).unwrap().unwrap(), ["2"]);
}
