//! Files in S3, watched folders, followed logs, and standard input and output.

use std::fs::{self, File};
use std::io::Write;

use super::{COLUMNS, Connection, Kind, Row, Sink, local, survives};
use crate::harness::{S3_BUCKET, Sandbox, Server, eventually};

const ROLLING: &str =
    "'sink.rolling-policy.rollover-interval' = '1 s', 'sink.rolling-policy.file-size' = '20 kb'";

fn table(path: &str, format: &str) -> String {
    format!("'connector' = 'filesystem', 'path' = '{path}', 'format' = '{format}'")
}

fn copy_script(from: &str, to: &str) -> String {
    format!(
        "CREATE TABLE a ({COLUMNS}) WITH ({from});
         CREATE TABLE b ({COLUMNS}) WITH ({to});
         INSERT INTO b SELECT * FROM a;"
    )
}

fn lines(rows: &[Row]) -> String {
    rows.iter().map(|row| serde_json::to_string(row).unwrap() + "\n").collect()
}

/// One sink for each way of committing a file.
fn sinks_under(root: &str) -> Vec<Sink> {
    let options = [
        format!("{}, 'compression' = 'gzip'", table(&format!("{root}0"), "json")),
        format!(
            "{}, 'compression' = 'zstd', 'csv.header' = 'true', {ROLLING}",
            table(&format!("{root}1"), "csv")
        ),
        table(&format!("{root}2"), "parquet"),
    ];
    options.map(|options| Sink { options, kind: Kind::Exact }).into()
}

fn written_under(sandbox: &Sandbox, root: &str, sink: usize) -> Vec<Row> {
    let script = copy_script(&sinks_under(root)[sink].options, &table("-", "json"));
    fs::write(sandbox.path("read.sql"), script).unwrap();
    let printed = sandbox.run("millrace sql read.sql").succeeded().stdout;
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

struct Bucket<'a>(&'a Sandbox, Server);

impl Connection for Bucket<'_> {
    fn source(&mut self, rows: &[Row]) -> Option<String> {
        let input = table(&format!("s3://{S3_BUCKET}/in"), "json");
        let small =
            format!("{input}, 'compression' = 'gzip', 'sink.rolling-policy.file-size' = '100 kb'");
        fs::write(self.0.path("load.sql"), copy_script(&local::source(self.0, rows), &small))
            .unwrap();
        self.0.run("millrace sql load.sql").succeeded();
        Some(input)
    }

    fn sinks(&mut self) -> Vec<Sink> {
        sinks_under(&format!("s3://{S3_BUCKET}/out"))
    }

    fn written(&mut self, sink: usize) -> Vec<Row> {
        written_under(self.0, &format!("s3://{S3_BUCKET}/out"), sink)
    }

    fn cut_off(&mut self) {
        self.1.cut_off();
    }

    fn reconnect(&mut self) {
        self.1.reconnect();
    }
}

#[test]
fn files_in_s3_survive() {
    let sandbox = Sandbox::new();
    let server = Server::s3(&sandbox);
    sandbox.set_env(server.aws_environment());
    let mut bucket = Bucket(&sandbox, server);
    survives(&sandbox, &mut bucket);
    let objects = sandbox.files(bucket.1.objects());
    assert!(
        !objects.iter().any(|object| object.to_string_lossy().contains("/.part-")),
        "{objects:?}"
    );
}

/// Logs in a watched folder. In place of an outage one is rotated, and then another appears.
struct Logs<'a> {
    sandbox: &'a Sandbox,
    later: [String; 2],
}

impl Connection for Logs<'_> {
    fn source(&mut self, rows: &[Row]) -> Option<String> {
        let thirds = Vec::from_iter(rows.chunks(rows.len().div_ceil(3)).map(lines));
        fs::create_dir(self.sandbox.path("in")).unwrap();
        fs::write(self.sandbox.path("in/a.log"), &thirds[0]).unwrap();
        self.later = [thirds[1].clone(), thirds[2].clone()];
        Some(format!(
            "{}, 'source.follow' = 'true', 'source.monitor-interval' = '100 ms'",
            table("in", "json")
        ))
    }

    fn sinks(&mut self) -> Vec<Sink> {
        sinks_under("out")
    }

    fn written(&mut self, sink: usize) -> Vec<Row> {
        written_under(self.sandbox, "out", sink)
    }

    fn cut_off(&mut self) {
        fs::rename(self.sandbox.path("in/a.log"), self.sandbox.path("in/a.log.1")).unwrap();
        fs::write(self.sandbox.path("in/a.log"), &self.later[0]).unwrap();
    }

    fn reconnect(&mut self) {
        fs::write(self.sandbox.path("in/b.log"), &self.later[1]).unwrap();
    }
}

#[test]
fn followed_logs_and_rolling_files_survive() {
    let sandbox = Sandbox::new();
    survives(&sandbox, &mut Logs { sandbox: &sandbox, later: Default::default() });
}

#[test]
fn failed_expressions_are_counted_across_a_restart() {
    let sandbox = Sandbox::new();
    let script = format!(
        "SET 'execution.checkpointing.interval' = '100 ms';
         CREATE TABLE a (n INT) WITH ({}, 'rows-per-second' = '20', 'on-error' = 'error-stream');
         CREATE TABLE good WITH ({}) AS SELECT 6 / n FROM a;",
        table("in.csv", "csv"),
        table("good", "csv"),
    );
    fs::write(sandbox.path("job.sql"), script).unwrap();
    fs::write(sandbox.path("in.csv"), "0\n1\n".repeat(25)).unwrap();
    let job = sandbox.start("millrace sql job.sql");
    eventually("some rows", || sandbox.committed("good").pop());
    drop(job);
    let summary = sandbox.run("millrace sql job.sql").succeeded().stderr;
    assert!(summary.contains("25 bad"), "{summary}");
}

#[test]
fn a_watched_folder_and_its_bad_rows_are_read_once_through_a_crash() {
    let sandbox = Sandbox::new();
    let script = format!(
        "SET 'execution.checkpointing.interval' = '100 ms';
         CREATE TABLE a (n INT) WITH ({}, 'source.monitor-interval' = '100 ms', 'on-error' = 'error-stream');
         CREATE TABLE good (n INT) WITH ({});
         CREATE TABLE bad (data_row STRING) WITH ({});
         EXECUTE STATEMENT SET BEGIN
           INSERT INTO good SELECT 6 / n FROM a;
           INSERT INTO bad SELECT data_row FROM error_stream;
         END;",
        table("in", "csv"),
        table("good", "csv"),
        table("bad", "raw"),
    );
    fs::write(sandbox.path("job.sql"), script).unwrap();
    fs::create_dir(sandbox.path("in")).unwrap();
    for round in 1..=3 {
        let _job = sandbox.start("millrace sql job.sql");
        fs::write(sandbox.path(&format!("in/{round}.csv")), format!("{round}\n{round}x\n0\n"))
            .unwrap();
        eventually("the file's rows", || {
            (sandbox.committed("bad").len() >= 2 * round).then_some(())
        });
        eventually("the file's rows", || (sandbox.committed("good").len() >= round).then_some(()));
    }
    assert_eq!(sandbox.committed("good"), ["2", "3", "6"]);
    assert_eq!(sandbox.committed("bad"), [["1x", "2x", "3x"], [r#"{"n":0}"#; 3]].concat());
}

#[test]
fn rows_pass_through_a_pipe_while_it_is_open() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("job.sql"), copy_script(&table("-", "csv"), &table("-", "json")))
        .unwrap();
    let mut command = sandbox.command("millrace");
    command.args(["sql", "job.sql"]).stdin(std::process::Stdio::piped());
    let mut job = command.stdout(File::create(sandbox.path("out")).unwrap()).spawn().unwrap();
    let printed = || fs::read_to_string(sandbox.path("out")).unwrap();
    job.stdin.as_ref().unwrap().write_all(b"amount;n;account\n3;1;a\n4;2;").unwrap();
    eventually("the first row", || {
        (printed() == "{\"n\":1,\"account\":\"a\",\"amount\":3}\n").then_some(())
    });
    job.stdin.take().unwrap().write_all(b"b").unwrap();
    assert!(job.wait().unwrap().success());
    assert!(printed().ends_with("{\"n\":2,\"account\":\"b\",\"amount\":4}\n"));
}
