//! Where an embedded job keeps its checkpoints, and which of them a run starts from.

use std::fs::File;
use std::path::{Path, PathBuf};

use millrace_proto::Checkpoint;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use xxhash_rust::xxh3::xxh3_64;

use crate::checkpoint::Storage;
use crate::graph::Graph;
use crate::location::Location;
use crate::worker::upgrade;
use crate::{Error, IoContext, Result};

/// Keeps a job's name from leading out of its folder.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
/// Tells a checkpoint folder that has lost its metadata from one that never had any.
const HAS_CHECKPOINTS: &str = "has-checkpoints";
const MAX_NAME_BYTES: usize = 200;
/// A file that tells a local folder from one at the same path on another host.
const IDENTITY: &str = "identity";

/// An embedded job's checkpoint folder, claimed for one run.
pub(super) struct Home {
    pub storage: Storage,
    /// The same on a rerun, which therefore clears away what a crash left behind.
    lineage: u64,
    _lock: Option<File>,
}

impl Home {
    /// The job's folder, if it needs one. `scratch` serves one that only takes savepoints.
    pub fn claim(graph: &Graph, scratch: &Path) -> Result<Option<Self>> {
        let Some(location) = locate(graph, scratch)? else { return Ok(None) };
        let storage = Storage::open(&location)?;
        let _lock = location.as_path().map(lock).transpose()?;
        let identity = location.as_path().map_or_else(|| Ok(location.to_string()), identity)?;
        Ok(Some(Self { storage, lineage: xxh3_64(identity.as_bytes()), _lock }))
    }

    pub fn lineage(&self) -> String {
        format!("{:016x}", self.lineage)
    }

    /// The checkpoint to start from. A savepoint replaces the job's own checkpoints unless those
    /// stem from it, so that the same command resumes after a crash.
    pub async fn starting_point(&self, graph: &Graph, fresh: bool) -> Result<Option<Checkpoint>> {
        let Some(savepoint) = &graph.settings.savepoint else {
            return if fresh { self.discard().await.map(|()| None) } else { self.latest().await };
        };
        if savepoint.absolute()? == *self.storage.location() {
            let latest = self.storage.latest().await?;
            return Ok(Some(Checkpoint {
                is_imported: true,
                ..latest.ok_or_else(|| self.lost())?
            }));
        }
        let (source, saved) = Storage::open_savepoint(savepoint, self.lineage()).await?;
        // The savepoint is the way out of a damaged checkpoint too.
        let own = match self.storage.latest().await {
            Err(error) if error.is_transient() => return Err(error),
            own => own.unwrap_or(None),
        };
        if let Some(own) = own.filter(|own| !fresh && own.origin == saved.origin) {
            return Ok(Some(own));
        }
        // A refusal must leave the job's own checkpoints as they are.
        upgrade::fit(graph, saved.clone())?;
        self.storage.take_over(&source, saved).await.map(Some)
    }

    pub fn note_checkpoint(&self) {
        // Without it the job is no less right; only one kind of damage goes unnoticed.
        let _ = self.marker().map(File::create);
    }

    pub async fn discard(&self) -> Result<()> {
        if let Some(marker) = self.marker().filter(|marker| marker.exists()) {
            std::fs::remove_file(&marker).or_cannot("remove", marker)?;
        }
        self.storage.clear().await
    }

    pub async fn latest(&self) -> Result<Option<Checkpoint>> {
        match self.storage.latest().await? {
            None if self.marker().is_some_and(|marker| marker.exists()) => Err(self.lost()),
            latest => Ok(latest),
        }
    }

    fn marker(&self) -> Option<PathBuf> {
        self.storage.location().as_path().map(|folder| folder.join(HAS_CHECKPOINTS))
    }

    fn lost(&self) -> Error {
        Error::Checkpoint(format!(
            "the checkpoints' metadata in {} is gone. Put it back, or start the job over with \
             --fresh",
            self.storage.location()
        ))
    }
}

/// A job that commits output is always checkpointed, so that a crash and a rerun repeat nothing.
fn locate(graph: &Graph, scratch: &Path) -> Result<Option<Location>> {
    let mut name = utf8_percent_encode(graph.name(), ESCAPED).to_string();
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        name.truncate(MAX_NAME_BYTES);
        name += &format!("-{:016x}", xxh3_64(graph.name().as_bytes()));
    }
    let settings = &graph.settings;
    if let Some(parent) = &settings.checkpoint_dir {
        return parent.join(&name).absolute().map(Some);
    }
    let destinations: Vec<_> = graph.sinks().filter_map(|(_, sink)| sink.destination()).collect();
    if destinations.is_empty() {
        let has_savepoints = settings.savepoint.is_some() || settings.savepoint_dir.is_some();
        return Ok(has_savepoints.then(|| scratch.into()));
    }
    let name = format!("{name}-{:016x}", xxh3_64(destinations.join("\0").as_bytes()));
    let parent = user_folder(dirs::state_dir().or_else(dirs::data_local_dir))?.join("checkpoints");
    Ok(Some(Location::Local(parent.join(name))))
}

pub(super) fn user_folder(base: Option<PathBuf>) -> Result<PathBuf> {
    let missing =
        || Error::Invalid("the user has no home folder to keep state in. Set HOME".into());
    Ok(base.ok_or_else(missing)?.join("millrace"))
}

/// A copy of the folder at another path is another job.
fn identity(folder: &Path) -> Result<String> {
    let file = folder.join(IDENTITY);
    if !file.exists() {
        std::fs::write(&file, uuid::Uuid::new_v4().to_string()).or_cannot("write", &file)?;
    }
    let id = std::fs::read_to_string(&file).or_cannot("read", &file)?;
    Ok(format!("{id} {}", folder.display()))
}

/// Two runs that shared a checkpoint folder would each commit the same output.
fn lock(folder: &Path) -> Result<File> {
    crate::cluster::try_claim(folder)?.ok_or_else(|| {
        Error::Invalid(format!(
            "this job is already running, with its checkpoints in {}. Stop that run, or give this \
             one another `pipeline.name`",
            folder.display()
        ))
    })
}
