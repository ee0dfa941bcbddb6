//! Pieces and files in a folder of the file system.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};

use millrace_runtime::{Error, IoContext, Result, durable};

use super::{Delivery, Folder, MakeDurable, Stage};

/// How much a piece grows between two calls of [`write_back`].
const WRITE_BACK_BYTES: u64 = 8 << 20;

pub struct OnDisk(pub PathBuf);

impl OnDisk {
    /// The one hidden file that holds all pieces, unless the file has been published. Each step
    /// can be repeated after a crash, and only the last, a rename, shows.
    fn join(&self, pieces: &[String]) -> io::Result<Option<PathBuf>> {
        let pieces: Vec<_> = pieces.iter().map(|piece| self.0.join(piece)).collect();
        let joined = match &pieces[..] {
            [] => return Ok(None),
            [only] => return Ok(only.try_exists()?.then(|| only.clone())),
            [first, ..] => first.with_extension(format!("0-{}", pieces.len())),
        };
        if !joined.try_exists()? {
            match concatenate(&pieces, &joined) {
                Ok(()) => durable::sync_folder(&self.0)?,
                // Joined before, or this moment by a worker of another attempt.
                Err(_) if !pieces[0].try_exists()? => {}
                Err(error) => return Err(error),
            }
        }
        pieces.iter().try_for_each(|piece| remove(piece))?;
        Ok(joined.try_exists()?.then_some(joined))
    }
}

impl Folder for OnDisk {
    fn prepare(&self, is_restored: bool) -> Result<()> {
        if is_restored && !self.0.exists() {
            return Err(Error::Checkpoint(format!(
                "the output folder {} is gone, and with it what the job has written so far. Put \
                 it back, or start the job over with --fresh",
                self.0.display()
            )));
        }
        durable::create_folder(&self.0).or_cannot("create the output folder", &self.0)
    }

    fn stage(&self) -> Box<dyn Stage> {
        Box::new(Pieces { folder: self.0.clone(), begun: BTreeSet::new() })
    }

    fn publish(&self, files: &[Delivery]) -> Result<()> {
        let mut folders = BTreeSet::new();
        for Delivery { name, pieces, .. } in files {
            let visible = self.0.join(name);
            let Some(hidden) = self.join(pieces).or_cannot("commit", &visible)? else { continue };
            let folder = visible.parent().unwrap_or(&self.0);
            durable::create_folder(folder).or_cannot("create", folder)?;
            match fs::rename(&hidden, &visible) {
                // A worker of an earlier attempt has just done the same.
                Err(_) if !hidden.exists() => {}
                renamed => renamed.or_cannot("commit", &visible)?,
            }
            folders.extend([folder.to_owned(), self.0.clone()]);
        }
        let sync = |folder| unless_gone(durable::sync_folder(folder)).or_cannot("sync", folder);
        folders.iter().rev().map(PathBuf::as_path).try_for_each(sync)
    }

    fn remove_pieces(&self, is_stale: &(dyn Fn(&str) -> bool + Sync)) -> Result<()> {
        for entry in fs::read_dir(&self.0).or_cannot("list", &self.0)? {
            let entry = entry.or_cannot("list", &self.0)?;
            if entry.file_name().to_str().is_some_and(is_stale) {
                remove(&entry.path()).or_cannot("remove", entry.path())?;
            }
        }
        Ok(())
    }
}

/// `joined` appears whole or not at all.
fn concatenate(pieces: &[PathBuf], joined: &Path) -> io::Result<()> {
    let partial = joined.with_added_extension(uuid::Uuid::new_v4().to_string());
    let mut out = File::create_new(&partial)?;
    let append = |piece| io::copy(&mut File::open(piece)?, &mut out).map(drop);
    let written = pieces.iter().try_for_each(append).and_then(|()| out.sync_all());
    written.and_then(|()| fs::rename(&partial, joined)).inspect_err(|_| _ = remove(&partial))
}

fn remove(file: &Path) -> io::Result<()> {
    unless_gone(fs::remove_file(file))
}

fn unless_gone(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Sends the file on its way to the disk, and frees the pages that have arrived. A checkpoint then
/// has little left to wait for, and output does not push input and state out of the page cache.
fn write_back(_file: &File) {
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(_file, 0, None, rustix::fs::Advice::DontNeed);
}

struct Pieces {
    folder: PathBuf,
    /// Since the last barrier.
    begun: BTreeSet<PathBuf>,
}

impl Stage for Pieces {
    /// Opens the piece each time, since there can be more partitions than file descriptors.
    fn append(&mut self, piece: &str, bytes: &[u8]) -> Result<()> {
        let path = self.folder.join(piece);
        let is_new = !self.begun.contains(&path);
        // A piece that was removed meanwhile took its rows along, and must not start again.
        let file = File::options().append(true).create_new(is_new).open(&path);
        let mut file = file.or_cannot(if is_new { "create" } else { "write" }, &path)?;
        self.begun.insert(path.clone());
        file.write_all(bytes).or_cannot("write", &path)?;
        let len = file.stream_position().or_cannot("write", path)?;
        if len % WRITE_BACK_BYTES < bytes.len() as u64 {
            write_back(&file);
        }
        Ok(())
    }

    fn seal(&mut self) -> MakeDurable {
        let (pieces, folder) = (std::mem::take(&mut self.begun), self.folder.clone());
        Box::new(move || {
            for path in &pieces {
                File::open(path).and_then(|file| file.sync_all()).or_cannot("sync", path)?;
            }
            durable::sync_folder(&folder).or_cannot("sync", &folder)
        })
    }
}

impl Drop for Pieces {
    fn drop(&mut self) {
        for piece in &self.begun {
            let _ = fs::remove_file(piece);
        }
    }
}
