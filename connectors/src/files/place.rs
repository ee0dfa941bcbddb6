//! Where files are, and the bytes of one.

use std::fmt;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::SystemTime;

use bytes::Bytes;
use millrace_runtime::location::Location;
use millrace_runtime::{Error, IoContext, Result};
use object_store::ObjectMeta;
use object_store::path::Path as Key;

use super::s3::{Bucket, S3Options};

/// A file, a folder or a glob.
#[derive(Clone, Debug)]
pub struct Place(pub(super) Kind);

#[derive(Clone, Debug)]
pub(super) enum Kind {
    Local(PathBuf),
    S3(Bucket, Key),
    Standard,
}

impl Place {
    /// Reads a path, a `file:` or `s3://` URL, or `-` for standard input or output. It touches no
    /// file and no server.
    pub fn new(text: &str, s3: S3Options) -> Result<Self> {
        if matches!(text, "-" | "/dev/stdin" | "/dev/stdout") {
            return Ok(Self(Kind::Standard));
        }
        Ok(Self(match text.parse::<Location>()?.absolute()? {
            // Without `.` and a trailing slash, so that two spellings name the same job's output.
            Location::Local(path) => Kind::Local(path.components().collect()),
            Location::S3 { bucket, key } => Kind::S3(Bucket::new(bucket, s3), key),
        }))
    }

    /// Whether it is standard input or output.
    pub fn is_standard(&self) -> bool {
        matches!(self.0, Kind::Standard)
    }

    /// The files that it stands for, in order of name: the file itself, those anywhere under the
    /// folder, or those that match the glob. Names that start with `.` or `_` are left out unless
    /// they were spelled out. Fails if there is no such place.
    pub fn list(&self) -> Result<Vec<Entry>> {
        self.list_if_any()?.ok_or_else(|| {
            Error::Invalid(format!(
                "cannot read {self}: there is no such file or folder, and nothing matches it as a \
                 glob. Check the path"
            ))
        })
    }

    pub(super) fn list_if_any(&self) -> Result<Option<Vec<Entry>>> {
        match &self.0 {
            Kind::Local(path) => super::listing::on_disk(path),
            Kind::S3(bucket, key) => super::listing::in_bucket(bucket, key),
            Kind::Standard => Ok(Some(vec![Entry::standard_input()])),
        }
    }

    /// The file that a listing gave this name, if it is still there.
    pub(super) fn entry(&self, name: &str) -> Result<Option<Entry>> {
        match &self.0 {
            Kind::Local(_) => match std::fs::metadata(name) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
                found => Entry::on_disk(name.to_owned(), &found.or_cannot("read", name)?).map(Some),
            },
            Kind::S3(bucket, _) => {
                let found = bucket.find(&bucket.key_of(name)?)?;
                Ok(found.map(|object| Entry::in_bucket(bucket, object)))
            }
            Kind::Standard => Ok(Some(Entry::standard_input())),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Local(path) => path.display().fmt(out),
            Kind::S3(bucket, key) => bucket.url(key).fmt(out),
            Kind::Standard => STANDARD_INPUT.fmt(out),
        }
    }
}

const STANDARD_INPUT: &str = "standard input";

/// A file as it was when it was looked at.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its absolute path or URL.
    pub name: String,
    /// In bytes.
    pub size: u64,
    /// When it was last written.
    pub modified: SystemTime,
    object: Option<(Bucket, ObjectMeta)>,
}

impl Entry {
    pub(super) fn on_disk(name: String, metadata: &Metadata) -> Result<Self> {
        let modified = metadata.modified().or_cannot("read", &name)?;
        Ok(Self { name, size: metadata.len(), modified, object: None })
    }

    pub(super) fn in_bucket(bucket: &Bucket, object: ObjectMeta) -> Self {
        let (name, modified) = (bucket.url(&object.location), object.last_modified.into());
        Self { name, size: object.size, modified, object: Some((bucket.clone(), object)) }
    }

    fn standard_input() -> Self {
        Self { name: STANDARD_INPUT.into(), size: 0, modified: SystemTime::now(), object: None }
    }

    /// Whether reading it waits for a server.
    pub fn is_remote(&self) -> bool {
        self.object.is_some()
    }

    /// What changes whenever the content does; empty where nothing is sure to.
    pub(super) fn version(&self) -> String {
        self.object.as_ref().and_then(|(_, object)| object.e_tag.clone()).unwrap_or_default()
    }

    /// The bytes from `offset` on.
    pub fn read_from(&self, offset: u64) -> Result<Box<dyn Read + Send>> {
        if let Some((bucket, object)) = &self.object {
            return bucket.download(object, offset..self.size);
        }
        let mut file = File::open(&self.name).or_cannot("read", &self.name)?;
        file.seek(SeekFrom::Start(offset)).or_cannot("read", &self.name)?;
        Ok(Box::new(file))
    }

    /// The bytes in `range`, as far as the file reaches.
    pub fn read_range(&self, range: Range<u64>) -> Result<Bytes> {
        let range = range.start.min(self.size)..range.end.min(self.size);
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let read = match &self.object {
            Some((bucket, object)) => bucket.download(object, range)?.read_exact(&mut bytes),
            None => {
                File::open(&self.name).and_then(|file| file.read_exact_at(&mut bytes, range.start))
            }
        };
        read.map(|()| bytes.into()).map_err(|cause| unreadable(&self.name, cause))
    }
}

/// An outage stays an outage, though it has passed through readers that know only `io::Error`.
pub(super) fn unreadable(name: &str, cause: io::Error) -> Error {
    cause.downcast().unwrap_or_else(|cause: io::Error| Error::Io {
        action: "read",
        path: name.into(),
        cause: cause.to_string(),
    })
}
