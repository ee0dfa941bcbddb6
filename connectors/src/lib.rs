//! Millrace's sources, sinks and formats.
