//! Runs the workspace's executables in a folder of their own.

mod cluster;
mod process;
mod proxy;
mod servers;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

pub use cluster::Cluster;
pub use process::{Process, Ran};
pub use proxy::Proxy;
pub use servers::{PASSWORD, S3_BUCKET, Server, free_port, installed};

/// How long anything may take before it counts as a hang.
const PATIENCE: Duration = Duration::from_secs(180);

/// Cargo builds only this package's executables for its tests, so the others are built here.
static EXECUTABLES: LazyLock<&Path> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_BIN_EXE_test-job")).parent().unwrap();
    let profile = folder.file_name().filter(|&name| name != "debug").unwrap_or("dev".as_ref());
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--workspace", "--bins", "--profile"]).arg(profile);
    cargo.arg("--target-dir").arg(folder.parent().unwrap());
    assert!(cargo.status().unwrap().success(), "the workspace does not build");
    folder
});

/// The path of one of the workspace's executables.
pub fn executable(name: &str) -> PathBuf {
    EXECUTABLES.join(name)
}

/// A path relative to the `integration-tests` package.
pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Polls until `probe` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A test's working folder and home. It is deleted unless the test fails.
pub struct Sandbox {
    folder: tempfile::TempDir,
    environment: Mutex<Vec<(String, String)>>,
}

impl Sandbox {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("millrace-test-").tempdir().unwrap();
        Self { folder, environment: Mutex::default() }
    }

    /// Gives these variables to every process that starts from now on.
    pub fn set_env(&self, variables: impl IntoIterator<Item = (impl ToString, impl ToString)>) {
        let variables = variables.into_iter().map(|(name, it)| (name.to_string(), it.to_string()));
        self.environment.lock().unwrap().extend(variables);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// An executable, or an absolute path, that sees no other home and no other cluster.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(executable(program));
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("HOME", self.path("home")).current_dir(&self.folder);
        command.envs(self.environment.lock().unwrap().clone());
        command
    }

    /// Starts a command line, in which spaces separate the words.
    pub fn start(&self, line: &str) -> Process {
        let mut words = line.split_whitespace();
        self.spawn(self.command(words.next().unwrap()).args(words))
    }

    pub fn run(&self, line: &str) -> Ran {
        self.start(line).wait()
    }

    pub fn spawn(&self, command: &mut Command) -> Process {
        Process::spawn(command, &self.path("logs"))
    }

    /// The files under a folder, at any depth.
    pub fn files(&self, folder: impl AsRef<Path>) -> Vec<PathBuf> {
        let entries =
            std::fs::read_dir(self.folder.path().join(folder)).into_iter().flatten().flatten();
        let paths = entries.map(|entry| entry.path());
        paths.flat_map(|path| if path.is_dir() { self.files(path) } else { vec![path] }).collect()
    }

    /// The lines of the visible files under a folder, sorted.
    pub fn committed(&self, folder: &str) -> Vec<String> {
        let visible = self.files(folder).into_iter().filter(|path| !is_hidden(path));
        let texts: Vec<_> = visible.map(|path| std::fs::read_to_string(path).unwrap()).collect();
        let mut lines: Vec<_> = texts.iter().flat_map(|t| t.lines()).map(String::from).collect();
        lines.sort();
        lines
    }

    /// The files under a folder that have not been committed.
    pub fn uncommitted(&self, folder: &str) -> Vec<PathBuf> {
        self.files(folder).into_iter().filter(|path| is_hidden(path)).collect()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.folder.disable_cleanup(true);
            eprintln!("The test's files and logs are in {}", self.folder.path().display());
        }
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().unwrap().as_encoded_bytes().starts_with(b".")
}
