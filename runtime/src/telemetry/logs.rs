//! The log on standard error.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

/// Logs to standard error at `default_level`, or as `MILLRACE_LOG` says; as lines of JSON if
/// `MILLRACE_LOG_FORMAT` is `json`. Later calls do nothing.
pub fn init_logging(default_level: &str) {
    let filter = EnvFilter::try_from_env("MILLRACE_LOG").unwrap_or_else(|_| default_level.into());
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    let format = std::env::var("MILLRACE_LOG_FORMAT").unwrap_or_default().to_lowercase();
    let installed = match format.as_str() {
        "json" => logger.json().flatten_event(true).try_init(),
        _ => logger.with_ansi(std::io::stderr().is_terminal()).with_target(false).try_init(),
    };
    if installed.is_ok() && !["", "text", "json"].contains(&format.as_str()) {
        tracing::warn!("MILLRACE_LOG_FORMAT must be `text` or `json`, but is `{format}`");
    }
}
