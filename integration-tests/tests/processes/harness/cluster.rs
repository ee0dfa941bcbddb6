//! Job managers and task managers on loopback, each a process that a test can kill.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::Value;

use super::{Process, Ran, Sandbox, eventually, executable, free_port};

pub struct Cluster<'a> {
    sandbox: &'a Sandbox,
    /// Of the job manager that REST requests go to.
    pub url: String,
    /// Of all job managers.
    pub urls: Vec<String>,
    pub token: String,
    pub job_managers: Vec<Process>,
    /// What the job managers are started with, besides their address and folder.
    flags: String,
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
        let address = format!("127.0.0.1:{}", free_port());
        let mut job_manager = start_job_manager(sandbox, 0, &address, flags);
        let urls = vec![job_manager.url()];
        Self::around(sandbox, vec![job_manager], urls, flags.into(), slots)
    }

    /// The same, with a group of three job managers.
    pub fn start_group(sandbox: &'a Sandbox, slots: &[u32], flags: &str) -> Self {
        let urls = Vec::from([(); 3].map(|()| format!("http://127.0.0.1:{}", free_port())));
        let flags = format!("--peers {} {flags}", urls.join(","));
        let start = |(member, url): (_, &String)| start_job_manager(sandbox, member, url, &flags);
        let mut job_managers: Vec<_> = urls.iter().enumerate().map(start).collect();
        job_managers.iter_mut().for_each(|job_manager| _ = job_manager.url());
        Self::around(sandbox, job_managers, urls, flags, slots)
    }

    fn around(
        sandbox: &'a Sandbox,
        job_managers: Vec<Process>,
        urls: Vec<String>,
        flags: String,
        slots: &[u32],
    ) -> Self {
        let token = sandbox.run("millrace token").succeeded().stdout.trim().to_owned();
        let (url, task_managers) = (urls[0].clone(), Vec::new());
        let mut cluster =
            Self { sandbox, url, urls, token, job_managers, flags, task_managers, started: 0 };
        slots.iter().for_each(|slots| cluster.add_task_manager(&format!("--slots {slots}")));
        cluster
    }

    /// Returns once it has registered.
    pub fn add_task_manager(&mut self, flags: &str) {
        self.started += 1;
        let (url, folder) = (self.urls.join(","), format!("taskmanager-{}", self.started));
        let line = format!("millrace taskmanager --jobmanager {url} --data-dir {folder} {flags}");
        let process = self.sandbox.start(&line);
        let pid = process.pid().as_raw_nonzero().get();
        eventually("a task manager to register", || {
            let hosts = self.get("/taskmanagers")["taskmanagers"].take();
            hosts.as_array()?.iter().any(|host| host["pid"] == pid).then_some(())
        });
        self.task_managers.push(process);
    }

    /// Kills a job manager, and starts another with its address and data folder.
    pub fn replace_job_manager(&mut self, member: usize) {
        self.kill_job_manager(member);
        self.job_managers[member] =
            start_job_manager(self.sandbox, member, &self.urls[member], &self.flags);
        self.job_managers[member].url();
    }

    pub fn kill_job_manager(&mut self, member: usize) {
        let victim = &mut self.job_managers[member];
        victim.signal(rustix::process::Signal::KILL);
        eventually("the job manager to die", || victim.has_ended().then_some(()));
    }

    /// Which job manager leads. From now on REST requests go to another, if there is one.
    pub fn leader(&mut self) -> usize {
        let members = self.get("/overview")["jobmanagers"].take();
        let member_at = |it: &Value| self.urls.iter().position(|url| it["url"] == **url).unwrap();
        let members = members.as_array().unwrap();
        let follower = members.iter().find(|it| it["leader"] == false && it["reachable"] == true);
        self.url = follower.map_or(&self.url, |follower| &self.urls[member_at(follower)]).clone();
        member_at(members.iter().find(|member| member["leader"] == true).unwrap())
    }

    /// A job manager's, in the sandbox.
    pub fn data_folder(member: usize) -> String {
        if member == 0 { "jobmanager".into() } else { format!("jobmanager-{member}") }
    }

    pub fn address(&self) -> &str {
        self.url.trim_start_matches("http://")
    }

    /// `millrace`, pointed at this cluster.
    pub fn command(&self) -> Command {
        let mut command = self.sandbox.command("millrace");
        command.env("MILLRACE_CLUSTER", self.urls.join(","));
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
        let (status, body) = eventually("a leader", || {
            Some(self.request("GET", path, Some(&self.token))).filter(|answer| answer.0 != 503)
        });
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

fn start_job_manager(sandbox: &Sandbox, member: usize, url: &str, flags: &str) -> Process {
    let (address, folder) = (url.trim_start_matches("http://"), Cluster::data_folder(member));
    sandbox.start(&format!("millrace jobmanager --listen {address} --data-dir {folder} {flags}"))
}
