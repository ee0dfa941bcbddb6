//! The config file and the environment, as sources of flags.
//!
//! Which flags there are, and what they accept, is known only to the command line's definition.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, Command, ValueHint};
use millrace_runtime::cluster::TOKEN_VARIABLE;
use millrace_runtime::{Error, Result, did_you_mean, launch};
use toml::{Table, Value};

const CONFIG: &str = "config";
/// The keys at the top of the file, which hold for every command that has such a flag.
const SHARED: [&str; 3] = ["cluster", "token-file", "tls-dir"];
/// Each section of the file, with the command whose flags it holds.
const SECTIONS: [(&str, &str); 3] =
    [("jobmanager", "jobmanager"), ("taskmanager", "taskmanager"), ("local-cluster", "cluster")];

/// Gives each flag that the file can hold a variable too, and adds `--config` where there are any.
pub fn with_variables(cli: Command) -> Command {
    cli.mut_subcommands(|command| {
        let section = SECTIONS.iter().find(|(_, name)| *name == command.get_name());
        let command = command.mut_args(|arg| match (key_of(&arg).map(variable), section) {
            (None, _) => arg,
            _ if arg.get_env().is_some() => arg,
            (Some(shared), _) if SHARED.map(variable).contains(&shared) => arg.env(shared),
            (_, Some((section, _))) => {
                let name = variable(&format!("{section}-{}", arg.get_long().unwrap_or_default()));
                arg.env(name)
            }
            _ => arg,
        });
        if command.get_arguments().all(|arg| arg.get_env().is_none()) {
            return command;
        }
        let file = Arg::new(CONFIG).long(CONFIG).env(variable(CONFIG)).value_name("FILE").help(
            "The config file [default: millrace/config.toml in the user's config folder, if it \
             exists]",
        );
        command.arg(file.value_parser(clap::value_parser!(PathBuf)))
    })
}

/// Adds to a command line the flags from the config file that neither it nor the environment sets.
pub fn complete(cli: &Command, mut words: Vec<OsString>) -> Result<Vec<OsString>> {
    // What is wrong with the command line is reported when it is parsed in earnest.
    let given = cli.clone().ignore_errors(true).try_get_matches_from(&words).unwrap_or_default();
    let Some((name, given)) = given.subcommand() else { return Ok(words) };
    let (Some(command), Ok(named)) = (cli.find_subcommand(name), given.try_get_one(CONFIG)) else {
        return Ok(words);
    };
    let usual = dirs::config_dir().map(|folder| folder.join("millrace/config.toml"));
    let file = named.cloned().or(usual.filter(|file| file.exists()));
    // A worker is told everything by its task manager, and must outlive an edit of the file.
    let Some(file) = file.filter(|_| !launch::is_hosted()) else { return Ok(words) };
    let entries = File { path: &file, cli }.read()?;

    let is_set = |arg: &Arg| {
        given.value_source(arg.get_id().as_str()) > Some(ValueSource::DefaultValue)
            || key_of(arg) == Some("token-file") && std::env::var_os(TOKEN_VARIABLE).is_some()
    };
    let flags = command.get_arguments().filter(|arg| !is_set(arg)).filter_map(|arg| {
        let fitting = entries.iter().filter(|entry| entry.holds_for(command, arg));
        flag(arg, &fitting.max_by_key(|entry| entry.command.is_some())?.value)
    });
    words.splice(2..2, flags.map(OsString::from));
    Ok(words)
}

/// One line of the file.
struct Entry {
    /// `None` at the top of the file.
    command: Option<&'static str>,
    variable: OsString,
    value: String,
}

impl Entry {
    /// Going by the variable makes `cluster` hold for a task manager's `--jobmanager` too.
    fn holds_for(&self, command: &Command, arg: &Arg) -> bool {
        self.command.is_none_or(|name| name == command.get_name())
            && arg.get_env() == Some(&self.variable)
    }
}

struct File<'a> {
    path: &'a Path,
    cli: &'a Command,
}

impl File<'_> {
    /// Checks all of the file, whichever command is to run.
    fn read(&self) -> Result<Vec<Entry>> {
        let text = std::fs::read_to_string(self.path).map_err(|cause| self.fault(cause))?;
        let table: Table = text.parse().map_err(|cause| self.fault(cause))?;
        let mut entries = Vec::new();
        for (key, value) in &table {
            match (SECTIONS.iter().find(|(section, _)| section == key), value) {
                (Some(&(section, command)), Value::Table(flags)) => {
                    for (key, value) in flags {
                        let entry = self.entry(command, &format!("{section}.{key}"), key, value)?;
                        entries.push(Entry { command: Some(command), ..entry });
                    }
                }
                (Some(_), _) => return Err(self.fault(format!("write `{key}` as a [section]"))),
                (None, Value::Table(_)) => {
                    let hint = did_you_mean(key, SECTIONS.map(|(section, _)| section));
                    return Err(self.fault(format!("there is no section `{key}`{hint}")));
                }
                // `list` has all of the shared flags, and no others that the file can hold.
                (None, _) => entries.push(self.entry("list", key, key, value)?),
            }
        }
        Ok(entries)
    }

    fn entry(&self, command: &str, full_key: &str, key: &str, value: &Value) -> Result<Entry> {
        let args = self.cli.find_subcommand(command).into_iter().flat_map(Command::get_arguments);
        let args: Vec<_> = args.filter(|arg| arg.get_env().is_some()).collect();
        let Some(arg) = args.iter().find(|arg| key_of(arg) == Some(key)) else {
            let hint = did_you_mean(key, args.iter().filter_map(|arg| key_of(arg)));
            return Err(self.fault(format!("there is no setting `{full_key}`{hint}")));
        };
        let mut value = as_text(value);
        if arg.get_value_hint() == ValueHint::AnyPath {
            value = self.path.with_file_name("").join(value).display().to_string();
        }
        let words = ["millrace".into(), command.into()].into_iter().chain(flag(arg, &value));
        let alone = self.cli.clone().mut_subcommand(command, without_variables);
        match alone.try_get_matches_from(words) {
            Err(error) if error.kind() != ErrorKind::MissingRequiredArgument => {
                let cause = std::error::Error::source(&error);
                let cause = cause.map_or(error.kind().to_string(), ToString::to_string);
                Err(self.fault(format!("`{full_key}` cannot be `{value}`: {cause}")))
            }
            _ => Ok(Entry {
                command: None,
                variable: arg.get_env().unwrap_or_default().into(),
                value,
            }),
        }
    }

    fn fault(&self, what: impl Display) -> Error {
        Error::Invalid(format!("in the config file {}: {what}", self.path.display()))
    }
}

fn without_variables(command: Command) -> Command {
    command.mut_args(|arg| arg.env(None))
}

fn key_of(arg: &Arg) -> Option<&str> {
    arg.get_long().filter(|&long| long != CONFIG && !arg.is_hide_set())
}

fn variable(key: &str) -> String {
    format!("MILLRACE_{}", key.to_uppercase().replace('-', "_"))
}

fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(as_text).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

fn flag(arg: &Arg, value: &str) -> Option<String> {
    let long = arg.get_long()?;
    match (arg.get_action().takes_values(), value) {
        (false, "true") => Some(format!("--{long}")),
        (false, "false") => None,
        _ => Some(format!("--{long}={value}")),
    }
}
