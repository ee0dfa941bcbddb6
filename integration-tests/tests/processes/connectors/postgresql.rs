//! PostgreSQL: the trial of each kind of source and sink, and what a user meets besides.

mod fenced;
mod lookups;
mod secured;
mod tables;
mod typed;

use super::{Connection, Kind, Row, Sink, survives};
use crate::harness::{PASSWORD, Process, Ran, Sandbox, Server, installed};

/// A server of the test's own.
struct Database {
    server: Server,
    sandbox: Sandbox,
}

impl Database {
    fn with(statements: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.set_env([("PGPASSWORD", PASSWORD)]);
        let database = Self { server: Server::postgresql(&sandbox), sandbox };
        database.psql(statements);
        database
    }

    fn url(&self) -> String {
        format!("postgresql://{}/postgres", self.server.address())
    }

    /// The rows of a query, with `|` between their values.
    fn psql(&self, statements: &str) -> Vec<String> {
        std::fs::write(self.sandbox.path("psql.sql"), statements).unwrap();
        let mut psql = installed(&self.sandbox, "postgresql", "psql");
        psql.args([
            "-qAtX",
            "-v",
            "ON_ERROR_STOP=1",
            "-U",
            "millrace",
            "-f",
            "psql.sql",
            &self.url(),
        ]);
        self.sandbox.spawn(&mut psql).wait().succeeded().stdout.lines().map(String::from).collect()
    }

    fn options(&self, table: &str) -> String {
        format!(
            "'connector' = 'jdbc', 'url' = 'jdbc:{}', 'table-name' = '{table}',
             'username' = 'millrace', 'password' = '${{env:PGPASSWORD}}'",
            self.url()
        )
    }

    /// Starts a script, in which `@NAME@` stands for the options of that table.
    fn start(&self, script: &str) -> Process {
        let parts = script.split('@').zip([false, true].into_iter().cycle());
        let parts =
            parts.map(|(part, is_name)| if is_name { self.options(part) } else { part.into() });
        let script: String = parts.collect();
        self.sandbox.spawn(self.sandbox.command("millrace").args(["sql", "-e", &script]))
    }

    fn run(&self, script: &str) -> Ran {
        self.start(script).wait()
    }
}

const SINKS: [(&str, Kind); 3] =
    [("appended", Kind::AtLeastOnce), ("exact", Kind::Exact), ("upserted", Kind::Upsert)];

struct Trial<'a> {
    database: &'a Database,
    /// Makes `input` of the table `loaded`.
    input: &'a str,
    options: &'a str,
    sinks: &'a [(&'a str, Kind)],
}

impl Connection for Trial<'_> {
    fn source(&mut self, rows: &[Row]) -> Option<String> {
        let rows = rows.iter().map(|row| format!("{}\t{}\t{}\n", row.n, row.account, row.amount));
        let rows: String = rows.collect();
        self.database.psql(&format!("COPY loaded FROM STDIN;\n{rows}\\.\n{}", self.input));
        Some(self.database.options("input") + self.options)
    }

    fn sinks(&mut self) -> Vec<Sink> {
        let sink = |&(table, kind): &(&str, Kind)| {
            let key = if kind == Kind::Upsert { ", PRIMARY KEY (n)" } else { "" };
            self.database.psql(&format!("CREATE TABLE {table} (LIKE loaded{key})"));
            let exact = ", 'sink.delivery-guarantee' = 'exactly-once'";
            let options =
                self.database.options(table) + if kind == Kind::Exact { exact } else { "" };
            Sink { options, kind }
        };
        self.sinks.iter().map(sink).collect()
    }

    fn written(&mut self, sink: usize) -> Vec<Row> {
        let rows = self.database.psql(&format!("SELECT to_json(t) FROM {} t", self.sinks[sink].0));
        rows.iter().map(|row| serde_json::from_str(row).unwrap()).collect()
    }

    fn cut_off(&mut self) {
        self.database.server.cut_off();
    }

    fn reconnect(&mut self) {
        self.database.server.reconnect();
    }
}

fn trial(input: &str, options: &str, sinks: &[(&str, Kind)]) -> Database {
    let database = Database::with("CREATE TABLE loaded (n bigint, account text, amount bigint)");
    survives(&database.sandbox, &mut Trial { database: &database, input, options, sinks });
    database
}

#[test]
fn a_table_with_a_key_and_all_sinks_survive() {
    let input =
        "ALTER TABLE loaded ADD PRIMARY KEY (account, n); ALTER TABLE loaded RENAME TO input;
                 CREATE TABLE loaded (LIKE input)";
    let ranges = ", 'scan.partition.column' = 'n', 'scan.partition.num' = '3',
                  'scan.partition.lower-bound' = '0', 'scan.partition.upper-bound' = '11999'";
    let database = trial(input, ranges, &SINKS);
    assert_eq!(database.psql("SELECT count(*) FROM millrace_pending"), ["0"]);
}

#[test]
fn a_table_without_a_key_survives() {
    trial("CREATE TABLE input AS TABLE loaded", "", &[]);
}

#[test]
fn a_view_without_a_key_survives() {
    trial("CREATE VIEW input AS TABLE loaded", "", &[]);
}

#[test]
fn the_server_is_told_to_end_an_abandoned_transaction() {
    let view = "SELECT current_setting('idle_in_transaction_session_timeout') AS patience";
    let database = Database::with(&format!("CREATE VIEW own AS {view}"));
    let ran = database.run("CREATE TABLE t (patience STRING) WITH (@own@); SELECT * FROM t;");
    assert_eq!(ran.json()["patience"], "1min");
}
