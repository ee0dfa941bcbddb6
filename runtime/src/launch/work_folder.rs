//! Where an embedded run keeps the state that does not fit in memory.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::cluster::try_claim;
use crate::{IoContext, Result};

/// A folder this young may belong to a run that is about to claim it.
const MIN_ABANDONED_AGE: Duration = Duration::from_secs(60);

/// A folder that is removed when dropped or, if the process is killed, by a later run.
pub(super) struct WorkFolder {
    folder: tempfile::TempDir,
    _claim: Option<File>,
}

impl WorkFolder {
    pub fn claim(parent: &Path) -> Result<Self> {
        std::fs::create_dir_all(parent).or_cannot("create", parent)?;
        for entry in std::fs::read_dir(parent).or_cannot("list", parent)?.flatten() {
            let age =
                entry.metadata().and_then(|it| it.modified()).ok().and_then(|at| at.elapsed().ok());
            if age > Some(MIN_ABANDONED_AGE)
                && let Ok(Some(_claim)) = try_claim(&entry.path())
            {
                let _ = std::fs::remove_dir_all(entry.path());
            }
        }
        let folder = tempfile::tempdir_in(parent).or_cannot("create a folder in", parent)?;
        Ok(Self { _claim: try_claim(folder.path())?, folder })
    }

    pub fn state(&self) -> PathBuf {
        self.folder.path().join("state")
    }

    pub fn checkpoints(&self) -> PathBuf {
        self.folder.path().join("checkpoints")
    }
}
