//! Millrace's gRPC contracts and stored metadata.
