//! The dashboard, in headless Chromium.

use std::process::Command;

use crate::harness::{Cluster, Sandbox, executable, fixture};

/// `make test` installs Chromium, and puts a Python with Playwright on the path.
#[test]
fn people_can_run_watch_and_steer_jobs_in_a_browser() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[2, 2]);
    let reader = sandbox.run("millrace token --read-only").succeeded().stdout;
    let mut python = Command::new("python3");
    python.arg("-B").arg(fixture("dashboard/scenarios.py"));
    python.arg(&cluster.url).arg(executable("ailing-job"));
    let ran =
        python.env("TOKEN", &cluster.token).env("READ_TOKEN", reader.trim()).output().unwrap();
    let said = [ran.stdout, ran.stderr].concat();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&said));
}
