//! A job manager and task managers on loopback, each a process that a test can kill.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::Value;

use super::{Process, Ran, Sandbox, eventually, executable};

pub struct Cluster<'a> {
    sandbox: &'a Sandbox,
    pub url: String,
    pub token: String,
    pub job_manager: Process,
    pub task_managers: Vec<Process>,
    /// How many task managers have been started.
    started: usize,
}

impl<'a> Cluster<'a> {
    /// A cluster with a task manager for each number of slots.
    pub fn start(sandbox: &'a Sandbox, slots: &[u32]) -> Self {
        Self::start_with(sandbox, slots, "")
    }

    /// The same, with further flags for the job manager.
    pub fn start_with(sandbox: &'a Sandbox, slots: &[u32], flags: &str) -> Self {
        let mut job_manager = start_job_manager(sandbox, "127.0.0.1:0", flags);
        let url = job_manager.url();
        let token = sandbox.run("millrace token").succeeded().stdout.trim().to_owned();
        let mut cluster =
            Self { sandbox, url, token, job_manager, task_managers: Vec::new(), started: 0 };
        slots.iter().for_each(|slots| cluster.add_task_manager(&format!("--slots {slots}")));
        cluster
    }

    /// Returns once it has registered.
    pub fn add_task_manager(&mut self, flags: &str) {
        self.started += 1;
        let (url, folder) = (&self.url, format!("taskmanager-{}", self.started));
        let line = format!("millrace taskmanager --jobmanager {url} --data-dir {folder} {flags}");
        let process = self.sandbox.start(&line);
        let pid = process.pid().as_raw_nonzero().get();
        eventually("a task manager to register", || {
            let hosts = self.get("/taskmanagers")["taskmanagers"].take();
            hosts.as_array()?.iter().any(|host| host["pid"] == pid).then_some(())
        });
        self.task_managers.push(process);
    }

    /// Kills the job manager, and starts another with its address and data folder.
    pub fn replace_job_manager(&mut self) {
        self.job_manager.signal(rustix::process::Signal::KILL);
        eventually("the job manager to die", || self.job_manager.has_ended().then_some(()));
        self.job_manager = start_job_manager(self.sandbox, self.address(), "");
        self.job_manager.url();
    }

    pub fn address(&self) -> &str {
        self.url.trim_start_matches("http://")
    }

    /// `millrace`, pointed at this cluster.
    pub fn command(&self) -> Command {
        let mut command = self.sandbox.command("millrace");
        command.env("MILLRACE_CLUSTER", &self.url);
        command
    }

    /// Runs `millrace` with these words.
    pub fn run(&self, words: &str) -> Ran {
        self.sandbox.spawn(self.command().args(words.split_whitespace())).wait()
    }

    /// Starts `millrace submit` on a line whose first word names a job of the workspace.
    pub fn submit(&self, line: &str) -> Process {
        let mut words = line.split_whitespace();
        let job = executable(words.next().unwrap());
        self.sandbox.spawn(self.command().arg("submit").arg(job).args(words))
    }

    /// Waits until the latest job's status meets a condition.
    #[track_caller]
    pub fn job_when(&self, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        eventually(what, || {
            let job = self.get("/jobs/overview")["jobs"].as_array()?.last()?.clone();
            assert!(condition(&job) || job["end-time"] == -1, "ended before {what}: {job}");
            condition(&job).then_some(job)
        })
    }

    pub fn get(&self, path: &str) -> Value {
        let (status, body) = self.request("GET", path, Some(&self.token));
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    /// The status and body of the answer to a REST request.
    pub fn request(&self, method: &str, path: &str, token: Option<&str>) -> (u16, String) {
        let header = token.map(|token| format!("Authorization: Bearer {token}\r\n"));
        let request = format!("{method} {path} HTTP/1.0\r\n{}\r\n", header.unwrap_or_default());
        let (mut stream, mut answer) = (TcpStream::connect(self.address()).unwrap(), String::new());
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
    }
}

fn start_job_manager(sandbox: &Sandbox, address: &str, flags: &str) -> Process {
    sandbox.start(&format!("millrace jobmanager --listen {address} --data-dir jobmanager {flags}"))
}
