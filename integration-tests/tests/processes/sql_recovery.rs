//! A SQL job commits each result exactly once, whatever is killed.

use std::fmt::Write;
use std::fs;
use std::thread::sleep;
use std::time::Duration;

use millrace_integration_tests::{DISORDER_MS, Payment, SLIDE_MS, WINDOW_MS, payment};
use rand::prelude::*;

use crate::harness::{Cluster, Process, Sandbox, eventually};
use crate::payments::assert_exact;

const ROWS: u64 = 20_000;
const KEEP_CHECKPOINTS: &str = "SET 'execution.checkpointing.dir' = 'checkpoints';";

const INSERTS: &str = "
    INSERT INTO `rows` SELECT 'row ' || CAST(n AS STRING) FROM payments;
    INSERT INTO windows
      SELECT CONCAT_WS(' ', 'window',
        CAST(TIMESTAMPDIFF(SECOND, TIMESTAMP '1970-01-01 00:00:00', window_start) * 1000 AS STRING),
        account, CAST(SUM(amount) AS STRING))
      FROM HOP(TABLE payments, DESCRIPTOR(ts), INTERVAL '$SLIDE' SECOND, INTERVAL '$WINDOW' SECOND)
      GROUP BY window_start, window_end, account;
    INSERT INTO totals
      SELECT CONCAT_WS(' ', 'total', account, CAST(SUM(amount) AS STRING))
      FROM payments GROUP BY account;";

/// Three files, whose header is needed after a restore too: it has the columns in another order.
fn write_payments(sandbox: &Sandbox) {
    let mut files = [(); 3].map(|()| String::from("amount;millis;account;n\n"));
    for n in 0..ROWS {
        let Payment { account, at, amount } = payment(n);
        writeln!(files[n as usize % 3], "{amount};{at};{account};{n}").unwrap();
    }
    fs::create_dir(sandbox.path("in")).unwrap();
    for (index, text) in files.iter().enumerate() {
        fs::write(sandbox.path(&format!("in/{index}.csv")), text).unwrap();
    }
}

/// Writes `job.sql`, which reads its input in no less than `seconds`.
fn write_script(sandbox: &Sandbox, settings: &str, seconds: u64, statements: &str) {
    let mut script = format!(
        "SET 'execution.checkpointing.interval' = '50 ms';
         SET 'table.exec.output-mode' = 'append';
         {settings}
         CREATE TABLE payments (n BIGINT, account STRING, millis BIGINT, amount BIGINT,
           ts AS TO_TIMESTAMP_LTZ(millis, 3),
           WATERMARK FOR ts AS ts - INTERVAL '0.{DISORDER_MS:03}' SECOND)
         WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv', 'rows-per-second' = '{}');",
        ROWS / seconds
    );
    for sink in ["rows", "windows", "totals"] {
        script += &format!(
            "CREATE TABLE `{sink}` (line STRING) WITH ('connector' = 'filesystem',
               'path' = 'out/{sink}', 'format' = 'csv', 'csv.disable-quote-character' = 'true');"
        );
    }
    script += &statements
        .replace("$SLIDE", &(SLIDE_MS / 1000).to_string())
        .replace("$WINDOW", &(WINDOW_MS / 1000).to_string());
    fs::write(sandbox.path("job.sql"), script).unwrap();
}

fn statement_set() -> String {
    format!("EXECUTE STATEMENT SET BEGIN {INSERTS} END;")
}

fn parallelism(slots: usize) -> String {
    format!("SET 'parallelism.default' = '{slots}';")
}

#[track_caller]
fn wait_for_more(sandbox: &Sandbox, folder: &str, job: &mut Process) {
    let before = sandbox.committed(folder).len();
    eventually("more output", || {
        assert!(!job.has_ended(), "{}", job.stderr());
        (sandbox.committed(folder).len() > before + 500).then_some(())
    });
}

#[test]
fn a_killed_script_resumes_and_a_finished_one_writes_nothing() {
    let (sandbox, mut random) = (Sandbox::new(), StdRng::seed_from_u64(1));
    write_payments(&sandbox);
    for slots in [2, 1, 3, 2] {
        write_script(&sandbox, &(parallelism(slots) + KEEP_CHECKPOINTS), 10, &statement_set());
        let mut job = sandbox.start("millrace sql job.sql");
        wait_for_more(&sandbox, "out/rows", &mut job);
        sleep(Duration::from_millis(random.random_range(0..100)));
    }
    write_script(&sandbox, KEEP_CHECKPOINTS, 1, &statement_set());
    let ran = sandbox.run("millrace sql job.sql").succeeded();
    assert!(ran.stderr.contains("resumed from checkpoint"), "{}", ran.stderr);
    assert_exact(&sandbox, "out", ROWS);

    let files = sandbox.files("out");
    let ran = sandbox.run("millrace sql job.sql").succeeded();
    assert!(ran.stderr.contains("had already finished"), "{}", ran.stderr);
    assert_eq!(sandbox.files("out"), files);

    fs::write(sandbox.path("in/more.csv"), "0,x,0,0\n").unwrap();
    sandbox.run("millrace sql job.sql").failed(&["--fresh"]);
    fs::remove_file(sandbox.path("in/more.csv")).unwrap();
    fs::remove_dir_all(sandbox.path("out")).unwrap();
    sandbox.run("millrace sql job.sql --fresh").succeeded();
    assert_exact(&sandbox, "out", ROWS);
}

#[test]
fn a_kill_in_a_later_job_repeats_no_earlier_one_under_default_settings() {
    let sandbox = Sandbox::new();
    write_payments(&sandbox);
    write_script(&sandbox, "", 2, INSERTS);
    wait_for_more(&sandbox, "out/windows", &mut sandbox.start("millrace sql job.sql"));
    sandbox.run("millrace sql job.sql").succeeded();
    assert_exact(&sandbox, "out", ROWS);
    assert_eq!(sandbox.files("home/.local/state/millrace/checkpoints").len(), 0);
}

#[test]
fn a_script_on_a_cluster_survives_the_loss_of_each_task_manager() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start(&sandbox, &[1, 1, 1]);
    write_payments(&sandbox);
    write_script(&sandbox, &parallelism(3), 10, &statement_set());
    let mut job = sandbox.start(&format!("millrace sql job.sql --cluster {}", cluster.url));
    for lost in 1..=3 {
        wait_for_more(&sandbox, "out/rows", &mut job);
        drop(cluster.task_managers.remove(0));
        cluster.add_task_manager("--slots 1");
        cluster.job_when("a restart", |job| {
            job["restarts"].as_u64() >= Some(lost) && job["state"] == "RUNNING"
        });
    }
    job.wait().succeeded();
    assert_exact(&sandbox, "out", ROWS);
}

#[test]
fn a_cancelled_script_goes_on_from_its_checkpoint() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[1, 2]);
    write_payments(&sandbox);
    write_script(&sandbox, &parallelism(2), 100, &statement_set());
    let id = cluster.run("sql job.sql -d").succeeded().stdout;
    eventually("output", || sandbox.committed("out/rows").pop());
    let job = cluster.run(&format!("cancel {id} --json")).json();
    write_script(&sandbox, &parallelism(3), 1, &statement_set());
    let folder = job["checkpoints"]["folder"].as_str().unwrap();
    cluster.run(&format!("sql job.sql --from-savepoint {folder}")).succeeded();
    assert_exact(&sandbox, "out", ROWS);
}
