//! Streaming SQL for Millrace.
