//! Finds the files that a place stands for.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use futures::TryStreamExt;
use glob::{MatchOptions, Pattern};
use millrace_runtime::{Error, IoContext, Result};
use object_store::ObjectMeta;
use object_store::path::Path as Key;

use super::place::Entry;
use super::s3::Bucket;
use crate::remote;

const WITHIN_NAMES: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

/// `None` if there is no such place. A file that links make visible twice is listed once.
pub(super) fn on_disk(location: &Path) -> Result<Option<Vec<Entry>>> {
    let fixed = location.ancestors().find(|path| path.exists()).unwrap_or(location);
    let matches = match location.strip_prefix(fixed).unwrap_or(location).to_string_lossy() {
        pattern if pattern.is_empty() => vec![location.to_owned()],
        pattern => matching(fixed, &pattern)?,
    };
    let mut paths = Vec::new();
    for path in &matches {
        paths.extend(if path.is_dir() { matching(path, "**/*")? } else { vec![path.clone()] });
    }
    paths.sort();
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    for path in paths {
        let metadata = match path.metadata() {
            // Taken away since the folder was read, unlike a link that leads nowhere.
            Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => continue,
            found => found.or_cannot("read", &path)?,
        };
        if metadata.is_dir() || !seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
            continue;
        }
        let refuse = |why: &str| Error::Invalid(format!("{} {why}", path.display()));
        if !metadata.is_file() {
            return Err(refuse(
                "is a pipe or a device. Pass its content as standard input, with the path `-`",
            ));
        }
        let name =
            path.to_str().ok_or_else(|| refuse("has a name that is not UTF-8. Rename it"))?;
        files.push(Entry::on_disk(name.to_owned(), &metadata)?);
    }
    Ok((!matches.is_empty()).then_some(files))
}

fn matching(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    let whole = Path::new(&Pattern::escape(&folder.to_string_lossy())).join(pattern);
    let paths = glob::glob(&whole.to_string_lossy()).map_err(|cause| no_glob(pattern, cause))?;
    let mut visible = Vec::new();
    for path in paths {
        let path = match path.map_err(std::io::Error::from) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            found => found.or_cannot("list", folder)?,
        };
        if is_visible(path.strip_prefix(folder).unwrap_or(&path), pattern) {
            visible.push(path);
        }
    }
    Ok(visible)
}

fn no_glob(pattern: &str, cause: glob::PatternError) -> Error {
    Error::Invalid(format!("`{pattern}` is not a glob: {}", cause.msg))
}

fn is_hidden_name(name: &OsStr) -> bool {
    matches!(name.as_encoded_bytes(), [b'.' | b'_', ..])
}

/// Whether `pattern` spells out each hidden name in `path`.
fn is_visible(path: &Path, pattern: &str) -> bool {
    path.iter().all(|name| !is_hidden_name(name) || pattern.split('/').any(|part| name == part))
}

/// `None` if there is no such object, and none under or like it.
pub(super) fn in_bucket(bucket: &Bucket, key: &Key) -> Result<Option<Vec<Entry>>> {
    let text = key.as_ref();
    // Consoles make an empty object for each folder.
    let has_content = |object: &ObjectMeta| object.size > 0;
    let single = if text.is_empty() { None } else { bucket.find(key)? };
    if let Some(object) = single.clone().filter(has_content) {
        return Ok(Some(vec![Entry::in_bucket(bucket, object)]));
    }
    let wildcard = text.find(['*', '?', '[']);
    let fixed = wildcard.map_or(text.len(), |at| text[..at].rfind('/').unwrap_or(0));
    let (prefix, pattern) = (&text[..fixed], text[fixed..].trim_start_matches('/'));
    let glob = Pattern::new(pattern).map_err(|cause| no_glob(pattern, cause))?;
    let folder = &Key::parse(prefix).map_err(|cause| Error::Invalid(cause.to_string()))?;
    let list =
        bucket.call("list", folder, |store| store.list(Some(folder)).try_collect::<Vec<_>>());
    let mut objects = remote::block_on(list)?;
    let rest = |object: &ObjectMeta| {
        PathBuf::from(object.location.as_ref()[fixed..].trim_start_matches('/'))
    };
    objects.retain(|object| {
        rest(object).ancestors().any(|path| glob.matches_path_with(path, WITHIN_NAMES))
    });
    let exists = single.is_some() || !objects.is_empty();
    objects.retain(|object| has_content(object) && is_visible(&rest(object), pattern));
    objects.sort_by(|a, b| a.location.cmp(&b.location));
    Ok(exists.then(|| objects.into_iter().map(|object| Entry::in_bucket(bucket, object)).collect()))
}

/// Whether a listing of `location` would find a file that a sink writes to `folder`.
pub(super) fn covers(location: &Path, folder: &Path) -> bool {
    let pattern = Pattern::new(&location.to_string_lossy()).ok();
    let is_match = |path: &&Path| {
        *path == location
            || pattern.as_ref().is_some_and(|it| it.matches_path_with(path, WITHIN_NAMES))
    };
    ["json", "csv", "txt", "parquet", "avro", "json.gz", "csv.gz", "json.zst", "csv.zst"]
        .into_iter()
        .any(|extension| {
            let file = folder.join("part-0").with_extension(extension);
            let is_visible = |path: &&Path| !path.file_name().is_some_and(is_hidden_name);
            let mut ancestors = file.ancestors();
            ancestors
                .find(|path| is_match(path) || !is_visible(path))
                .is_some_and(|path| is_match(&path))
        })
}
