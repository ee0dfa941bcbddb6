//! Finds the files that a location stands for.

use std::path::{Path, PathBuf};

use glob::Pattern;
use millrace_runtime::{Error, IoContext, Result};

/// The file at `location`, the files anywhere under that folder, or those that match it as a glob,
/// in order of name. Names that start with `.` or `_` are left out unless they were spelled out.
/// A file that links make visible twice is listed once.
pub fn list(location: &Path) -> Result<Vec<PathBuf>> {
    let (mut files, mut seen) = (list_with_links(location)?, std::collections::HashSet::new());
    files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
    Ok(files)
}

/// Whether [`list`] would find a file that a sink writes to `folder`.
pub(super) fn covers(location: &Path, folder: &Path) -> bool {
    let pattern = Pattern::new(&location.to_string_lossy()).ok();
    let options =
        glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let is_match = |path: &&Path| {
        *path == location || pattern.as_ref().is_some_and(|it| it.matches_path_with(path, options))
    };
    ["json", "csv", "txt"].into_iter().any(|extension| {
        let file = folder.join("part-0").with_extension(extension);
        let is_visible = |path: &&Path| !path.file_name().is_some_and(is_hidden_name);
        let mut ancestors = file.ancestors();
        ancestors
            .find(|path| is_match(path) || !is_visible(path))
            .is_some_and(|path| is_match(&path))
    })
}

fn is_hidden_name(name: &std::ffi::OsStr) -> bool {
    matches!(name.as_encoded_bytes(), [b'.' | b'_', ..])
}

fn list_with_links(location: &Path) -> Result<Vec<PathBuf>> {
    if location.exists() {
        return files_at(location);
    }
    let refuse = |cause: &dyn std::fmt::Display| {
        Error::Invalid(format!("cannot read {}: {cause}. Check the path", location.display()))
    };
    let fixed = location.ancestors().find(|path| path.exists()).unwrap_or(location);
    let pattern = location.strip_prefix(fixed).unwrap_or(location).to_string_lossy();
    let matches = matching(fixed, &pattern)?;
    if matches.is_empty() {
        return Err(refuse(&"there is no such file or folder, and nothing matches it as a glob"));
    }
    let files: Vec<_> = matches.iter().map(|path| files_at(path)).collect::<Result<_>>()?;
    let mut files = files.concat();
    files.sort();
    Ok(files)
}

fn files_at(path: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = if path.is_dir() { matching(path, "**/*")? } else { vec![path.to_owned()] };
    paths.retain(|path| !path.is_dir());
    for path in &paths {
        if !path.metadata().or_cannot("read", path)?.is_file() {
            return Err(Error::Invalid(format!(
                "{} is a pipe or a device, which cannot be read again after a restart. Save its \
                 content to a file",
                path.display()
            )));
        }
    }
    Ok(paths)
}

fn matching(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    let whole = Path::new(&Pattern::escape(&folder.to_string_lossy())).join(pattern);
    let paths = glob::glob(&whole.to_string_lossy())
        .map_err(|cause| Error::Invalid(format!("`{pattern}` is not a glob: {}", cause.msg)))?;
    let is_hidden = |name: &std::ffi::OsStr| {
        is_hidden_name(name) && !pattern.split('/').any(|part| name == part)
    };
    let mut visible = Vec::new();
    for path in paths {
        let path = path.map_err(std::io::Error::from).or_cannot("list", folder)?;
        if !path.strip_prefix(folder).unwrap_or(&path).iter().any(is_hidden) {
            visible.push(path);
        }
    }
    Ok(visible)
}
