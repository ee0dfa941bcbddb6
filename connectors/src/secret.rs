//! Credentials that stay out of plans, logs and messages.

use std::fmt;
use std::path::Path;

use millrace_runtime::{Error, IoContext, Result};

/// A password, key or other text that must not be shown.
///
/// In its text, `${env:NAME}` stands for an environment variable and `${file:PATH}` for a file's
/// content without its last line end. Both are read where the job runs, each time it connects.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// The value of an environment variable.
    pub fn env(name: &str) -> Self {
        Self(format!("${{env:{name}}}"))
    }

    /// The content of a file.
    pub fn file(path: impl AsRef<Path>) -> Self {
        Self(format!("${{file:{}}}", path.as_ref().display()))
    }

    /// The text with its references resolved. What they stand for is not searched for more.
    pub fn reveal(&self) -> Result<String> {
        let (mut revealed, mut rest) = (String::new(), self.0.as_str());
        while let Some((before, after)) = rest.split_once("${") {
            revealed += before;
            let resolved = after.split_once('}').and_then(|(inside, tail)| {
                let value = match inside.split_once(':')? {
                    ("env", name) => variable(name),
                    ("file", path) => content(path),
                    _ => return None,
                };
                Some((value, tail))
            });
            let (value, tail) = resolved.unwrap_or((Ok("${".into()), after));
            revealed += &value?;
            rest = tail;
        }
        Ok(revealed + rest)
    }
}

fn variable(name: &str) -> Result<String> {
    // The standard error would quote a value that is not UTF-8.
    std::env::var(name).map_err(|_| {
        Error::Invalid(format!(
            "the environment variable {name} holds no text. Set it where the job runs; on a \
             cluster, for each task manager"
        ))
    })
}

fn content(path: &str) -> Result<String> {
    let text = std::fs::read_to_string(path).or_cannot("read the credential in", path)?;
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_resolved_once_and_other_text_stays() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "${env:PATH} x\r\n").unwrap();
        let text =
            format!("a${{b}} ${{file:{}}}, ${{env:CARGO_PKG_NAME}}${{", file.path().display());
        let secret = Secret::from(text);
        assert_eq!(secret.reveal().unwrap(), "a${b} ${env:PATH} x, millrace-connectors${");
        assert_eq!(format!("{secret:?}"), "***");
    }

    #[test]
    fn what_is_missing_is_named() {
        let error = |secret: Secret| secret.reveal().unwrap_err().to_string();
        assert!(error(Secret::env("NO_SUCH_VARIABLE")).contains("NO_SUCH_VARIABLE"));
        assert!(error(Secret::file("/no/such/file")).contains("/no/such/file"));
    }
}
