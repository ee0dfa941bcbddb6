//! Millrace's sources, sinks and formats.

#[cfg(feature = "columnar")]
pub mod columnar;
