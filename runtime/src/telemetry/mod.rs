//! Logs, and traces and metrics over OTLP.
//!
//! The standard `OTEL_*` variables configure the exporters. Without an endpoint among them no
//! exporter exists, no thread runs, and a [`Span`] does nothing.

mod export;
mod logs;
mod span;

pub use export::{flush, meter_provider};
pub use logs::init_logging;
pub use span::Span;
