//! The secret that admits a caller to a cluster.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::{Error, IoContext, Result};

/// Holds the token, in place of its file.
pub const TOKEN_VARIABLE: &str = "MILLRACE_TOKEN";

/// What a caller may do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// See jobs and their output.
    Read,
    /// Also run and end jobs, and join the cluster.
    Full,
}

/// A cluster's token. It has neither `Debug` nor `Display`, so that it cannot slip into a log.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// Checks that `text` can travel in a header.
    pub fn new(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Invalid(format!(
                "the token must be printable ASCII without spaces, and not empty. Check \
                 {TOKEN_VARIABLE} and the token file"
            )));
        }
        Ok(Self(text.to_owned()))
    }

    /// The token in `file`, or else in the environment, or else in the user's config folder.
    pub fn find(file: Option<&Path>) -> Result<Self> {
        match (file, std::env::var(TOKEN_VARIABLE)) {
            (Some(file), _) => Self::read(file),
            (None, Ok(text)) => Self::new(&text),
            (None, Err(_)) => Self::read(&default_file()?),
        }
    }

    /// Like [`Token::find`], but first writes a new token if the user has none.
    pub fn find_or_create(file: Option<&Path>) -> Result<Self> {
        if file.is_none() && std::env::var(TOKEN_VARIABLE).is_err() {
            let file = default_file()?;
            if !file.exists() {
                create(&file).or_cannot("write the token to", &file)?;
                tracing::info!("wrote the cluster's token to {}", file.display());
            }
        }
        Self::find(file)
    }

    fn read(file: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(file).map_err(|cause| {
            Error::Invalid(format!(
                "cannot read the cluster's token from {}: {cause}. Start a cluster with `millrace \
                 cluster`, or set {TOKEN_VARIABLE} to what `millrace token` prints on its host",
                file.display()
            ))
        })?;
        Self::new(&text)
    }

    /// The token that only reads. It is derived, so that a cluster has one secret to distribute.
    pub fn read_only(&self) -> Self {
        Self(hex::encode(Sha256::digest(format!("millrace read-only {}", self.0))))
    }

    /// What the sender of this `Authorization` header may do.
    pub fn grants(&self, header: &[u8]) -> Option<Access> {
        let (scheme, shown) = header.split_at_checked("Bearer ".len())?;
        let matches = |token: &Self| bool::from(shown.ct_eq(token.0.as_bytes()));
        if !scheme.eq_ignore_ascii_case(b"Bearer ") {
            None
        } else if matches(self) {
            Some(Access::Full)
        } else {
            matches(&self.read_only()).then_some(Access::Read)
        }
    }

    /// The secret itself.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

fn default_file() -> Result<PathBuf> {
    let missing = || Error::Invalid(format!("the user has no home folder. Set {TOKEN_VARIABLE}"));
    Ok(dirs::config_dir().ok_or_else(missing)?.join("millrace").join("token"))
}

/// The file appears whole and with mode 0600. Of processes that start together, the first wins.
fn create(file: &Path) -> std::io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    crate::durable::create_folder(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{}{}", uuid::Uuid::new_v4().simple(), uuid::Uuid::new_v4().simple())?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(file) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => crate::durable::sync_folder(folder),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_token_grants_its_own_access() {
        let token = Token::new("secret\n").unwrap();
        let read_only = format!("Bearer {}", token.read_only().reveal());
        assert_eq!(token.grants(b"bearer secret"), Some(Access::Full));
        assert_eq!(token.grants(read_only.as_bytes()), Some(Access::Read));
        for wrong in ["", "Bearer ", "Bearer secre", "Bearer secrets", "Digest secret"] {
            assert_eq!(token.grants(wrong.as_bytes()), None);
        }
        assert!(Token::new(" \n").is_err());
    }
}
