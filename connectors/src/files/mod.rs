//! Local files as a bounded source and as an exactly-once sink.

mod listing;
mod sink;
mod source;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use listing::list;
use millrace_runtime::{Error, IoContext, Result, settings};
pub use sink::{FileSink, Partition};
pub use source::{Decoders, FileSource, MAX_ROW_BYTES};

/// The absolute path in a path or a `file:` URL.
pub fn resolve(location: &str) -> Result<PathBuf> {
    let path = settings::local_path(location).ok_or_else(|| {
        Error::Invalid(format!("`{location}` is not a local path. Give a path or a file: URL"))
    })?;
    // Without `.` and a trailing slash, so that two spellings name the same job's output.
    Ok(std::path::absolute(&path).or_cannot("find", &path)?.components().collect())
}
