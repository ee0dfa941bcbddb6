//! A crate from `millrace new`, built outside this checkout.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::{Cluster, Sandbox, executable, fixture};

/// Returns what it printed.
#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A repository with the checkout's files as they are now. Equal files give the same commit at the
/// same URL, which Cargo does not build again.
fn snapshot() -> PathBuf {
    let repository = Path::new(env!("CARGO_TARGET_TMPDIR")).join("millrace.git");
    let git = |words: &str| {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        git.env("GIT_DIR", &repository).env("GIT_WORK_TREE", fixture(".."));
        for role in ["AUTHOR", "COMMITTER"] {
            git.env(format!("GIT_{role}_NAME"), "test").env(format!("GIT_{role}_EMAIL"), "test");
            git.env(format!("GIT_{role}_DATE"), "2000-01-01T00:00:00Z");
        }
        run(git.args(words.split_whitespace()))
    };
    let _ = std::fs::remove_dir_all(&repository);
    git("init");
    git("add --all");
    git("commit --quiet --message snapshot");
    repository
}

#[test]
fn a_new_crate_is_lean_passes_its_test_and_runs_embedded_and_on_a_cluster() {
    let sandbox = Sandbox::new();
    run(sandbox.command("millrace").args(["new", "first-job", "--git"]).arg(snapshot()));
    // In the workspace's target folder, many dependencies are built already.
    let target = executable("").parent().unwrap().to_owned();
    let cargo = |words: &str| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(sandbox.path("first-job")).env("CARGO_TARGET_DIR", &target);
        run(cargo.args(words.split_whitespace()))
    };

    let tree = cargo("tree --prefix none");
    assert!(tree.contains("millrace-runtime"), "{tree}");
    for heavy in ["datafusion", "arrow", "sqlparser", "raft", "axum", "millrace-jobmanager"] {
        assert!(!tree.lines().any(|line| line.starts_with(heavy)), "{heavy} is in:\n{tree}");
    }
    assert!(cargo("test").contains("1 passed"));
    cargo("build");

    let job = target.join("debug/first-job");
    let sorted = |text: String| {
        let mut lines = Vec::from_iter(text.lines().map(String::from));
        lines.sort();
        lines
    };
    let expected = [
        r#"{"key":"/","start":0,"end":10000,"value":75}"#,
        r#"{"key":"/","start":10000,"end":20000,"value":75}"#,
        r#"{"key":"/cart","start":0,"end":10000,"value":25}"#,
        r#"{"key":"/cart","start":10000,"end":20000,"value":25}"#,
    ];
    assert_eq!(sorted(run(&mut sandbox.command(job.to_str().unwrap()))), expected);
    let cluster = Cluster::start(&sandbox, &[1, 1]);
    let submitted = sandbox.spawn(cluster.command().arg("submit").arg(&job).args(["-p", "2"]));
    assert_eq!(sorted(submitted.wait().succeeded().stdout), expected);
}
