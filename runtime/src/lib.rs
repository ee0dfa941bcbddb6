//! Millrace's dataflow engine.
