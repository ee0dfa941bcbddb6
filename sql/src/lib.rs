//! Streaming SQL for Millrace.

pub mod aggregate;
pub mod batch;
pub mod expr;
pub mod ops;
pub mod tables;
pub mod types;
