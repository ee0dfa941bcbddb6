//! The files that a log has been rotated to.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use chrono::NaiveDate;
use millrace_runtime::{Error, Result};

use crate::files::Compression;

/// A log, or a file that it was before.
pub struct Generation {
    pub file: File,
    pub metadata: Metadata,
    /// Whether it has the log's name.
    pub is_current: bool,
}

/// What files such as `app-1.log` or `app.1.log` are, beside a log `app.log` that is followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumberedFiles {
    /// Files that the log was rotated to.
    Rotated,
    /// Logs of their own.
    Separate,
}

/// A log's name, and the number or time that another name adds to it.
pub struct Origin<'a> {
    pub log: String,
    /// With the character that sets it off.
    stamp: &'a str,
    is_before_extension: bool,
}

impl Origin<'_> {
    /// Whether the name stems from a rotation. `worker-1.log` may as well be another process's log.
    pub fn is_rotation(&self, numbered: Option<NumberedFiles>) -> Option<bool> {
        let digits: String = self.stamp.chars().filter(char::is_ascii_digit).collect();
        let date = digits.get(..8).filter(|date| date.starts_with("20"));
        let is_date = date.is_some_and(|date| NaiveDate::parse_from_str(date, "%Y%m%d").is_ok());
        // A longer number may be a process's.
        let is_count = self.stamp.starts_with('.') && self.stamp.len() <= ".99".len();
        match numbered {
            _ if !self.is_before_extension => Some(true),
            Some(numbered) => Some(numbered == NumberedFiles::Rotated),
            None => (is_date || is_count).then_some(true),
        }
    }
}

/// The logs that `name` could be a rotated file of: `app.log` for `app.log.1`, `app.1.log` or
/// `app-2026-03-31.log.gz`.
pub fn origins(name: &str) -> Vec<Origin<'_>> {
    let name = Compression::strip_suffix(name);
    let is_extension = |&dot: &usize| {
        name[dot + 1..].starts_with(char::is_alphabetic) && !name[dot..].contains('/')
    };
    let mut origins = Vec::new();
    for end in name.rfind('.').filter(is_extension).into_iter().chain([name.len()]) {
        let stem =
            name[..end].trim_end_matches(|c: char| c.is_ascii_digit() || ".-_:T".contains(c));
        let starts_number =
            |&at: &usize| matches!(name.as_bytes()[at..end], [b'.' | b'-' | b'_', b'0'..=b'9', ..]);
        origins.extend((stem.len()..end).filter(starts_number).map(|at| Origin {
            log: [&name[..at], &name[end..]].concat(),
            stamp: &name[at..end],
            is_before_extension: end < name.len(),
        }));
    }
    origins
}

/// Whether `name` is a rotated file of a name that `is_log` accepts.
pub fn is_rotated(
    name: &str,
    numbered: Option<NumberedFiles>,
    is_log: impl Fn(&str) -> bool,
) -> Result<bool> {
    let origins = Vec::from_iter(origins(name).into_iter().filter(|origin| is_log(&origin.log)));
    if origins.iter().any(|origin| origin.is_rotation(numbered) == Some(true)) {
        return Ok(true);
    }
    match origins.iter().find(|origin| origin.is_rotation(numbered).is_none()) {
        Some(Origin { log, .. }) => Err(Error::Invalid(format!(
            "{name} could be a file that {log} was rotated to, or a log of its own. Set \
             'source.numbered-files' to 'rotated' or 'separate', or call `numbered_files` in Rust"
        ))),
        None => Ok(false),
    }
}

/// All generations of `log`, oldest first.
pub fn generations(log: &str, numbered: Option<NumberedFiles>) -> io::Result<Vec<Generation>> {
    let inodes = |all: &[Generation]| Vec::from_iter(all.iter().map(|it| it.metadata.ino()));
    let mut found = list(log, numbered)?;
    // A listing in the midst of a rotation can miss a file.
    loop {
        let again = list(log, numbered)?;
        if inodes(&again) == inodes(&found) {
            return Ok(again);
        }
        found = again;
    }
}

fn list(log: &str, numbered: Option<NumberedFiles>) -> io::Result<Vec<Generation>> {
    let stamp = |name: &str| {
        let is_own = |it: &Origin| it.log == log && it.is_rotation(numbered) == Some(true);
        origins(name).into_iter().find(is_own).map(|origin| origin.stamp[1..].to_owned())
    };
    let mut names = HashSet::new();
    for entry in std::fs::read_dir(Path::new(log).parent().unwrap_or(Path::new("/")))? {
        let Ok(name) = entry?.path().into_os_string().into_string() else { continue };
        if name == log || is_rotated(&name, numbered, |it| it == log).map_err(io::Error::other)? {
            names.insert(name);
        }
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
        let age = stamp(name).and_then(|n| n.parse::<u16>().ok());
        let order = (is_current, metadata.modified()?, Reverse(age), name);
        found.push((order, Generation { file, metadata, is_current }));
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(found.into_iter().map(|(_, generation)| generation).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_date_or_a_small_count_shows_a_rotation() {
        let is_rotated = |name| is_rotated(name, None, |log| log == "app.log").ok();
        for name in ["app.log.123456", "app.12.log", "app-2026-03-31.log", "app_20260331T10.log.gz"]
        {
            assert_eq!(is_rotated(name), Some(true), "{name}");
        }
        for name in ["app-1.log", "app-123456.log", "app.4711.log", "app-10.200.100.15.log"] {
            assert_eq!(is_rotated(name), None, "{name}");
        }
    }

    #[test]
    fn a_log_that_is_named_alone_does_not_pass_over_a_file_that_may_be_its_own() {
        let folder = tempfile::tempdir().unwrap();
        let [log, other] = ["app.log", "app-1.log"].map(|name| folder.path().join(name));
        [&log, &other].iter().for_each(|path| std::fs::write(path, "a\n").unwrap());
        let count = |numbered| generations(log.to_str().unwrap(), numbered).map(|all| all.len());
        assert!(count(None).unwrap_err().to_string().contains("'source.numbered-files'"));
        assert_eq!(count(Some(NumberedFiles::Rotated)).unwrap(), 2);
    }
}
