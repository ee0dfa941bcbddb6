//! Statements typed one at a time, with line editing and history.

use std::path::PathBuf;

use millrace_runtime::control::Outcome;
use millrace_runtime::{Error, Result};
use millrace_sql::is_complete;
use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};

use super::runner::Runner;

const HISTORY_ENTRIES: usize = 1000;
const HELP: &str = "\
End each statement with `;`. For example:
  SELECT * FROM 'clicks.json';    query a JSON or CSV file
  CREATE TABLE … WITH (…);        declare a source or a sink
  SHOW TABLES;  DESCRIBE t;  EXPLAIN SELECT …;  SET;
Ctrl-C stops a query or drops what is typed. `quit` or Ctrl-D leaves.";

pub fn run(mut runner: Runner) -> Result<Outcome> {
    let config = Config::builder().max_history_size(HISTORY_ENTRIES).map_err(unusable)?.build();
    let mut editor = DefaultEditor::with_config(config).map_err(unusable)?;
    // The shell works without a history, so failing to keep one is no error.
    let history = history_file();
    let _ = history.as_ref().map(|file| editor.load_history(file));
    eprintln!("Millrace {}. End statements with `;`, or type `help`.", env!("CARGO_PKG_VERSION"));
    while let Some(text) = read_statement(&mut editor)? {
        let _ = editor.add_history_entry(text.trim_end());
        let _ = history.as_ref().map(|file| editor.append_history(file));
        match word(&text).as_str() {
            "quit" | "exit" => break,
            "help" => eprintln!("{HELP}"),
            _ => {
                if let Err(error) = runner.execute(&text).and(runner.forget_finished_jobs()) {
                    eprintln!("error: {error}");
                }
            }
        }
    }
    runner.finish()
}

/// Lines up to the end of a statement, or one of the shell's own words; `None` at the end of input.
fn read_statement(editor: &mut DefaultEditor) -> Result<Option<String>> {
    let mut text = String::new();
    loop {
        match editor.readline(if text.is_empty() { "millrace> " } else { "       -> " }) {
            Ok(line) => text.extend([&line, "\n"]),
            Err(ReadlineError::Interrupted) => text.clear(),
            Err(ReadlineError::Eof) => return Ok(None),
            Err(error) => return Err(unusable(error)),
        }
        if is_complete(&text) || ["help", "quit", "exit"].contains(&word(&text).as_str()) {
            return Ok(Some(text));
        }
    }
}

fn word(text: &str) -> String {
    text.trim().trim_end_matches(';').to_lowercase()
}

fn history_file() -> Option<PathBuf> {
    let folder = dirs::state_dir().or_else(dirs::data_local_dir)?.join("millrace");
    std::fs::create_dir_all(&folder).ok()?;
    Some(folder.join("sql-history"))
}

fn unusable(error: ReadlineError) -> Error {
    Error::Invalid(format!("cannot read from the terminal: {error}. Give the statements in a file"))
}
