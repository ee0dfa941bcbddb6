//! The SQL cases of `conformance/`, against the rows recorded from Flink.
//!
//! `CASES=text` runs only the cases whose name contains that text.

mod case;
mod rows;

use std::ffi::OsStr;
use std::fs;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::harness::{Process, Sandbox, eventually};
use case::{Case, Run};

/// How long each input takes to read in a run that is killed.
const SLOW_READ: Duration = Duration::from_millis(1_500);

#[test]
fn every_case_gives_flinks_rows() {
    check_all(2, |case, number, sandbox| {
        // From 16 on, shuffles join small batches.
        let parallelism = [1, 2, 3, 17][number % 4];
        let run = Run { parallelism, checkpoints: false, read_time: None };
        finish(start(case, &run, sandbox))
    });
}

#[test]
fn every_case_gives_them_across_a_kill_and_a_rescale() {
    let resumed = AtomicUsize::new(0);
    let cases = check_all(4, |case, number, sandbox| {
        let (before, after) = match number % 9 {
            // Barriers among batches that are being joined.
            0 => (17, 2),
            _ => [(1, 3), (3, 2), (2, 1), (2, 3)][number % 4],
        };
        let slow = Run { parallelism: before, checkpoints: true, read_time: Some(SLOW_READ) };
        let mut job = start(case, &slow, sandbox);
        eventually("a checkpoint", || (has_checkpoint(sandbox) || job.has_ended()).then_some(()));
        thread::sleep(
            SLOW_READ.mul_f64(StdRng::seed_from_u64(number as u64).random_range(0.1..0.7)),
        );
        drop(job);
        match finish(start(case, &Run { parallelism: after, read_time: None, ..slow }, sandbox)) {
            // It reads no file, or the kill came too late. Its rows must be right all the same.
            Err(refusal) if refusal.contains("has finished before") => Ok(()),
            outcome => outcome.inspect(|()| _ = resumed.fetch_add(1, Ordering::Relaxed)),
        }
    });
    assert!(resumed.into_inner() >= cases / 2, "most jobs ended before they were killed");
}

/// Runs each case with its number and a folder of its own, and compares the rows that it wrote.
/// Gives the number of cases.
fn check_all(
    threads: usize,
    run: impl Fn(&Case, usize, &Sandbox) -> Result<(), String> + Sync,
) -> usize {
    let wanted = std::env::var("CASES").unwrap_or_default();
    let cases = case::read_all();
    let chosen: Vec<_> =
        cases.iter().enumerate().filter(|(_, case)| case.name.contains(&wanted)).collect();
    assert!(!chosen.is_empty(), "no case has {wanted} in its name");
    let (queue, faults) = (Mutex::new(chosen.iter()), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap().next();
    let worker = || {
        while let Some((number, case)) = next() {
            let sandbox = Sandbox::new();
            let outcome = run(case, *number, &sandbox)
                .and_then(|()| rows::compare(&sandbox.committed(case::OUTPUT), &case.expected()));
            faults.lock().unwrap().extend(outcome.err().map(|why| format!("{}: {why}", case.name)));
        }
    };
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(worker))));
    let faults = faults.into_inner().unwrap();
    assert!(
        faults.is_empty(),
        "{} of {} cases fail:\n{}",
        faults.len(),
        chosen.len(),
        faults.join("\n")
    );
    chosen.len()
}

fn has_checkpoint(sandbox: &Sandbox) -> bool {
    let is_numbered =
        |name: &OsStr| name.as_encoded_bytes().iter().all(|&it| it.is_ascii_digit() || it == b'-');
    let files = sandbox.files(case::CHECKPOINTS);
    files.iter().any(|file| {
        file.parent().unwrap().ends_with("metadata") && is_numbered(file.file_name().unwrap())
    })
}

/// Dropping the process is `kill -9`.
fn start(case: &Case, run: &Run, sandbox: &Sandbox) -> Process {
    fs::write(sandbox.path("case.sql"), case.script(run)).unwrap();
    sandbox.start("millrace sql case.sql")
}

fn finish(job: Process) -> Result<(), String> {
    let ran = job.wait();
    if ran.code == Some(0) { Ok(()) } else { Err(ran.stderr) }
}
