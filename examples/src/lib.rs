//! Example Millrace jobs.
