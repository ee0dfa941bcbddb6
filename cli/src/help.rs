//! The examples in `--help`, and `millrace completions`.

use std::process::ExitCode;

use clap::Command;
use clap_complete::Shell;
use millrace_runtime::Result;

use crate::text;

const FIRST_STEPS: &[&str] = &["sql job.sql", "cluster", "submit target/release/my-job -p 2"];

const EXIT_CODES: &str = "Exit codes: 0 success; 1 a job or an operation failed; 2 the request is \
                          wrong or was refused;\n3 the cluster is out of reach; 130 interrupted.";

/// Each starts with the command that it illustrates.
const EXAMPLES: &[&str] = &[
    "sql job.sql",
    "sql -e \"SELECT uri, COUNT(*) FROM 'clicks.json' GROUP BY uri\"",
    "sql job.sql -d --cluster manager:8081",
    "new first-job",
    "submit target/release/my-job -p 4 -- --input feed.json",
    "submit target/release/my-job -d --from-savepoint /mnt/shared/savepoints/before-upgrade",
    "apply quakes target/release/earthquakes -p 4 -- --input feed.json --output days",
    "apply totals totals.sql --max-parallelism 16",
    "list",
    "list --json --cluster manager-1:8081,manager-2:8081,manager-3:8081",
    "status my-job",
    "logs my-job --follow",
    "query my-job totals /cart",
    "savepoint my-job",
    "savepoint my-job s3://backups/savepoints",
    "stop my-job",
    "stop my-job /mnt/shared/savepoints --drain",
    "rescale my-job -p 8",
    "rescale my-job -p 2 --max-parallelism 16",
    "cancel my-job",
    "cluster",
    "cluster --taskmanagers 4 --slots 1",
    "jobmanager --listen 0.0.0.0:8081 --data-dir /var/lib/millrace",
    "jobmanager --listen 0.0.0.0:8081 --advertise a:8081 --peers a:8081,b:8081,c:8081",
    "taskmanager --jobmanager manager:8081 --slots 8 --data-dir /var/lib/millrace",
    "token",
    "token --read-only",
    "certificates /etc/millrace/tls --host manager.example.com",
    "completions bash > ~/.local/share/bash-completion/completions/millrace",
    "completions zsh > ~/.zfunc/_millrace",
    "completions fish > ~/.config/fish/completions/millrace.fish",
];

#[derive(clap::Args)]
pub struct CompletionArgs {
    /// The shell that is to read the script
    shell: Shell,
}

pub fn with_examples(cli: Command) -> Command {
    cli.after_help(format!("{}\n{EXIT_CODES}", listed(FIRST_STEPS.iter().copied())))
        .mut_subcommands(|command| {
            let examples = listed(examples_of(command.get_name()));
            command.after_help(examples)
        })
}

pub fn completions(args: &CompletionArgs) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::definition(), "millrace", &mut script);
    text::print(String::from_utf8_lossy(&script).trim_end())
}

fn examples_of(command: &str) -> impl Iterator<Item = &'static str> {
    EXAMPLES.iter().copied().filter(move |example| example.split(' ').next() == Some(command))
}

fn listed<'a>(examples: impl Iterator<Item = &'a str>) -> String {
    examples.fold("Examples:\n".into(), |text, example| format!("{text}  millrace {example}\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words that a shell would pass on.
    fn words(line: &str) -> impl Iterator<Item = &str> {
        let parts = line.split(" > ").next().unwrap().split('"').enumerate();
        parts.flat_map(|(index, part)| match index % 2 {
            0 => part.split_whitespace().collect(),
            _ => vec![part],
        })
    }

    #[test]
    fn every_command_has_examples_and_they_parse() {
        let cli = crate::definition();
        for name in cli.get_subcommands().map(Command::get_name) {
            assert!(examples_of(name).next().is_some(), "`{name}` needs a line in EXAMPLES");
        }
        for example in EXAMPLES.iter().chain(FIRST_STEPS) {
            let parsed =
                cli.clone().try_get_matches_from(["millrace"].into_iter().chain(words(example)));
            assert!(parsed.is_ok(), "{example}: {}", parsed.unwrap_err());
        }
    }
}
