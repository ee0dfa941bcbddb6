//! Streaming SQL for Millrace.

pub mod batch;
