//! A job's settings, under Flink's names.

use std::path::PathBuf;
use std::time::Duration;

use crate::keys::KEY_GROUPS;
use crate::location::Location;
use crate::{Error, Result, did_you_mean};

/// The memory budget of a worker that is given none.
pub const DEFAULT_MEMORY: usize = 2 << 30;
/// The smallest memory budget.
pub const MIN_MEMORY: usize = 16 << 20;

/// Settings, by prefix, that only tune Flink's JVM, network stack or state backend.
const WITHOUT_EFFECT: &[&str] = &[
    "env.java.",
    "execution.buffer-timeout",
    "execution.checkpointing.aligned-checkpoint-timeout",
    "execution.checkpointing.externalized-checkpoint-retention",
    "execution.checkpointing.incremental",
    "execution.checkpointing.max-concurrent-checkpoints",
    "execution.checkpointing.min-pause",
    "execution.checkpointing.mode",
    "execution.checkpointing.storage",
    "execution.checkpointing.tolerable-failed-checkpoints",
    "execution.checkpointing.unaligned",
    "jobmanager.memory.",
    "pipeline.auto-watermark-interval",
    "pipeline.max-parallelism",
    "pipeline.object-reuse",
    "pipeline.operator-chaining",
    "restart-strategy",
    "state.backend",
    "taskmanager.memory.",
    "taskmanager.network.",
    "taskmanager.numberOfTaskSlots",
];

/// What a job may set for itself.
#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    /// `pipeline.name`: replaces the job's own name.
    pub name: Option<String>,
    /// `parallelism.default`. Unset, it is every core when embedded.
    pub parallelism: Option<usize>,
    /// `execution.checkpointing.interval`.
    pub checkpoint_interval: Duration,
    /// `execution.checkpointing.dir`: holds a subfolder for each job.
    pub checkpoint_dir: Option<Location>,
    /// `execution.checkpointing.timeout`.
    pub checkpoint_timeout: Duration,
    /// `execution.checkpointing.savepoint-dir`: where savepoints go. If it is set, an embedded job
    /// that is interrupted stops with one.
    pub savepoint_dir: Option<Location>,
    /// `execution.state-recovery.path`: the savepoint to start from.
    pub savepoint: Option<Location>,
    /// `execution.state-recovery.ignore-unclaimed-state`: start without state that the job has no
    /// place for.
    pub may_drop_state: bool,
    /// `execution.checkpointing.num-retained`.
    pub retained_checkpoints: usize,
    /// `taskmanager.memory.managed.size`: one worker's budget for state and network buffers.
    /// Unset, it is what the task manager gives the worker, or else [`DEFAULT_MEMORY`].
    pub memory_budget: Option<usize>,
    /// `metrics.enabled`: whether subtasks measure more than their counts of rows.
    pub has_metrics: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: None,
            parallelism: None,
            checkpoint_interval: Duration::from_secs(10),
            checkpoint_dir: None,
            checkpoint_timeout: Duration::from_secs(600),
            savepoint_dir: None,
            savepoint: None,
            may_drop_state: false,
            retained_checkpoints: 1,
            memory_budget: None,
            has_metrics: true,
        }
    }
}

/// What setting a value did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// The job will follow it.
    Applied,
    /// It only means something to Flink; the caller should say so.
    None,
}

impl Settings {
    /// The names that have an effect.
    pub const NAMES: [&str; 11] = [
        "pipeline.name",
        "metrics.enabled",
        "parallelism.default",
        "execution.checkpointing.interval",
        "execution.checkpointing.dir",
        "execution.checkpointing.num-retained",
        "execution.checkpointing.timeout",
        "execution.checkpointing.savepoint-dir",
        "execution.state-recovery.path",
        "execution.state-recovery.ignore-unclaimed-state",
        "taskmanager.memory.managed.size",
    ];

    /// Sets one value. `other_names` are the caller's own settings, for suggestions.
    pub fn set(&mut self, name: &str, value: &str, other_names: &[&str]) -> Result<Effect> {
        let invalid = |expected: &str| {
            Error::Invalid(format!("`{name}` must be {expected}, but is `{value}`"))
        };
        let count = |most: usize| {
            let count = value.trim().parse().ok().filter(|count| (1..=most).contains(count));
            count.ok_or_else(|| invalid(&format!("a whole number from 1 to {most}")))
        };
        let duration = || {
            let duration = parse_duration(value).filter(|duration| !duration.is_zero());
            duration.ok_or_else(|| invalid("a duration above zero, such as `10 s`"))
        };
        let location =
            || value.parse().map(Some).map_err(|_| invalid("a path, a file: URL or an s3:// URL"));
        match name {
            "pipeline.name" => self.name = Some(value.to_owned()),
            "metrics.enabled" => {
                let is_enabled = value.trim().to_lowercase().parse();
                self.has_metrics = is_enabled.map_err(|_| invalid("`true` or `false`"))?;
            }
            "parallelism.default" => self.parallelism = Some(count(KEY_GROUPS)?),
            "execution.checkpointing.interval" => self.checkpoint_interval = duration()?,
            "execution.checkpointing.timeout" => self.checkpoint_timeout = duration()?,
            "execution.checkpointing.dir" | "state.checkpoints.dir" => {
                self.checkpoint_dir = location()?;
            }
            "execution.checkpointing.savepoint-dir" | "state.savepoints.dir" => {
                self.savepoint_dir = location()?;
            }
            "execution.state-recovery.path" | "execution.savepoint.path" => {
                self.savepoint = location()?;
            }
            "execution.state-recovery.ignore-unclaimed-state"
            | "execution.savepoint.ignore-unclaimed-state" => {
                let flag = value.trim().to_lowercase().parse();
                self.may_drop_state = flag.map_err(|_| invalid("`true` or `false`"))?;
            }
            "execution.checkpointing.num-retained" | "state.checkpoints.num-retained" => {
                self.retained_checkpoints = count(1000)?;
            }
            "taskmanager.memory.managed.size" => {
                self.memory_budget = Some(
                    parse_bytes(value)
                        .filter(|&bytes| bytes >= MIN_MEMORY)
                        .ok_or_else(|| invalid("a size of at least 16 mb, such as `2 gb`"))?,
                );
            }
            _ if WITHOUT_EFFECT.iter().any(|prefix| name.starts_with(prefix)) => {
                return Ok(Effect::None);
            }
            _ => {
                let hint = did_you_mean(name, Self::NAMES.iter().chain(other_names).copied());
                return Err(Error::Invalid(format!("there is no setting `{name}`{hint}")));
            }
        }
        Ok(Effect::Applied)
    }
}

/// Reads a duration as Flink does: a number and a unit, or a bare number of milliseconds.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let text = text.to_lowercase().replace(' ', "");
    let text = text.replace("milliseconds", "ms").replace("millisecond", "ms");
    text.parse().map(Duration::from_millis).or_else(|_| humantime::parse_duration(&text)).ok()
}

/// Reads a size as Flink does, where `1 kb` is 1,024 bytes.
pub fn parse_bytes(text: &str) -> Option<usize> {
    let text = text.trim().to_lowercase();
    let text = text.trim_end_matches(['b', 'i']);
    let unit = if text.ends_with(char::is_alphabetic) { "ib" } else { "" };
    usize::try_from(format!("{text}{unit}").parse::<bytesize::ByteSize>().ok()?.as_u64()).ok()
}

/// The path in a plain path or a `file:` URL; `None` for any other scheme.
pub fn local_path(location: &str) -> Option<PathBuf> {
    let path = location.strip_prefix("file://").or_else(|| location.strip_prefix("file:"));
    let path = path.unwrap_or(location);
    (!path.is_empty() && !path.contains("://")).then(|| path.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_in_flinks_spellings() {
        assert_eq!(parse_duration("50 ms"), Some(Duration::from_millis(50)));
        assert_eq!(parse_duration("1500"), Some(Duration::from_millis(1500)));
        assert_eq!(parse_duration("2 MIN"), Some(Duration::from_secs(120)));
        assert_eq!(parse_bytes("4 gb"), Some(4 << 30));
        assert_eq!(parse_bytes("64m"), Some(64 << 20));
        assert_eq!(parse_bytes("1 MiB"), Some(1 << 20));
        assert_eq!(local_path("file:///a/b"), Some("/a/b".into()));
        assert_eq!(local_path("s3://bucket"), None);
    }

    #[test]
    fn unknown_names_are_refused_and_flinks_own_are_reported() {
        let mut settings = Settings::default();
        let error = settings.set("paralelism.default", "2", &[]).unwrap_err();
        assert!(error.to_string().ends_with("did you mean `parallelism.default`?"));
        assert_eq!(settings.set("state.backend.type", "rocksdb", &[]).unwrap(), Effect::None);
        assert!(settings.set("parallelism.default", "0", &[]).is_err());
        assert_eq!(settings, Settings::default());
    }
}
