//! What can go wrong in a job, and whether a restart can help.

use std::any::Any;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

/// The result of anything that the engine does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job cannot start or go on.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The job's definition, settings or arguments are wrong.
    #[error("{0}")]
    Invalid(String),
    /// A source met a row that it cannot read.
    #[error(
        "{0}. Mend or remove that row and run the job again, or set such rows aside with \
         'on-error' = 'error-stream' in SQL or `bad_rows()` in Rust"
    )]
    BadRow(Box<crate::BadRow>),
    /// A result cannot be computed from a row's values, as on overflow.
    #[error("{0}")]
    Value(String),
    /// The job's code panicked.
    #[error("the job's code panicked: {0}. Mend it and run the job again")]
    Panic(String),
    /// The operating system refused something.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// What was tried, as a verb.
        action: &'static str,
        /// On which file or folder.
        path: PathBuf,
        /// The system's answer.
        cause: String,
    },
    /// A checkpoint cannot be written or restored.
    #[error("{0}")]
    Checkpoint(String),
    /// RocksDB failed on this worker's disk.
    #[error("local state failed: {0}. Check the disk that holds the worker's folder")]
    LocalState(#[from] rocksdb::Error),
    /// A peer or service is out of reach, which may pass.
    #[error("{0}")]
    Unavailable(String),
    /// A worker reported a failure that will repeat.
    #[error("{0}")]
    Worker(String),
    /// A fault in Millrace itself.
    #[error("internal error: {0}. Please report this as a bug")]
    Internal(String),
    /// Another error, with the node in which it arose.
    #[error("in `{operator}`: {cause}")]
    InOperator {
        /// The node's name.
        operator: String,
        /// What went wrong there.
        cause: Box<Error>,
    },
}

impl Error {
    /// Whether restarting from the last checkpoint may succeed.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::InOperator { cause, .. } => cause.is_transient(),
            // The disk is full or failing, and the next attempt may get room or another host.
            Self::LocalState(cause) => {
                matches!(cause.kind(), rocksdb::ErrorKind::IOError | rocksdb::ErrorKind::Corruption)
            }
            other => matches!(other, Self::Unavailable(_)),
        }
    }

    /// Errors travel up a chain of operators, so the first name given is the right one.
    pub(crate) fn in_operator(self, name: &str) -> Self {
        match self {
            named @ Self::InOperator { .. } => named,
            cause => Self::InOperator { operator: name.to_owned(), cause: Box::new(cause) },
        }
    }

    /// The error for what `catch_unwind` caught.
    pub fn from_panic(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
        Self::Panic(text.unwrap_or("no message").to_owned())
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        match error.try_into_panic() {
            Ok(payload) => Self::from_panic(payload),
            Err(_) => Self::Unavailable("the worker is stopping".into()),
        }
    }
}

/// Adds the action and the path to an I/O error. The action completes "cannot … PATH".
pub trait IoContext<T> {
    /// For the user's files. A disk that is full, failing or out of reach is a failure that may pass.
    fn or_cannot(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;

    /// For what a worker keeps on its host, where any failure may pass: a restart needs none of it.
    fn or_worker_cannot(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> IoContext<T> for std::io::Result<T> {
    fn or_cannot(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| {
            let (remedy, path) = (remedy_for_outage(&cause), path.as_ref().to_owned());
            let error = Error::Io { action, path, cause: cause.to_string() };
            match remedy {
                Some(remedy) => Error::Unavailable(format!("{error}. {remedy}")),
                None => error,
            }
        })
    }

    fn or_worker_cannot(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.or_cannot(action, path).map_err(|error| match error.is_transient() {
            true => error,
            false => Error::Unavailable(format!("{error}. Check the worker's host and its disk")),
        })
    }
}

/// What to do about `cause`, if it is an outage of the file system and so may pass.
pub(crate) fn remedy_for_outage(cause: &std::io::Error) -> Option<&'static str> {
    const CHECK: &str = "Check the disk, or the connection to it";
    match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Some("Make room there"),
        ErrorKind::StaleNetworkFileHandle | ErrorKind::TimedOut | ErrorKind::NotConnected => {
            Some(CHECK)
        }
        _ => (Errno::from_io_error(cause) == Some(Errno::IO)).then_some(CHECK),
    }
}

/// A clause that suggests the known name nearest to `unknown`, to append to a message.
pub fn did_you_mean<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let unknown = unknown.to_lowercase();
    known
        .into_iter()
        .min_by_key(|name| strsim::damerau_levenshtein(&unknown, &name.to_lowercase()))
        .map(|name| format!("; did you mean `{name}`?"))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_may_pass_and_a_missing_file_will_not() {
        let error =
            |kind: ErrorKind| std::io::Result::<()>::Err(kind.into()).or_cannot("write", "f");
        assert!(error(ErrorKind::StorageFull).unwrap_err().in_operator("sink").is_transient());
        assert!(error(ErrorKind::StaleNetworkFileHandle).unwrap_err().is_transient());
        assert!(!error(ErrorKind::NotFound).unwrap_err().is_transient());
    }
}
