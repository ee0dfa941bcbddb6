//! Where files are kept: in a folder, or under a prefix in S3.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, RetryConfig};

use crate::settings::local_path;
use crate::{Error, IoContext, Result};

/// Flink and Hadoop have a scheme for each of their S3 clients.
const S3_SCHEMES: [&str; 4] = ["s3", "s3a", "s3n", "s3p"];
/// Longer outages are for the caller to ride out, where the user can see it.
const RETRY_FOR: Duration = Duration::from_secs(10);

/// A path, a `file:` URL or an `s3://` URL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Location {
    /// In the file system.
    Local(PathBuf),
    /// In S3, or a service that speaks its protocol.
    S3 {
        /// The bucket's name.
        bucket: String,
        /// Taken as written, without percent-decoding.
        key: Key,
    },
}

impl Location {
    /// The path, if this is one.
    pub fn as_path(&self) -> Option<&Path> {
        match self {
            Self::Local(path) => Some(path),
            Self::S3 { .. } => None,
        }
    }

    /// What lies at `relative`, whose parts are separated by `/`, under this.
    pub fn join(&self, relative: &str) -> Self {
        match self {
            Self::Local(path) => Self::Local(path.join(relative)),
            Self::S3 { bucket, key } => {
                let key = key.parts().chain(Key::from(relative).parts()).collect();
                Self::S3 { bucket: bucket.clone(), key }
            }
        }
    }

    /// The same place, whatever the working folder.
    pub fn absolute(&self) -> Result<Self> {
        match self {
            Self::Local(path) => std::path::absolute(path).or_cannot("find", path).map(Self::Local),
            Self::S3 { .. } => Ok(self.clone()),
        }
    }

    /// A store whose root is this location. A folder must exist, and writes to it are synced.
    ///
    /// S3 is set up by the standard `AWS_*` variables, and then by `overrides`. Requests are in
    /// path style, and use plain HTTP only if the endpoint says so.
    pub fn open(&self, overrides: &[(AmazonS3ConfigKey, String)]) -> Result<Arc<dyn ObjectStore>> {
        let unusable = |cause| Error::Invalid(format!("cannot open {self}: {cause}"));
        match self {
            Self::Local(path) => {
                let store = LocalFileSystem::new_with_prefix(path).map_err(unusable)?;
                Ok(Arc::new(store.with_fsync(true)))
            }
            Self::S3 { bucket, key } => {
                let store = s3(overrides).with_bucket_name(bucket).build().map_err(unusable)?;
                Ok(Arc::new(PrefixStore::new(store, key.clone())))
            }
        }
    }
}

fn s3(overrides: &[(AmazonS3ConfigKey, String)]) -> AmazonS3Builder {
    let retry = RetryConfig { retry_timeout: RETRY_FOR, ..RetryConfig::default() };
    let builder = AmazonS3Builder::from_env().with_retry(retry);
    let builder = overrides.iter().fold(builder, |it, (key, value)| it.with_config(*key, value));
    let endpoint = builder.get_config_value(&AmazonS3ConfigKey::S3Endpoint);
    let endpoint = endpoint.or_else(|| builder.get_config_value(&AmazonS3ConfigKey::Endpoint));
    builder.with_allow_http(endpoint.is_some_and(|url| url.starts_with("http://")))
}

impl FromStr for Location {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let in_s3 = || {
            let (scheme, rest) = text.split_once("://")?;
            let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
            let is_name = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
            let is_valid = S3_SCHEMES.contains(&scheme.to_lowercase().as_str())
                && !bucket.is_empty()
                && bucket.chars().all(is_name);
            is_valid.then_some(Self::S3 { bucket: bucket.into(), key: Key::parse(key).ok()? })
        };
        local_path(text).map(Self::Local).or_else(in_s3).ok_or_else(|| {
            Error::Invalid(format!("`{text}` is not a path, a file: URL or s3://BUCKET/PREFIX"))
        })
    }
}

impl From<&Path> for Location {
    fn from(path: &Path) -> Self {
        Self::Local(path.to_owned())
    }
}

impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(out),
            Self::S3 { bucket, key } => write!(out, "s3://{bucket}/{key}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_and_urls_are_read_and_others_refused() {
        let child = |text: &str| text.parse::<Location>().map(|it| it.join("c/d").to_string());
        assert_eq!(child("a/b").unwrap(), "a/b/c/d");
        assert_eq!(child("file:///a").unwrap(), "/a/c/d");
        assert_eq!(child("s3://bucket").unwrap(), "s3://bucket/c/d");
        assert_eq!(child("S3A://bucket/a b/").unwrap(), "s3://bucket/a b/c/d");
        for text in ["", "hdfs://host/a", "s3://", "s3://key:secret@bucket/a", "s3://b/../a"] {
            assert!(child(text).is_err(), "{text}");
        }
    }
}
