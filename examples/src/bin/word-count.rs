//! `word-count INPUT`: prints each whitespace-separated word of a text, and how often it occurs.

use std::process::ExitCode;

use millrace::prelude::*;

fn main() -> ExitCode {
    millrace::run("word-count", |job| {
        job.source("lines", Files::text(job.next_arg::<String>("INPUT")?))
            .flat_map(|line| line.split_whitespace().map(String::from).collect::<Vec<_>>())
            .group_by(String::clone)
            .aggregate("counts", Count)
            .map(|(word, count)| format!("{word} {count}"))
            .sink("print", Print::text());
        Ok(())
    })
}
