//! What `SET` has set: SQL's own settings, and the runtime's.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono_tz::Tz;
use millrace_runtime::settings::{Effect, Settings, parse_duration};

use crate::error::{Error, Result};

const ZONE: &str = "table.local-time-zone";
const TTL: &str = "table.exec.state.ttl";
pub(crate) const OUTPUT_MODE: &str = "table.exec.output-mode";
const TRIGGER: &str = "table.exec.output-mode.trigger";
const ON_ERROR: &str = "table.on-error";
const RUNTIME_MODE: &str = "execution.runtime-mode";

/// Settings, by prefix, that only tune Flink's planner or its client.
const WITHOUT_EFFECT: [&str; 14] = [
    "sql-client.",
    "table.display.",
    "table.dml-sync",
    "table.dynamic-table-options.enabled",
    "table.exec.async-",
    "table.exec.deduplicate.",
    "table.exec.mini-batch.",
    "table.exec.rank.",
    "table.exec.resource.",
    "table.exec.sink.keyed-shuffle",
    "table.exec.sink.upsert-materialize",
    "table.exec.source.idle-timeout",
    "table.generated-code.",
    "table.optimizer.",
];

/// Which rows a job hands to its sinks, and when.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum OutputMode {
    /// Flink's way: windows when they close, everything else as it changes.
    #[default]
    Changelog,
    /// Each row once, when it is final.
    Append,
    /// Rows as they change, those of open windows too.
    Update,
    /// The whole result at each trigger.
    Complete,
}

#[derive(Clone, Debug)]
pub(crate) struct Config {
    /// Everything that was set, as written.
    pub written: BTreeMap<String, String>,
    pub runtime: Settings,
    pub zone: Tz,
    pub state_ttl: Option<Duration>,
    pub output_mode: OutputMode,
    /// How often the complete mode emits.
    pub trigger: Duration,
    pub batch: bool,
    /// Whether bad rows go to `error_stream`, where their table does not say.
    pub diverts_errors: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            written: BTreeMap::new(),
            runtime: Settings::default(),
            zone: Tz::UTC,
            state_ttl: None,
            output_mode: OutputMode::default(),
            trigger: Duration::from_secs(1),
            batch: false,
            diverts_errors: false,
        }
    }
}

impl Config {
    pub fn set(&mut self, key: &str, value: &str) -> Result<Effect> {
        let invalid =
            |expected: &str| Error::new(format!("`{key}` must be {expected}, but is `{value}`"));
        let mut effect = Effect::Applied;
        match (key, value.trim().to_lowercase().as_str()) {
            (ZONE, _) => {
                self.zone = parse_zone(value.trim()).ok_or_else(|| {
                    invalid("a zone such as `Asia/Seoul`, or whole hours such as `GMT+09:00`")
                })?;
            }
            (TTL, _) => {
                let ttl = parse_duration(value)
                    .ok_or_else(|| invalid("a duration such as `36 h`, or 0"))?;
                self.state_ttl = Some(ttl).filter(|ttl| !ttl.is_zero());
            }
            (OUTPUT_MODE, "changelog") => self.output_mode = OutputMode::Changelog,
            (OUTPUT_MODE, "append") => self.output_mode = OutputMode::Append,
            (OUTPUT_MODE, "update") => self.output_mode = OutputMode::Update,
            (OUTPUT_MODE, "complete") => self.output_mode = OutputMode::Complete,
            (OUTPUT_MODE, _) => return Err(invalid("changelog, append, update or complete")),
            (TRIGGER, _) => {
                let trigger = parse_duration(value).filter(|trigger| !trigger.is_zero());
                self.trigger =
                    trigger.ok_or_else(|| invalid("a duration above zero, such as `10 s`"))?;
            }
            (ON_ERROR, choice @ ("fail" | "error-stream")) => {
                self.diverts_errors = choice != "fail"
            }
            (ON_ERROR, _) => return Err(invalid("fail or error-stream")),
            ("table.sql-dialect", "default") => {}
            (RUNTIME_MODE, mode @ ("streaming" | "batch")) => self.batch = mode == "batch",
            (RUNTIME_MODE, _) => return Err(invalid("streaming or batch")),
            _ if WITHOUT_EFFECT.iter().any(|prefix| key.starts_with(prefix)) => {
                effect = Effect::None
            }
            _ => {
                effect = self.runtime.set(
                    key,
                    value,
                    &[ZONE, TTL, OUTPUT_MODE, TRIGGER, RUNTIME_MODE, ON_ERROR],
                )?
            }
        }
        self.written.insert(key.to_owned(), value.to_owned());
        Ok(effect)
    }

    /// The settings that change a job's results.
    pub fn meaning(&self) -> String {
        format!("{} {:?} {:?} {}", self.zone, self.state_ttl, self.output_mode, self.batch)
    }

    /// Puts `key` back to its default.
    pub fn reset(&mut self, key: &str) -> Result<()> {
        let written = std::mem::take(self).written;
        let mut kept = written.iter().filter(|(other, _)| *other != key);
        kept.try_for_each(|(key, value)| self.set(key, value).map(drop))
    }
}

fn parse_zone(text: &str) -> Option<Tz> {
    if text.eq_ignore_ascii_case("default") {
        return Some(Tz::UTC);
    }
    let offset = text.strip_prefix("GMT").or_else(|| text.strip_prefix("UTC")).unwrap_or(text);
    if offset.starts_with(['+', '-']) {
        let hours: i8 = offset.strip_suffix(":00").unwrap_or(offset).parse().ok()?;
        // The zone database counts these westwards.
        return format!("Etc/GMT{:+}", -i16::from(hours)).parse().ok();
    }
    chrono_tz::TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zones_are_named_or_offsets() {
        assert_eq!(parse_zone("asia/seoul"), Some(Tz::Asia__Seoul));
        assert_eq!(parse_zone("GMT+08:00"), Some(Tz::Etc__GMTMinus8));
        assert_eq!(parse_zone("UTC-3"), Some(Tz::Etc__GMTPlus3));
        assert_eq!(parse_zone("GMT+05:30"), None);
    }

    #[test]
    fn a_reset_leaves_the_other_settings() {
        let mut config = Config::default();
        config.set(TTL, "1 h").unwrap();
        config.set("parallelism.default", "3").unwrap();
        config.reset(TTL).unwrap();
        assert_eq!((config.state_ttl, config.runtime.parallelism), (None, Some(3)));
    }

    #[test]
    fn an_unknown_setting_is_refused_and_a_tuning_one_has_no_effect() {
        let mut config = Config::default();
        assert!(config.set("table.exec.state.tll", "1 h").unwrap_err().message.contains(TTL));
        assert_eq!(config.set("table.exec.mini-batch.size", "5"), Ok(Effect::None));
    }
}
