//! `millrace new`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use millrace_runtime::{Error, IoContext, Result};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::text;

/// Empty until this crate's manifest names a `repository`.
const REPOSITORY: &str = env!("CARGO_PKG_REPOSITORY");
/// Set if `scripts/setup.sh` prepared this build.
const BUILT_ROCKSDB: Option<&str> = option_env!("ROCKSDB_LIB_DIR");
/// Gives the job the versions that this release was tested with, and that fit [`BUILT_ROCKSDB`].
const LOCK_FILE: &str = include_str!("../../Cargo.lock");
const BUILD_PACKAGES: &str = include_str!("../../scripts/build-packages.txt");
const NOT_IN_URLS: &AsciiSet = &CONTROLS.add(b' ').add(b'#').add(b'%').add(b'?').add(b'\\');
/// Cargo keeps these for itself, or they would clash with the job's dependencies.
const TAKEN_NAMES: [&str; 6] = ["build", "deps", "examples", "incremental", "millrace", "serde"];

#[derive(clap::Args)]
pub struct Args {
    /// The folder to create; its name is the crate's and the job's
    name: PathBuf,
    /// Millrace's git repository, as a URL or a local path [default: the one that this command was
    /// built from]
    #[arg(long, value_name = "URL")]
    git: Option<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (folder, name) = (&args.name, crate_name(&args.name)?);
    let git = args.git.as_deref().map_or_else(own_repository, git_url)?;
    if folder.exists() && std::fs::read_dir(folder).or_cannot("read", folder)?.next().is_some() {
        return Err(Error::Invalid(format!(
            "{} already holds files. Choose another name",
            folder.display()
        )));
    }
    let fill = |template: &str| template.replace("{name}", name).replace("{git}", &quoted(&git));
    let dockerfile = include_str!("../template/Dockerfile.in")
        .replace("{version}", env!("CARGO_PKG_VERSION"))
        .replace("{packages}", &BUILD_PACKAGES.trim().replace('\n', " "));
    let mut files = vec![
        ("Cargo.toml", fill(include_str!("../template/manifest.toml.in"))),
        ("Cargo.lock", LOCK_FILE.to_owned()),
        ("README.md", fill(include_str!("../template/README.md"))),
        ("src/main.rs", fill(include_str!("../template/main.rs"))),
        ("Dockerfile", fill(&dockerfile)),
        (".dockerignore", "/target\n/.cargo/\n/.git\n".to_owned()),
        (".gitignore", "/target\n/.cargo/\n/vendor\n/vendor.toml\n".to_owned()),
    ];
    if let Some(library) = BUILT_ROCKSDB.filter(|library| Path::new(library).is_dir()) {
        let config = include_str!("../template/config.toml.in");
        files.push((".cargo/config.toml", config.replace("{library}", &quoted(library))));
    }
    for (file, content) in files {
        let path = folder.join(file);
        let parent = path.parent().unwrap_or(folder);
        std::fs::create_dir_all(parent).or_cannot("create", parent)?;
        std::fs::write(&path, content).or_cannot("write", &path)?;
    }
    text::print(format!(
        "Wrote the job `{name}` to {}, with Millrace from {git}.\nIn that folder, try `cargo test` \
         and `cargo run`.",
        folder.display()
    ))
}

fn crate_name(folder: &Path) -> Result<&str> {
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    let problem = match is_plain {
        true if !TAKEN_NAMES.contains(&name) => return Ok(name),
        true => "Cargo or a dependency has that name. Choose another",
        false => "start with a letter, and go on with letters, digits, `-` and `_`",
    };
    Err(Error::Invalid(format!("`{}` cannot name a crate: {problem}", folder.display())))
}

fn own_repository() -> Result<String> {
    if !REPOSITORY.is_empty() {
        return Ok(REPOSITORY.to_owned());
    }
    git_url(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).map_err(|_| {
        Error::Invalid(
            "the checkout that this command was built from is not here. Say where Millrace is \
             with --git URL"
                .into(),
        )
    })
}

fn git_url(location: &str) -> Result<String> {
    if location.contains("://") {
        return Ok(location.to_owned());
    }
    let is_repository = |path: &PathBuf| path.join(".git").exists() || path.join("HEAD").exists();
    let path = std::fs::canonicalize(location).ok().filter(is_repository).ok_or_else(|| {
        Error::Invalid(format!(
            "`{location}` is neither a git repository's folder nor a URL that starts with \
             https://, ssh:// or file://"
        ))
    })?;
    Ok(format!("file://{}", percent_encode(path.as_os_str().as_encoded_bytes(), NOT_IN_URLS)))
}

/// TOML reads JSON's strings.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_names_and_full_folders_are_refused() {
        let parent = tempfile::tempdir().unwrap();
        let new = |name: &str, git: &str| {
            run(&Args { name: parent.path().join(name), git: Some(git.into()) })
                .map_err(|error| error.to_string())
        };
        for name in ["1st", "a b", "a\"b", "millrace", ".."] {
            assert!(new(name, "file:///m").unwrap_err().contains("cannot name a crate"), "{name}");
        }
        assert!(new("job", "nowhere").unwrap_err().contains("neither a git repository"));
        new("job", "file:///a\"b").unwrap();
        let manifest = std::fs::read_to_string(parent.path().join("job/Cargo.toml")).unwrap();
        assert!(manifest.contains(r#"git = "file:///a\"b""#));
        assert!(new("job", "file:///m").unwrap_err().contains("already holds files"));
    }
}
