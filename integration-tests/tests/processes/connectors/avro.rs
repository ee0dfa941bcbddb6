//! Avro's container files, whose positions are the ends of blocks.

use super::{Connection, Kind, Row, Sink, local, survives};
use crate::harness::Sandbox;

struct AvroFiles<'a>(&'a Sandbox);

fn options(folder: &str) -> String {
    format!("'connector' = 'filesystem', 'path' = '{folder}', 'format' = 'avro'")
}

impl AvroFiles<'_> {
    /// What a statement prints about the table `t`, which is `folder`.
    fn run(&self, folder: &str, statement: &str) -> String {
        let (columns, options) = (super::COLUMNS, options(folder));
        let script = format!("CREATE TABLE t ({columns}) WITH ({options}); {statement}");
        self.0
            .spawn(self.0.command("millrace").args(["sql", "-e", &script]))
            .wait()
            .succeeded()
            .stdout
    }
}

impl Connection for AvroFiles<'_> {
    /// A writer ends a block with each batch, and a paced source makes small ones.
    fn source(&mut self, rows: &[Row]) -> Option<String> {
        let (columns, json) = (super::COLUMNS, local::source(self.0, rows));
        let table = format!("CREATE TABLE j ({columns}) WITH ({json}, 'rows-per-second' = '4000')");
        self.run("blocks", &format!("{table}; INSERT INTO t SELECT * FROM j"));
        Some(options("blocks"))
    }

    fn sinks(&mut self) -> Vec<Sink> {
        vec![Sink { options: options("output"), kind: Kind::Exact }]
    }

    fn written(&mut self, _: usize) -> Vec<Row> {
        let rows = self.run("output", "SELECT * FROM t");
        rows.lines().map(|row| serde_json::from_str(row).unwrap()).collect()
    }

    fn cut_off(&mut self) {}

    fn reconnect(&mut self) {}
}

#[test]
fn avro_files_survive() {
    let sandbox = Sandbox::new();
    survives(&sandbox, &mut AvroFiles(&sandbox));
}
