//! The examples and the `millrace` command when nothing goes wrong, and the token.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Cluster, Sandbox, executable, fixture};

pub fn earthquakes() -> String {
    std::fs::read_to_string(fixture("conformance/data/earthquakes.json")).unwrap()
}

#[track_caller]
pub fn assert_earthquakes(sandbox: &Sandbox, folder: &str) {
    let rows = |text: String| {
        let mut rows: Vec<Value> = text.lines().map(|l| serde_json::from_str(l).unwrap()).collect();
        rows.sort_by_key(|row| format!("{} {}", row["window_start"], row["net"]));
        // 2 and 2.0 are the same magnitude.
        rows.iter_mut().for_each(|row| row["strongest"] = row["strongest"].as_f64().into());
        rows
    };
    let expected =
        std::fs::read_to_string(fixture("conformance/expected/earthquakes_per_day.json"));
    assert_eq!(rows(sandbox.committed(folder).join("\n")), rows(expected.unwrap()));
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort();
    lines
}

#[test]
fn the_earthquakes_example_is_right_embedded_and_on_a_cluster() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("feed.json"), earthquakes()).unwrap();
    sandbox.run("earthquakes --input feed.json --output embedded").succeeded();
    assert_earthquakes(&sandbox, "embedded");

    let cluster = Cluster::start(&sandbox, &[2, 1]);
    let job = cluster.submit("earthquakes -p 3 --json -- --input feed.json --output out");
    let status = job.wait().json();
    assert_earthquakes(&sandbox, "out");
    assert_eq!(status["rows-read"], earthquakes().lines().count());
    assert!(status["late-rows"] == 0 && status["net-time-ms"].is_u64(), "{status}");
    assert_eq!(cluster.run("status earthquakes --json").json(), status);
}

#[test]
fn the_demo_prints_what_the_embedded_job_does() {
    let sandbox = Sandbox::new();
    let mut script = sandbox.command(fixture("../scripts/demo.sh").to_str().unwrap());
    let demo = sandbox.spawn(script.arg(executable(""))).wait().succeeded();
    let mut printed = sorted(&demo.stdout);
    printed.retain(|line| line.starts_with("tumbling") || line.starts_with("hopping"));
    assert_eq!(printed.len(), 3 * (6 + 11));
    assert_eq!(printed, sorted(&sandbox.run("clicks").succeeded().stdout));
}

#[test]
fn a_jobs_output_arrives_whole() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[1, 1]);
    let expected: Vec<_> = (0..200_000).map(|n| format!("{n:0100}")).collect();
    let printed = cluster.submit("test-job -p 2 -- print 200000").wait().succeeded().stdout;
    assert!(sorted(&printed) == expected);
    assert!(cluster.run("logs test-job").succeeded().stdout == printed);
}

#[test]
fn a_detached_job_is_listed_shown_and_cancelled() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[1, 1]);
    let submitted = cluster.submit("test-job -d -p 2 -- payments 1000000 1000 --output out").wait();
    let id = submitted.succeeded().stdout.trim().to_owned();
    let running = cluster.job_when("a watermark", |job| job["slowest-split"]["watermark"].is_i64());
    assert_eq!(running["jid"], id);
    assert!(cluster.run("list").succeeded().stdout.contains("RUNNING"));
    let status = cluster.run(&format!("status {}", &id[..6])).succeeded().stdout;
    assert!(status.contains("held back by") && status.contains("0 late"), "{status}");
    cluster.submit("clicks").wait().failed(&["too few slots", "cancel a job"]);
    cluster.run("status other").failed(&["there is no job `other`"]);

    assert!(cluster.run(&format!("cancel {id}")).succeeded().stdout.contains("was cancelled"));
    assert!(cluster.task_managers.iter().all(|host| host.children().is_empty()));
    cluster.submit("clicks -p 2").wait().succeeded();
}

#[test]
fn a_local_cluster_stops_with_all_its_processes() {
    let sandbox = Sandbox::new();
    let mut cluster =
        sandbox.start("millrace cluster --taskmanagers 3 --slots 1 --listen 127.0.0.1:0");
    let url = cluster.url();
    let listed = sandbox.run(&format!("millrace list --cluster {url}")).succeeded().stdout;
    assert!(listed.contains("free slots: 3 of 3"), "{listed}");
    let servers = cluster.children();
    assert_eq!(servers.len(), 4);
    cluster.signal(Signal::INT);
    cluster.wait().succeeded();
    assert!(servers.into_iter().all(|pid| rustix::process::test_kill_process(pid).is_err()));
}

#[test]
fn the_token_guards_all_but_the_health_probes() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[1]);
    let read_only = sandbox.run("millrace token --read-only").succeeded().stdout.trim().to_owned();
    cluster.submit("test-job -d -- payments 1000000 1000 --output out").wait().succeeded();

    let status = |method, path, token| cluster.request(method, path, token).0;
    for path in ["/overview", "/taskmanagers", "/jobs/overview", "/jobs/test-job"] {
        let statuses = [None, Some("wrong"), Some(&*read_only)].map(|t| status("GET", path, t));
        assert_eq!(statuses, [401, 401, 200], "{path}");
    }
    assert_eq!([status("GET", "/healthz", None), status("GET", "/other", None)], [200, 401]);
    assert_eq!(status("PATCH", "/jobs/test-job", Some(&read_only)), 403);
    assert_eq!(status("GET", "/millrace.Jobs/Cancel", Some(&read_only)), 403);

    let run = |token: &str, words: &str| {
        let mut command = cluster.command();
        sandbox.spawn(command.env("MILLRACE_TOKEN", token).args(words.split(' '))).wait()
    };
    for words in ["list", "status test-job", "logs test-job"] {
        run("wrong", words).failed(&["refused the token"]);
        run(&read_only, words).succeeded();
    }
    for words in ["cancel test-job", "taskmanager"] {
        run("wrong", words).failed(&["refused the token"]);
        run(&read_only, words).failed(&["only reads"]);
    }
    assert_eq!(status("PATCH", "/jobs/test-job", Some(&cluster.token)), 202);
    cluster.job_when("its end", |job| job["state"] == "CANCELED");

    for server in cluster.task_managers.iter().chain(&cluster.job_managers) {
        assert!(!(server.stdout() + &server.stderr()).contains(&cluster.token));
    }
    let file = sandbox.files("home").into_iter().find(|file| file.ends_with("millrace/token"));
    assert_eq!(file.unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o600);
}
