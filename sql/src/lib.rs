//! Streaming SQL for Millrace.

pub mod batch;
pub mod expr;
pub mod tables;
pub mod types;
