//! Reads a `WITH` clause, and knows afterwards which options nobody asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use millrace_connectors::secret::Secret;
use millrace_runtime::did_you_mean;
use millrace_runtime::settings::parse_duration;

use super::TableError;

pub(super) struct Options<'a> {
    given: &'a BTreeMap<String, String>,
    known: BTreeSet<String>,
    without_effect: Vec<String>,
}

impl<'a> Options<'a> {
    pub fn new(given: &'a BTreeMap<String, String>) -> Self {
        Self { given, known: BTreeSet::new(), without_effect: Vec::new() }
    }

    pub fn text(&mut self, key: &str) -> Option<&'a str> {
        self.known.insert(key.into());
        self.given.get(key).map(String::as_str)
    }

    /// An option that must be given; `expected` says what it holds.
    pub fn required(&mut self, key: &str, expected: &str) -> Result<&'a str, TableError> {
        self.text(key).ok_or_else(|| self.missing(key, expected))
    }

    /// A credential, which may refer to the environment or to a file.
    pub fn secret(&mut self, key: &str) -> Option<Secret> {
        self.text(key).map(Secret::from)
    }

    /// The option's value as `parse` reads it; `expected` completes "must be …".
    pub fn parsed<T>(
        &mut self,
        key: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, TableError> {
        let refuse =
            |text| TableError::in_option(key, format!("'{key}' must be {expected}, not '{text}'"));
        self.text(key).map(|text| parse(text).ok_or_else(|| refuse(text))).transpose()
    }

    pub fn flag(&mut self, key: &str) -> Result<Option<bool>, TableError> {
        self.parsed(key, "'true' or 'false'", |text| text.trim().to_lowercase().parse().ok())
    }

    /// A flag that is off by default.
    pub fn is_on(&mut self, key: &str) -> Result<bool, TableError> {
        Ok(self.flag(key)?.unwrap_or(false))
    }

    pub fn count(&mut self, key: &str, least: u64) -> Result<Option<u64>, TableError> {
        let expected = format!("a whole number from {least}");
        self.parsed(key, &expected, |text| text.trim().parse().ok().filter(|&count| count >= least))
    }

    pub fn duration(&mut self, key: &str) -> Result<Option<Duration>, TableError> {
        self.parsed(key, "a duration such as '10 s'", parse_duration)
    }

    /// One of `choices`, in any letter case.
    pub fn choice(
        &mut self,
        key: &str,
        choices: &[&'static str],
    ) -> Result<Option<&'static str>, TableError> {
        self.parsed(key, &one_of(choices), |text| {
            choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(text.trim()))
        })
    }

    pub fn required_choice(
        &mut self,
        key: &str,
        choices: &[&'static str],
    ) -> Result<&'static str, TableError> {
        self.choice(key, choices)?.ok_or_else(|| self.missing(key, &one_of(choices)))
    }

    /// The error for an option that must be given; a misspelling of it is pointed at.
    pub fn missing(&self, key: &str, expected: &str) -> TableError {
        let is_near =
            |given: &&String| strsim::damerau_levenshtein(&given.to_lowercase(), key) <= 2;
        match self.given.keys().filter(|given| !self.known.contains(*given)).find(is_near) {
            Some(near) => TableError::in_option(
                near,
                format!("unknown option '{near}'; did you mean `{key}`?"),
            ),
            None => TableError::new(format!("the table needs the option '{key}': {expected}")),
        }
    }

    /// Accepts options that only tune Flink.
    pub fn without_effect(&mut self, keys: &[&str]) {
        for key in keys {
            if self.text(key).is_some() {
                self.without_effect.push((*key).into());
            }
        }
    }

    /// Refuses an option whose meaning is not implemented.
    pub fn unsupported(&mut self, key: &str, instead: &str) -> Result<(), TableError> {
        match self.text(key) {
            Some(_) => {
                Err(TableError::in_option(key, format!("'{key}' is not supported; {instead}")))
            }
            None => Ok(()),
        }
    }

    /// Refuses any option that was not asked for, and returns those without effect.
    pub fn finish(self, connector: &str) -> Result<Vec<String>, TableError> {
        let Some(unknown) = self.given.keys().find(|key| !self.known.contains(*key)) else {
            return Ok(self.without_effect);
        };
        // A format's option is often written without its prefix.
        let known = || self.known.iter().map(String::as_str);
        let prefixed = known().find(|key| key.ends_with(&format!(".{unknown}")));
        let nearest =
            did_you_mean(unknown, known().filter(|&key| prefixed.is_none_or(|only| only == key)));
        Err(TableError::in_option(
            unknown,
            format!("unknown option '{unknown}' for this {connector} table{nearest}"),
        ))
    }
}

fn one_of(choices: &[&str]) -> String {
    format!("one of '{}'", choices.join("', '"))
}
