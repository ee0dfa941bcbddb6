//! Tests of Millrace as real processes.
