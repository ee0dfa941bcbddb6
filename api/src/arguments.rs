//! A job's command line: the engine's flags, and the job's own arguments.

use std::collections::BTreeMap;
use std::ffi::OsString;

use crate::error::{EngineError, EngineResult};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Arguments {
    pub fresh: bool,
    pub plan: bool,
    /// From `-p` and `-D`; they override what the job sets.
    pub settings: Vec<(String, String)>,
    pub named: BTreeMap<String, String>,
    pub positional: Vec<String>,
}

impl Arguments {
    pub fn parse(words: impl IntoIterator<Item = OsString>) -> EngineResult<Self> {
        let invalid = EngineError::Invalid;
        let not_text = |word: OsString| invalid(format!("the argument {word:?} is not UTF-8"));
        let words = words.into_iter().map(|word| word.into_string().map_err(not_text));
        let mut words = words.collect::<EngineResult<Vec<_>>>()?.into_iter();
        let mut arguments = Self::default();
        while let Some(word) = words.next() {
            let mut value =
                || words.next().ok_or_else(|| invalid(format!("`{word}` needs a value")));
            if word == "--fresh" {
                arguments.fresh = true;
            } else if word == "--show-plan" {
                arguments.plan = true;
            } else if word == "--help" || word == "-h" {
                return Err(invalid(USAGE.into()));
            } else if word == "-n" || word == "--allow-non-restored-state" {
                arguments.settings.push((DROP_STATE.into(), "true".into()));
            } else if let Some(setting) = setting_of(&word) {
                arguments.settings.push((setting.into(), value()?));
            } else if let Some(attached) = word.strip_prefix("-D") {
                let setting = if attached.is_empty() { value()? } else { attached.to_owned() };
                let parts =
                    setting.split_once('=').map(|(name, value)| (name.into(), value.into()));
                let malformed = || invalid(format!("write `-D {setting}` as `-D NAME=VALUE`"));
                arguments.settings.push(parts.ok_or_else(malformed)?);
            } else if let Some(name) = word.strip_prefix("--") {
                let (name, value) = match name.split_once('=') {
                    Some((name, value)) => (name, value.to_owned()),
                    None => (name, value()?),
                };
                if let Some(setting) = setting_of(&format!("--{name}")) {
                    arguments.settings.push((setting.into(), value));
                } else if arguments.named.insert(name.to_owned(), value).is_some() {
                    return Err(invalid(format!("`--{name}` is given twice")));
                }
            } else {
                arguments.positional.push(word);
            }
        }
        Ok(arguments)
    }
}

/// The setting that a flag with a value stands for.
fn setting_of(flag: &str) -> Option<&'static str> {
    match flag {
        "-p" | "--parallelism" => Some("parallelism.default"),
        "-s" | "--from-savepoint" => Some("execution.state-recovery.path"),
        "--savepoint-dir" => Some("execution.checkpointing.savepoint-dir"),
        _ => None,
    }
}

const DROP_STATE: &str = "execution.state-recovery.ignore-unclaimed-state";

const USAGE: &str = "this is a Millrace job. Besides its own arguments it takes:
  -p N            run N subtasks of every operator
  -D NAME=VALUE   change a setting, such as execution.checkpointing.dir
  --show-plan     print the job's sources, operators and sinks, and run nothing
  --fresh         discard the job's checkpoints and start from the beginning
  -s, --from-savepoint PATH       start from a savepoint, or from an ended job's checkpoint folder
  -n, --allow-non-restored-state  start without state that the job has no place for
  --savepoint-dir PATH            on Ctrl-C or SIGTERM, stop with a savepoint under PATH";

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> EngineResult<Arguments> {
        Arguments::parse(line.split(' ').map(OsString::from))
    }

    #[test]
    fn the_engines_flags_are_told_from_the_jobs() {
        let arguments = parse("a --in x -p 3 --out=y -Dk=v=w --fresh -5").unwrap();
        let pair = |name: &str, value: &str| (name.to_owned(), value.to_owned());
        assert!(arguments.fresh);
        assert_eq!(arguments.settings, [pair("parallelism.default", "3"), pair("k", "v=w")]);
        assert_eq!(arguments.named, [pair("in", "x"), pair("out", "y")].into());
        assert_eq!(arguments.positional, ["a", "-5"]);
        assert!(parse("--in").is_err() && parse("-D k").is_err() && parse("--a 1 --a 2").is_err());
    }
}
