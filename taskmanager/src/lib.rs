//! Millrace's worker host.
