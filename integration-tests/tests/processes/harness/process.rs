//! A child process whose output goes to files, and which does not outlive its test.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::eventually;

pub struct Process {
    child: Child,
    logs: PathBuf,
}

/// A process that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub(super) fn spawn(command: &mut Command, logs: &Path) -> Self {
        std::fs::create_dir_all(logs).unwrap();
        let logs = tempfile::tempdir_in(logs).unwrap().keep();
        std::fs::write(logs.join("command"), format!("{command:?}\n")).unwrap();
        let file = |name| File::create(logs.join(name)).unwrap();
        command.stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr"));
        Self { child: command.spawn().unwrap(), logs }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn stdout(&self) -> String {
        std::fs::read_to_string(self.logs.join("stdout")).unwrap()
    }

    pub fn stderr(&self) -> String {
        std::fs::read_to_string(self.logs.join("stderr")).unwrap()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn signal(&mut self, signal: Signal) {
        if !self.has_ended() {
            kill_process(self.pid(), signal).unwrap();
        }
    }

    /// The processes that this one has started and that still run.
    pub fn children(&self) -> Vec<Pid> {
        let mut pgrep = Command::new("pgrep");
        let listed = pgrep.arg("-P").arg(self.child.id().to_string()).output().unwrap().stdout;
        let pids = str::from_utf8(&listed).unwrap().lines();
        pids.map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap()).collect()
    }

    /// Waits for the URL that a server prints when it is ready.
    pub fn url(&mut self) -> String {
        eventually("a server to start", || {
            assert!(!self.has_ended(), "the server has stopped: {}", self.stderr());
            let line = self.stdout().split_once('\n')?.0.to_owned();
            line.split(' ').find(|word| word.contains("://")).map(String::from)
        })
    }

    pub fn wait(mut self) -> Ran {
        let status =
            eventually(&format!("{:?} to end", self.logs), || self.child.try_wait().unwrap());
        Ran { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

/// Dropping a process is `kill -9`.
impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Ran {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    /// Checks that the process failed, with each of `phrases` in its message.
    #[track_caller]
    pub fn failed(self, phrases: &[&str]) -> Self {
        assert!(matches!(self.code, Some(1..=3)), "{:?}: {}", self.code, self.stderr);
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "`{phrase}` is not in: {}", self.stderr);
        }
        self
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.succeeded().stdout).unwrap()
    }
}
