//! The files that a log has been rotated to.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::files::Compression;

/// A log, or a file that it was before.
pub struct Generation {
    pub file: File,
    pub metadata: Metadata,
    /// Whether it has the log's name.
    pub is_current: bool,
}

/// The logs that `name` could be a rotated file of: `app.log` for `app.log.1` or
/// `app.log-20260331.gz`.
pub fn logs_of(name: &str) -> impl Iterator<Item = &str> {
    let name = Compression::strip_suffix(name);
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || ".-_".contains(c)).len();
    let starts_number =
        |&at: &usize| matches!(name.as_bytes()[at..], [b'.' | b'-' | b'_', b'0'..=b'9', ..]);
    (stem..name.len()).filter(starts_number).map(|at| &name[..at]).collect::<Vec<_>>().into_iter()
}

/// All generations of `log`, oldest first.
pub fn generations(log: &str) -> io::Result<Vec<Generation>> {
    let inodes = |all: &[Generation]| Vec::from_iter(all.iter().map(|it| it.metadata.ino()));
    let mut found = list(log)?;
    // A listing in the midst of a rotation can miss a file.
    loop {
        let again = list(log)?;
        if inodes(&again) == inodes(&found) {
            return Ok(again);
        }
        found = again;
    }
}

fn list(log: &str) -> io::Result<Vec<Generation>> {
    let mut names = HashSet::new();
    for entry in std::fs::read_dir(Path::new(log).parent().unwrap_or(Path::new("/")))? {
        let name = entry?.path().into_os_string().into_string().ok();
        names.extend(name.filter(|name| name == log || logs_of(name).any(|other| other == log)));
    }
    // While a file is being compressed, its rows are there twice.
    let is_twin = |name: &str| {
        Some(Compression::strip_suffix(name))
            .is_some_and(|plain| plain != name && names.contains(plain))
    };
    let mut found = Vec::new();
    for name in names.iter().filter(|name| !is_twin(name)) {
        let file = match File::open(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            opened => opened?,
        };
        let (metadata, is_current) = (file.metadata()?, name == log);
        // Within one tick of the clock, `.2` is older than `.1`.
        let age = Compression::strip_suffix(name)
            .get(log.len() + 1..)
            .and_then(|n| n.parse::<u16>().ok());
        let order = (is_current, metadata.modified()?, Reverse(age), name);
        found.push((order, Generation { file, metadata, is_current }));
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(found.into_iter().map(|(_, generation)| generation).collect())
}
