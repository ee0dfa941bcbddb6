//! Write Millrace stream processing jobs in Rust.
