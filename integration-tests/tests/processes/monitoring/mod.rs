//! What people and their tools can see of a cluster.

mod collector;
mod dashboard;
mod diagnosis;
mod rest;
mod telemetry;
