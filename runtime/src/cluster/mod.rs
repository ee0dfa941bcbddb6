//! What the processes of a cluster have in common: the token, TLS, connections and artifacts.

pub mod artifacts;
pub(crate) mod attachment;
mod connection;
mod tls;
mod token;

use std::fs::{File, TryLockError};
use std::path::Path;

pub use connection::{
    CONNECTION_WINDOW_BYTES, Connection, JobManagers, MAX_MESSAGE_BYTES, PROCESS_HEADER, Transport,
    bulk_channel, control_channel,
};
pub use tls::{Accepted, Tls};
pub use token::{Access, TOKEN_VARIABLE, Token};

use crate::{Error, IoContext, Result};

/// Names the job managers for commands that are not given `--cluster`.
pub const CLUSTER_VARIABLE: &str = "MILLRACE_CLUSTER";
const LOCK_FILE: &str = "lock";

/// Claims a folder until the returned file is dropped; `None` if another process has it.
pub fn try_claim(folder: &Path) -> Result<Option<File>> {
    let path = folder.join(LOCK_FILE);
    let file = File::create(&path).or_cannot("write in", folder)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(cause)) => Err(cause).or_cannot("lock", path),
    }
}

/// Whether a process has claimed a folder. Finding out writes nothing there.
pub(crate) fn is_claimed(folder: &Path) -> bool {
    let tried = File::open(folder.join(LOCK_FILE)).map(|file| file.try_lock_shared());
    matches!(tried, Ok(Err(TryLockError::WouldBlock)))
}

/// Creates a manager's data folder, and keeps other processes out until the file is dropped.
pub fn claim_data_folder(folder: &Path) -> Result<File> {
    crate::durable::create_folder(folder).or_cannot("create the data folder", folder)?;
    try_claim(folder)?.ok_or_else(|| {
        Error::Invalid(format!(
            "another process is using {}. Give each its own --data-dir",
            folder.display()
        ))
    })
}
