//! `millrace sql`: runs a script, or opens a shell.

mod editor;
mod json_lines;
mod live;
mod result_table;
mod runner;
mod shell;
mod text_table;
mod worker;

use std::io::IsTerminal;
use std::path::PathBuf;

use millrace_runtime::control::Outcome;
use millrace_runtime::location::Location;
use millrace_runtime::{IoContext, Result, launch};

use self::editor::EditorArgs;
use self::runner::{Recovery, Runner};
pub use self::worker::JobInScript;
use crate::submit::SqlArgs;

#[derive(clap::Args)]
pub struct Args {
    /// The script [default: a shell, or standard input if that is a pipe]
    file: Option<PathBuf>,
    /// Run these statements instead of a file
    #[arg(short, long, value_name = "SQL", conflicts_with = "file", allow_hyphen_values = true)]
    execute: Option<String>,
    /// Discard the jobs' checkpoints and start from the beginning, as a job on a cluster always does
    #[arg(long)]
    fresh: bool,
    /// On Ctrl-C or SIGTERM, stop with a savepoint under this folder
    #[arg(long, value_name = "PATH")]
    savepoint_dir: Option<Location>,
    #[command(flatten)]
    submit: SqlArgs,
    #[command(flatten)]
    job: JobInScript,
    #[command(flatten)]
    editor: EditorArgs,
}

/// Runs the statements one after the other, each job to its end.
pub fn run(args: Args) -> Result<Outcome> {
    launch::init_logging("warn");
    let recovery = Recovery {
        fresh: args.fresh,
        savepoint: args.submit.start.from_savepoint.as_deref().map(str::parse).transpose()?,
        savepoint_dir: args.savepoint_dir,
        may_drop_state: args.submit.start.allow_non_restored_state,
    };
    let cluster = Some(args.submit).filter(|submit| submit.cluster.is_given());
    if cluster.is_some() && recovery.savepoint_dir.is_some() {
        let message = "--savepoint-dir is for a script that runs in this process. On a cluster, \
                       use `millrace stop`";
        return Err(millrace_runtime::Error::Invalid(message.into()));
    }
    let mut runner = Runner::new(cluster, recovery);
    let script = match (args.execute, args.file) {
        (Some(script), _) => script,
        (None, Some(file)) => std::fs::read_to_string(&file).or_cannot("read", &file)?,
        (None, None) if std::io::stdin().is_terminal() => return shell::run(runner),
        (None, None) => {
            std::io::read_to_string(std::io::stdin()).or_cannot("read", "standard input")?
        }
    };
    if launch::is_hosted() {
        let graph = match args.editor.editor {
            true => args.editor.graph(&script),
            false => args.job.graph(&script),
        };
        return launch::execute(graph, false);
    }
    match runner.execute(&script)? {
        Outcome::Finished => runner.finish(),
        interrupted => Ok(interrupted),
    }
}

/// A planning error, with the line of the script that it is about.
fn located(error: &millrace_sql::Error, script: &str) -> millrace_runtime::Error {
    millrace_runtime::Error::Invalid(error.render(script))
}
