//! Savepoints that earlier releases wrote, which every release must restore. See
//! `integration-tests/frozen/README.md`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::{Process, Sandbox, fixture};
use crate::savepoints::stop_when;

const FAST: &str = "1000000";
/// Stands in a script for its sources' rows per second.
const RATE: &str = "$RATE";

/// A script in `frozen/`, or else a compiled job.
fn start(sandbox: &Sandbox, script: Option<&Path>, rate: &str, flags: &str) -> Process {
    let Some(script) = script else {
        return sandbox.start(&format!("upgraded-job old {rate} --output out {flags}"));
    };
    let text = fs::read_to_string(script).unwrap().replace(RATE, rate);
    let parallelism = if rate == FAST { 2 } else { 1 };
    let text = format!("SET 'parallelism.default' = '{parallelism}';\n{text}");
    fs::write(sandbox.path("job.sql"), text).unwrap();
    sandbox.start(&format!("millrace sql job.sql {flags}"))
}

fn output(sandbox: &Sandbox, stdout: &str) -> String {
    sandbox.committed("out").into_iter().map(|line| line + "\n").collect::<String>() + stdout
}

/// How often each line stands, once retractions are applied.
fn net(output: &str) -> BTreeMap<String, i64> {
    let mut rows = BTreeMap::new();
    for line in output.lines() {
        *rows.entry(line.replace("-D[", "+I[")).or_default() +=
            if line.contains("-D[") { -1 } else { 1 };
    }
    rows.retain(|_, count| *count != 0);
    rows
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn frozen_savepoints_are_restored() {
    let sets = entries(&fixture("frozen/savepoints"));
    let cases: Vec<_> = sets.iter().flat_map(|set| entries(set)).collect();
    assert!(cases.len() >= 2);
    for case in cases {
        let script = Some(case.join("job.sql")).filter(|script| script.exists());
        let run = |flags: &str| {
            let sandbox = Sandbox::new();
            output(
                &sandbox,
                &start(&sandbox, script.as_deref(), FAST, flags).wait().succeeded().stdout,
            )
        };
        let before = fs::read_to_string(case.join("output")).unwrap();
        let after = run(&format!("--from-savepoint {}", case.join("savepoint").display()));
        let (resumed, whole) = (net(&(before + &after)), net(&run("")));
        let mut rows = resumed.keys().chain(whole.keys());
        assert_eq!(rows.find(|&row| resumed.get(row) != whole.get(row)), None, "{case:?}");
    }
}

#[test]
#[ignore = "writes fixtures"]
fn freeze() {
    let set = fixture("frozen/savepoints").join(std::env::var("MILLRACE_FREEZE").unwrap());
    assert!(!set.exists(), "frozen savepoints are never replaced");
    let scripts = entries(&fixture("frozen/scripts"));
    for script in scripts.iter().map(|script| Some(script.as_path())).chain([None]) {
        let sandbox = Sandbox::new();
        let flags = if script.is_some() { "" } else { "-p 2" };
        let job = start(&sandbox, script, "10", &format!("{flags} --savepoint-dir saved"));
        let (savepoint, ran) = stop_when(job, |job| match script {
            Some(_) => job.stdout().contains("stop> "),
            None => sandbox.committed("out").len() > 20,
        });
        let case = set.join(script.and_then(Path::file_stem).unwrap_or("compiled".as_ref()));
        for file in sandbox.files(&savepoint) {
            let copy = case.join("savepoint").join(file.strip_prefix(&savepoint).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(file, copy).unwrap();
        }
        fs::write(case.join("output"), output(&sandbox, &ran.stdout)).unwrap();
        script.map(|script| fs::copy(script, case.join("job.sql")).unwrap());
    }
}
