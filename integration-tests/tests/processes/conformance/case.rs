//! The cases, and the scripts that run them.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::harness::fixture;

/// The folders that a script writes, in its working folder.
pub const OUTPUT: &str = "output";
pub const CHECKPOINTS: &str = "checkpoints";

pub struct Case {
    pub name: String,
    text: String,
}

/// How a case is run.
pub struct Run {
    pub parallelism: usize,
    pub checkpoints: bool,
    /// Slows each input down so that it takes this long.
    pub read_time: Option<Duration>,
}

fn suite() -> PathBuf {
    fixture("conformance")
}

fn files_in(folder: &str) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        fs::read_dir(suite().join(folder)).unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    files
}

pub fn read_all() -> Vec<Case> {
    let mut cases = Vec::new();
    for file in files_in("cases") {
        for case in fs::read_to_string(file).unwrap().split("-- case: ").skip(1) {
            let (name, text) = case.split_once('\n').unwrap();
            // What follows this mark is for Flink.
            let text = text.split("-- recorded ").next().unwrap();
            cases.push(Case { name: name.into(), text: text.into() });
        }
    }
    cases
}

impl Case {
    pub fn expected(&self) -> String {
        fs::read_to_string(suite().join("expected").join(format!("{}.json", self.name))).unwrap()
    }

    /// The tables, then the case, with its last `SELECT` written as a changelog.
    pub fn script(&self, run: &Run) -> String {
        let mut script = format!("SET 'parallelism.default' = '{}';\n", run.parallelism);
        if run.checkpoints {
            script += "SET 'execution.checkpointing.interval' = '100 ms';\n";

            script += &format!("SET 'execution.checkpointing.dir' = '{CHECKPOINTS}';\n");
        }
        script += &fs::read_to_string(suite().join("tables.sql")).unwrap();
        let text = self.text.trim().trim_end_matches(';');
        let (before, select) = text.split_at(text.rfind(";\n").map_or(0, |end| end + 2));
        script += &format!(
            "{before}CREATE TABLE changes WITH ('connector' = 'filesystem', 'path' = '{OUTPUT}', \
             'format' = 'debezium-json') AS\n{select};\n"
        );
        files_in("data").iter().fold(script, |script, file| with_input(&script, file, run))
    }
}

fn with_input(script: &str, file: &Path, run: &Run) -> String {
    let mut options = format!("'{}'", file.display());
    if let Some(time) = run.read_time {
        let rows = fs::read_to_string(file).unwrap().lines().count();
        options +=
            &format!(", 'rows-per-second' = '{}'", (rows as f64 / time.as_secs_f64()).ceil());
    }
    script.replace(&format!("'${{DATA}}/{}'", file.file_name().unwrap().display()), &options)
}
