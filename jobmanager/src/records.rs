//! Where job records outlive the job manager's process.

use std::io::Write;
use std::path::{Path, PathBuf};

use millrace_proto::{JobRecord, SealedJobRecord};
use millrace_runtime::{Error, IoContext, Result, async_trait, durable};
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

const FORMAT_VERSION: u32 = 1;

/// Durable job records. A call that returns has taken effect for good.
#[async_trait]
pub trait Records: Send + Sync {
    async fn load(&self) -> Result<Vec<JobRecord>>;
    /// Adds or replaces the record of the job `id`.
    async fn store(&self, id: &str, record: &JobRecord) -> Result<()>;
    async fn remove(&self, id: &str) -> Result<()>;
}

/// A file for each job, named by its id.
pub struct RecordFolder(pub PathBuf);

#[async_trait]
impl Records for RecordFolder {
    async fn load(&self) -> Result<Vec<JobRecord>> {
        durable::create_folder(&self.0).or_cannot("create", &self.0)?;
        let mut records = Vec::new();
        for entry in std::fs::read_dir(&self.0).or_cannot("list", &self.0)? {
            let entry = entry.or_cannot("list", &self.0)?;
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                std::fs::remove_file(entry.path()).or_cannot("remove", entry.path())?;
            } else {
                records.push(read(&entry.path())?);
            }
        }
        Ok(records)
    }

    async fn store(&self, id: &str, record: &JobRecord) -> Result<()> {
        let record = record.encode_to_vec();
        let sealed =
            SealedJobRecord { format_version: FORMAT_VERSION, checksum: xxh3_64(&record), record };
        let (folder, path) = (self.0.clone(), self.0.join(id));
        let write = move || {
            let mut draft = tempfile::NamedTempFile::with_prefix_in(".", &folder)?;
            draft.write_all(&sealed.encode_to_vec())?;
            draft.as_file().sync_all()?;
            draft.persist(path)?;
            durable::sync_folder(&folder)
        };
        tokio::task::spawn_blocking(write).await?.or_cannot("write", self.0.join(id))
    }

    async fn remove(&self, id: &str) -> Result<()> {
        tokio::fs::remove_file(self.0.join(id)).await.or_cannot("remove", self.0.join(id))
    }
}

fn read(path: &Path) -> Result<JobRecord> {
    let damaged = || {
        Error::Invalid(format!(
            "the job record {} is damaged. Put a good copy there, or delete it and submit that job \
             again with --from-savepoint and its checkpoint folder",
            path.display()
        ))
    };
    let bytes = std::fs::read(path).or_cannot("read", path)?;
    let sealed = SealedJobRecord::decode(&bytes[..]).map_err(|_| damaged())?;
    if sealed.format_version == 0 || sealed.checksum != xxh3_64(&sealed.record) {
        return Err(damaged());
    }
    if sealed.format_version > FORMAT_VERSION {
        return Err(Error::Invalid(format!(
            "{} has format version {}, from a newer Millrace. Upgrade this job manager",
            path.display(),
            sealed.format_version
        )));
    }
    JobRecord::decode(&sealed.record[..]).map_err(|_| damaged())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_latest_record_is_read_back_and_damage_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let records = RecordFolder(folder.path().into());
        let record = |epoch| JobRecord { epoch, ..JobRecord::default() };
        records.store("a", &record(1)).await.unwrap();
        records.store("a", &record(2)).await.unwrap();
        std::fs::write(folder.path().join(".draft"), "half a rec").unwrap();
        assert_eq!(records.load().await.unwrap(), [record(2)]);

        let mut bytes = std::fs::read(folder.path().join("a")).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        std::fs::write(folder.path().join("a"), bytes).unwrap();
        assert!(records.load().await.unwrap_err().to_string().contains("/a is damaged"));
    }
}
