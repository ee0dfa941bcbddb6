//! Millrace's gRPC contracts and stored metadata, generated from the files in `millrace/`.

#![allow(missing_docs, reason = "generated code; the .proto files carry the documentation")]

tonic::include_proto!("millrace");

/// Raised when processes of different releases can no longer work together.
pub const PROTOCOL_VERSION: u32 = 1;
