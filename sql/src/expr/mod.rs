//! Scalar expressions with Flink's types and values.
//!
//! An expression passes through four steps:
//!
//! 1. [`parse_prefix`] reads the syntax that sqlparser does not know, and [`rewrite`] turns
//!    literals, `CAST`, `CASE` and the like into function calls, so that DataFusion's SQL planner
//!    gives none of them its own meaning.
//! 2. The [`Library`] plans each operator and function as a call of a built-in. Comparisons, `AND`,
//!    `OR`, `NOT` and `IS NULL` stay DataFusion's own nodes, which its optimiser understands.
//! 3. A built-in *binds* to its arguments' types, which yields the implicit casts, the result type
//!    and a kernel.
//! 4. [`compile`] builds the tree of kernels that evaluates a batch. Overflow, division by zero and
//!    a failed cast are errors that name the expression, and only for rows that reach it.

#[macro_use]
mod columns;

mod aggregates;
mod binding;
mod builtin;
mod cast;
mod compile;
mod describe;
mod evaluate;
mod functions;
mod library;
mod planner;
mod provider;
mod shapes;
mod syntax;
#[cfg(test)]
mod tests;
mod time;

pub(crate) use aggregates::any_arguments;
pub use cast::{assign, cast, cast_array};
pub use compile::{Compiled, compile};
pub use describe::describe;
pub use evaluate::EvalError;
pub use library::Library;
pub(crate) use provider::Provider;
pub use shapes::{
    field_access, floor_to, integer_literal, interval_millis, period_of, time_offset,
};
use syntax::rewrite;
pub use syntax::{Interval, interval_value, parse_prefix};
