//! Each mistake gives its cause and a remedy, with no hang, no restart loop and no loss.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::commands::{assert_earthquakes, earthquakes};
use crate::harness::{Cluster, Sandbox, eventually};
use crate::payments::assert_exact;

const PAYMENTS: &str = "payments 20000 10000 --output out";

fn failed_job(cluster: &Cluster) -> Value {
    cluster.job_when("its failure", |job| job["state"] == "FAILED")
}

fn checkpoint_folder(job: &Value) -> &str {
    job["checkpoints"]["folder"].as_str().unwrap()
}

#[test]
fn a_malformed_row_ends_the_job_with_its_place() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[1, 1]);
    let mut lines: Vec<_> = earthquakes().lines().map(String::from).collect();
    lines[1199] = r#"{"properties": {"time": "noon"}}"#.into();
    std::fs::write(sandbox.path("feed.json"), lines.join("\n")).unwrap();
    let phrases = ["feed.json, line 1200", "properties.time", "Mend or remove"];
    sandbox.run("earthquakes --input feed.json --output embedded").failed(&phrases);
    cluster.submit("earthquakes -p 2 -- --input feed.json --output out").wait().failed(&phrases);
    assert_eq!(failed_job(&cluster)["restarts"], 0);

    std::fs::write(sandbox.path("feed.json"), earthquakes()).unwrap();
    sandbox.run("earthquakes --input feed.json --output embedded").succeeded();
    assert_earthquakes(&sandbox, "embedded");
}

#[test]
fn a_panic_ends_the_job_and_a_mended_job_goes_on_from_its_checkpoint() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[1, 1]);
    let job = cluster.submit(&format!("test-job -p 2 -- {PAYMENTS} --panic-at 19000"));
    job.wait().failed(&["panicked: row 19000 is cursed", "--from-savepoint"]);
    let failed = failed_job(&cluster);
    assert_eq!(failed["restarts"], 0);
    assert!(cluster.run("logs test-job").succeeded().stdout.contains("test-job.rs"));

    let folder = checkpoint_folder(&failed);
    let files = sandbox.files(format!("{folder}/state"));
    cluster.submit(&format!("test-job --from-savepoint {folder} -- {PAYMENTS}")).wait().succeeded();
    assert_exact(&sandbox, "out", 20_000);
    assert!(!files.is_empty() && files.iter().all(|file| file.exists()));
}

#[test]
fn a_worker_that_keeps_crashing_ends_the_job() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[1, 1]);
    let job = cluster.submit(&format!("test-job -p 2 -- {PAYMENTS} --abort-at 0"));
    job.wait().failed(&["died 3 times", "exit status: 70", "giving up at row 0"]);
    assert_eq!(cluster.get("/overview")["slots-available"], 2);
}

#[test]
fn what_cannot_run_is_refused_at_submission() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start(&sandbox, &[]);
    let script = sandbox.path("script");
    std::fs::write(&script, "#!/bin/sh\ntouch has-run\n").unwrap();
    std::fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
    cluster.run("submit script").failed(&["script is not a Millrace job", "millrace::run"]);
    assert!(!sandbox.path("has-run").exists());
    cluster.run("submit nothing").failed(&["cannot read nothing"]);
    cluster.submit("clicks").wait().failed(&["no task manager", "millrace taskmanager"]);

    cluster.add_task_manager("--slots 2");
    cluster.submit("clicks -p 3").wait().failed(&["needs 3, and 2 of", "-p 2"]);
    cluster.submit("clicks -p 0").wait().failed(&["from 1 to 4096"]);
    cluster.submit("earthquakes").wait().failed(&["needs `--input VALUE`"]);
    cluster.submit("clicks -D paralelism.default=1").wait().failed(&["did you mean"]);
    cluster.submit("clicks --from-savepoint none").wait().failed(&["no completed checkpoint"]);
    assert_eq!(cluster.run("list --json").json()["jobs"], serde_json::json!([]));
    assert_eq!(std::fs::read_dir(sandbox.path("jobmanager/checkpoints")).unwrap().count(), 0);
}

#[test]
fn a_port_or_folder_in_use_is_named() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start(&sandbox, &[1]);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    for command in ["jobmanager", "cluster"] {
        let ran = sandbox.run(&format!("millrace {command} --listen {address}"));
        ran.failed(&[&format!("cannot listen on {address}"), "--listen"]);
    }
    let twin = sandbox.run("millrace jobmanager --listen 127.0.0.1:0 --data-dir jobmanager");
    twin.failed(&["another process is using", "--data-dir"]);

    cluster.add_task_manager(&format!("--slots 1 --worker-ports {}", address.port()));
    cluster.submit("clicks -p 2").wait().failed(&["cannot listen", "--worker-ports"]);
}

#[test]
fn a_checkpoint_folder_that_cannot_be_written_is_named() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[1]);
    // Permissions would not stop root.
    std::fs::write(sandbox.path("file"), "").unwrap();
    let phrases = ["cannot keep checkpoints in", "file/inside", "execution.checkpointing.dir"];
    sandbox.run("clicks -D execution.checkpointing.dir=file/inside").failed(&phrases);
    cluster.submit("clicks -D execution.checkpointing.dir=file/inside").wait().failed(&phrases);

    let mut job = cluster.submit("test-job -- payments 1000000 1000 --output out");
    let running = cluster.job_when("a checkpoint", |job| job["checkpoints"]["completed"] != 0);
    let metadata = sandbox.path(checkpoint_folder(&running)).join("metadata");
    eventually("a file to take the folder's place", || {
        let _ = std::fs::remove_dir_all(&metadata);
        std::fs::write(&metadata, "").ok()
    });
    let failing = cluster.job_when("a failure", |job| job["checkpoints"]["failing"].is_string());
    assert!(cluster.run("status test-job").succeeded().stdout.contains("metadata"), "{failing}");
    std::fs::remove_file(&metadata).unwrap();
    let mended = cluster.job_when("success", |job| job["checkpoints"]["failing"].is_null());
    assert!(mended["restarts"] == 0 && !job.has_ended(), "{mended}");
}

#[test]
fn a_damaged_checkpoint_is_named_and_never_an_empty_start() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[2]);
    let job = format!("{PAYMENTS} -D execution.checkpointing.dir=kept");
    sandbox.run(&format!("test-job {job} --panic-at 19000")).failed(&["cursed"]);
    let submit = format!("test-job -p 2 --from-savepoint kept/test-job -- {job}");
    for part in ["kept/test-job/metadata", "kept/test-job/state"] {
        let files = sandbox.files(part);
        let originals: Vec<_> = files.iter().map(|file| std::fs::read(file).unwrap()).collect();
        for (file, original) in files.iter().zip(&originals) {
            std::fs::write(file, Vec::from_iter(original.iter().map(|byte| byte ^ 1))).unwrap();
        }
        sandbox.run(&format!("test-job {job}")).failed(&[part, "is damaged"]);
        cluster.submit(&submit).wait().failed(&[part, "is damaged"]);
        files.iter().zip(originals).for_each(|(file, bytes)| std::fs::write(file, bytes).unwrap());
    }
    cluster.submit(&submit).wait().succeeded();
    assert_exact(&sandbox, "out", 20_000);
}

#[test]
fn a_job_whose_checkpoints_have_vanished_does_not_start_over() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start(&sandbox, &[1]);
    let job = cluster.submit("test-job -- payments 1000000 1000 --output out");
    cluster.job_when("a checkpoint", |job| job["checkpoints"]["completed"] != 0);
    cluster.task_managers.clear();
    let waiting = cluster.job_when("it waits", |job| job["state"] == "WAITING");
    std::fs::remove_dir_all(checkpoint_folder(&waiting)).unwrap();
    cluster.add_task_manager("--slots 1");
    job.wait().failed(&["is damaged or missing"]);
}
