//! Local files, which also stand in where a system has no source.

use std::fs;

use super::{Connection, Kind, Row, Sink, survives};
use crate::harness::Sandbox;

pub fn options(folder: &str) -> String {
    format!("'connector' = 'filesystem', 'path' = '{folder}', 'format' = 'json'")
}

pub fn source(sandbox: &Sandbox, rows: &[Row]) -> String {
    fs::create_dir(sandbox.path("input")).unwrap();
    for (index, rows) in rows.chunks(rows.len() / 3).enumerate() {
        let lines = rows.iter().map(|row| serde_json::to_string(row).unwrap() + "\n");
        let file = sandbox.path(&format!("input/{index}.json"));
        fs::write(file, lines.collect::<String>()).unwrap();
    }
    options("input")
}

pub fn written(sandbox: &Sandbox, folder: &str) -> Vec<Row> {
    sandbox.committed(folder).iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

struct Local<'a>(&'a Sandbox);

impl Connection for Local<'_> {
    fn source(&mut self, _: &[Row]) -> Option<String> {
        None
    }

    fn sinks(&mut self) -> Vec<Sink> {
        vec![Sink { options: options("output"), kind: Kind::Exact }]
    }

    fn written(&mut self, _: usize) -> Vec<Row> {
        written(self.0, "output")
    }

    fn cut_off(&mut self) {}

    fn reconnect(&mut self) {}
}

#[test]
fn local_files_survive() {
    let sandbox = Sandbox::new();
    survives(&sandbox, &mut Local(&sandbox));
}
