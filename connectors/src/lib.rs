//! Millrace's sources, sinks and formats.
//!
//! Transports ([`files`], [`print`](mod@print)) move bytes and keep positions; formats turn bytes
//! into batches and back. They meet in [`format`](mod@format), so the typed API's [`lines`] and
//! SQL's columnar formats go through the same code.

#[cfg(feature = "columnar")]
pub mod columnar;
pub mod files;
pub mod format;
pub mod generator;
pub mod lines;
pub mod print;
pub mod remote;
pub mod secret;
