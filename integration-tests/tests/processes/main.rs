//! Millrace as its users meet it: real executables, real clusters, real signals.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "test code")]

mod apply;
mod bad_input;
mod bounded_examples;
mod commands;
mod configuration;
mod conformance;
mod connectors;
mod failover;
mod frozen;
mod harness;
mod monitoring;
mod new_crate;
mod own_io;
mod payments;
mod random_queries;
mod recovery;
mod reruns;
mod savepoints;
mod scaling;
mod security;
mod sql_command;
mod sql_recovery;
mod stopping;
mod streaming_examples;
mod tables;
